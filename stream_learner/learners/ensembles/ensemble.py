"""What bagging and boosting share: members of one kind, each taught whole batches with weights of its own."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from pydantic import Field, field_validator

from stream_learner.config.base import LearnerSettings
from stream_learner.core.jit import Array
from stream_learner.core.state import State
from stream_learner.features.encoded import Layout
from stream_learner.learners.base import Learner, Legend
from stream_learner.learners.common.supervised import Supervised, check_size
from stream_learner.learners.inheritance import Overlap, copy_arrays
from stream_learner.learners.registry import AnyLearnerSettings, learner_class
from stream_learner.tasks.clustering import Clustering
from stream_learner.tasks.labels import Targets


class EnsembleSettings(LearnerSettings):
    of: AnyLearnerSettings = Field(default={"kind": "tree"}, validate_default=True)
    members: int = Field(default=10, ge=1, le=100)
    seed: int = Field(default=0, ge=0, lt=2**32)

    @field_validator("of", mode="before")
    @classmethod
    def _suitable(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and isinstance(kind := given.get("kind"), str):
            if issubclass(learner_class(kind), Ensemble):
                raise ValueError(f"{kind} cannot be a member; name the kind of its members instead")
            if Clustering.name in learner_class(kind).tasks:
                raise ValueError(f"{kind} cannot be a member, because it learns no label")
        return given

    @property
    def kinds(self) -> list[str]:
        return [self.kind, self.of.kind]


def _member(settings: EnsembleSettings, index: int, layout: Layout) -> Learner:
    """Where the kind has a seed, each member gets another."""
    own = settings.of
    if (seed := getattr(own, "seed", None)) is not None:
        own = own.model_copy(update={"seed": (seed + settings.seed * settings.members + index) % 2**32})
    return learner_class(own.kind).build(own, layout)


class Ensemble(Supervised):
    def __init__(self, settings: EnsembleSettings, layout: Layout) -> None:
        self._settings, self._members = settings, [_member(settings, 0, layout)]
        size = settings.members * self._members[0].most_bytes(layout.classes)
        check_size(size, settings.kind, "members, features.bits or label.max_classes")
        self._members += [_member(settings, index, layout) for index in range(1, settings.members)]
        self._learned = np.zeros(1, np.int64)
        self._own: dict[str, Array] = {"events_learned": self._learned}

    @property
    def state(self) -> State:
        return self._own | {
            f"{index}/{name}": value
            for index, member in enumerate(self._members)
            for name, value in member.state.items()
        }

    def _count(self, targets: Targets) -> None:
        self._learned += np.count_nonzero(np.isfinite(targets.values))

    def reserve_classes(self, count: int) -> None:
        super().reserve_classes(count)
        for member in self._members:
            member.reserve_classes(count)

    def anneal(self, share: float) -> None:
        for member in self._members:
            member.anneal(share)

    def most_bytes(self, classes: int) -> int:
        own = sum(array.nbytes for array in self._own.values())
        return own + sum(member.most_bytes(classes) for member in self._members)

    def describe(self, legend: Legend) -> dict[str, Any]:
        return {"events_learned": int(self._learned[0]), "of": self._settings.of.kind, "members": len(self._members)}

    def inherit(self, old: Self, overlap: Overlap) -> bool:
        alike = [(model._settings.of.kind, list(map(type, model._members))) for model in (self, old)]
        pairs = zip(self._members, old._members, strict=True)
        if alike[0] != alike[1] or not all(member.inherit(before, overlap) for member, before in pairs):
            return False
        copy_arrays(self._own, old._own)
        return True
