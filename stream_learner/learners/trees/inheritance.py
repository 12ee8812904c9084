"""Carrying trees over to more fields, more slots, other classes or other settings."""

import numpy as np

from stream_learner.core.jit import Array
from stream_learner.core.state import Table
from stream_learner.learners.inheritance import UNSEEN_MARGIN, Overlap, Pairs
from stream_learner.learners.trees import storage as at
from stream_learner.learners.trees.engine import Model
from stream_learner.learners.trees.shared import Shared
from stream_learner.learners.trees.storage import GROWING_PLOTS, PLOTS, VERSIONS, Plan
from stream_learner.learners.trees.vectors import WIDTH, padded


def can_inherit(plan: Plan, old: Model, old_plan: Plan, overlap: Overlap) -> bool:
    """Whether the trees would answer as they did. They need all their fields, and room for all their leaves."""
    leaves, outputs = old.grove.shapes.T
    recipes = [(each.members, each.is_linear, each.is_boosted, each.share) for each in (plan, old_plan)]
    has_intercept = plan.is_linear or not plan.is_boosted  # or means, to keep an added class down
    return bool(
        recipes[0] == recipes[1]
        and len(_fields(overlap)[0]) == old_plan.fields
        and overlap.keeps_slots
        and (has_intercept or not overlap.added_classes)
        and leaves.max() <= plan.plot_leaves
        and (leaves * outputs).max() <= plan.plot_rows
        and old.growth.leaves.rows[:, at.DEPTH].max() <= plan.max_depth
    )


def inherit(model: Model, plan: Plan, old: Model, old_plan: Plan, overlap: Overlap) -> None:
    """Take over what cannot be copied as it is."""
    model.importance.clock[:] = old.importance.clock
    _inherit_plots(model, plan, old, old_plan, overlap)
    _renumber_splits(model.grove.nodes, overlap)
    if plan.is_linear:
        _inherit_shared(model.shared, old.shared, overlap)
    _copy(model.importance, old.importance, _fields(overlap))
    if added := overlap.added_classes:  # a blend may weigh base rates negatively, which would favour an unseen class
        model.calibration.base_rates[:, added] = old.calibration.base_rates[:, : added[0]].min(axis=1, keepdims=True)
    model.scales[..., np.r_[overlap.numbers[0], -1]] = old.scales[..., np.r_[overlap.numbers[1], -1]]


def _fields(overlap: Overlap) -> Pairs:
    """Trees number the runs after the numbers."""
    (numbers, old_numbers), (runs, old_runs) = overlap.numbers, overlap.namespaces
    return np.r_[numbers, len(overlap.new.numbers) + runs], np.r_[old_numbers, len(overlap.old.numbers) + old_runs]


def _copy(table: Table, old: Table, rows: Pairs, columns: list[Array] | None = None) -> None:
    """Copy these rows: of each, either these columns, new and old, or what fits."""
    here, there = columns or [np.arange(min(table.rows.shape[1], old.rows.shape[1]))] * 2
    table.rows[np.ix_(rows[0], here)], table.stamps[rows[0]] = old.rows[np.ix_(rows[1], there)], old.stamps[rows[1]]


def _first_rows(blocks: int, size: int, old_size: int) -> Pairs:
    """The rows that each of so many blocks has in both sizes."""
    here, there = (np.add.outer(each * np.arange(blocks), np.arange(min(size, old_size))) for each in (size, old_size))
    return here.ravel(), there.ravel()


def _inherit_plots(model: Model, plan: Plan, old: Model, old_plan: Plan, overlap: Overlap) -> None:
    leaves, growing_leaves, rows, growing_rows = (
        _first_rows(plots * plan.members, *sizes)
        for sizes in ((plan.plot_leaves, old_plan.plot_leaves), (plan.plot_rows, old_plan.plot_rows))
        for plots in (PLOTS, GROWING_PLOTS)
    )
    sloped = [numbers if plan.is_linear else numbers[:0] for numbers in overlap.numbers]
    means = [numbers + numbers // WIDTH * WIDTH for numbers in sloped]  # each vector of them precedes its variances
    _copy(model.grove.nodes, old.grove.nodes, leaves)
    _copy(model.grove.models, old.grove.models, rows, [np.r_[: at.SLOPES, at.SLOPES + numbers] for numbers in sloped])
    _copy(model.growth.leaves, old.growth.leaves, growing_leaves)
    _copy(model.growth.spreads, old.growth.spreads, growing_leaves, [np.r_[each, each + WIDTH] for each in means])
    # Histograms name fields and slots. If those have changed, each leaf starts its own over, as a new root does.
    if overlap.has_same_features and (plan.watched, overlap.new.slots) == (old_plan.watched, overlap.old.slots):
        _copy(model.growth.tallies, old.growth.tallies, growing_leaves)
        _copy(model.growth.sums, old.growth.sums, growing_rows)


def _renumber_splits(nodes: Table, overlap: Overlap) -> None:
    rows, (fields, old_fields) = nodes.rows[nodes.stamps > 0], _fields(overlap)
    rows[:, at.FIELD] = fields[np.argsort(old_fields)].take(rows[:, at.FIELD].astype(np.int64), mode="clip")
    if overlap.new.slots > overlap.old.slots:
        is_unmarked = (rows[:, at.FIELD] >= len(overlap.new.numbers)) & (rows[:, at.SLOTS] == 0)
        rows[is_unmarked, at.SLOTS] = overlap.old.slots
    nodes.rows[nodes.stamps > 0] = rows


def _version(table: Table, version: int) -> Table:
    return Table(np.split(table.rows, VERSIONS)[version], np.split(table.stamps, VERSIONS)[version], table.clock)


def _inherit_shared(shared: Shared, old: Shared, overlap: Overlap) -> None:
    outputs = [len(each.dense.rows) // VERSIONS for each in (shared, old)]
    columns = [
        np.r_[:WIDTH, WIDTH + numbers, np.add.outer(WIDTH + padded(len(layout.numbers)) + 2 * numbers, [0, 1]).ravel()]
        for numbers, layout in zip(overlap.numbers, (overlap.new, overlap.old), strict=True)
    ]
    _copy(shared.dense, old.dense, _first_rows(VERSIONS, *outputs), columns)
    for version in range(VERSIONS):
        dense = _version(shared.dense, version)
        dense.set_cells(np.array(overlap.added_classes, np.int64), 0, UNSEEN_MARGIN)
        if overlap.has_tokens:
            table, old_table = _version(shared.table, version), _version(old.table, version)
            table.repeat_slots(overlap.new.slots, old_table, overlap.old.slots, min(outputs) - 1)
