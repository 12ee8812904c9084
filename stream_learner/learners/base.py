"""The contract of every learner. tests/learners/conformance.py checks each of its promises."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

from stream_learner.config.base import LearnerSettings
from stream_learner.core.errors import CheckpointError
from stream_learner.core.jit import Array
from stream_learner.core.merge import Merge
from stream_learner.core.state import DeclaredState, state_bytes
from stream_learner.features.encoded import Encoded, Layout
from stream_learner.features.scaling import Scaled
from stream_learner.learners.inheritance import Overlap
from stream_learner.tasks.labels import Targets

Horizon: TypeAlias = Literal["next", "near", "far"]
NEAR_EVENTS = 1000  # `near` suits a model that has missed up to about this many events


class DescribeContext(NamedTuple):
    """What a learner needs to describe itself in the user's terms."""

    classes: list[str]
    slots: dict[str, int]  # of the tokens whose names are known
    scale: Scaled  # of one event


Legend = DescribeContext


class Learner(ABC):
    """Learns from whole batches, with the result of learning their events one by one.

    `learn` and `predict` return one row for each event:

    | Task | Row |
    |---|---|
    | binary, multiclass | the probability of each class; 0 for one not yet known at that event |
    | regression | the value |
    | clustering | the cluster's index, and the distance to its centre |
    """

    Settings: ClassVar[type[LearnerSettings]]
    tasks: ClassVar[frozenset[str]]  # the names of those that it can do
    state_version = 1  # raise it when the names, shapes or meaning of `state` change, and write `upgrade_state`

    class_count = 0
    state: Any

    def __init__(self, settings: Any, layout: Layout) -> None:
        self.settings, self.layout = settings, layout
        self.state = DeclaredState()

    @classmethod
    def build(cls, settings: Any, layout: Layout) -> "Learner":
        """A kind whose settings choose between algorithms picks one here."""
        return cls(settings, layout)

    @abstractmethod
    def learn(self, events: Encoded, targets: Targets) -> Array:
        """Predict each event, then learn it. A supervised learner skips those without a finite target."""

    @abstractmethod
    def predict(self, events: Encoded, horizon: Horizon) -> Array:
        """Change nothing. `horizon` says how long after the last learned event these come."""

    @abstractmethod
    def describe(self, legend: Legend) -> dict[str, Any]:
        """What was learned, as JSON values, with `events_learned` among them."""

    def contributions(self, events: Encoded, horizon: Horizon, choices: Array) -> Array | None:
        """What each field adds to each event's answer, as [events, the layout's numbers and then its runs].

        In log-odds of the class in `choices`, or in the target's units. None for a model that is no such sum.
        """
        return None

    def merge(self, own: Any, merge: Merge, scale: Scaled) -> None:
        """Take in what a copy of this learner has learned in another trainer. A kind without it has one trainer."""
        raise NotImplementedError

    def inherit(self, old: Any, overlap: Overlap) -> bool:
        """Take over what a learner of the same class learned under another configuration, if that is possible.

        If so, it answers as the old one did, but for fields that were dropped and settings that change answers
        by their meaning. If not, it may be left half written.
        """
        return False

    def upgrade_state(self, arrays: dict[str, Array], version: int) -> dict[str, Array]:
        """Turn the stored arrays of an older `state_version` into those of the present one."""
        raise CheckpointError(f"its state has version {version}, which this kind can no longer read")

    def most_bytes(self, classes: int) -> int:
        """How large the state can get."""
        return state_bytes(self.state)

    def anneal(self, share: float) -> None:  # noqa: B027
        """Take only this share of each step, until told otherwise. A fit of several passes uses it to settle."""

    def reserve_classes(self, count: int) -> None:
        """Make room for this many classes. Called before any of them appears in `learn` or in restored state."""
        self.class_count = count
