"""The adapter for kafka-python, which every install has."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, repeat
from operator import attrgetter
from typing import Any, get_args

import kafka
from kafka import OffsetAndMetadata, TopicPartition, errors
from kafka.cluster import ClusterMetadata
from kafka.structs import MemberState

from consumers.errors import OffsetGone
from consumers.kafka import refusals
from consumers.kafka.deadlines import METADATA_SECONDS, REQUEST_SECONDS, close_quietly, in_time
from consumers.kafka.interface import Column, Consumer, Headers, Offsets, Partition, Producer, Records, Topics
from stream_learner.config.service import Kafka
from stream_learner.core.errors import Unavailable

# The clients accept this option but do not pass it to their metadata requests, which would bring a deleted topic back.
ClusterMetadata.DEFAULT_CONFIG["allow_auto_create_topics"] = False


def connection(settings: Kafka) -> dict[str, Any]:
    options: dict[str, Any] = {
        "bootstrap_servers": settings.brokers.split(","),
        "client_id": "stream-learner",
        "security_protocol": settings.protocol,
        "bootstrap_timeout_ms": REQUEST_SECONDS * 500,
        "request_timeout_ms": REQUEST_SECONDS * 1000,
        "reconnect_backoff_max_ms": 1000,
        "metadata_max_age_ms": METADATA_SECONDS * 1000,
    }
    if tls := settings.tls:
        options |= {"ssl_cafile": tls.ca_file, "ssl_certfile": tls.certificate_file, "ssl_keyfile": tls.key_file}
    if sasl := settings.sasl:
        options["sasl_mechanism"], options["sasl_plain_username"] = sasl.mechanism, sasl.username
        options["sasl_plain_password"] = sasl.password.get_secret_value()
    return options


@contextmanager
def explained(brokers: str) -> Iterator[None]:
    """Turn the client's errors into this project's."""
    try:
        yield
    except errors.OffsetOutOfRangeError:
        raise OffsetGone from None
    except (errors.KafkaError, OSError) as error:
        # The client reports a refused password or certificate as a timeout too.
        unreached = "no broker let us in; check kafka.brokers, kafka.tls and kafka.sasl"
        # A send that follows a refused one raises a plain error, which has the broker's as an argument.
        code = next((e.errno for e in (error, *error.args) if isinstance(e, errors.BrokerResponseError)), None)
        raise refusals.explain(brokers, code, unreached if "bootstrap" in str(error) else str(error)) from None


def _reader(name: Column) -> Callable[[Sequence[Any]], list[Any]]:
    return lambda messages: list(map(attrgetter(name), messages))


_READERS = {name: _reader(name) for name in get_args(Column)}


class PythonConsumer(Consumer):
    """A `Consumer` on kafka-python."""

    def __init__(self, settings: Kafka, group: str, session_seconds: float, step_seconds: float) -> None:
        super().__init__(settings, group, session_seconds, step_seconds)
        with explained(self._brokers):
            self._client = kafka.KafkaConsumer(
                **connection(settings),
                group_id=group,
                enable_auto_commit=False,
                auto_offset_reset="none",
                isolation_level="read_committed",
                session_timeout_ms=int(session_seconds * 1000),
                heartbeat_interval_ms=int(session_seconds * 100),
                max_poll_interval_ms=int(step_seconds * 1000),
                fetch_max_bytes=16 << 20,
                metrics_enabled=False,
            )

    def assign(self, offsets: Offsets) -> None:
        self.pause_only(set())
        self._client.assign([TopicPartition(*partition) for partition in offsets])
        for partition, offset in offsets.items():
            self._client.seek(TopicPartition(*partition), offset)

    def subscribe(self, topics: Topics) -> None:
        consumer, self._topics = self, topics

        class Listener(kafka.ConsumerRebalanceListener):  # type: ignore[misc]
            def on_partitions_revoked(self, revoked: Any) -> None:
                consumer._on_rebalance()

            def on_partitions_assigned(self, assigned: Any) -> None:
                consumer._on_rebalance(assigned, consumer._client.group_metadata())
                # A listener cannot ask for offsets, so the partitions wait, with a position that is never read.
                for partition in assigned:
                    consumer._client.pause(partition)
                    consumer._client.seek(partition, 0)

        self._client.subscribe(list(topics), listener=Listener())

    def _fetch(self, max_records: int, seconds: float) -> Records:
        if self._topics and self._client.group_metadata().state != MemberState.STABLE:
            seconds = max(seconds, 1)  # a join that completes between two polls is thrown away
        with explained(self._brokers):
            return Records(list(chain.from_iterable(self._client.poll(seconds * 1000, max_records).values())), _READERS)

    def _start_from_committed(self, partitions: list[Partition]) -> Offsets:
        committed: Offsets = {}
        with explained(self._brokers):
            for partition in map(TopicPartition._make, partitions):
                found = self._client.committed(partition, metadata=True, timeout_ms=3 * REQUEST_SECONDS * 1000)
                if found and self._is_current(partition.topic, found.metadata):
                    offset = committed[partition.topic, partition.partition] = found.offset
                else:
                    offset = self._client.beginning_offsets([partition], REQUEST_SECONDS * 1000)[partition]
                self._client.seek(partition, offset)
                self._client.resume(partition)
        return committed

    def _pause(self, pausing: set[Partition], resuming: set[Partition]) -> None:
        self._client.pause(*map(TopicPartition._make, pausing))
        self._client.resume(*map(TopicPartition._make, resuming))

    def _positions(self) -> Offsets:
        with explained(self._brokers):
            found = {tuple(tp): self._client.position(tp, REQUEST_SECONDS * 1000) for tp in self._client.assignment()}
        if None in found.values():
            raise Unavailable(f"cannot use Kafka at {self._brokers}: a partition's position is unknown")
        return found

    def close(self) -> None:
        close_quietly(lambda: self._client.close(autocommit=False, timeout_ms=2000))


class _ClosableProducer(kafka.KafkaProducer):  # type: ignore[misc]
    """A producer whose `close` works while records are stuck. It begins with a flush, which would then raise."""

    def flush(self, timeout: float | None = None) -> None:
        with suppress(errors.KafkaTimeoutError):
            super().flush(timeout)


class PythonProducer(Producer):
    """A `Producer` on kafka-python."""

    def __init__(self, settings: Kafka, limits: list[int], transaction: str | None, timeout_seconds: float) -> None:
        super().__init__(settings, limits, transaction, timeout_seconds)
        self._sent: list[Any] = []
        with explained(self._brokers):
            self._client = _ClosableProducer(
                **connection(settings),
                transactional_id=transaction,
                transaction_timeout_ms=int(timeout_seconds * 1000),
                max_block_ms=REQUEST_SECONDS * 1000,
                max_request_size=max(limits),
                batch_size=self._batch_bytes,
                linger_ms=20,  # a commit or a flush sends at once
                retry_backoff_ms=20,
                metrics_enabled=False,
            )
            try:
                if transaction:
                    self._client.init_transactions()
            except errors.KafkaError:
                self.close()
                raise

    def send(self, topic: str, values: list[bytes], keys: list[bytes | None], headers: Sequence[Headers] = ()) -> None:
        with explained(self._brokers):
            self._sent += map(self._client.send, repeat(topic), values, keys, headers or repeat(None))

    def begin(self) -> None:
        with explained(self._brokers):
            self._client.begin_transaction()

    def commit(self, offsets: Offsets | None = None, membership: Any = None, topics: Topics | None = None) -> None:
        def finish() -> None:
            self.flush()
            if offsets:
                entries = {
                    TopicPartition(*tp): OffsetAndMetadata(offset, topics[tp[0]].id if topics else "")
                    for tp, offset in offsets.items()
                }
                self._client.send_offsets_to_transaction(entries, membership)
            self._client.commit_transaction()

        with explained(self._brokers):
            in_time(finish, self._seconds)

    def flush(self) -> None:
        sent, self._sent = self._sent, []
        with explained(self._brokers):
            self._client.flush(self._seconds)
            for future in sent:  # `flush` does not say whether they failed
                if not future.succeeded():
                    future.get(1)

    def close(self) -> None:
        close_quietly(lambda: self._client.close(timeout=0))
