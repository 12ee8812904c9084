"""Topics, their offsets and groups' offsets. These calls are rare, so kafka-python makes them for both clients."""

import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

import kafka
from kafka import IsolationLevel, OffsetAndMetadata, OffsetSpec, TopicPartition, errors
from kafka.admin import ConfigResource, ConfigResourceType

from consumers.errors import ServiceError
from consumers.kafka.deadlines import REQUEST_SECONDS, Result, close_quietly, in_time
from consumers.kafka.interface import Offsets, Partition, Topic, Topics
from consumers.kafka.kafka_python import connection, explained
from stream_learner.config.service import Kafka

_LARGEST_RECORD_BYTES = 64 << 20  # a topic may allow more than a client can be set to
_SETTINGS = ["max.message.bytes", "retention.ms", "cleanup.policy"]


class Cluster(AbstractContextManager["Cluster"]):
    """An admin client, whose every call has a time limit."""

    def __init__(self, settings: Kafka) -> None:
        self._brokers = settings.brokers
        self._admin = self._call(lambda: kafka.KafkaAdminClient(**connection(settings)))

    def close(self) -> None:
        close_quietly(self._admin.close)

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, call: Callable[[], Result]) -> Result:
        with explained(self._brokers):
            return in_time(call, REQUEST_SECONDS + 1)

    def topics(self, names: Iterable[str]) -> Topics:
        """Return those of the named topics that exist."""

        def describe() -> Topics:
            found = {}
            for topic in self._admin.describe_topics(names):
                error = errors.for_code(topic["error_code"])
                if error is errors.NoError:
                    indices = sorted(partition["partition_index"] for partition in topic["partitions"])
                    found[topic["name"]] = Topic(str(topic.get("topic_id")), [(topic["name"], i) for i in indices])
                elif error is not errors.UnknownTopicOrPartitionError:
                    raise error(topic["name"])
            return found

        return self._call(describe) if (names := list(names)) else {}

    def partitions(self, names: Iterable[str]) -> list[Partition]:
        return [partition for topic in self.topics(names).values() for partition in topic.partitions]

    def create_missing(self, partition_counts: dict[str, int], retention_seconds: float | None = None) -> None:
        """Create the topics that are absent, with the broker's default replication. A count of -1 is its default."""
        existing = self.topics(partition_counts)
        configs = {"retention.ms": str(int(retention_seconds * 1000))} if retention_seconds else {}
        missing = {
            name: {"num_partitions": count, "configs": configs}
            for name, count in partition_counts.items()
            if name not in existing
        }

        def create() -> None:
            for topic in self._admin.create_topics(missing, raise_errors=False)["topics"]:
                error = errors.for_code(topic["error_code"])
                if error not in (errors.NoError, errors.TopicAlreadyExistsError):
                    refusal = ServiceError(
                        f"cannot create the topic {topic['name']!r} ({topic['error_message']}); "
                        "create it yourself, or check that the account has the ACL Create"
                    )
                    raise error(topic["name"]) if error.retriable else refusal
            self._admin.wait_for_topics(list(missing))

        if missing:
            self._call(create)

    def record_bytes(self, topic: str) -> int:
        """Return the size of the largest batch of records that the topic takes."""
        return min(int(self._settings(topic).get("max.message.bytes", 1 << 20)), _LARGEST_RECORD_BYTES)

    def retention_seconds(self, topic: str) -> float:
        settings = self._settings(topic)
        milliseconds = int(settings.get("retention.ms", -1))
        return milliseconds / 1000 if milliseconds >= 0 and "delete" in settings["cleanup.policy"] else math.inf

    def may_be_compacted(self, topic: str) -> bool:
        return "compact" in self._settings(topic).get("cleanup.policy", "compact")

    def shows_settings(self, topic: str) -> bool:
        return bool(self._settings(topic))

    def _settings(self, topic: str) -> dict[str, str]:
        """Return a topic's settings, which are empty for an account without the right to read them."""
        resource = ConfigResource(ConfigResourceType.TOPIC, topic, _SETTINGS)
        found = self._call(lambda: self._admin.describe_configs([resource], config_filter="all"))
        return {name: setting["value"] for name, setting in found.get("topic", {}).get(topic, {}).items()}

    def since(self, partitions: list[Partition], milliseconds: int) -> Offsets:
        """Return the offset of each partition's first record with that timestamp or a later one."""
        ends = self.ends(partitions)
        return {p: ends[p] if offset < 0 else offset for p, offset in self._offsets(partitions, milliseconds).items()}

    def oldest(self, partitions: Iterable[Partition]) -> Offsets:
        return self._offsets(partitions, OffsetSpec.EARLIEST)

    def ends(self, partitions: Iterable[Partition]) -> Offsets:
        """Return the offsets at which a reader of committed records would stop."""
        return self._offsets(partitions, OffsetSpec.LATEST)

    def clamp(self, offsets: Offsets) -> Offsets:
        """Move each offset to the nearest that Kafka still has."""
        oldest, ends = self.oldest(offsets), self.ends(offsets)
        return {tp: min(max(offset, oldest[tp]), ends[tp]) for tp, offset in offsets.items()}

    def lag(self, offsets: Offsets) -> int:
        return sum(max(end - offsets[partition], 0) for partition, end in self.ends(offsets).items())

    def _offsets(self, partitions: Iterable[Partition], which: Any) -> Offsets:
        if not (wanted := {TopicPartition(*partition): which for partition in partitions}):
            return {}
        found = self._call(lambda: self._admin.list_partition_offsets(wanted, IsolationLevel.READ_COMMITTED))
        return {(topic, index): result.offset for (topic, index), result in found.items()}

    def committed(self, group: str) -> tuple[Offsets, int | None]:
        """Return a group's offsets, and the highest number that was committed as their metadata."""
        found = self._call(lambda: self._admin.list_group_offsets({group: None})).get(group, {})
        numbers = [int(entry.metadata) for entry in found.values() if entry.metadata and entry.metadata.isdecimal()]
        return {(topic, index): entry.offset for (topic, index), entry in found.items()}, max(numbers, default=None)

    def commit(self, group: str, offsets: Offsets, number: int | None = None) -> None:
        """Set the offsets of a group that has no members, with a number as their metadata."""
        metadata = "" if number is None else str(number)
        wanted = {TopicPartition(*tp): OffsetAndMetadata(offset, metadata) for tp, offset in offsets.items()}

        def alter() -> None:
            for error in set(self._admin.alter_group_offsets(group, wanted).values()) - {errors.NoError}:
                raise error(f"the group {group} may still have members")

        self._call(alter)
