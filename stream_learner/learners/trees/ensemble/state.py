"""Everything that a model of trees learns: its arrays, their axes, and the names under which they are stored."""

from typing import NamedTuple, Self

import numpy as np

from stream_learner.core.axes import Axis, Concat, Grid, Slots, length
from stream_learner.core.jit import Array
from stream_learner.core.simd import WIDE, padded
from stream_learner.core.state import DeclaredState, Table
from stream_learner.features.encoded import Layout
from stream_learner.learners.common import changes, stacking
from stream_learner.learners.trees.ensemble import background, importance
from stream_learner.learners.trees.ensemble.shared_linear import SharedLinear
from stream_learner.learners.trees.ensemble.stacker import TreeStackers
from stream_learner.learners.trees.hoeffding import columns
from stream_learner.learners.trees.hoeffding.storage import GROWING_SLICES, SLICES, VERSIONS, Forest, TreeParameters
from stream_learner.metrics import adwin

MEAN, DEVIATION, TARGET = 0, 1, -1  # indices into `scales`


class TreeState(NamedTuple):
    """The state of a model of trees, as kernels take it."""

    clock: Array  # that of all its tables
    linear: SharedLinear
    forest: Forest
    stackers: TreeStackers
    detector: Array  # of changes of concept; see `common/changes.py`
    importance: Table
    scales: Array  # [versions, (mean, deviation), numbers and target], at each snapshot; for CURRENT, see `units.py`
    taken_at: Array  # [versions]: the tick of each snapshot


def _padded_axis(numbers: tuple[str, ...]) -> tuple[str | None, ...]:
    return numbers + (None,) * (padded(len(numbers)) - len(numbers))


class LeafAxes(NamedTuple):
    """The columns of those tables of a `Forest` whose width depends on the configuration."""

    models: Axis
    spreads: Axis
    stats: int
    sums: int

    @classmethod
    def of(cls, layout: Layout, candidates: int, is_linear: bool) -> Self:
        numbers = _padded_axis(layout.numbers if is_linear else ())
        vectors = [numbers[first : first + WIDE] for first in range(0, len(numbers), WIDE)]
        spreads = [(name, moment) for vector in vectors for moment in ("mean", "variance") for name in vector]
        return cls(
            models=Concat(columns.SLOPES, numbers),
            spreads=tuple(None if column[0] is None else column for column in spreads),
            stats=columns.HISTOGRAMS + candidates * columns.HISTOGRAM_WIDTH,
            sums=columns.BY_BIN + candidates * (columns.BINS + 1),
        )

    def member_bytes(self, leaves: int, rows: int) -> int:
        """Return the size of one member's slices. Each row of a table also has a stamp of 8 bytes."""
        growing_leaf = 8 * (columns.LEAF_WIDTH + self.stats + 3) + 4 * length(self.spreads)
        growing = leaves * growing_leaf + rows * 8 * (self.sums + 1)
        predicting = leaves * 8 * (columns.NODE_WIDTH + 1) + rows * (4 * length(self.models) + 8)
        return GROWING_SLICES * growing + SLICES * predicting


def declare_state(state: DeclaredState, params: TreeParameters, layout: Layout) -> TreeState:
    """Add the arrays of an untrained model to `state`, and return them as kernels take them."""
    clock, members, outputs = Table.zeros(0, 0, np.int64).clock, params.members, layout.outputs

    def table(name: str, rows: Axis, width: Axis, dtype: type[np.number] = np.float64) -> Table:
        state[name] = state.table(name, rows, width, dtype)._replace(clock=clock)
        return state[name]

    slots = Grid(VERSIONS, Slots(layout.slots, layout.namespaces, spill=outputs - 1))
    dense_columns = Concat(WIDE, _padded_axis(layout.numbers), Grid(layout.numbers, 2))
    axes = LeafAxes.of(layout, params.candidates, params.is_linear)
    growing_leaves = Grid(GROWING_SLICES * members, params.slice_leaves)
    prior = 1.0 if params.is_boosted else 0.7 * params.is_linear  # a stacker's first weights; the means get the rest
    classes, priors = max(layout.classes, 1), [[prior, prior, 1 - prior, 0.0, 0.0]] * VERSIONS
    return TreeState(
        clock=clock,
        linear=SharedLinear(
            hashed=table("table", slots if layout.namespaces and params.is_linear else 0, 2, np.float32),
            dense=table("dense", Grid(VERSIONS, outputs) if params.is_linear else 0, dense_columns, np.float32),
        ),
        forest=Forest(
            nodes=table("nodes", Grid(SLICES * members, params.slice_leaves), columns.NODE_WIDTH),
            models=table("models", Grid(SLICES * members, params.slice_rows), axes.models, np.float32),
            shapes=state.zeros("shapes", SLICES * members, 2, dtype=np.int64),
            leaves=table("leaves", growing_leaves, columns.LEAF_WIDTH),
            spreads=table("spreads", growing_leaves, axes.spreads, np.float32),
            stats=table("tallies", growing_leaves, axes.stats),
            sums=table("sums", Grid(GROWING_SLICES * members, params.slice_rows), axes.sums),
            regrown=state.zeros("regrown", members, dtype=np.int64),
            serves_since=state.zeros("serves_since", members, dtype=np.int64),
            windows=state.zeros("windows", members, adwin.SIZE),
            trials=state.zeros("contests", members, background.TRIAL_WIDTH),
        ),
        stackers=TreeStackers(
            fits=state.setdefault("fits", stacking.new_stackers(priors)),
            class_weights=state.zeros("masses", VERSIONS, classes),
            base_rates=state.zeros("base_rates", VERSIONS, classes),
            recent_errors=state.zeros("recent", classes),
            oversampling=state.setdefault("boosts", np.ones(2)),
            step_scale=state.setdefault("pace", np.ones(1)),
        ),
        detector=state.setdefault("changes", changes.new_detector()),
        importance=table("importance", Concat(layout.numbers, layout.namespaces), importance.BY_OUTPUT + outputs),
        scales=state.zeros("scales", VERSIONS, 2, Concat(layout.numbers, 1)),
        taken_at=state.zeros("taken_at", VERSIONS, dtype=np.int64),
    )
