"""What bagging and boosting share: members of one kind, each of which learns whole batches with its own weights."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from pydantic import Field, field_validator

from stream_learner.config.base import LearnerSettings
from stream_learner.core.jit import Array
from stream_learner.core.state import DeclaredState, state_bytes
from stream_learner.features.encoded import Layout
from stream_learner.learners.base import DescribeContext, Learner, upgrade_part
from stream_learner.learners.common.supervised import Supervised, check_size
from stream_learner.learners.inheritance import LayoutChange
from stream_learner.learners.registry import AnyLearnerSettings, learner_class
from stream_learner.tasks.clustering import Clustering
from stream_learner.tasks.labels import Targets


class EnsembleSettings(LearnerSettings):
    """The settings that bagging and boosting share. `of` has those of the members."""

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
    """Build one member. Where its kind has a seed, each member gets another."""
    own = settings.of
    if (seed := getattr(own, "seed", None)) is not None:
        own = own.model_copy(update={"seed": (seed + settings.seed * settings.members + index) % 2**32})
    return learner_class(own.kind).build(own, layout)


class Ensemble(Supervised):
    """Several learners of one kind. Each member's state is stored under its index, and has the kind's version."""

    def __init__(self, settings: EnsembleSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        first = _member(settings, 0, layout)
        size = settings.members * first.most_bytes(layout.classes)
        check_size(size, settings.kind, "members, features.bits or label.max_classes")
        self.members = [first, *(_member(settings, index, layout) for index in range(1, settings.members))]
        self.state_version = first.state_version
        self._own_state = DeclaredState()
        self._learned = self._own_state.zeros("events_learned", 1, dtype=np.int64)
        self._gather_state()

    def _gather_state(self) -> None:
        self.state.include(self._own_state)
        for index, member in enumerate(self.members):
            self.state.include(member.state, f"{index}/")

    def _count(self, targets: Targets) -> None:
        self._learned += np.count_nonzero(np.isfinite(targets.values))

    def reserve_classes(self, count: int) -> None:
        if count != self.class_count:
            super().reserve_classes(count)
            for member in self.members:
                member.reserve_classes(count)
            self._gather_state()  # a member may have declared a larger one

    def anneal(self, share: float) -> None:
        for member in self.members:
            member.anneal(share)

    def most_bytes(self, classes: int) -> int:
        return state_bytes(self._own_state) + sum(member.most_bytes(classes) for member in self.members)

    def describe(self, context: DescribeContext) -> dict[str, Any]:
        return {"events_learned": int(self._learned[0]), "of": self.settings.of.kind, "members": len(self.members)}

    def inherit(self, old: Self, change: LayoutChange) -> bool:
        return (
            (self.settings.of.kind, self.settings.members) == (old.settings.of.kind, old.settings.members)
            and type(self.members[0]) is type(old.members[0])  # the solvers of one kind differ
            and all(member.inherit(before, change) for member, before in zip(self.members, old.members, strict=True))
            and self._own_state.carry_over(old.state)
        )

    def upgrade_state(self, arrays: dict[str, Array], version: int) -> dict[str, Array]:
        for index, member in enumerate(self.members):
            arrays = upgrade_part(member, arrays, f"{index}/", version)
        return arrays
