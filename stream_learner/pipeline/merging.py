"""Merging what one of several trainers has learned into the model that they share."""

from dataclasses import replace
from typing import cast

from stream_learner.core import state
from stream_learner.core.jit import Array
from stream_learner.core.merge import BaseRows, Merge
from stream_learner.core.state import Table
from stream_learner.features import scaling
from stream_learner.learners.base import Learner
from stream_learner.pipeline.models import ALL, LABELLED
from stream_learner.pipeline.pipeline import Pipeline


def unmergeable(pipeline: Pipeline) -> list[str]:
    """Return the names of the models that only one trainer at a time can learn."""
    return [name for name, learner in pipeline.learners.items() if type(learner).merge is Learner.merge]


def copy_state(source: Pipeline, target: Pipeline, since: dict[str, int]) -> None:
    """Make `target` equal `source`, given that their tables were equal at these clocks."""
    target.labels.extend(source.labels.classes)
    target.reserve_classes()
    state.copy_state(source.state, target.state, since)


class Branch:
    """What a trainer's `own` pipeline has learned since it was a copy of `base`, which may change afterwards."""

    def __init__(self, own: Pipeline, base: Pipeline) -> None:
        self._own, self._seen_before, tables = own, base.events_seen, own.state
        self._base: dict[str, Array | BaseRows] = {
            name: BaseRows.of(value, cast(Table, tables[name])) if isinstance(value, Table) else value.copy()
            for name, value in base.state.items()
        }

    def fits(self, stored: Pipeline) -> bool:
        """Say whether a merge is possible. It is not if two trainers gave one index to different new classes."""
        pairs = zip(self._own.labels.names, stored.labels.names, strict=False)
        return stored.events_seen >= self._seen_before and all(ours == theirs for ours, theirs in pairs)

    def merge_into(self, stored: Pipeline) -> None:
        """Add the branch's events to the stored pipeline: its counts, token names, scales and models."""
        own = self._own
        for pipeline, other in ((stored, own), (own, stored)):
            pipeline.labels.extend(other.labels.classes)
            pipeline.reserve_classes()
        own_events, other_events = (pipeline.events_seen - self._seen_before for pipeline in (own, stored))
        merge = Merge(stored.state, own.state, self._base, own_events / max(own_events + other_events, 1))
        merge.add("counts")
        stored.names.merge(merge.rows("names"))
        merges = {LABELLED: merge, ALL: replace(merge, share=self._clustered_share(stored, merge.share))}
        for encoder in stored.encoders:
            scaling.merge(*merge.arrays(f"scaling/{encoder}"), merges[encoder].share)
        for name, learner in stored.learners.items():
            encoder = stored.encoder_of[name]
            scale = stored.encoders[encoder].current_scale()
            learner.merge(own.learners[name], merges[encoder].within(f"models/{name}/"), scale)

    def _clustered_share(self, stored: Pipeline, otherwise: float) -> float:
        """Return the trainer's share by a clustering's own clock, which may run ahead of the pipeline's count."""
        prefixes = tuple(f"models/{name}/" for name, task in stored.tasks.items() if not task.is_supervised)
        for name, base in self._base.items():
            if name.startswith(prefixes) and isinstance(base, BaseRows):
                own, other = (int(cast(Table, side.state[name]).clock[0]) - base.clock for side in (self._own, stored))
                return own / max(own + other, 1)
        return otherwise
