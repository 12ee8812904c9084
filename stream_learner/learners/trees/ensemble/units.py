"""The units of a regression target: the mean and the deviation by which it is standardised for the trees.

If these followed the target's running scale, every leaf would move with it. So they are held until that scale has
moved away, and then all that was learned is converted, so that it means what it did.
"""

from typing import TypeAlias

from stream_learner.core.jit import Array, inline
from stream_learner.learners.common.target_scaling import ScaledTargets
from stream_learner.learners.trees.ensemble import shared_linear
from stream_learner.learners.trees.ensemble.state import DEVIATION, MEAN, TARGET, TreeState
from stream_learner.learners.trees.hoeffding import columns, storage
from stream_learner.learners.trees.hoeffding.histograms import start_of, sum_column
from stream_learner.learners.trees.hoeffding.storage import CURRENT, GROWING_SLICES, Forest, TreeParameters

Units: TypeAlias = tuple[float, float]
_SLACK = 0.1  # deviations
_OUTGROWN = 1.5  # times the deviation


@inline
def held_by(scales: Array, version: int) -> Units:
    return scales[version, MEAN, TARGET], scales[version, DEVIATION, TARGET]


@inline
def are_outgrown(held: Units, targets: ScaledTargets, event: int) -> bool:
    """Say whether targets have become so large, in these units, that a few of them would decide a stacker's weights."""
    return bool(targets.deviations[event] > _OUTGROWN * held[DEVIATION])


@inline
def of_event(held: Units, targets: ScaledTargets, event: int) -> Units:
    """Return the held units, unless the running scale has just leapt or started over."""
    if targets.deviations[event] > 0 and not are_outgrown(held, targets, event):
        return held
    return targets.means[event], targets.deviations[event]


@inline
def have_moved(held: Units, targets: ScaledTargets, event: int) -> bool:
    mean, deviation = held
    return bool(max(abs(targets.means[event] - mean), abs(targets.deviations[event] - deviation)) > _SLACK * deviation)


@inline
def _convert_sums(stats: Array, sums: Array, candidates: int, factor: float, shift: float) -> None:
    total, weight = factor * sums[columns.TOTAL], stats[columns.WEIGHT]
    sums[columns.SQUARES] = factor * factor * sums[columns.SQUARES] + shift * (2 * total + shift * weight)
    sums[columns.TOTAL] = total + shift * weight
    for candidate in range(candidates):
        for bin_ in range(columns.BINS + 1):
            column = sum_column(candidate, bin_)
            sums[column] = factor * sums[column] + shift * stats[start_of(candidate) + columns.BIN_WEIGHTS + bin_]


@inline
def _convert_model(model: Array, params: TreeParameters, member: int, factor: float, shift: float) -> None:
    """Convert a leaf. The shared margin takes the shift, or else each stage of boosting what those before it leave."""
    own_shift = -model[columns.GAIN] if params.is_linear else params.is_boosted * (1 - params.share) ** float(member)
    model[columns.MEAN] = factor * model[columns.MEAN] + shift
    model[columns.BIAS] = factor * model[columns.BIAS] + shift * own_shift
    model[columns.SQUARED_ERRORS] *= factor * factor
    for column in range(columns.SLOPES, len(model)):
        model[column] *= factor


@inline
def _convert_trees(forest: Forest, params: TreeParameters, factor: float, shift: float, tick: int) -> None:
    """Turn each standardised target `t` into `factor * t + shift`. Snapshots keep the units that they were taken in."""
    for number in range(GROWING_SLICES * params.members):
        tree = storage.tree_at(forest.shapes, params, number)
        for leaf in range(tree.leaves):
            row, stats = tree.first_row + leaf, forest.stats.rows[tree.first_leaf + leaf]
            forest.models.stamps[row] = forest.sums.stamps[row] = tick
            _convert_model(forest.models.rows[row], params, number // GROWING_SLICES, factor, shift)
            _convert_sums(stats, forest.sums.rows[row], params.candidates, factor, 0.0 if params.is_boosted else shift)


@inline
def renew(state: TreeState, params: TreeParameters, targets: ScaledTargets, event: int) -> None:
    """If the running scale has moved away by this event, hold it as the new units, and convert the model to them."""
    held, mean, deviation = held_by(state.scales, CURRENT), targets.means[event], targets.deviations[event]
    if not have_moved(held, targets, event):
        return
    if held[DEVIATION] > 0 and deviation > 0:
        factor, shift, tick = held[DEVIATION] / deviation, (held[MEAN] - mean) / deviation, state.clock[0]
        if params.is_linear:
            shared_linear.convert(state.linear, state.forest.models.rows.shape[1] - columns.SLOPES, factor, shift, tick)
        _convert_trees(state.forest, params, factor, shift, tick)
        state.stackers.recent_errors[0] *= factor
    state.scales[CURRENT, MEAN, TARGET], state.scales[CURRENT, DEVIATION, TARGET] = mean, deviation
