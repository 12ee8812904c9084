"""Schema inference: the kind of each field and the task of the label, from a file's events."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any, NamedTuple

from stream_learner.config.base import is_usable_field
from stream_learner.core.errors import DataError, suggestion
from stream_learner.events.files.event_file import EventFile
from stream_learner.events.formats.arrow_columns import PROBLEM_COLUMN
from stream_learner.events.formats.records import parse_object
from stream_learner.events.rejections import Unreadable
from stream_learner.events.values import as_number
from stream_learner.tasks.labels import class_key

_SAMPLE_EVENTS = 10_000
_LABEL_SPELLINGS = 2_000
_MOST_NUMBERED_CLASSES = 20
_CODE_NAME = re.compile(r"(^|[_. -])(id|zip|zipcode|postcode|code)$|[a-z]I[dD]$", re.ASCII)
_POSITIVE_WORDS = ("1", "yes", "y", "t", "positive", "pos")
_NEGATIVE_WORDS = ("0", "no", "n", "f", "negative", "neg")


class Schema(NamedTuple):
    """What was inferred of a file's fields, in the terms of a configuration."""

    features: dict[str, list[str]]  # by kind
    left_out: dict[str, str]  # with the reason
    label: dict[str, Any] | None


def _flattened(event: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value that is present, under its dotted path."""
    for key, value in event.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None and value != "":
            yield f"{prefix}{key}", value


def _events(chunk: Any) -> Iterator[dict[str, Any]]:
    """Yield the readable events of a chunk, flattened."""
    for record in chunk if isinstance(chunk, list) else chunk.to_pylist():
        with suppress(Unreadable, RecursionError):
            if PROBLEM_COLUMN not in (event := dict(_flattened(parse_object(record)))):
                yield event


def _numbers(values: list[Any]) -> list[float] | None:
    """Return the values as numbers, if nearly all of them are."""
    numbers, others = [], 0
    for value in values:
        try:
            numbers.append(as_number(value.replace(",", ".", 1) if isinstance(value, str) else value))
        except Unreadable:
            others += 1
    known = [number for number in numbers if number is not None]
    return known if known and others <= 0.02 * len(values) else None


def _kind(name: str, values: list[Any]) -> tuple[str | None, str]:
    """Return a field's kind, or None and why it is left out."""
    if not is_usable_field(name):
        return None, "its name cannot be used"
    if not values:
        return None, "empty in the sample"
    if any(isinstance(value, list) for value in values):
        items = [item for value in values if isinstance(value, list) for item in value]
        is_nested = any(isinstance(item, list | dict) for item in items)
        return (None, "lists of lists or objects") if is_nested else ("category", "")
    values = [value for value in values if value != "NA"]  # a gap among numbers, and a value like any other in text
    if not values:
        return "category", ""
    texts = list(map(str, values))
    is_unique = len(set(texts)) == len(texts) >= 20
    numbers = None if {text.lower() for text in texts} <= {"true", "false"} else _numbers(values)
    is_code = _CODE_NAME.search(name) or _CODE_NAME.search(name.lower()) or any(re.fullmatch(r"0\d+", t) for t in texts)
    if numbers and not is_code:
        counts_rows = is_unique and numbers[0] in (0, 1) and all(b - a == 1 for a, b in pairwise(numbers))
        return (None, "numbers the rows") if counts_rows else ("number", "")
    if sum(len(text.split()) for text in texts) > 3 * len(texts) and len(set(texts)) > min(50, len(texts) / 2):
        return "text", ""
    return (None, "differs in every event") if is_unique else ("category", "")


def _is_na_missing(others: list[str]) -> bool:
    """Say whether "NA" means no label, as beside numbers, yes and no, or two words. Beside EU and US it is a class."""
    if _numbers(others) or all(key.lower() in (*_POSITIVE_WORDS, *_NEGATIVE_WORDS) for key in others):
        return True
    return len(set(map(str.lower, others))) <= 2 and not all(map(str.isupper, others))


def _with_class_left_out(name: str, value: Any) -> dict[str, Any]:
    """Configure a label that is either this value or absent, as where proto3 JSON leaves out false."""
    is_true = str(class_key(value)).lower() in ("1", "yes")
    negative, positive = (False, True) if is_true else (f"not {value}", value)
    return {"field": name, "task": "binary", "missing": negative, "classes": [negative, positive]}


def _label(name: str, spellings: Counter[Any]) -> dict[str, Any]:
    """Infer the label's settings from the count of each of its values. Events without a label count under None."""
    counts: Counter[str] = Counter()
    spelled: dict[str, Any] = {}
    for value, count in spellings.most_common():
        if key := class_key(value):
            counts[key] += count
            spelled.setdefault(key, value.strip() if isinstance(value, str) else value)
    if "NA" in counts and _is_na_missing([key for key in counts if key != "NA"]):
        del counts["NA"]
    if len({key.lower() for key in counts}) == 1 and counts.total() < spellings.total():
        ((key, _),) = counts.most_common(1)
        if key.lower() not in _NEGATIVE_WORDS:
            return _with_class_left_out(name, spelled[key])
    if len({key.lower() for key in counts}) == 2 < len(counts):  # "Yes" beside "yes"
        counts = Counter({key.lower(): counts[key] for key in reversed(counts)})
        spelled = {key.lower(): value for key, value in reversed(spelled.items())}
    if len(counts) < 2:
        raise DataError(f"the label {name!r} has fewer than two values, so there is nothing to learn")
    if len(counts) == 2:
        order = sorted(counts, key=lambda key: (key.lower() in _POSITIVE_WORDS, -counts[key], key))
        return {"field": name, "task": "binary", "classes": [spelled[key] for key in order]}
    numbers = _numbers(list(counts))
    if numbers and (len(counts) > _MOST_NUMBERED_CLASSES or not all(number.is_integer() for number in numbers)):
        return {"field": name, "task": "regression"}
    return {"field": name, "task": "multiclass", "classes": [spelled[key] for key in sorted(counts)]}


def _label_spellings(file: EventFile, label: str) -> Counter[Any]:
    """Count the label's values in the whole file, since that may be sorted by its label."""
    spellings: Counter[Any] = Counter()
    for chunk in file.chunks():
        is_column = not isinstance(chunk, list) and label in chunk.column_names
        values = chunk[label].to_pylist() if is_column else [event.get(label) for event in _events(chunk)]
        spellings.update(value if isinstance(value, str | int | float) and value != "" else None for value in values)
        if len(spellings) > _LABEL_SPELLINGS:
            break
    return spellings


def infer_schema(file: EventFile, label: str | None) -> Schema:
    """Infer the fields' kinds from the first events, and the label's task from all of them."""
    columns: dict[str, list[Any]] = defaultdict(list)
    sample = (event for chunk in file.chunks(every_column=True) for event in _events(chunk[:_SAMPLE_EVENTS]))
    for event in islice(sample, _SAMPLE_EVENTS):
        for name, value in event.items():
            columns[name].append(value)
    top_level = file.columns or []
    objects = {name for name in top_level if name not in columns and any(c.startswith(f"{name}.") for c in columns)}
    names = [name for name in dict.fromkeys([*top_level, *columns]) if name != label and name not in objects]
    if label:
        file.require([label])
        if (spellings := _label_spellings(file, label)).keys() <= {None}:
            raise DataError(f"no event in {file.name} has the label {label!r}{suggestion(label, columns)}")
    schema = Schema({"number": [], "category": [], "text": []}, {}, _label(label, spellings) if label else None)
    for name in names:
        kind, reason = (None, "the event's id") if name == "id" else _kind(name, columns[name])
        if kind:
            schema.features[kind].append(name)
        else:
            schema.left_out[name] = reason
    return schema
