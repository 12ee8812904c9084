"""The mean and the deviation by which a regression target is standardised for the trees.

If these followed the target's running scale, every leaf would move with it. So they are held until that scale has
moved away, and then all that was learned is converted, so that it means what it did.
"""

from stream_learner.core.jit import Array, inline
from stream_learner.learners.common.target_scaling import ScaledTargets
from stream_learner.learners.trees import shared
from stream_learner.learners.trees import storage as at
from stream_learner.learners.trees.histograms import block_at, column_of
from stream_learner.learners.trees.shared import Shared
from stream_learner.learners.trees.storage import BINS, GROWING_PLOTS, Grove, Growth, Plan

_SLACK = 0.1  # deviations
_OUTGROWN = 1.5  # times the deviation


@inline
def are_outgrown(held: Array, targets: ScaledTargets, event: int) -> bool:
    """Whether targets have become so large, in these units, that a few of them would decide a blend."""
    return bool(targets.deviations[event] > _OUTGROWN * held[1])


@inline
def of_event(held: Array, targets: ScaledTargets, event: int) -> tuple[float, float]:
    """The held units, unless the running scale has just leapt or started over."""
    if targets.deviations[event] > 0 and not are_outgrown(held, targets, event):
        return held[0], held[1]
    return targets.means[event], targets.deviations[event]


@inline
def have_moved(held: Array, targets: ScaledTargets, event: int) -> bool:
    return bool(max(abs(targets.means[event] - held[0]), abs(targets.deviations[event] - held[1])) > _SLACK * held[1])


@inline
def _convert_sums(tally: Array, sums: Array, plan: Plan, factor: float, shift: float) -> None:
    total, weight = factor * sums[at.TOTAL], tally[at.WEIGHT]
    sums[at.SQUARES] = factor * factor * sums[at.SQUARES] + shift * (2 * total + shift * weight)
    sums[at.TOTAL] = total + shift * weight
    for watch in range(plan.watched):
        for place in range(BINS + 1):
            column = column_of(watch, place)
            sums[column] = factor * sums[column] + shift * tally[block_at(watch) + at.MASSES + place]


@inline
def _convert_model(model: Array, plan: Plan, member: int, factor: float, shift: float) -> None:
    """The shared margin takes the shift. Without one, each stage of boosting takes what those before it leave."""
    own_shift = -model[at.GAIN] if plan.is_linear else plan.is_boosted * (1 - plan.share) ** float(member)
    model[at.MEAN] = factor * model[at.MEAN] + shift
    model[at.BIAS] = factor * model[at.BIAS] + shift * own_shift
    model[at.ERRORS] *= factor * factor
    for column in range(at.SLOPES, len(model)):
        model[column] *= factor


@inline
def convert(linear: Shared, grove: Grove, growth: Growth, plan: Plan, factor: float, shift: float, tick: int) -> None:
    """A standardised target `t` becomes `factor * t + shift`. Snapshots keep the units that they were taken in."""
    if plan.is_linear:
        shared.convert(linear, growth.spreads.rows.shape[1] // 2, factor, shift, tick)
    for number in range(GROWING_PLOTS * plan.members):
        plot = at.plot_of(grove, plan, number)
        for leaf in range(plot.leaves):
            row, tally = plot.first_row + leaf, growth.tallies.rows[plot.first_leaf + leaf]
            grove.models.stamps[row] = growth.sums.stamps[row] = tick
            _convert_model(grove.models.rows[row], plan, number // GROWING_PLOTS, factor, shift)
            _convert_sums(tally, growth.sums.rows[row], plan, factor, 0.0 if plan.is_boosted else shift)
