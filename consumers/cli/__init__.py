"""The `stream-learner` command."""

import gc
import os
import sys

import typer

from consumers.cli import local, operating, roles, topics, versions
from stream_learner.cli import commands
from stream_learner.cli.terminal import say
from stream_learner.core.errors import StreamLearnerError

app = typer.Typer(
    help="Online learning from files and from Kafka.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, which may hold secrets
)
for group in (local, commands, roles, topics, operating, versions):
    app.add_typer(group.app)


def main() -> None:
    gc.set_threshold(50_000)  # importing, and each batch of messages, make many objects and little garbage
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # kernels use no BLAS, whose idle threads spin at the start
    try:
        app()
    except StreamLearnerError as error:
        say(f"error: {error}")
        sys.exit(1)
    except OSError as error:
        say(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        sys.exit(1)
    except MemoryError:
        say("error: out of memory; allow this process more, or lower features.bits or the size or number of the models")
        sys.exit(1)
    finally:
        gc.freeze()  # spares the collection at exit
