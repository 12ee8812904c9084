"""Decoding only what the join needs of a record: a key for its id, its time, and for a label its value."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stream_learner.core.jit import Array
from stream_learner.events.decoder import NO_FEATURES, Decoder


class JoinColumns(NamedTuple):
    """The keys, times and labels of some records. Unlike a batch, it has an entry for the rejected ones too."""

    keys: Array  # 0 where the record has no usable id, or cannot be read
    times: Array  # epoch milliseconds; NaN where there is none
    labels: list[Any]


class JoinDecoder:
    """Decodes only ids, times and labels, so that events can wait for their labels as bytes."""

    def __init__(
        self, id_field: str, time_field: str | None, label_field: str | None = None, may_be_seconds: bool = True
    ) -> None:
        self._decoder = Decoder(NO_FEATURES, id=id_field, time=time_field, label=label_field)
        self.has_time, self._has_label, self._may_be_seconds = bool(time_field), bool(label_field), may_be_seconds

    def decode(self, records: Any, times: Any = 0) -> JoinColumns:
        """Read some records. `times` stands in where no field holds the time."""
        keys, found, labels = [np.zeros(0, np.uint64)], [np.zeros(0)], list[Any]()
        for cells in self._decoder.cells(records):
            batch = self._decoder.batch(replace(cells, rejections={}))  # so that every record keeps its row
            keys.append(batch.keys)
            keys[-1][list(cells.rejections)] = 0
            if self.has_time:
                found.append(batch.times(self._may_be_seconds))
            if self._has_label:
                labels += batch.labels
        all_keys = np.concatenate(keys)
        all_times = np.concatenate(found) if self.has_time else np.zeros(len(all_keys)) + times
        return JoinColumns(all_keys, all_times, labels)
