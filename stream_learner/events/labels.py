"""Labels into what learners aim at: a class's index, or a number."""

import math
import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from stream_learner.config import ClassName, Label
from stream_learner.events.batch import Given, Unreadable
from stream_learner.events.values import MISSING_TEXT, as_number, as_text, without_zero_fraction
from stream_learner.jit import Array

BAD = math.inf  # a label that is there but cannot be learned; NaN is no label
_BOOLEAN_SPELLINGS = {"0": 0, "no": 0, "-1": 0, "1": 1, "yes": 1}
_CACHED_SPELLINGS = 4096
_LARGEST = 1e100
_PLAIN_NUMBERS = {float, int, type(None)}
_WHOLE_NUMBER = re.compile(r"-?[0-9]+")


class Targets(NamedTuple):
    values: Array  # finite where the event is to be learned
    classes: Array  # how many classes were known before each event
    weights: Array

    @classmethod
    def none(cls, events: int, classes: int) -> "Targets":
        return cls(np.full(events, np.nan), np.full(events, classes), np.ones(events))


def class_key(value: Any) -> str | None:
    """One text for the spellings of a class: 1, 1.0, "1", true and "TRUE" are the same."""
    if (text := as_text(value)) is None:
        return None
    text = without_zero_fraction(text.strip())
    return {"true": "1", "false": "0"}.get(text.lower(), text)


def class_names(classes: list[ClassName]) -> list[str]:
    return [str(as_text(name)) for name in classes]


def missing_texts(settings: Label) -> tuple[str, ...]:
    """The texts that stand for no label. Wherever a class can have that name, "NA" is one, as North America is."""
    classes = settings.classes or ()
    are_numbers = bool(classes) and all(_WHOLE_NUMBER.fullmatch(str(class_key(name))) for name in classes)
    is_class = "NA" in classes or (settings.task == "multiclass" and not are_numbers)
    return ("",) if is_class else MISSING_TEXT


class Labels:
    """Reads labels, and holds the classes in the order in which they were declared or first seen."""

    def __init__(self, settings: Label | None) -> None:
        self._settings = settings
        self._missing_texts = missing_texts(settings) if settings else MISSING_TEXT
        self.classes: list[ClassName] = []
        self._exact: dict[str | None, int] = {}
        self._cache: dict[Any, float] = {}
        declared = settings.classes if settings else None
        if settings and settings.task == "binary" and not declared:
            declared = (False, True)
        self.extend(list(declared or ()))
        self._any_case = {str(key).lower(): index for key, index in self._exact.items()}
        if len(self._any_case) < len(self._exact):
            self._any_case = {}
        if declared and all(isinstance(name, bool) for name in declared):
            self._any_case = {word: self._exact[str(truth)] for word, truth in _BOOLEAN_SPELLINGS.items()}

    @property
    def names(self) -> list[str]:
        return class_names(self.classes)

    def extend(self, classes: list[ClassName]) -> None:
        for name in classes:
            if self._exact.setdefault(class_key(name), len(self.classes)) == len(self.classes):
                self.classes.append(name)

    def read(self, labels: list[Any] | Given, add_classes: bool) -> Targets:
        given, before = labels if isinstance(labels, Given) else Given(labels), len(self.classes)
        values = self._read_all(given.values, add_classes)
        values = values if given.places is None else values.take(given.places)
        known = np.full(len(values), before)
        if len(self.classes) > before:  # classes are numbered as they appear
            known[1:] = np.maximum.accumulate(np.where(np.isfinite(values), values + 1, 0).clip(before))[:-1]
        return Targets(values, known, np.ones(len(values)))

    def filled(self, labels: Given, missing: ClassName | None) -> Given:
        """The labels, with `missing`, if there is such a label, in the place of each that is absent."""
        if missing is None:
            return labels
        is_absent = np.isnan(self._read_all(labels.values, add_classes=False)).tolist()
        values = [missing if flag else label for flag, label in zip(is_absent, labels.values, strict=True)]
        return Given(values, labels.places)

    def _read_all(self, labels: list[Any], add_classes: bool) -> Array:
        with suppress(KeyError, TypeError):
            return np.fromiter(map(self._cache.__getitem__, labels), np.float64, len(labels))
        if self._settings and self._settings.task == "regression" and set(map(type, labels)) <= _PLAIN_NUMBERS:
            with suppress(OverflowError):
                numbers = np.array(labels, np.float64)
                return np.where(np.isfinite(numbers), numbers.clip(-_LARGEST, _LARGEST), np.nan)
        return np.array([self.read_one(label, add_classes) for label in labels], np.float64)

    def read_one(self, label: Any, add_classes: bool) -> float:
        if isinstance(label, list | dict):
            return BAD
        try:
            if label in self._cache:
                return self._cache[label]
            value = self._resolve(label, add_classes)
        except (Unreadable, TypeError):
            return BAD
        # An unknown class may yet be added, so only a binary task can remember it as bad.
        if len(self._cache) < _CACHED_SPELLINGS and (value != BAD or not self._can_grow()):
            self._cache[label] = value
        return value

    def _resolve(self, label: Any, add_classes: bool) -> float:
        if self._settings is None:
            return math.nan
        if self._settings.task == "regression":
            number = as_number(label)
            return min(max(number, -_LARGEST), _LARGEST) if number is not None and math.isfinite(number) else math.nan
        key = class_key(label)
        if (index := self._exact.get(key, self._any_case.get(str(key).lower()) if key else None)) is not None:
            return index
        if key is None or key in self._missing_texts:
            return math.nan
        if not (add_classes and self._can_grow()):
            return BAD
        # As text, so that a CSV file and the same events in JSON give the same model.
        text = without_zero_fraction(str(as_text(label)).strip())
        self.extend([text.lower() if key in ("0", "1") else text])
        return len(self.classes) - 1

    def _can_grow(self) -> bool:
        settings = self._settings
        return settings is not None and settings.task == "multiclass" and len(self.classes) < settings.max_classes
