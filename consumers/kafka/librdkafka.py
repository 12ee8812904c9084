"""The adapter for confluent-kafka (librdkafka), which the extra `fast` installs."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import repeat
from operator import itemgetter
from typing import Any, get_args

import confluent_kafka
from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, Message, TopicPartition

from consumers.errors import OffsetGone
from consumers.kafka import refusals
from consumers.kafka.deadlines import METADATA_SECONDS, REQUEST_SECONDS, close_quietly, in_time
from consumers.kafka.interface import Column, Consumer, Headers, Offsets, Partition, Producer, Records, Topics
from stream_learner.config.service import Kafka


def _connection(settings: Kafka) -> dict[str, Any]:
    options: dict[str, Any] = {
        "bootstrap.servers": settings.brokers,
        "client.id": "stream-learner",
        "security.protocol": settings.protocol,
        "reconnect.backoff.max.ms": 1000,
        "topic.metadata.refresh.interval.ms": METADATA_SECONDS * 1000,
        "allow.auto.create.topics": False,
        "logger": logging.getLogger("librdkafka"),
    }
    if tls := settings.tls:
        files = {"ca": tls.ca_file, "certificate": tls.certificate_file, "key": tls.key_file}
        options |= {f"ssl.{name}.location": str(path) for name, path in files.items() if path}
    if sasl := settings.sasl:
        options["sasl.mechanism"], options["sasl.username"] = sasl.mechanism, sasl.username
        options["sasl.password"] = sasl.password.get_secret_value()
    return options


@contextmanager
def _explained(brokers: str) -> Iterator[None]:
    try:
        yield
    except TimeoutError as timeout:
        raise refusals.explain(brokers, None, str(timeout)) from None
    except KafkaException as exception:
        error = exception.args[0]
        if error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE):
            raise OffsetGone from None
        code = KafkaError.SASL_AUTHENTICATION_FAILED if error.code() == KafkaError._AUTHENTICATION else error.code()
        raise refusals.explain(brokers, code, error.str()) from None


def _reader(name: Column) -> Callable[[Sequence[Any]], list[Any]]:
    if name == "timestamp":
        return lambda messages: list(map(itemgetter(1), map(Message.timestamp, messages)))
    return lambda messages: list(map(getattr(Message, name), messages))


_READERS = {name: _reader(name) for name in get_args(Column)}


def _metadata(committed: TopicPartition) -> str | None:
    try:
        return committed.metadata
    except UnicodeDecodeError as error:  # in what it has read past the end of another client's metadata
        return error.object.decode(errors="replace")


def _partitions(offsets: Offsets) -> list[TopicPartition]:
    return [TopicPartition(*partition, offset) for partition, offset in offsets.items()]


class LibrdkafkaConsumer(Consumer):
    """A `Consumer` on confluent-kafka."""

    def __init__(self, settings: Kafka, group: str, session_seconds: float, step_seconds: float) -> None:
        super().__init__(settings, group, session_seconds, step_seconds)
        self._starts: Offsets = {}
        options = {
            "group.id": group,
            "enable.auto.commit": False,
            "auto.offset.reset": "error",
            "isolation.level": "read_committed",
            "session.timeout.ms": int(session_seconds * 1000),
            "heartbeat.interval.ms": int(session_seconds * 100),
            "max.poll.interval.ms": int(step_seconds * 1000),
            "fetch.queue.backoff.ms": 10,  # by default a full queue stops fetching for a second
            "fetch.wait.max.ms": 50,  # a partition that is resumed waits for the fetch of the idle ones to end
            "queued.max.messages.kbytes": 16 << 10,
            "fetch.max.bytes": 16 << 20,
        }
        with _explained(self._brokers):
            self._client = confluent_kafka.Consumer(_connection(settings) | options)

    def assign(self, offsets: Offsets) -> None:
        self.pause_only(set())
        self._starts = dict(offsets)
        with _explained(self._brokers):
            self._client.assign(_partitions(offsets))

    def subscribe(self, topics: Topics) -> None:
        self._topics = topics

        def on_assign(_: Any, assigned: list[TopicPartition]) -> None:
            self.assign({})
            self._on_rebalance(assigned, self._client.consumer_group_metadata())

        def on_revoke(_: Any, revoked: list[TopicPartition]) -> None:
            self._on_rebalance()

        with _explained(self._brokers):
            self._client.subscribe(list(topics), on_assign=on_assign, on_revoke=on_revoke)

    def _fetch(self, max_records: int, seconds: float) -> Records:
        with _explained(self._brokers):
            # `consume` waits until it has them all, so wait for one and then take what is there.
            messages = self._client.consume(1, seconds)
            if messages and max_records > 1:
                messages += self._client.consume(max_records - 1, 0)
            if error := next(filter(None, map(Message.error, messages)), None):
                raise KafkaException(error)
        return Records(messages, _READERS)

    def _start_from_committed(self, partitions: list[Partition]) -> Offsets:
        with _explained(self._brokers):
            committed = self._client.committed([TopicPartition(*tp) for tp in partitions], 3 * REQUEST_SECONDS)
            if error := next(filter(None, (found.error for found in committed)), None):
                raise KafkaException(error)
        current = [
            entry for entry in committed if entry.offset >= 0 and self._is_current(entry.topic, _metadata(entry))
        ]
        usable = {(entry.topic, entry.partition): entry.offset for entry in current}
        self.assign(dict.fromkeys(partitions, OFFSET_BEGINNING) | usable)
        return usable

    def _pause(self, pausing: set[Partition], resuming: set[Partition]) -> None:
        # Not the client's `pause`, which forgets the offset of a partition that has delivered nothing yet.
        self._starts |= self._positions()
        with _explained(self._brokers):
            self._client.incremental_unassign([TopicPartition(*partition) for partition in pausing])
            self._client.incremental_assign(_partitions({partition: self._starts[partition] for partition in resuming}))

    def _positions(self) -> Offsets:
        with _explained(self._brokers):
            found = self._client.position(_partitions(self._starts))
        offsets = {(f.topic, f.partition): max(f.offset, self._starts[f.topic, f.partition]) for f in found}
        return {partition: offset for partition, offset in offsets.items() if offset >= 0}

    def close(self) -> None:
        close_quietly(self._client.close)


class LibrdkafkaProducer(Producer):
    """A `Producer` on confluent-kafka."""

    def __init__(self, settings: Kafka, limits: list[int], transaction: str | None, timeout_seconds: float) -> None:
        super().__init__(settings, limits, transaction, timeout_seconds)
        self._failure: KafkaError | None = None
        options: dict[str, Any] = {
            "enable.idempotence": True,
            "partitioner": "murmur2_random",  # as Java's client and kafka-python place a key
            "message.max.bytes": max(limits),
            "batch.size": self._batch_bytes,
            "retry.backoff.ms": 20,
            "delivery.report.only.error": True,
            "on_delivery": self._on_delivery,
        }
        if transaction:
            options |= {"transactional.id": transaction, "transaction.timeout.ms": int(timeout_seconds * 1000)}
        with _explained(self._brokers):
            self._client = confluent_kafka.Producer(_connection(settings) | options)
            if transaction:
                self._client.init_transactions(REQUEST_SECONDS)

    def _on_delivery(self, error: KafkaError | None, _: Message) -> None:
        self._failure = self._failure or error

    def send(self, topic: str, values: list[bytes], keys: list[bytes | None], headers: Sequence[Headers] = ()) -> None:
        produce: Any = self._client.produce
        with _explained(self._brokers):
            if headers:
                for value, key, record_headers in zip(values, keys, headers, strict=True):
                    produce(topic, value, key, headers=record_headers)
            else:
                any(map(produce, repeat(topic), values, keys))

    def begin(self) -> None:
        with _explained(self._brokers):
            self._client.begin_transaction()

    def commit(self, offsets: Offsets | None = None, membership: Any = None, topics: Topics | None = None) -> None:
        def finish() -> None:
            if offsets:
                entries = [TopicPartition(*tp, at, topics[tp[0]].id if topics else "") for tp, at in offsets.items()]
                client.send_offsets_to_transaction(entries, membership, self._seconds)
            client.commit_transaction(self._seconds)

        client = self._client
        with _explained(self._brokers):
            try:
                # Once the offsets are on their way, the client ignores its timeout until a broker is back.
                in_time(finish, self._seconds)
            except KafkaException as error:
                raise KafkaException(self._failure or error.args[0]) from None  # the commit's own names no cause

    def flush(self) -> None:
        with _explained(self._brokers):
            if self._client.flush(self._seconds) or self._failure:
                raise KafkaException(self._failure or KafkaError(KafkaError._TIMED_OUT))

    def close(self) -> None:
        # Not the client's `close`, which waits to abort and flush. Dropping the handle frees it, and the next
        # producer with this transactional id, or the broker's timeout, aborts what is open.
        with suppress(KafkaException):
            self._client.purge(blocking=False)
        del self._client
