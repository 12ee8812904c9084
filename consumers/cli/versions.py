"""The commands that choose what is served: versions, rollback, pin, unpin, promote and explain."""

import json
import sys
import time
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from consumers.cli.loading import load_deployment
from consumers.cli.operating import Afresh, report
from stream_learner.cli.arguments import AsJson, ConfigPath
from stream_learner.cli.terminal import announce_compiling, say, show
from stream_learner.core.errors import ConfigError
from stream_learner.core.text import short

app = typer.Typer()
_PANEL = "Versions and challengers"
Version = Annotated[int, typer.Argument(metavar="VERSION", min=1, help="One that `versions` lists.")]


@app.command(rich_help_panel=_PANEL)
def versions(
    config: ConfigPath,
    every: Annotated[bool, typer.Option("--all", help="List every one. JSON always does.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the kept versions, with the trainer's rolling metrics at each."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from consumers.admin.versions import judged_only_as_served, listing

    rows = listing(deployment := load_deployment(config))
    if as_json:
        print(json.dumps(rows))
        return
    settings, unjudged = deployment.config, judged_only_as_served(deployment)
    metrics = {model: settings.task_of(model).headline for model in settings.models if model not in unjudged}
    headers = (f"{model}\n{title}" for model, (_, title) in metrics.items())
    table = Table("version", "UTC", "learned", *headers, "", box=None, pad_edge=False)
    shown = rows if every else _spread(rows)
    for row in shown:
        when = f"{datetime.fromtimestamp(row['committed_at'], UTC):%m-%d %H:%M:%S}"
        values = (short(row["metrics"].get(model, {}).get(metric, "")) for model, (metric, _) in metrics.items())
        table.add_row(str(row["version"]), when, short(row["events_learned"]), *values, Text("; ".join(row["notes"])))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
    say(f"{len(rows):,} versions are kept" + ("." if len(shown) == len(rows) else "; --all lists every one."))
    if unjudged:
        say("With late labels, the trainer has no honest metrics. The evaluator has those of what was served.")


def _spread(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Choose rows to show: one for each doubling of age, and the latest few with notes, each with its predecessor."""
    now = time.time()
    by_age = {int(max(now - row["committed_at"], 0)).bit_length(): index for index, row in enumerate(rows)}
    noted = [index for index, row in enumerate(rows) if row["notes"]][-5:]
    chosen = {*by_age.values(), *noted, *(index - 1 for index in noted)}
    return [row for index, row in enumerate(rows) if index in chosen or "pinned" in row["notes"]]


@app.command(rich_help_panel=_PANEL)
def rollback(
    config: ConfigPath,
    version: Version,
    skip: Annotated[bool, typer.Option("--skip", help="Never learn the events since: they were bad.")] = False,
    relearn: Annotated[bool, typer.Option("--relearn", help="Learn the events since again.")] = False,
    afresh: Afresh = None,
) -> None:
    """Serve an old version, and learn on from it. Ends any pin."""
    from consumers.admin import operations

    if skip == relearn:
        raise ConfigError("give either --skip, to pass over the events since that version, or --relearn")
    done = operations.rollback(load_deployment(config), version, relearn, afresh or [])
    events = "are being learned again" if relearn else "are skipped"
    say(f"Version {version} is back, as version {done.version}. The events since {events}.")
    report(done)


@app.command(rich_help_panel=_PANEL)
def pin(config: ConfigPath, version: Version) -> None:
    """Serve one version until `unpin`, while learning goes on."""
    from consumers.admin import serving

    champion = serving.pin(load_deployment(config), version)
    say(f"Serving is pinned to version {version}, in which {champion} answers. `stream-learner unpin` ends that.")


@app.command(rich_help_panel=_PANEL)
def unpin(config: ConfigPath) -> None:
    """Serve the newest version again."""
    from consumers.admin import serving

    champion = serving.unpin(load_deployment(config))
    say("The newest version is served" + (f", in which {champion} answers." if champion else "."))


@app.command(rich_help_panel=_PANEL)
def promote(config: ConfigPath, name: Annotated[str, typer.Argument(help="One of the configured models.")]) -> None:
    """Make another model the one that answers, with no restart."""
    from consumers.admin import serving

    before = serving.promote(load_deployment(config), name)
    say(f"{name} answers now" + ("." if name == before else f", in place of {before}."))


@app.command(rich_help_panel=_PANEL)
def explain(
    config: ConfigPath,
    event: Annotated[str, typer.Argument(metavar="EVENT", help="A JSON object; - for standard input.")],
    is_prediction: Annotated[
        bool, typer.Option("--prediction", help="EVENT is a prediction: explain it as it was made.")
    ] = False,
    version: Annotated[int | None, typer.Option(min=0, help="Default: the one that is served.")] = None,
    model: Annotated[str | None, typer.Option(help="Default: the one that answers.")] = None,
    horizon: Annotated[str | None, typer.Option(help="next, near or far. Default: near.")] = None,
    top: Annotated[int, typer.Option(min=1, help="How many fields to show.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Show what a kept version predicts for one event, and what each field adds."""
    from consumers.admin import versions

    announce_compiling()
    deployment = load_deployment(config)
    text = sys.stdin.buffer.read() if event == "-" else event.encode(errors="surrogateescape")
    if is_prediction:
        made, text = versions.behind_prediction(deployment, text)
        version = made.version if version is None else version
        model, horizon = model or made.model, horizon or made.horizon or None
    record = versions.explain(deployment, text, version, horizon or "near", model, top)  # type: ignore[arg-type]
    show(record, as_json)
    if "reasons" not in record:
        say(f"{record['model']} has no reasons to give: its answer is no sum over fields.")
