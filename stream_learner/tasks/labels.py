"""Reading labels as targets: the index of a class, or a number."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np

from stream_learner.config.base import ClassName
from stream_learner.core.jit import Array
from stream_learner.events.batch import RawLabels
from stream_learner.events.rejections import Unreadable
from stream_learner.events.values import MISSING_TEXT, as_text, without_zero_fraction

BAD = math.inf  # the target of a label that is there but cannot be learned; that of no label is NaN
_BOOLEAN_SPELLINGS = {"0": 0, "no": 0, "-1": 0, "1": 1, "yes": 1}
_CACHED_SPELLINGS = 4096


class Targets(NamedTuple):
    """What learners are to learn of a batch. Each array has an entry for each event."""

    values: Array  # a class's index or a number; finite only where the event is to be learned
    classes: Array  # how many classes were known before the event
    weights: Array

    @classmethod
    def none(cls, events: int, classes: int) -> Self:
        """Make targets for events that are only to be predicted."""
        return cls(np.full(events, np.nan), np.full(events, classes), np.ones(events))


def class_key(value: Any) -> str | None:
    """Return one text for all spellings of a class: 1, 1.0, "1", true and "TRUE" are the same."""
    if (text := as_text(value)) is None:
        return None
    text = without_zero_fraction(text.strip())
    return {"true": "1", "false": "0"}.get(text.lower(), text)


def class_names(classes: list[ClassName]) -> list[str]:
    return [str(as_text(name)) for name in classes]


class Labels:
    """Reads the labels of one stream, and holds its classes. This base class is for a stream without labels."""

    missing_texts: tuple[str, ...] = MISSING_TEXT  # those that stand for no label
    _max_classes = 0

    def __init__(self) -> None:
        self.classes: list[ClassName] = []  # in the order in which they were declared or first seen
        self._indices: dict[str | None, int] = {}
        self._cache: dict[Any, float] = {}

    @property
    def names(self) -> list[str]:
        return class_names(self.classes)

    def extend(self, classes: Sequence[ClassName]) -> None:
        """Add those of the classes that are new."""
        for name in classes:
            if self._indices.setdefault(class_key(name), len(self.classes)) == len(self.classes):
                self.classes.append(name)

    def read(self, labels: list[Any] | RawLabels, add_classes: bool) -> Targets:
        """Turn labels into targets. Unless `add_classes` is set, an unknown class is a bad label."""
        raw, before = labels if isinstance(labels, RawLabels) else RawLabels(labels), len(self.classes)
        values = self._read_all(raw.values, add_classes)
        values = values if raw.indices is None else values.take(raw.indices)
        known = np.full(len(values), before)
        if len(self.classes) > before:  # classes are numbered as they appear
            known[1:] = np.maximum.accumulate(np.where(np.isfinite(values), values + 1, 0).clip(before))[:-1]
        return Targets(values, known, np.ones(len(values)))

    def read_one(self, label: Any, add_classes: bool) -> float:
        """Return one label's target: NaN for no label, and BAD for one that cannot be learned."""
        if isinstance(label, list | dict):
            return BAD
        try:
            if label in self._cache:
                return self._cache[label]
            target = self._target(label, add_classes)
        except (Unreadable, TypeError):
            return BAD
        if len(self._cache) < _CACHED_SPELLINGS and not (target == BAD and self._can_grow):
            self._cache[label] = target
        return target

    def filled(self, labels: RawLabels, missing: ClassName | None) -> RawLabels:
        """Put `missing`, if there is such a label, in the place of each label that is absent."""
        if missing is None:
            return labels
        is_absent = np.isnan(self._read_all(labels.values, add_classes=False)).tolist()
        values = [missing if flag else label for flag, label in zip(is_absent, labels.values, strict=True)]
        return RawLabels(values, labels.indices)

    def _read_all(self, labels: list[Any], add_classes: bool) -> Array:
        with suppress(KeyError, TypeError):
            return np.fromiter(map(self._cache.__getitem__, labels), np.float64, len(labels))
        return np.array([self.read_one(label, add_classes) for label in labels], np.float64)

    def _target(self, label: Any, add_classes: bool) -> float:
        return math.nan

    @property
    def _can_grow(self) -> bool:
        return len(self.classes) < self._max_classes


class ClassLabels(Labels):
    """Reads labels as the indices of classes. A declared class matches in any case, unless two differ only in that."""

    def __init__(self, declared: Sequence[ClassName], max_classes: int, is_na_a_class: bool) -> None:
        super().__init__()
        self._max_classes, self.missing_texts = max_classes, ("",) if is_na_a_class else MISSING_TEXT
        self.extend(declared)
        self._any_case = {str(key).lower(): index for key, index in self._indices.items()}
        if len(self._any_case) < len(self._indices):
            self._any_case = {}
        if declared and all(isinstance(name, bool) for name in declared):
            self._any_case = {word: self._indices[str(truth)] for word, truth in _BOOLEAN_SPELLINGS.items()}

    def _target(self, label: Any, add_classes: bool) -> float:
        key = class_key(label)
        if (index := self._indices.get(key, self._any_case.get(str(key).lower()) if key else None)) is not None:
            return index
        if key is None or key in self.missing_texts:
            return math.nan
        if not (add_classes and self._can_grow):
            return BAD
        # As text, so that a CSV file and the same events in JSON give the same model.
        text = without_zero_fraction(str(as_text(label)).strip())
        self.extend([text.lower() if key in ("0", "1") else text])
        return len(self.classes) - 1
