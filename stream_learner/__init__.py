"""Incremental learners over hashed features, for files, Python objects and streams."""

from typing import TYPE_CHECKING, Any

from stream_learner.errors import CheckpointError, ConfigError, DataError, StreamLearnerError

if TYPE_CHECKING:
    from stream_learner.checkpoints.follower import Follower
    from stream_learner.pipeline import Pipeline, Predictions

__all__ = ["CheckpointError", "ConfigError", "DataError", "Follower", "Pipeline", "Predictions", "StreamLearnerError"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` does not wait for Numba.
    if name in ("Pipeline", "Predictions"):
        from stream_learner import pipeline

        return getattr(pipeline, name)
    if name == "Follower":
        from stream_learner.checkpoints.follower import Follower

        return Follower
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
