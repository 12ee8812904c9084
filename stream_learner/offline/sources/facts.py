"""Finding what is known of each event beside its fields: its place, its times, its target, and if it is a repeat."""

from collections.abc import Iterable, Iterator

import numpy as np

from stream_learner.config.label import Label
from stream_learner.core.jit import Array
from stream_learner.events.batch import RawLabels
from stream_learner.events.files.digests import event_digests
from stream_learner.join.decoder import JoinDecoder
from stream_learner.join.file_join import FileJoin
from stream_learner.offline.sources.chunks import FACTS, Chunk, Source
from stream_learner.pipeline.config import ModelConfig
from stream_learner.pipeline.repeats import RecentRecords


def wait_milliseconds(config: ModelConfig) -> float:
    return 1000 * (config.label.wait or 0) if config.label else 0


def with_facts(config: ModelConfig, chunks: Iterable[Chunk], join: FileJoin | None = None) -> Iterator[Chunk]:
    """The chunks with their facts, and the labels that a join finds. Any other label is known after the whole wait."""
    decoder, recent, first = JoinDecoder(config.id, config.time_field), RecentRecords(), 0
    for chunk in chunks:
        if len(chunk.facts):
            yield chunk
            continue
        labels, facts = chunk.labels, np.zeros(chunk.size, FACTS)
        facts["position"], first = first + np.arange(chunk.size), first + chunk.size
        if (digests := event_digests(chunk.events, config.id)) is not None:
            facts["digest"] = digests
            if len(rows := np.flatnonzero(recent.add_digests(digests))):  # without an id, they may be alike by chance
                facts["is_repeat"][rows] = decoder.decode(chunk.take(rows).events).keys != 0
        if join:
            labels, facts["time"], facts["known_at"] = join.join(chunk.events)
        elif config.time_field:
            facts["time"] = decoder.decode(chunk.events).times
            facts["known_at"] = facts["time"] + wait_milliseconds(config)
        for name in ("time", "known_at") if config.time_field else ():
            facts[name][np.isnan(facts[name])] = np.inf
        yield Chunk(chunk.events, labels, facts)


def labelled(config: ModelConfig, label: Label, source: Source) -> Iterator[tuple[Array, Array]]:
    """For each chunk, the targets and the times of its events with a usable label. No other field is decoded."""
    decoder, labels = JoinDecoder(config.id, None, label.field), config.task.labels()
    for chunk in with_facts(config, source()):
        given = RawLabels(decoder.decode(chunk.events).labels if chunk.labels is None else list(chunk.labels))
        targets = labels.read(labels.filled(given, label.inline_missing), add_classes=True).values
        yield targets[np.isfinite(targets)], chunk.facts["time"][np.isfinite(targets)]
