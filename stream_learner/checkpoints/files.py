"""Model files: one base checkpoint each."""

from os import PathLike
from pathlib import Path

from stream_learner.checkpoints import format
from stream_learner.checkpoints.position import Position
from stream_learner.errors import CheckpointError
from stream_learner.output import replacing
from stream_learner.pipeline import Pipeline


def save(pipeline: Pipeline, path: str | PathLike[str], version: int = 0, position: Position | None = None) -> None:
    with replacing(path) as file:
        file.write(format.encode(pipeline, version, position))


def load(path: str | PathLike[str]) -> tuple[Pipeline, format.Header]:
    try:
        with Path(path).open("rb") as file:
            format.check_outline(file.peek(), Path(path).stat().st_size)
            checkpoint = format.decode(file.read())
        return checkpoint.restore(), checkpoint.header
    except CheckpointError as error:
        raise CheckpointError(f"cannot load {path}: {error}") from None
