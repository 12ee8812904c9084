"""Where a stored model stands in its Kafka topics."""

from typing import TypeAlias

import msgspec

ByPartition: TypeAlias = dict[str, dict[int, int]]  # topic -> partition -> the next offset to read


class LabelPosition(msgspec.Struct, frozen=True, array_like=True):
    """The point from which the label topic must be read for one partition of events."""

    offsets: dict[int, int]  # by partition of the label topic
    floor: float | None


class Fingerprint(msgspec.Struct, frozen=True, array_like=True):
    """A record that was read, by which its topic can be recognised under another id."""

    offset: int
    checksum: int


class Position(msgspec.Struct, frozen=True):
    """How far into its Kafka topics a model has learned."""

    offsets: ByPartition = {}
    topic_ids: dict[str, str] = {}
    configured_at: ByPartition = {}  # the offsets from which the present configuration has read
    label_floor: float | None = None  # the label topic's offsets leave out labels from before this time
    # With several trainers, where each "topic/partition" of events needs labels from. The above is the earliest.
    label_positions: dict[str, LabelPosition] = msgspec.field(default_factory=dict, name="label_places")
    clustering_offsets: ByPartition = {}  # where clusterings, which wait for no label, differ from `offsets`
    clustering_configured_at: ByPartition = {}  # and where they did from `configured_at`
    fingerprints: dict[str, dict[int, Fingerprint]] = {}
    former_ids: dict[str, list[str]] = {}  # that each topic had while it held the same records
    former_configs: list[str] = []  # digests of the configurations that commands have replaced
