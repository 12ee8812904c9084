"""The fast path of `learn_one` and `predict_one`: the kernels of a batch, on arrays that are allocated once.

For one event, most of a kernel call goes to allocating its arrays and finding their types. So this module, and no
other, binds kernels to fixed arguments. It takes only small events with usual values; any other goes as a batch.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, runtime_checkable

import msgspec
import numba
import numpy as np
from numba.extending import is_jitted

from stream_learner.core import limits
from stream_learner.core.jit import Array
from stream_learner.events import cells, columns, paths
from stream_learner.events.rejections import Rejection
from stream_learner.features import crosses, encoder, names, scaling
from stream_learner.features.encoded import Encoded
from stream_learner.learners.base import Horizon, Learner
from stream_learner.pipeline.models import LABELLED, Models, count_events
from stream_learner.pipeline.records import Provenance, build_records
from stream_learner.tasks.base import ABSENT
from stream_learner.tasks.labels import BAD, Targets

_EVENT_BYTES, _BYTES_PER_FIELD = 8192, 16
_NO_PROVENANCE = Provenance()


@runtime_checkable
class OneKernel(Protocol):
    """A learner that does all its work in one kernel, as the default linear model does."""

    def kernel_call(self, events: Encoded, targets: Targets, horizon: Horizon) -> tuple[Any, ...]:
        """Return the kernel and then its arguments, of which the last takes the rows."""


def has_fast_path(models: Models, learns: bool) -> bool:
    """Say whether single events can take this path: it knows no weights, no prior, and no task without a class yet."""
    label, task = models.config.label, models.task
    is_weighted = learns and label and (label.weight or label.keep_negatives < 1)
    return not (
        is_weighted or task.uses_prior(models.events_learned) or (task.max_classes and not models.labels.classes)
    )


def _bound(kernel: Any, *arguments: Any) -> Callable[[], Any]:
    """Return a call of the kernel with these arguments, which skips Numba's dispatch on their types."""
    if is_jitted(kernel):  # not under NUMBA_DISABLE_JIT
        kernel = kernel.compile(tuple(map(numba.typeof, arguments)))
    return partial(kernel, *arguments)


class _Decoder:
    """Decodes event after event into the same `columns`."""

    def __init__(self, models: Models) -> None:
        decoder, reader = models.decoder, models.decoder.column_reader
        self._records = decoder.records
        self._buffer = memoryview(bytearray(_EVENT_BYTES + _BYTES_PER_FIELD * len(reader.fields.all)))
        self.capacity = len(self._buffer) + len(reader.fields.all)  # in tokens
        data = np.frombuffer(self._buffer.toreadonly(), np.uint8)
        by_key, by_field = (np.empty((1, len(keys)), np.int64) for keys in (self._records.keys, decoder.paths.keys))
        tokeniser, self.columns, is_unread = reader.allocate(data, 1, self.capacity)
        self._locate = _bound(cells.locate, data, by_key)
        self._find_fields = _bound(paths.find_fields, data, by_key, decoder.paths, by_field)
        self._most_tokens = _bound(columns.most_tokens, data, by_field, reader.token_columns)
        self._read = _bound(columns.read_columns, by_field, reader.token_columns, tokeniser, self.columns, is_unread)
        id_and_label = by_field[0, decoder.column_of["id"] :][: 1 + ("label" in decoder.column_of)]
        packed = np.empty(cells.LIST_HEADER_BYTES + 2 * limits.ECHO_BYTES, np.uint8)
        self._gather = _bound(cells.gather, data, id_and_label, limits.ECHO_BYTES, cells.EMPTY_OBJECT, packed)
        self._packed = packed.data

    def decode(self, event: Any) -> tuple[Any, Any] | None:
        """Fill `columns` and return the event's id and label, or return None for an event that needs a batch."""
        rejections: dict[int, Rejection] = {}
        try:
            packed = cells.pack(self._records.rows([event], rejections))
        except cells.UNPACKABLE:
            return None
        if rejections or len(packed) > len(self._buffer):
            return None
        self._buffer[: len(packed)] = packed
        self._locate()
        self._find_fields()
        if self._most_tokens() > self.capacity or self._read():
            return None
        event_id, label, *_ = *cells.unpack(self._packed[: self._gather()]), None  # for no label field
        return None if event_id == {} else (event_id, label)  # an empty object may stand for a long id


class SingleEvents:
    """Learns, or with a `horizon` predicts, for one thread, while the models' classes stay as they are."""

    def __init__(self, models: Models, horizon: Horizon | None) -> None:
        self.classes, self._labels, self._task = models.labels.classes.copy(), models.labels, models.task
        self._learns, self._decoder = horizon is None, _Decoder(models)
        self._missing_target = self._labels.read_one(models.config.inline_missing if self._learns else None, False)
        self._targets, self._is_learned = Targets.none(1, len(self.classes)), np.zeros(1, np.bool_)

        decoded, of_crosses = self._decoder.columns, next(iter(models.encoders.values())).parameters.crosses
        self._cross_capacity = self._decoder.capacity + len(of_crosses.seeds) if len(of_crosses.seeds) else 0
        starts = decoded.tokens.starts
        self._cross_tokens = _bound(crosses.count_tokens, of_crosses, starts, 1) if self._cross_capacity else None

        self._kernels, encoded = [], {}
        for name, own in models.encoders.items():
            is_learned = self._is_learned if name == LABELLED else np.array([self._learns])
            out = encoded[name] = own.allocate(decoded, self._decoder.capacity + self._cross_capacity)
            arguments = own.parameters, scaling.named(own.statistics), decoded.numbers, decoded.tokens, is_learned, out
            self._kernels.append(_bound(encoder.encode, *arguments))
        if self._learns:
            self._kernels.append(_bound(names.count_tokens, *models.names.arguments(decoded, self._is_learned)))
            self._kernels.append(_bound(count_events, models.counts, self._is_learned, LABELLED in models.encoders))
        self._models = [
            (name, task, self._rows_of(models.learners[name], encoded[models.encoder_of[name]], horizon))
            for name, task in models.tasks.items()
        ]

    def _rows_of(self, learner: Learner, events: Encoded, horizon: Horizon | None) -> Callable[[], Array]:
        """Return what gives a learner's row once the kernels have run. Most kinds simply take a batch of one."""
        if isinstance(learner, OneKernel):
            kernel, *arguments = learner.kernel_call(events, self._targets, horizon or "next")
            self._kernels.append(_bound(kernel, *arguments))
            return arguments[-1].view
        return partial(learner.predict, events, horizon) if horizon else partial(learner.learn, events, self._targets)

    def answer(self, event: Any) -> dict[str, Any] | None:
        """Return the event's record, or None, with nothing changed, for an event that needs a batch."""
        decoded = self._decoder.decode(event)
        if not decoded or (self._cross_tokens and self._cross_tokens() > self._cross_capacity):
            return None
        event_id, label = decoded
        if math.isnan(target := self._labels.read_one(label, False)):
            target = self._missing_target
        if target == BAD:
            return None
        if self._learns:
            self._targets.values[0], self._is_learned[0] = target, not math.isnan(target)
        for kernel in self._kernels:
            kernel()
        classes, known = self.classes, self._targets.classes
        answers = {name: (*task.answers(rows(), classes, known), ABSENT) for name, task, rows in self._models}
        (record,) = build_records([event_id], answers, self._task.spell([target], classes), _NO_PROVENANCE)
        return msgspec.to_builtins(record)
