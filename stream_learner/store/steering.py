"""What operators have chosen to serve. Trainers never write it."""

from contextlib import suppress

import msgspec

from stream_learner.core.errors import ConfigError
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.store.history import Link


class Steering(msgspec.Struct, frozen=True):
    promoted: str | None = None
    promoted_at: float = 0.0
    pin: Link | None = None  # a copy of one version, so that thinning cannot take it

    def choose_model(self, pipeline: Pipeline) -> None:
        """The promoted model answers, if this version has it; otherwise the first."""
        pipeline.promote(next(iter(pipeline.config.models)))
        with suppress(ConfigError):
            pipeline.promote(self.promoted or pipeline.champion)
