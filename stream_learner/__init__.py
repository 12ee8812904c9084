"""Incremental learners over hashed features, for files, Python objects and streams."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from stream_learner.core.errors import CheckpointError, ConfigError, DataError, StreamLearnerError

if TYPE_CHECKING:
    from stream_learner.pipeline.pipeline import Pipeline
    from stream_learner.pipeline.predictions import Predictions
    from stream_learner.store.follower import Follower

__all__ = ["CheckpointError", "ConfigError", "DataError", "Follower", "Pipeline", "Predictions", "StreamLearnerError"]


_MODULES = {"Pipeline": "pipeline.pipeline", "Predictions": "pipeline.predictions", "Follower": "store.follower"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` does not wait for Numba.
    if name in _MODULES:
        return resolve_name(f"{__name__}.{_MODULES[name]}:{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
