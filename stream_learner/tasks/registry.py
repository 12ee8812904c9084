"""The tasks that `label.task` can name."""

import math

from stream_learner.config.label import Label, TaskSettings
from stream_learner.tasks.base import Task
from stream_learner.tasks.binary import Binary
from stream_learner.tasks.clustering import Clustering
from stream_learner.tasks.multiclass import Multiclass
from stream_learner.tasks.regression import Regression

TASKS = {task.name: task for task in (Binary, Multiclass, Regression)}


def task_for(label: TaskSettings | None) -> Task:
    """Return a label's task, or clustering for no label."""
    return TASKS[label.task](label) if label else Clustering()


def checked_label(label: Label) -> Label:
    """Raise `ValueError` unless all keys under `label` suit its task."""
    task = task_for(label)
    task.check()
    if label.missing not in (None, "skip") and not math.isfinite(task.labels().read_one(label.missing, True)):
        raise ValueError(f"missing must be skip, or a label that can be learned, not {label.missing!r}")
    if not isinstance(task, Binary) and (label.threshold, label.prior, label.keep_negatives) != (0.5, None, 1):
        raise ValueError("threshold, prior and keep_negatives are for a binary task")
    return label
