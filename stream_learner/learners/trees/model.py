"""The learner behind all three kinds: the shared linear model, then the trees, then a calibration for each horizon.

A calibration is right only for trees as fresh as those it was fitted on. So `near` and `far` are fitted in audits, on
what snapshots of the model say about later events, and are then applied to the current model.
"""

from typing import Any, NamedTuple

import numpy as np

from stream_learner.events.labels import Targets
from stream_learner.features.encoder import Encoded, Layout
from stream_learner.jit import Array
from stream_learner.learners.base import NEAR_EVENTS, Horizon, Learner, Legend
from stream_learner.learners.lessons import Lesson, Teacher
from stream_learner.learners.links import BINARY, LINKS, MULTICLASS, REGRESSION
from stream_learner.learners.trees import calibration, importance, members, regrowth, shared
from stream_learner.learners.trees import storage as at
from stream_learner.learners.trees.calibration import Calibration
from stream_learner.learners.trees.inputs import Aims, Inputs, standard_targets, z_scores
from stream_learner.learners.trees.rules import field_names
from stream_learner.learners.trees.settings import GrowthSettings, Recipe, Widths, make_plan
from stream_learner.learners.trees.shared import Shared
from stream_learner.learners.trees.storage import Grove, Growth, Plot
from stream_learner.metrics import adwin
from stream_learner.state import State, Table

_KEEP = {"next": 1 - 3e-4, "near": 1 - 4e-4, "far": 1 - 2e-5}  # of a calibration's memory, at each event
_FIRST_SNAPSHOT = 8  # events


class _Version(NamedTuple):
    """The model as it answers, now or at a snapshot."""

    shared: Shared
    grove: Grove
    scale: Array  # of a snapshot: the means, then the deviations, of the numbers and last the target
    taken_at: Array

    @property
    def parts(self) -> dict[str, Any]:
        return self.shared._asdict() | self.grove._asdict() | {"scale": self.scale, "taken_at": self.taken_at}


def _is_audited(clock: int) -> bool:
    """Whether the event after this many is. Audits cover all of a young stream, and stretches of an older one."""
    stretch = clock // NEAR_EVENTS
    return stretch < 3 or stretch % (4 if stretch < 64 else 8) == 0


class TreeModel(Learner):
    tasks = frozenset(LINKS)

    def __init__(self, settings: GrowthSettings, layout: Layout, recipe: Recipe) -> None:
        self._layout, self._teacher, self._classes = layout, Teacher(layout.task), 0
        self._plan, widths = plan, _ = make_plan(settings, layout, recipe)
        self._link, self._clock, self._negatives = plan.link, np.zeros(1, np.int64), np.zeros(1, np.int64)
        plots, outputs = 2 * recipe.members, layout.classes if plan.link == MULTICLASS else 1
        self._versions = {horizon: self._empty_version(plots, outputs, widths) for horizon in _KEEP}
        self._calibrations = {horizon: Calibration.of(plan, layout.classes) for horizon in _KEEP}
        self._draws = members.resampling_weights(recipe.resampling)
        self._importance = self._table(plan.fields, importance.MEANS + outputs, np.float64)
        self._growth = Growth(
            self._table(plots * plan.plot_leaves, widths.leaves, np.float64),
            self._table(plots * plan.plot_leaves, widths.tallies, np.float64),
            self._table(plots * plan.plot_rows, widths.sums, np.float64),
            np.zeros((recipe.members, adwin.SIZE)),
            np.zeros((recipe.members, regrowth.CONTEST_WIDTH)),
        )

    def _table(self, size: int, width: int, dtype: type[np.number]) -> Table:
        return Table.zeros(size, width, dtype)._replace(clock=self._clock)

    def _empty_version(self, plots: int, outputs: int, widths: Widths) -> _Version:
        layout, plan = self._layout, self._plan
        linear = Shared(
            self._table(layout.slots + outputs - 1 if layout.runs and plan.is_linear else 0, 2, np.float32),
            self._table(outputs * plan.is_linear, 2 + 4 * len(layout.numbers), np.float32),
        )
        grove = Grove(
            self._table(plots * plan.plot_leaves, at.NODE_WIDTH, np.float64),
            self._table(plots * plan.plot_rows, widths.models, np.float32),
            np.zeros((plots, 2), np.int64),
            np.zeros(plots // 2, np.int64),
        )
        return _Version(linear, grove, np.zeros((2, len(layout.numbers) + 1)), np.zeros(1, np.int64))

    @property
    def state(self) -> State:
        state = self._teacher.state | self._growth._asdict()
        for horizon in _KEEP:
            parts = self._versions[horizon].parts | self._calibrations[horizon]._asdict()
            state |= {name if horizon == "next" else f"{horizon}_{name}": part for name, part in parts.items()}
        return state | {"importance": self._importance, "negatives": self._negatives}

    def reserve_classes(self, count: int) -> None:
        self._classes = count

    def predict(self, events: Encoded, horizon: Horizon) -> Array:
        lesson = self._teacher.lesson(Targets.none(len(events.numbers.raw), self._classes))
        aims = Aims(lesson.values, lesson.weights, lesson.outputs, lesson.outputs, lesson.outputs)
        opinions = self._opinions(self._versions["next"], Inputs.of(events), aims, learns=False)
        return self._answers(self._calibrated(horizon, opinions, aims), lesson)

    def learn(self, events: Encoded, targets: Targets) -> Array:
        lesson = self._teacher.lesson(targets)
        inputs, aims = Inputs.of(events), Aims.of(lesson, self._link, int(self._clock[0]))
        responses, first = np.empty((len(aims.ticks), self._outputs)), 0
        while first < len(responses):  # in parts that end where a snapshot may be due
            clock, far_at = int(self._clock[0]), int(self._versions["far"].taken_at[0])
            far_due = max(far_at + far_at // 2, _FIRST_SNAPSHOT, clock + 1)
            due = min((clock // NEAR_EVENTS + 1) * NEAR_EVENTS, far_due)
            part = slice(first, first + int(np.searchsorted(aims.ticks[first:-1], due)) + 1)
            own_inputs, own_aims = inputs.take(part), aims.take(part)
            opinions = self._opinions(self._versions["next"], own_inputs, own_aims, learns=True)
            responses[part] = self._calibrated("next", opinions, own_aims)
            if _is_audited(clock):
                self._audit(own_inputs, own_aims, lesson.values[part])
            self._clock[0], first = own_aims.ticks[-1], part.stop
            if self._clock[0] == far_due:
                self._snapshot(self._versions["far"], events, lesson, first - 1)
            if self._clock[0] == due and _is_audited(due) and (due < NEAR_EVENTS or due % NEAR_EVENTS == 0):
                self._snapshot(self._versions["near"], events, lesson, first - 1)
        return self._answers(responses, lesson)

    def _audit(self, inputs: Inputs, aims: Aims, values: Array) -> None:
        for horizon in ("far", "near"):
            version = self._versions[horizon]
            means, deviations = version.scale[:1], version.scale[1:]
            inputs = inputs._replace(z=z_scores(inputs.raw, means, deviations))
            if self._link == REGRESSION:
                aims = aims._replace(targets=standard_targets(values, means[:, -1], deviations[:, -1]))
            opinions = self._opinions(version, inputs, aims, learns=False)
            self._calibrated(horizon, opinions, aims)
        chosen = np.flatnonzero(importance.is_probed(aims))
        if len(chosen):
            self._probe(version, inputs.take(chosen), aims.take(chosen), opinions[:, chosen])

    def _probe(self, version: _Version, inputs: Inputs, aims: Aims, opinions: Array) -> None:
        hidden = importance.fields_to_hide(aims.ticks, self._plan.fields)
        changes = opinions - self._opinions(version, inputs.without(hidden, version.scale[0, :-1]), aims, learns=False)
        has_margins = self._plan.is_linear or self._plan.is_boosted
        changes = changes[members.SHARED] + changes[members.CORRECTION] if has_margins else changes[members.MEANS]
        importance.note(self._importance, hidden, aims, np.ascontiguousarray(changes))

    def _snapshot(self, version: _Version, events: Encoded, lesson: Lesson, event: int) -> None:
        for old, new in zip(version.parts.values(), self._versions["next"].parts.values(), strict=True):
            if isinstance(new, Table):
                rows = new.changed_since(version.taken_at[0])
                old.rows[rows], old.stamps[rows] = new.rows[rows], self._clock[0]
            elif old is not version.taken_at:
                old[...] = new
        version.scale[:, :-1] = events.numbers.means[event], events.numbers.deviations[event]
        version.scale[:, -1], version.taken_at[0] = (lesson.means[event], lesson.deviations[event]), self._clock[0]

    @property
    def _outputs(self) -> int:
        return max(self._classes, 1) if self._link == MULTICLASS else 1

    def _opinions(self, version: _Version, inputs: Inputs, aims: Aims, learns: bool) -> Array:
        opinions = np.zeros((members.OPINIONS, len(aims.ticks), self._outputs))
        room = members.Room.of(self._outputs, version.grove.models.rows.shape[1] - at.SLOPES, self._draws)
        if self._plan.is_linear:
            shared.run(version.shared, self._link, inputs, aims, learns, opinions[members.SHARED], room.errors)
        members.run(version.grove, self._growth, self._plan, inputs, aims, learns, opinions, room)
        return opinions

    def _calibrated(self, horizon: str, opinions: Array, aims: Aims) -> Array:
        out, terms = np.zeros(opinions.shape[1:]), np.empty((self._outputs, calibration.TERMS))
        state = self._calibrations[horizon]
        calibration.run(state, self._plan, opinions, aims, _KEEP[horizon], horizon == "next", terms, out)
        return out

    def _answers(self, responses: Array, lesson: Lesson) -> Array:
        if self._link != REGRESSION:
            return np.hstack([1 - responses, responses]) if self._link == BINARY else responses
        # Counts and prices are never negative. Until a target is, no answer is.
        values, is_negative = lesson.means + lesson.deviations * responses[:, 0], lesson.values < 0
        may_be_negative = self._negatives[0] + np.cumsum(is_negative) - is_negative > 0
        if is_negative.any():
            self._negatives[0] = 1
        return np.where(may_be_negative, values, np.maximum(values, 0))[:, None]

    def _serving_plots(self) -> list[Plot]:
        grove = self._versions["next"].grove
        numbers = 2 * np.arange(len(grove.serving)) + (grove.serving & 1)
        return [at.plot_of.py_func(grove, self._plan, number) for number in numbers.tolist()]  # type: ignore[attr-defined]

    def describe(self, legend: Legend) -> dict[str, Any]:
        plots, depths = self._serving_plots(), self._growth.leaves.rows[:, at.DEPTH]
        return {
            "events_learned": int(self._clock[0]),
            "trees": len(plots),
            "leaves": sum(int(plot.leaves) for plot in plots),
            "room_for_leaves": len(plots) * min(self._plan.plot_leaves, self._plan.plot_rows // self._outputs),
            "depth": max(int(depths[plot.first_leaf :][: plot.leaves].max(initial=0)) for plot in plots),
            "regrown": int(self._growth.contests[:, regrowth.REGROWN].sum()),
            "importance": importance.shares(self._importance, field_names(self._layout)),
        }
