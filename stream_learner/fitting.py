"""Work on data that can be read more than once: several passes, shuffling, and validation."""

from stream_learner.offline.fitting.passes import Schedule, fit
from stream_learner.offline.fitting.splits import folds, holdout, time_folds
from stream_learner.offline.fitting.validation import validate
from stream_learner.offline.sources.chunks import Source, in_memory

__all__ = ["Schedule", "Source", "fit", "folds", "holdout", "in_memory", "time_folds", "validate"]
