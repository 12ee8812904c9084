"""Finding what is known of each event beside its fields: its position, times and target, and if it is a repeat.

A *repeat* is a record that was sent again. It is kept out of the metrics, also when events are shuffled or split.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from stream_learner.config.label import Label
from stream_learner.core.jit import Array
from stream_learner.events.batch import RawLabels
from stream_learner.events.files.digests import event_digests
from stream_learner.join.decoder import JoinDecoder
from stream_learner.join.file_join import FileJoin
from stream_learner.offline.sources.chunks import METADATA, Chunk, Source, subset
from stream_learner.pipeline.config import ModelConfig
from stream_learner.pipeline.repeats import RecentRecords


def wait_milliseconds(config: ModelConfig) -> float:
    """Return `label.wait`, or 0 where labels do not come late."""
    return 1000 * (config.label.wait or 0) if config.label else 0


def with_metadata(config: ModelConfig, chunks: Iterable[Chunk], join: FileJoin | None = None) -> Iterator[Chunk]:
    """Add to each chunk its metadata, and the labels that a join finds. Any other label is known after the wait."""
    decoder, recent, first = JoinDecoder(config.id, config.time_field), RecentRecords(), 0
    for chunk in chunks:
        if len(chunk.metadata):
            yield chunk
            continue
        labels, metadata = chunk.labels, np.zeros(chunk.size, METADATA)
        metadata["position"], first = first + np.arange(chunk.size), first + chunk.size
        if (digests := event_digests(chunk.events, config.id)) is not None:
            metadata["digest"] = digests
            if len(rows := np.flatnonzero(recent.add_digests(digests))):  # without an id, they may be alike by chance
                metadata["is_repeat"][rows] = decoder.decode(chunk.take(rows).events).keys != 0
        if join:
            labels, metadata["time"], metadata["known_at"] = join.join(chunk.events)
        elif config.time_field:
            metadata["time"] = decoder.decode(chunk.events).times
            metadata["known_at"] = metadata["time"] + wait_milliseconds(config)
        if config.time_field:
            for times in (metadata["time"], metadata["known_at"]):
                times[np.isnan(times)] = np.inf
        yield Chunk(chunk.events, labels, metadata)


def targets_and_times(config: ModelConfig, label: Label, source: Source) -> Iterator[tuple[Array, Array]]:
    """Yield, for each chunk, the targets and the times of its events with a usable label. It decodes nothing else."""
    decoder, labels = JoinDecoder(config.id, None, label.field), config.task.labels()
    for chunk in with_metadata(config, source()):
        given = RawLabels(decoder.decode(chunk.events).labels if chunk.labels is None else list(chunk.labels))
        targets = labels.read(labels.filled(given, label.inline_missing), add_classes=True).values
        yield targets[np.isfinite(targets)], chunk.metadata["time"][np.isfinite(targets)]


def without_repeats(config: ModelConfig, source: Source) -> Source:
    """Return a source with each record once. A split could otherwise learn one copy and test on another."""
    return subset(lambda: with_metadata(config, source()), lambda chunk, _: chunk.metadata["is_repeat"], keep=False)


class ShuffledRepeats:
    """Marks repeats anew after a shuffle, where whichever copy of a record comes first is its original.

    Shuffle `source`, and pass the result through `marked`. This takes memory for each repeat.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._digests: list[Array] = []

    def source(self) -> Iterator[Chunk]:
        """Yield the events to shuffle, and remember the repeats. A shuffle reads them all before it yields any."""
        self._digests = []
        for chunk in self._source():
            self._digests.append(chunk.metadata["digest"][chunk.metadata["is_repeat"]])
            yield chunk

    def marked(self, shuffled: Iterable[Chunk]) -> Iterator[Chunk]:
        """Set `is_repeat` on every copy of a repeated record but the first."""
        repeated: Array | None = None
        for chunk in shuffled:
            if repeated is None:
                repeated = np.unique(np.concatenate([np.zeros(0, np.int64), *self._digests]))
                is_met = np.zeros(len(repeated), np.bool_)
            if len(repeated):
                nearest = repeated.searchsorted(chunk.metadata["digest"]).clip(max=len(repeated) - 1)
                copies = np.flatnonzero(repeated[nearest] == chunk.metadata["digest"])
                found, firsts = np.unique(nearest[copies], return_index=True)
                chunk.metadata["is_repeat"][copies] = True
                chunk.metadata["is_repeat"][copies[firsts]] = is_met[found]
                is_met[found] = True
            yield chunk
