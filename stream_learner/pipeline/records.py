"""The prediction record. Every one is built here, for batches and for single events."""

from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET, UnsetType

from stream_learner.config.base import ClassName
from stream_learner.tasks.base import ABSENT, Answer


class Record(msgspec.Struct, gc=False):
    """A prediction as it is written to a topic or a file."""

    id: Any = UNSET
    prediction: ClassName | None = None
    score: float | UnsetType | None = UNSET
    scores: dict[str, float] | UnsetType = UNSET
    reasons: dict[str, float] | UnsetType = UNSET
    label: Any = UNSET
    pipeline: str | UnsetType = UNSET
    model: str = ""
    version: int = 0
    horizon: str | UnsetType = UNSET
    source: str | UnsetType = UNSET
    time: int | UnsetType = UNSET
    seen: bool | UnsetType = UNSET
    others: dict[str, Answer] | UnsetType = UNSET


class Provenance(NamedTuple):
    """Where answers came from, as a column of each of these fields of `Record`. Only the service sets them."""

    pipeline: Iterable[Any] = ABSENT
    version: Iterable[int] = repeat(0)
    horizon: Iterable[Any] = ABSENT
    source: Iterable[Any] = ABSENT
    time: Iterable[Any] = ABSENT
    seen: Iterable[Any] = ABSENT


def build_records(
    ids: list[Any], answers: Mapping[str, tuple[Iterable[Any], ...]], labels: list[Any], provenance: Provenance
) -> list[Record]:
    """Zip columns into records. `answers` has each model's prediction, score, scores and reasons, champion first."""
    (champion, answer), *others = answers.items()
    by_challenger = ABSENT
    if others:
        of_event = zip(*(map(Answer, *columns) for _, columns in others), strict=True)
        by_challenger = map(dict, map(zip, repeat([name for name, _ in others]), of_event))
    ids = [UNSET if value is None else value for value in ids]
    pipeline, *rest = provenance
    return list(map(Record, ids, *answer, labels, pipeline, repeat(champion), *rest, by_challenger))
