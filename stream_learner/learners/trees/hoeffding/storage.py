"""The arrays that hold a model's trees. Each tree has a slice of fixed size in each, so memory is set once.

A tree is the sequence of its splits. Split `s` takes some events from an earlier leaf and gives them to the new
leaf `s`, so one row of `nodes` describes both. Links lead to higher rows only, which ends every descent, and
dropping the last rows leaves the tree as it once was.

Each member of the ensemble has four slices. Two of them grow: they take turns to hold the tree that serves and its
background tree. The other two hold its snapshots. The growing slices of all members come first in each table.

A leaf has one row of `models` and of `sums` for each output that its tree has met, so unseen classes cost nothing.
"""

from typing import NamedTuple

import numpy as np

from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.simd import fill
from stream_learner.core.state import Table
from stream_learner.learners.common.horizons import HORIZONS, NEAR, NEXT
from stream_learner.learners.trees.hoeffding import columns

CURRENT, VERSIONS = NEXT, len(HORIZONS)  # a model's versions: itself, and its snapshots for `near` and `far`
GROWING_SLICES, SLICES = 2, 4  # of each member


class Forest(NamedTuple):
    """The state of all the trees of a model. `columns.py` describes the rows. Snapshots have only the first three."""

    nodes: Table  # the splits
    models: Table  # what each leaf predicts
    shapes: Array  # [slices, (leaves, outputs)]
    leaves: Table
    spreads: Table  # of each leaf's numbers: a vector of means, one of variances, and so on
    stats: Table  # these two find splits. They change only while a leaf may split, so a grown tree makes small deltas
    sums: Table
    regrown: Array  # [members]: how often a background tree took over
    serves_since: Array  # [members]: the tick at which the last one did
    windows: Array  # [members]: ADWIN over the serving tree's loss
    trials: Array  # [members]: how the background tree compares with the serving one


class TreeParameters(NamedTuple):
    """The settings and the sizes that follow from them, as kernels take them."""

    link: int
    members: int
    slice_leaves: int  # the capacity of a tree's slice
    slice_rows: int  # likewise, in `models` and `sums`
    fields: int
    candidates: int  # how many of the fields a leaf considers for its split
    is_entropy: bool
    is_linear: bool
    is_boosted: bool
    has_margins: bool  # if either of those two; otherwise leaves have only their mean targets
    regrows: bool
    max_depth: int
    leaf_rate: float  # the learning rate of the leaves' linear models
    grace: float
    min_leaf: float
    min_gain: float
    root_evidence: float  # what the root's split needs, in nats
    share: float  # of each tree's margin, in the sum
    seed: int


class TreeSlice(NamedTuple):
    """Where one tree lies in the tables, and how large it is."""

    number: int  # of the slice
    first_leaf: int
    first_row: int  # in `models` and `sums`
    leaves: int
    outputs: int


class Leaf(NamedTuple):
    """Views of the rows that a leaf of a growing tree has in the tables of a `Forest`."""

    counts: Array  # its row of `leaves`
    spreads: Array
    stats: Array
    models: Array  # a row for each output
    sums: Array  # likewise


@inline
def checked_index(value: float, limit: int) -> int:
    """Return a stored index, or 0 if it is out of range. A model file may hold any finite numbers."""
    return int(value) if 0 <= value < limit else 0


@inline
def slice_number(forest: Forest, params: TreeParameters, version: int, member: int) -> int:
    """Return the number of the slice that holds a member's serving tree, in one version of the model."""
    if version == CURRENT:
        return int(GROWING_SLICES * member + (forest.regrown[member] & 1))
    return (GROWING_SLICES + version - NEAR) * params.members + member


@inline
def background_of(serving: int) -> int:
    """Return the number of a member's other growing slice."""
    return serving ^ 1


@inline
def tree_at(shapes: Array, params: TreeParameters, number: int) -> TreeSlice:
    """Return the tree in a slice. One whose stored shape does not fit the slice counts as empty."""
    leaves, outputs, rows = shapes[number, columns.LEAVES], shapes[number, columns.OUTPUTS], params.slice_rows
    if not (0 < leaves <= params.slice_leaves and 0 < outputs <= rows and leaves * outputs <= rows):
        leaves = outputs = 0
    return TreeSlice(number, number * params.slice_leaves, number * rows, leaves, outputs)


@inline
def leaf_at(forest: Forest, tree: TreeSlice, index: int) -> Leaf:
    """Return views of a tree's leaf."""
    row, first = np.uint64(tree.first_leaf + index), tree.first_row + index * tree.outputs
    models, sums = forest.models.rows[first : first + tree.outputs], forest.sums.rows[first : first + tree.outputs]
    return Leaf(forest.leaves.rows[row], forest.spreads.rows[row], forest.stats.rows[row], models, sums)


@inline
def copy_row(table: Table, source: int, row: int, tick: int) -> None:
    table.stamps[row] = tick
    for column in range(table.rows.shape[1]):
        table.rows[row, column] = table.rows[source, column]


@inline
def _clear_row(table: Table, row: int, tick: int) -> None:
    table.stamps[row] = tick
    fill(table.rows[row], 0.0)


@inline
def _space_out(table: Table, tree: TreeSlice, leaves: int, outputs: int, tick: int) -> None:
    """Move each leaf's rows to where they lie with more outputs, last first, and clear the new ones."""
    for row in range(leaves * outputs - 1, -1, -1):
        leaf, output = row // outputs, row % outputs
        if output < tree.outputs:
            copy_row(table, tree.first_row + leaf * tree.outputs + output, tree.first_row + row, tick)
        else:
            _clear_row(table, tree.first_row + row, tick)


@kernel
def add_outputs(forest: Forest, params: TreeParameters, tree: TreeSlice, outputs: int, tick: int) -> None:
    """Give each leaf this many outputs, undoing the latest splits if they do not fit. An empty tree gets its root."""
    leaves, nodes = min(max(tree.leaves, 1), params.slice_rows // outputs), forest.nodes
    if not tree.leaves:
        for table in (nodes, forest.leaves, forest.stats):
            _clear_row(table, tree.first_leaf, tick)
        _clear_row(forest.spreads, tree.first_leaf, tick)  # Numba loops only over tables of one dtype
    for row in range(tree.first_leaf, tree.first_leaf + leaves):
        for link in (columns.FIRST_SPLIT, columns.NEXT_SPLIT):
            if nodes.rows[row, link] >= leaves:
                nodes.rows[row, link], nodes.stamps[row] = 0, tick
    _space_out(forest.models, tree, leaves, outputs, tick)
    _space_out(forest.sums, tree, leaves, outputs, tick)
    forest.shapes[tree.number, columns.LEAVES], forest.shapes[tree.number, columns.OUTPUTS] = leaves, outputs
