"""The base class of every learner, which is also the guide to writing a new kind.

Here is a whole kind, a logistic regression in plain Python. `Supervised` supplies its `predict`.

    import numpy as np

    from stream_learner.features.encoded import event_span
    from stream_learner.learners.common.supervised import Supervised

    class Tiny(Supervised):
        tasks = frozenset({"binary"})

        def __init__(self, settings, layout):
            super().__init__(settings, layout)
            self._slopes = self.state.zeros("slopes", layout.numbers)
            self._token_weights = self.state.zeros("token_weights", layout.slots)
            self._learned = self.state.zeros("events_learned", 1, dtype=np.int64)

        def learn(self, events, targets):
            out = self.blank_answers(targets)
            for event, target in enumerate(targets.values):
                z = np.nan_to_num(events.numbers.z[event]).clip(-6, 6)  # the scaled numbers; NaN where missing
                tokens = slice(*event_span(events.hashed, event))
                slots, values = events.hashed.slots[tokens], events.hashed.values[tokens]
                margin = z @ self._slopes + values @ self._token_weights[slots]
                chance = 1 / (1 + np.exp(-margin.clip(-30, 30)))
                out[event] = 1 - chance, chance
                if np.isfinite(target):
                    step = 0.03 * targets.weights[event] * (target - chance)
                    self._slopes += step * z
                    self._token_weights[slots] += step * values
                    self._learned += 1
            return out

        def describe(self, context):
            return {"events_learned": int(self._learned[0])}

With a name in `registry.py`, it can be trained, saved, served and put into an ensemble. Every other method is optional,
and adds one ability. `python -m stream_learner.conformance KIND` checks the promises that are made here.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

from stream_learner.config.base import LearnerSettings
from stream_learner.core.errors import CheckpointError
from stream_learner.core.jit import Array
from stream_learner.core.merge import Merge
from stream_learner.core.state import DeclaredState, state_bytes
from stream_learner.features.encoded import Encoded, Layout
from stream_learner.features.scaling import Scaled
from stream_learner.learners.inheritance import LayoutChange
from stream_learner.tasks.labels import Targets

# How long after the last learned event a prediction is made: at once, within about NEAR_EVENTS events, or much later.
Horizon: TypeAlias = Literal["next", "near", "far"]
NEAR_EVENTS = 1000


class DescribeContext(NamedTuple):
    """What a learner needs to describe itself in the user's terms."""

    class_names: list[str]  # by index
    slots: dict[str, int]  # of the tokens whose names are known
    scale: Scaled  # the present scale of the numbers, as of one event


class Learner(ABC):
    """A model that learns from whole batches, with the result of learning their events one by one.

    `learn` and `predict` return one row for each event:

    | Task | Row |
    |---|---|
    | binary, multiclass | the probability of each class; 0 for one not yet known at that event |
    | regression | the value |
    | clustering | the cluster's index, and the distance to its centre |

    All that it learns, random state included, is in the arrays and tables that `__init__` declares in `state`.
    A checkpoint is those and nothing else, and restoring writes into them. So change them only in place, and keep
    them finite. Since a model file may hold any finite values, check each one before a kernel uses it as an index.
    Keep the arrays themselves, and no views of them, which a deep copy would turn into separate arrays.
    Their names are a stored format, so some differ from what the code now calls them: `blends` holds stackers.
    """

    Settings: ClassVar[type[LearnerSettings]] = LearnerSettings  # a subclass has the keys that the kind takes
    tasks: ClassVar[frozenset[str]]  # those it can do: of binary, multiclass and regression, or else clustering
    state_version = 1  # raise it when the names, shapes or meaning of `state` change, and write `upgrade_state`

    def __init__(self, settings: Any, layout: Layout) -> None:
        """Call this first in a subclass, and then declare the state, in sizes taken from `layout`."""
        self.settings, self.layout = settings, layout
        self.state, self.class_count = DeclaredState(), 0

    @classmethod
    def build(cls, settings: Any, layout: Layout) -> "Learner":
        """Make the learner for a configuration. Override it where the settings choose between several classes."""
        return cls(settings, layout)

    @abstractmethod
    def learn(self, events: Encoded, targets: Targets) -> Array:
        """Predict each event and then learn it, in order, and return the predictions.

        A supervised learner learns only the events whose target is finite, each as much as it weighs.
        """

    @abstractmethod
    def predict(self, events: Encoded, horizon: Horizon) -> Array:
        """Return the predictions, and change nothing. At `next`, they are what `learn` would predict first.

        A learner that answers alike at all horizons ignores `horizon`.
        """

    @abstractmethod
    def describe(self, context: DescribeContext) -> dict[str, Any]:
        """Return what `inspect` shows of the model, as JSON values, with `events_learned` among them."""

    def contributions(self, events: Encoded, horizon: Horizon, choices: Array) -> Array | None:
        """Return what each field adds to each answer, as [events, `layout.field_names`], to give as its reasons.

        They are in log-odds of the class in `choices`, or in the target's units. None says that the kind has none.
        """
        return None

    def merge(self, own: Any, merge: Merge, scale: Scaled) -> None:
        """Take in what `own`, a trainer's copy of this learner, has learned. A kind without this has one trainer.

        `merge` has rules to apply by name, such as `merge.add("counts")`. `scale` is that of the merged numbers.
        """
        raise NotImplementedError

    def inherit(self, old: Any, change: LayoutChange) -> bool:
        """Take over what a learner of this class learned under another configuration, and say whether that worked.

        If so, it answers as the old one did, but for fields that were dropped and settings that change answers by
        their meaning. If not, as by default, the model starts afresh, so it may be left half written.

        Where the state was declared with axes such as `layout.numbers` and `Slots` (see `core/axes.py`), this is
        `return self.state.carry_over(old.state)`, after a comparison of any `settings` that must not differ.
        """
        return False

    def upgrade_state(self, arrays: dict[str, Array], version: int) -> dict[str, Array]:
        """Turn the stored arrays of an older `state_version` into those of the present one.

        A table `t` is stored as `t/index`, `t/rows`, `t/stamps` and `t/clock`, with only some of its rows.
        """
        raise CheckpointError(f"its state has version {version}, which this kind can no longer read")

    def reserve_classes(self, count: int) -> None:
        """Set `class_count`, before any new class appears in `learn` or in restored state.

        A kind that does not size its state for `layout.classes` from the start may declare a larger `state` here.
        """
        self.class_count = count

    def most_bytes(self, classes: int) -> int:
        """Return how large the state can get with this many classes. Override it if the state grows."""
        return state_bytes(self.state)

    def anneal(self, share: float) -> None:  # noqa: B027
        """Take only this share of each step, until told otherwise. A fit of several passes uses it to converge."""


def upgrade_part(learner: Learner, arrays: dict[str, Array], prefix: str, version: int) -> dict[str, Array]:
    """Return stored arrays with those of one learner, whose names start with `prefix`, upgraded from `version`."""
    own = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
    others = {name: array for name, array in arrays.items() if not name.startswith(prefix)}
    return others | {prefix + name: array for name, array in learner.upgrade_state(own, version).items()}
