"""The commands that inspect or replace the stored model: status, pull, push, reset, resume and migrate."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from consumers.cli.loading import load_deployment
from stream_learner.cli.arguments import AsJson, ConfigPath, ModelPath, protect_inputs
from stream_learner.cli.terminal import say, show, warn

if TYPE_CHECKING:
    from consumers.admin.operations import Outcome

app = typer.Typer()
_PANEL = "Operating"
_FROM = "Where in the topic to learn on from: earliest, latest, current, or a time."
_PUSH_FROM = f"{_FROM} Default: model, where a pulled model stood; else current."
_SAME_RECORDS = "The topics have new ids, but the same records at the same offsets."
_AFRESH = "A model that may start with nothing learned; may be repeated."
Afresh = Annotated[list[str] | None, typer.Option(metavar="MODEL", help=_AFRESH)]


def report(outcome: "Outcome") -> None:
    """Say what a command does beside replacing the model."""
    if outcome.afresh:
        say(f"These models start afresh: {', '.join(outcome.afresh)}.")
    if outcome.champion != outcome.former_champion:
        say(f"{outcome.champion} answers, in place of {outcome.former_champion}.")
    if outcome.pinned:
        warn([f"serving stays pinned to version {outcome.pinned} until `stream-learner unpin`"])


@app.command(rich_help_panel=_PANEL)
def status(config: ConfigPath, as_json: AsJson = False) -> None:
    """Show the stored model's version, and how far the trainer and the scorers lag."""
    from consumers.admin.status import status

    show(status(load_deployment(config)), as_json)


@app.command(rich_help_panel=_PANEL)
def pull(
    config: ConfigPath,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file.")],
    version: Annotated[int | None, typer.Option(min=1, help="A kept version. Default: the newest.")] = None,
) -> None:
    """Save the model in Redis to a file."""
    from consumers.admin import versions

    protect_inputs([output], [config])
    deployment = load_deployment(config)
    with deployment.store() as store:
        loaded = versions.load(store, deployment, version)
    loaded.pipeline.save(output, loaded.header.version, loaded.header.position)
    say(f"Saved version {loaded.header.version}, with {loaded.pipeline.events_learned:,} events learned, to {output}.")


@app.command(rich_help_panel=_PANEL)
def push(
    config: ConfigPath,
    model: ModelPath,
    start: Annotated[str | None, typer.Option("--from", help=_PUSH_FROM)] = None,
    afresh: Afresh = None,
) -> None:
    """Put a model file in the place of the model in Redis."""
    from consumers.admin import operations
    from stream_learner.pipeline.pipeline import Pipeline

    deployment, (pipeline, header) = load_deployment(config), Pipeline.load_with_header(model)
    chosen = start or ("model" if header.position.offsets else "current")
    done = operations.push(deployment, pipeline, header.position, chosen, afresh or [])
    say(f"The model is now version {done.version}. Learning goes on from: {chosen}.")
    report(done)


@app.command(rich_help_panel=_PANEL)
def reset(
    config: ConfigPath,
    start: Annotated[str, typer.Option("--from", help=_FROM)] = "earliest",
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask, even on a terminal.")] = False,
) -> None:
    """Put a model that has learned nothing in the place of the model in Redis."""
    from consumers.admin import operations

    deployment = load_deployment(config)
    if sys.stdin.isatty() and not yes:
        typer.confirm(f"Discard what {deployment.config.name} has learned? `pull` would save it first", abort=True)
    done = operations.reset(deployment, start)
    say(f"The model is now empty, as version {done.version}.")
    report(done)


@app.command(rich_help_panel=_PANEL)
def resume(
    config: ConfigPath,
    same_records: Annotated[bool, typer.Option("--same-records", help=_SAME_RECORDS)] = False,
) -> None:
    """Keep the model, and go on past events that Kafka no longer has, or in another topic."""
    from consumers.admin import operations

    skipped = operations.resume(load_deployment(config), same_records)
    say(f"Skipped {skipped['trainer']:,} offsets for the trainer and {skipped['scorer']:,} for the scorers.")


@app.command(rich_help_panel=_PANEL)
def migrate(
    config: ConfigPath,
    afresh: Afresh = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")] = False,
) -> None:
    """Fit the model in Redis to a changed configuration, keeping what it has learned."""
    from consumers.admin import operations

    done = operations.migrate(load_deployment(config), afresh or [], dry_run)
    say(f"{'Would migrate' if dry_run else 'Migrated'}: {'; '.join(done.changes) or 'nothing had changed'}.")
    report(done)
