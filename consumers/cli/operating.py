"""status, pull, push, reset, resume and migrate."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from stream_learner.cli.terminal import AsJson, ConfigPath, ModelPath, protect_inputs, say, show, warn

app = typer.Typer()
_PANEL = "Operating"
_FROM = "Where in the topic to learn on from: earliest, latest, current, or a time."


@app.command(rich_help_panel=_PANEL)
def status(config: ConfigPath, as_json: AsJson = False) -> None:
    """Show the stored model's version, and how far the trainer and the scorers lag."""
    from consumers import operations
    from consumers.settings import Deployment

    show(operations.status(Deployment.load(config)), as_json)


@app.command(rich_help_panel=_PANEL)
def pull(
    config: ConfigPath,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file.")],
    version: Annotated[int | None, typer.Option(min=1, help="A kept version. Default: the newest.")] = None,
) -> None:
    """Save the model in Redis to a file."""
    from consumers import versions
    from consumers.settings import Deployment
    from stream_learner.checkpoints import files

    protect_inputs([output], [config])
    deployment = Deployment.load(config)
    with closing(deployment.store()) as store:
        loaded = versions.load(store, deployment, version)
    files.save(loaded.pipeline, output, loaded.header.version, loaded.header.position)
    say(f"Saved version {loaded.header.version}, with {loaded.pipeline.events_learned:,} events learned, to {output}.")


@app.command(rich_help_panel=_PANEL)
def push(
    config: ConfigPath,
    model: ModelPath,
    start: Annotated[
        str | None,
        typer.Option("--from", help=f"{_FROM} Default: model, where a pulled model stood; else current."),
    ] = None,
) -> None:
    """Put a model file in the place of the model in Redis."""
    from consumers import operations
    from consumers.settings import Deployment
    from stream_learner.checkpoints import files

    deployment, (pipeline, header) = Deployment.load(config), files.load(model)
    with operations.takeover(deployment, "push") as takeover:
        chosen = start or ("model" if header.position.offsets else "current")
        version = takeover.replace(pipeline, chosen, header.position)
    say(f"The model is now version {version}. Learning goes on from: {chosen}.")
    warn(operations.pin_warnings(deployment))


@app.command(rich_help_panel=_PANEL)
def reset(
    config: ConfigPath,
    start: Annotated[str, typer.Option("--from", help=_FROM)] = "earliest",
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask, even on a terminal.")] = False,
) -> None:
    """Put a model that has learned nothing in the place of the model in Redis."""
    from consumers import operations
    from consumers.settings import Deployment
    from stream_learner.pipeline import Pipeline

    deployment = Deployment.load(config)
    if sys.stdin.isatty() and not yes:
        typer.confirm(f"Discard what {deployment.config.name} has learned? `pull` would save it first", abort=True)
    with operations.takeover(deployment, "reset") as takeover:
        say(f"The model is now empty, as version {takeover.replace(Pipeline(deployment.config), start)}.")
    warn(operations.pin_warnings(deployment))


@app.command(rich_help_panel=_PANEL)
def resume(config: ConfigPath) -> None:
    """Keep the model, and go on past events that Kafka no longer has."""
    from consumers import operations
    from consumers.settings import Deployment

    with operations.takeover(Deployment.load(config), "resume") as takeover:
        skipped = takeover.resume()
    say(f"Skipped {skipped['trainer']:,} offsets for the trainer and {skipped['scorer']:,} for the scorers.")


@app.command(rich_help_panel=_PANEL)
def migrate(config: ConfigPath) -> None:
    """Fit the model in Redis to a changed configuration, keeping what it has learned."""
    from consumers import operations
    from consumers.settings import Deployment

    deployment = Deployment.load(config)
    with operations.takeover(deployment, "migrate") as takeover:
        changes, afresh = takeover.migrate()
    say(f"Migrated: {'; '.join(changes) or 'nothing had changed'}.")
    if afresh:
        say(f"These models start afresh: {', '.join(afresh)}.")
    warn(operations.pin_warnings(deployment))
