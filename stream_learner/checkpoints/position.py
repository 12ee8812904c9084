"""Where a stored model stands in its Kafka topics."""

import msgspec


class LabelPlace(msgspec.Struct, frozen=True, array_like=True):
    offsets: dict[int, int]  # by partition of the label topic
    floor: float | None


class Position(msgspec.Struct, frozen=True):
    """How far into its Kafka topics a model has learned."""

    offsets: dict[str, dict[int, int]] = {}  # topic -> partition -> the next offset to read
    topic_ids: dict[str, str] = {}
    configured_at: dict[str, dict[int, int]] = {}  # the offsets from which the present configuration has read
    label_floor: float | None = None  # the label topic's offsets leave out labels from before this time
    # With several trainers, where each "topic/partition" of events needs labels from. The above is the earliest.
    label_places: dict[str, LabelPlace] = {}
