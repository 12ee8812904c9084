"""The `label` part of the configuration. Its keys are flat in the file, but serve three separate purposes."""

from typing import Literal, Self

from pydantic import Field, model_validator

from stream_learner.config.base import ClassName, FieldName, Name, Seconds, Settings
from stream_learner.core import limits


class TaskSettings(Settings):
    """What is predicted. A stored model depends on all of these but `threshold` and `prior`."""

    field: FieldName
    task: Literal["binary", "multiclass", "regression"] = "binary"
    classes: tuple[ClassName, ...] | None = Field(default=None, min_length=2)
    max_classes: int = Field(default=256, ge=2, le=limits.CLASSES)
    threshold: float = Field(default=0.5, ge=0, le=1)
    prior: float | None = Field(default=None, gt=0, lt=1)


class SamplingSettings(Settings):
    """How much each labelled event counts."""

    keep_negatives: float = Field(default=1.0, ge=1e-4, le=1)
    weight: FieldName | None = None


class JoinSettings(Settings):
    """How labels that come later are joined to their events."""

    topic: Name | None = None
    wait: Seconds | None = None
    missing: ClassName | None = None
    time: FieldName | None = None
    early: Seconds = 120.0
    grace: Seconds = 30.0
    idle: Seconds = 600.0
    max_labels: int = Field(default=20_000_000, ge=1, le=1_000_000_000)

    @property
    def inline_missing(self) -> ClassName | None:
        """The label of an event that has none, or None. With late labels only the join can say that none came."""
        return self.missing if self.wait is None and self.missing != "skip" else None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.topic or self.wait is not None) and None in (self.wait, self.missing):
            raise ValueError("late labels need both wait, such as 30m, and missing: the label when none came, or skip")
        return self


class Label(JoinSettings, SamplingSettings, TaskSettings):
    """All keys under `label`."""
