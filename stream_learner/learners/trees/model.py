"""The learner behind all three kinds."""

from typing import Any, Self, get_args

import numpy as np

from stream_learner.core.jit import Array
from stream_learner.core.state import State, Table
from stream_learner.features.encoded import Encoded, Layout
from stream_learner.learners.base import Horizon, Legend
from stream_learner.learners.common.links import SUPERVISED_TASKS
from stream_learner.learners.common.supervised import HorizonLearner
from stream_learner.learners.common.target_scaling import TargetScaler
from stream_learner.learners.inheritance import Overlap, copy_arrays
from stream_learner.learners.trees import engine, importance, inheritance, members, regrowth, shared
from stream_learner.learners.trees import storage as at
from stream_learner.learners.trees.calibration import Calibration
from stream_learner.learners.trees.inputs import Source
from stream_learner.learners.trees.settings import GrowthSettings, Recipe, Widths, make_plan
from stream_learner.learners.trees.storage import GROWING_PLOTS, PLOTS, VERSIONS, Plan
from stream_learner.metrics import adwin
from stream_learner.tasks.base import MULTICLASS
from stream_learner.tasks.labels import Targets

_HORIZONS = get_args(Horizon)  # in the order of the versions that they are fitted on


def _empty_model(plan: Plan, widths: Widths, layout: Layout) -> engine.Model:
    clock, numbers, outputs = (
        Table.zeros(0, 0, np.int64).clock,
        len(layout.numbers),
        layout.outputs,
    )
    leaves, rows = plan.members * plan.plot_leaves, plan.members * plan.plot_rows

    def table(size: int, width: int, dtype: type[np.number] = np.float64) -> Table:
        return Table.zeros(size, width, dtype)._replace(clock=clock)

    return engine.Model(
        shared.Shared(
            table(
                VERSIONS * (layout.slots + outputs - 1) if layout.namespaces and plan.is_linear else 0, 2, np.float32
            ),
            table(VERSIONS * outputs * plan.is_linear, shared.dense_width(numbers), np.float32),
        ),
        at.Grove(
            table(PLOTS * leaves, at.NODE_WIDTH),
            table(PLOTS * rows, widths.models, np.float32),
            np.zeros((PLOTS * plan.members, 2), np.int64),
            np.zeros(plan.members, np.int64),
            np.zeros(plan.members, np.int64),
        ),
        at.Growth(
            table(GROWING_PLOTS * leaves, at.LEAF_WIDTH),
            table(GROWING_PLOTS * leaves, widths.spreads, np.float32),
            table(GROWING_PLOTS * leaves, widths.tallies),
            table(GROWING_PLOTS * rows, widths.sums),
            np.zeros((plan.members, adwin.SIZE)),
            np.zeros((plan.members, regrowth.CONTEST_WIDTH)),
        ),
        Calibration.of(plan, layout.classes),
        table(plan.fields, importance.MEANS + outputs),
        np.zeros((VERSIONS, 2, numbers + 1)),
        np.zeros(VERSIONS, np.int64),
    )


class TreeModel(HorizonLearner):
    tasks = SUPERVISED_TASKS

    def __init__(self, settings: GrowthSettings, layout: Layout, recipe: Recipe) -> None:
        self._layout, self._scaler = layout, TargetScaler(layout.link)
        self._plan, widths = make_plan(settings, layout, recipe)
        self._model = _empty_model(self._plan, widths, layout)
        self._draws = members.resampling_weights(recipe.resampling)

    @property
    def state(self) -> State:
        state: dict[str, Any] = dict(self._scaler.state)
        for name, part in self._model._asdict().items():
            state |= {name: part} if isinstance(part, Table | np.ndarray) else part._asdict()
        return state

    def _answer(self, events: Encoded, targets: Targets, horizon: Horizon) -> Array:
        source, out = Source.of(events, self._scaler.scale(targets)), self._blank_answers(targets)
        work = engine.Work.of(events, self._outputs, self._draws)
        engine.run(self._model, self._plan, source, _HORIZONS.index(horizon), work, out)
        return out

    def inherit(self, old: Self, overlap: Overlap) -> bool:
        if not inheritance.can_inherit(self._plan, old._model, old._plan, overlap):
            return False
        copy_arrays(self.state, old.state, but={"scales"})
        inheritance.inherit(self._model, self._plan, old._model, old._plan, overlap)
        return True

    @property
    def _outputs(self) -> int:
        return max(self._classes, 1) if self._plan.link == MULTICLASS else 1

    def _serving_plots(self) -> list[at.Plot]:
        grove, serving, plot_of = self._model.grove, at.serving.py_func, at.plot_of.py_func  # type: ignore[attr-defined]
        return [plot_of(grove, self._plan, serving(grove, member)) for member in range(self._plan.members)]

    def describe(self, legend: Legend) -> dict[str, Any]:
        model, plan, plots = self._model, self._plan, self._serving_plots()
        depths = model.growth.leaves.rows[:, at.DEPTH]
        return {
            "events_learned": int(model.importance.clock[0]),
            "trees": plan.members,
            "leaves": sum(int(plot.leaves) for plot in plots),
            "room_for_leaves": plan.members * min(plan.plot_leaves, plan.plot_rows // self._outputs),
            "depth": max(int(depths[plot.first_leaf :][: plot.leaves].max(initial=0)) for plot in plots),
            "regrown": int(model.grove.regrown.sum()),
            "importance": importance.shares(model.importance, self._layout.field_names),
        }
