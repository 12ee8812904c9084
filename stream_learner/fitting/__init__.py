"""Work on data that can be read more than once: several passes, shuffling, and validation."""

from stream_learner.fitting.passes import Schedule, fit
from stream_learner.fitting.sources import Source, in_memory
from stream_learner.fitting.splits import folds, holdout, time_folds
from stream_learner.fitting.validation import validate

__all__ = ["Schedule", "Source", "fit", "folds", "holdout", "in_memory", "time_folds", "validate"]
