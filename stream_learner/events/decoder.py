"""The decoder, which turns events of any format into batches of the configured fields."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from stream_learner.config.features import Features
from stream_learner.core import limits
from stream_learner.core.errors import DataError
from stream_learner.events.batch import NO_COLUMNS, EventBatch, RawLabels
from stream_learner.events.cells import EMPTY_OBJECT, Cells, unpack
from stream_learner.events.columns import ColumnReader
from stream_learner.events.formats.records import RecordList
from stream_learner.events.formats.tables import DataFrame, Matrix
from stream_learner.events.paths import Paths, find_fields, top_level_keys

NO_FEATURES = Features.model_construct()  # for a decoder of ids, times and labels alone


class Decoded:
    """Batches that a decoder of the same configuration has made, which `learn` and `predict` take as they are."""

    def __init__(self, batches: Iterable[EventBatch]) -> None:
        """An iterator of batches can be used once, and not with `labels`."""
        self.batches = batches

    def __len__(self) -> int:
        return sum(map(len, self.batches))


def count_events(events: Any) -> int:
    """Count events of any format. A sparse matrix has a shape but no length."""
    return int(events.shape[0]) if hasattr(events, "shape") else len(events)


class Decoder:
    """Reads the features, and the fields that hold each event's id and any time, label and weight."""

    def __init__(
        self, features: Features, id: str, time: str | None = None, label: str | None = None, weight: str | None = None
    ) -> None:
        roles = {"id": id, "label": label, "time": time, "weight": weight}
        named = {role: field for role, field in roles.items() if field}
        fields = [*features.fields, *named.values()]
        self.column_of = {role: column for column, role in enumerate(named, len(features.fields))}
        self.paths, self.column_reader = Paths.of(fields), ColumnReader(features)
        keys = top_level_keys(fields)
        self.records = RecordList(keys, features)
        self._containers = (
            DataFrame(keys, features),
            Matrix(keys, features),
            self.records,
        )  # the last takes any iterable

    def decode(self, events: Any) -> Iterator[EventBatch]:
        """Yield the events in order, in as many batches as bound the memory."""
        return iter(events.batches) if isinstance(events, Decoded) else map(self.batch, self.cells(events))

    def cells(self, events: Any) -> Iterator[Cells]:
        """Do the first half of `decode`: find the raw values, with a column for each top-level key."""
        for container in self._containers:
            if container.accepts(events):
                return container.read(events)
        raise DataError(
            f"expected a list of events or a table, got {type(events).__name__}; "
            "for a single event use learn_one or predict_one"
        )

    def batch(self, by_key: Cells) -> EventBatch:
        """Do the second half of `decode`: read each field of the rows that are not rejected."""
        cells = Cells(by_key.data, np.empty((len(by_key.starts), len(self.paths.keys)), np.int64), by_key.rejections)
        find_fields(cells.data, by_key.starts, self.paths, cells.starts)
        columns = self.column_reader.read(cells) if self.column_reader.fields.all else NO_COLUMNS
        starts, at = cells.accepted(), self.column_of
        if "label" in at:
            distinct, indices = cells.distinct(starts, at["label"])
            labels = RawLabels(unpack(cells.gather(distinct, limits.ECHO_BYTES, stand_in=EMPTY_OBJECT)), indices)
        else:
            labels = RawLabels([None], np.zeros(len(starts), np.int64))
        return EventBatch(
            columns,
            labels,
            weights=unpack(cells.gather(starts[:, at["weight"]])) if "weight" in at else None,
            packed_ids=cells.gather(starts[:, at["id"]], limits.ECHO_BYTES),
            packed_times=cells.gather(starts[:, at["time"]], limits.ECHO_BYTES) if "time" in at else None,
            rejections=cells.rejections,
        )
