"""The commands that run servers on this machine: servers and demo."""

import json
import logging
import math
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from stream_learner.cli.arguments import AsJson
from stream_learner.cli.terminal import announce_compiling, say
from stream_learner.core.errors import ConfigError

app = typer.Typer()
_PANEL = "On this machine"


@app.command(rich_help_panel=_PANEL)
def servers(as_json: AsJson = False) -> None:
    """Run Kafka and Redis on loopback until interrupted. Their data is then deleted."""
    from consumers.local.servers import local_servers
    from consumers.runtime.signals import stop_on_signals, wait_for_stop

    stopping = stop_on_signals()
    with local_servers() as running:
        addresses = running.addresses
        exports = f"export STREAM_LEARNER_KAFKA__BROKERS={addresses['kafka']} STREAM_LEARNER_REDIS={addresses['redis']}"
        if not as_json:
            say("Kafka and Redis are ready; Ctrl-C stops them. To use them from another shell:")
        print(json.dumps(addresses) if as_json else exports, flush=True)
        wait_for_stop(stopping)


@app.command(rich_help_panel=_PANEL)
def demo(
    data: Annotated[Path | None, typer.Option(help="Stream this file, not synthetic clicks.")] = None,
    label: Annotated[str | None, typer.Option(help="The file's field to predict.")] = None,
    seconds: Annotated[float | None, typer.Option(min=0, help="Stop after streaming for this long.")] = None,
    rate: Annotated[float, typer.Option(min=1, help="Events a second.")] = 2000,
) -> None:
    """Start the servers, the service and a live stream, and show how the models do."""
    from ruamel.yaml import YAML

    from consumers.admin.publishing import file_events
    from consumers.local import clicks, demo
    from consumers.monitoring import logs
    from consumers.runtime.signals import stop_on_signals
    from stream_learner.events.files.event_file import EventFile
    from stream_learner.events.files.options import FileOptions
    from stream_learner.offline.guessing.configuration import guess_config
    from stream_learner.pipeline.config import load_config

    if label and not data:
        raise ConfigError("--label names a field of the file that --data gives")
    logs.configure(level=logging.WARNING)
    announce_compiling()
    with ExitStack() as stack:
        content, chunks = clicks.CONFIG, clicks.impressions()
        if data:
            file = stack.enter_context(EventFile(data, FileOptions(), [label] if label else []))
            content = YAML(typ="safe", pure=True).load(guess_config(file, "demo", label))
            chunks = ((events.values, []) for events in file_events(file, load_config(content)))
        demo.run(content, chunks, rate, math.inf if seconds is None else seconds, stop_on_signals())
