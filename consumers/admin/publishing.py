"""Publishing the events of a file to a topic."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import NamedTuple, Self

import msgspec

from consumers.kafka import open_producer
from consumers.kafka.interface import RECORD_OVERHEAD
from consumers.topics.deployment import Deployment
from consumers.topics.setup import create_inputs
from stream_learner.core.errors import DataError
from stream_learner.events.decoder import NO_FEATURES, Decoder
from stream_learner.events.files.event_file import EventFile
from stream_learner.events.formats.arrow_columns import PROBLEM_COLUMN, plain
from stream_learner.events.values import as_text
from stream_learner.pipeline.config import ModelConfig

_FLUSH_EVENTS, _FLUSH_BYTES = 20_000, 32 << 20  # below both clients' buffers
_STEPS_A_SECOND = 50
_KEY_BYTES = 256
_encode = msgspec.json.Encoder(enc_hook=str).encode


class FileEvents(NamedTuple):
    """A chunk of a file, as values for Kafka."""

    values: list[bytes]
    problems: list[str]  # of the rows that are no events


def file_events(file: EventFile, config: ModelConfig) -> Iterator[FileEvents]:
    """Yield a file's events: JSON records as they are, and other rows as JSON objects with every column."""
    for chunk in file.chunks(config.number_fields, every_column=True):
        if isinstance(chunk, list):
            yield FileEvents(chunk, [])
            continue
        columns = {name: plain(chunk[name]).to_pylist() for name in chunk.column_names}
        problems = columns.pop(PROBLEM_COLUMN, [None] * len(chunk))
        rows = zip(problems, zip(*columns.values(), strict=True), strict=True)
        values = [_encode(dict(zip(columns, row, strict=True))) for problem, row in rows if not problem]
        yield FileEvents(values, list(filter(None, problems)))


class Publisher(ExitStack):
    """Sends records to the events or the label topic, keyed by their id. It creates them where they are absent."""

    def __init__(self, deployment: Deployment, topic: str, partitions: int = -1, rate: float = math.inf) -> None:
        super().__init__()
        self._deployment, self._topic, self._partitions, self._rate = deployment, topic, partitions, rate
        self._ids = Decoder(NO_FEATURES, id=deployment.config.id)
        self.sent = 0

    def __enter__(self) -> Self:
        deployment = self._deployment
        with deployment.cluster() as cluster:
            create_inputs(cluster, deployment, self._partitions)
            self._record_bytes = cluster.record_bytes(self._topic)
        self._producer = self.enter_context(closing(open_producer(deployment.config.kafka, [self._record_bytes])))
        self._started: float | None = None
        return self

    def check(self, values: list[bytes]) -> None:
        """Raise if an event is too large for the topic."""
        if (size := max(map(len, values), default=0)) > self._record_bytes - RECORD_OVERHEAD - _KEY_BYTES:
            raise DataError(
                f"an event has {size:,} bytes, and the topic takes {self._record_bytes:,} (max.message.bytes)"
            )

    def send(self, values: list[bytes]) -> Iterator[int]:
        """Send in steps, at the set rate, and after each step give the count of events that Kafka has confirmed."""
        now = time.monotonic()  # after a pause in a pipe, no more than a second is made up for
        self._started = max(self._started or now, now - self.sent / self._rate - 1)
        largest = max(map(len, values), default=1)
        step = math.ceil(min(_FLUSH_EVENTS, _FLUSH_BYTES / largest, self._rate / _STEPS_A_SECOND))
        for first in range(0, len(values), step):
            time.sleep(max(self._started + self.sent / self._rate - time.monotonic(), 0))
            part = values[first : first + step]
            self._producer.send(self._topic, part, self._keys(part))
            self._producer.flush()
            self.sent += len(part)
            yield self.sent

    def _keys(self, values: list[bytes]) -> list[bytes | None]:
        """Return each record's id, found as the pipeline finds it. A list or an object is no id."""
        keys: list[bytes | None] = []
        for batch in self._ids.decode(values):
            texts = (None if isinstance(found, list | dict) else as_text(found) for found in batch.ids)
            by_position = dict(zip(batch.accepted.tolist(), texts, strict=True))
            keys += [(by_position.get(at) or "").encode()[:_KEY_BYTES] or None for at in range(len(batch))]
        return keys
