"""What one of several trainers has learned since it last had the stored model."""

import numpy as np

from stream_learner.features import scaling
from stream_learner.jit import Array
from stream_learner.learners import Learner
from stream_learner.merge import BaseRows, Merge
from stream_learner.pipeline import Pipeline
from stream_learner.state import Table


def unmergeable(pipeline: Pipeline) -> list[str]:
    """The names of the models that only one trainer at a time can learn."""
    return [name for name, learner in pipeline.learners.items() if type(learner).merge is Learner.merge]


def copy_state(source: Pipeline, target: Pipeline, since: dict[str, int]) -> None:
    """Make `target` equal `source`, given that their tables were equal at these clocks."""
    target.labels.extend(source.labels.classes)
    target.reserve_classes()
    copies = target.state
    for name, value in source.state.items():
        copy = copies[name]
        if isinstance(value, Table) and isinstance(copy, Table):
            index = np.flatnonzero(np.maximum(value.stamps, copy.stamps) > since.get(name, 0))
            copy.rows[index], copy.stamps[index], copy.clock[:] = value.rows[index], value.stamps[index], value.clock
        else:
            copy[...] = value  # type: ignore[index]


class Branch:
    def __init__(self, own: Pipeline, base: Pipeline) -> None:
        """`base` is what `own` started from. It may change afterwards."""
        self._own, self._seen_before, tables = own, base.events_seen, own.state
        self._base: dict[str, Array | BaseRows] = {
            name: BaseRows.of(value, tables[name]) if isinstance(value, Table) else value.copy()  # type: ignore[arg-type]
            for name, value in base.state.items()
        }

    def fits(self, stored: Pipeline) -> bool:
        """Learners know classes by index, so two trainers that each met a new one at once cannot merge."""
        return stored.events_seen >= self._seen_before and all(
            ours == theirs for ours, theirs in zip(self._own.labels.names, stored.labels.names, strict=False)
        )

    def merge_into(self, stored: Pipeline) -> None:
        own = self._own
        for pipeline, other in ((stored, own), (own, stored)):
            pipeline.labels.extend(other.labels.classes)
            pipeline.reserve_classes()
        own_events, other_events = (pipeline.events_seen - self._seen_before for pipeline in (own, stored))
        merge = Merge(stored.state, own.state, self._base, own_events / max(own_events + other_events, 1))
        merge.add("counts")
        stored.names.merge(merge.rows("names"))
        for audience in stored.encoders:
            scaling.merge(*merge.arrays(f"scaling/{audience}"), merge.share)
        for name, learner in stored.learners.items():
            scale = stored.encoders[stored.audience[name]].current_scale()
            learner.merge(own.learners[name], merge.within(f"models/{name}/"), scale)
