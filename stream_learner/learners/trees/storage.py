"""Where trees live: each has a plot of fixed size in each table, so memory is set once and needs no allocator.

A tree is the sequence of its splits. Split `s` takes some events from an earlier leaf and gives them to the new
leaf `s`, so one row of `nodes` describes both. Links lead to higher rows only, which ends every walk, and
dropping the last rows leaves the tree as it once was.

A leaf has one row of `models` and of `sums` for each output that its tree has met, so unseen classes cost nothing.
"""

from typing import NamedTuple

from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.state import Table
from stream_learner.learners.trees.vectors import WIDTH

NOW, NEAR, FAR = range(3)  # the model as it is, and its two snapshots
VERSIONS = 3
GROWING_PLOTS, PLOTS = 2, 4  # of each member: for the tree that serves and its successor, and then for the snapshots
BINS = 16  # for each field that a leaf watches; one more counts its missing numbers
MOST_TOKENS = 10  # in one split

# A row of `nodes`. FIRST is the leaf's first split, and NEXT the one after this split for the events that it leaves.
FIRST, NEXT, FIELD, THRESHOLD, TAKES_MISSING, SAW_MISSING, TOKENS = range(7)
SLOTS = THRESHOLD  # of a split on tokens: how many slots there were when it was made, or 0 for as many as now
NODE_WIDTH = TOKENS + MOST_TOKENS  # a place without a token holds -1
# A row of `models`: the mean target, and a linear model of the shared margin and the numbers, with its squared errors.
MEAN, ERRORS, BIAS, GAIN = range(4)
SLOPES = WIDTH
# A row of `leaves`.
DEPTH, AGE, MASS, LEAF_WIDTH = range(4)
# A row of `tallies`: counters, then a block for each watched field.
PATIENCE, EVENTS, WEIGHT, WEIGHT_SQUARES, REVIEW_AT, BLOCKS = range(6)
WATCHED, USED, IS_SET, KEYS = range(4)
MASSES = KEYS + BINS
BLOCK_WIDTH = MASSES + BINS + 1
# A row of `sums`: of the targets and their squares, then of the targets by bin.
TOTAL, SQUARES, BY_BIN = range(3)
# A row of `shapes`.
LEAVES, OUTPUTS = range(2)


class Grove(NamedTuple):
    """What it takes to answer."""

    nodes: Table
    models: Table
    shapes: Array  # [plots, 2]
    regrown: Array  # [members]: how often a successor took over; they take turns in the member's two growing plots
    serves_since: Array  # [members]: the tick at which the last one did


class Growth(NamedTuple):
    """What it takes to learn, besides."""

    leaves: Table
    spreads: Table  # of each leaf's numbers: a vector of means, one of variances, and so on
    tallies: Table  # these two change only while a leaf may split, so a grown tree makes small deltas
    sums: Table
    windows: Array  # [members]: ADWIN over the serving tree's loss
    contests: Array  # [members]: how its successor compares


class Plan(NamedTuple):
    """The settings, as kernels take them."""

    link: int
    members: int
    plot_leaves: int
    plot_rows: int
    watched: int  # fields, by each leaf
    fields: int
    is_entropy: bool
    is_linear: bool
    is_boosted: bool
    regrows: bool
    max_depth: int
    step: float  # of the leaves' linear models
    grace: float
    min_leaf: float
    min_gain: float
    doubt: float  # the evidence that the root's split needs, in nats
    share: float  # of each tree's margin, in the sum
    seed: int


class Plot(NamedTuple):
    """One tree's place and shape, checked against the tables' sizes."""

    number: int
    first_leaf: int
    first_row: int
    leaves: int
    outputs: int


class Pass(NamedTuple):
    """Some events of a batch, before one version of the model."""

    version: int
    first: int
    end: int


@inline
def serving(grove: Grove, member: int) -> int:
    """The number of the plot. The successor's differs in the last bit."""
    return int(GROWING_PLOTS * member + (grove.regrown[member] & 1))


@inline
def copied(plan: Plan, version: int, member: int) -> int:
    """The number of a snapshot's plot."""
    return (GROWING_PLOTS + version - NEAR) * plan.members + member


@inline
def below(value: float, limit: int) -> int:
    """A stored index, which is not to be trusted."""
    return int(value) if 0 <= value < limit else 0


@inline
def plot_of(grove: Grove, plan: Plan, number: int) -> Plot:
    leaves, outputs = grove.shapes[number, LEAVES], grove.shapes[number, OUTPUTS]
    if not (0 < leaves <= plan.plot_leaves and 0 < outputs <= plan.plot_rows and leaves * outputs <= plan.plot_rows):
        leaves = outputs = 0
    return Plot(number, number * plan.plot_leaves, number * plan.plot_rows, leaves, outputs)


@inline
def clear(table: Table, row: int, tick: int) -> None:
    table.stamps[row] = tick
    for column in range(table.rows.shape[1]):
        table.rows[row, column] = 0


@inline
def copy(table: Table, source: int, row: int, tick: int) -> None:
    table.stamps[row] = tick
    for column in range(table.rows.shape[1]):
        table.rows[row, column] = table.rows[source, column]


@inline
def _spread(table: Table, plot: Plot, leaves: int, outputs: int, tick: int) -> None:
    for row in range(leaves * outputs - 1, -1, -1):
        leaf, output = row // outputs, row % outputs
        if output < plot.outputs:
            copy(table, plot.first_row + leaf * plot.outputs + output, plot.first_row + row, tick)
        else:
            clear(table, plot.first_row + row, tick)


@kernel
def widen(grove: Grove, growth: Growth, plan: Plan, plot: Plot, outputs: int, tick: int) -> None:
    """Give each leaf more outputs, undoing the latest splits if the plot is too small. An empty plot gets its root."""
    leaves, nodes = min(max(plot.leaves, 1), plan.plot_rows // outputs), grove.nodes
    if not plot.leaves:
        clear(nodes, plot.first_leaf, tick)
        clear(growth.leaves, plot.first_leaf, tick)
        clear(growth.spreads, plot.first_leaf, tick)
        clear(growth.tallies, plot.first_leaf, tick)
    for row in range(plot.first_leaf, plot.first_leaf + leaves):
        for link in range(FIRST, NEXT + 1):
            if nodes.rows[row, link] >= leaves:
                nodes.rows[row, link], nodes.stamps[row] = 0, tick
    _spread(grove.models, plot, leaves, outputs, tick)
    _spread(growth.sums, plot, leaves, outputs, tick)
    grove.shapes[plot.number, LEAVES], grove.shapes[plot.number, OUTPUTS] = leaves, outputs
