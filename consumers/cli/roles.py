"""The commands that run the service: trainer, scorer, evaluator and run."""

import faulthandler
from collections.abc import Callable
from typing import Annotated

import typer

from consumers.cli.loading import load_deployment
from stream_learner.cli.arguments import ConfigPath
from stream_learner.cli.terminal import announce_compiling

app = typer.Typer()
_STOP_SECONDS = 55  # more than compiling, or the clients' timeouts, can take
Port = Annotated[int | None, typer.Option(min=0, max=65535, help="Default: 9464, or a free one.")]


def _command(*roles: str) -> Callable[..., None]:
    def command(
        config: ConfigPath,
        metrics_port: Port = None,
        metrics_host: Annotated[str, typer.Option(help="0.0.0.0 opens the port to other machines.")] = "127.0.0.1",
        log_json: Annotated[bool, typer.Option("--log-json", help="Log one JSON object a line.")] = False,
    ) -> None:
        from consumers.runtime.signals import stop_on_signals, wait_for_stop

        stopping = stop_on_signals()
        from consumers.monitoring import logs
        from consumers.service import Service, log

        logs.configure(log_json)
        announce_compiling(log.info)
        with Service(load_deployment(config), roles, stopping).running(metrics_host, metrics_port):
            wait_for_stop(stopping)
            # Dying at any point is safe, so a role that hangs on its way out shows where, and exits.
            faulthandler.dump_traceback_later(_STOP_SECONDS, exit=True)

    return command


for name, roles, text in (
    ("run", ("trainer", "scorer", "evaluator"), "Run the trainer, a scorer and the evaluator in one process."),
    ("trainer", ("trainer",), "Learn from the events topic, and commit checkpoints to Redis."),
    ("scorer", ("scorer",), "Write a prediction or a dead letter for each event."),
    ("evaluator", ("evaluator",), "Measure the predictions as they were served."),
):
    app.command(name, help=text, rich_help_panel="Service")(_command(*roles))
