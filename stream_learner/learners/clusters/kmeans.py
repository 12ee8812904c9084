"""Streaming k-means: mini-batches move the centres, and a random sample of the stream checks them.

Now and then the sample is clustered afresh from k-means++. That refit is taken if it is clearly better, or if a centre
is dead, which means that no point of the sample is nearest to it. Clusters keep their indices as far as possible.
"""

import math
from typing import Any, Self

import numpy as np
from pydantic import Field

from stream_learner.config.base import LearnerSettings
from stream_learner.core.jit import Array
from stream_learner.core.merge import ChangedRows, Merge
from stream_learner.features.encoded import Encoded, Layout
from stream_learner.features.scaling import REACH, Scaled
from stream_learner.learners.base import DescribeContext, Horizon, Learner
from stream_learner.learners.clusters import lloyd, minibatch
from stream_learner.learners.common.distances import DISTANCES, Distance
from stream_learner.learners.common.folding import Folded
from stream_learner.learners.inheritance import LayoutChange
from stream_learner.tasks.labels import Targets

_CLEARLY_BETTER = 0.985  # of the present centres' cost
_RESTARTS, _MANY_CENTRES = 4, 32  # with more centres than that, one restart costs enough
_SAMPLES_BETWEEN_REFITS = 64  # at most, in lengths of the sample


class KMeansSettings(LearnerSettings):
    """The settings of `kind: kmeans`."""

    k: int = Field(default=8, ge=1, le=256)
    distance: Distance = "euclidean"
    batch_size: int = Field(default=64, ge=1, le=100_000)
    half_life: float | None = Field(default=None, ge=1)  # in events
    token_columns: int = Field(default=512, ge=1, le=16_384)
    seed: int = Field(default=0, ge=0, lt=2**32)


def _scaled_numbers(rows: Array, scale: Scaled, reach: float = minibatch.PULL_REACH) -> Array:
    """Return the number columns of some rows in the scale of one event. A missing number counts as the mean."""
    numbers, spread = rows[:, : len(scale.means)], reach * scale.deviations
    numbers = np.where(numbers == minibatch.ABSENT, scale.means, numbers)
    numbers = numbers.clip(scale.means - spread, scale.means + spread)
    return np.divide(numbers - scale.origins, scale.units, out=np.zeros(numbers.shape), where=scale.units > 0)


def _scaled(rows: Array, scale: Scaled, reach: float = minibatch.PULL_REACH) -> Array:
    return np.hstack([_scaled_numbers(rows, scale, reach), rows[:, len(scale.means) :]])


def _merge_sample(rows: ChangedRows, share: float) -> None:
    """Put a trainer's events after the others' while the sample is not full. A contested row is drawn by share."""
    is_appended = (rows.indices >= rows.base.clock) & (rows.indices + rows.other_events < len(rows.stored.rows))
    is_drawn = np.random.default_rng(rows.stored.clock[0]).random(len(rows.indices)) < share
    rows.write(rows.own, is_appended | is_drawn | ~rows.is_contested, rows.indices + is_appended * rows.other_events)


class KMeans(Learner):
    """Clusters events by their numbers and their tokens, which are folded into `token_columns` columns."""

    Settings = KMeansSettings
    tasks = frozenset({"clustering"})
    settings: KMeansSettings

    def __init__(self, settings: KMeansSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        k, half_life, state = settings.k, settings.half_life or math.inf, self.state
        self._parameters = minibatch.MiniBatchParameters(
            numbers=len(layout.numbers),
            batch_size=settings.batch_size,
            decay=0.5 ** (settings.batch_size / half_life),
            memory=half_life / math.log(2),
            seed=settings.seed,
            metric=DISTANCES.index(settings.distance),
        )
        self._token_columns = settings.token_columns if layout.namespaces else 0
        columns = len(layout.numbers) + self._token_columns
        for name in ("centres", "sums"):
            state.zeros(name, columns, k)
        for name in ("weights", "batch_sizes", "token_norms"):
            state.zeros(name, k)
        state.table("sample", int(max(16 * k, min(2048, self._parameters.memory))), columns)
        self._refitted_at = state.zeros("reviewed_at", 1, dtype=np.int64)
        self._clusters = state.record(minibatch.Clusters)

    @property
    def _seen(self) -> int:
        return int(self._clusters.sample.clock[0])

    def learn(self, events: Encoded, targets: Targets) -> Array:
        """Learn a batch in parts that end where a refit is due, so that the size of batches does not matter."""
        out, first = np.empty((events.size, 2)), 0
        while (refit_at := first + max(self._next_refit() - self._seen, 1)) <= len(out):
            self._answer(events.part(first, refit_at), out[first:refit_at], learns=True)
            self._refit(events.numbers.of_event(refit_at - 1))
            first = refit_at
        self._answer(events.part(first, len(out)) if first else events, out[first:], learns=True)
        return out

    def predict(self, events: Encoded, horizon: Horizon) -> Array:
        return self._answer(events, np.empty((events.size, 2)), learns=False)

    def _answer(self, events: Encoded, out: Array, learns: bool) -> Array:
        workspace = Folded.empty(self._token_columns), minibatch.CentreSums(*np.empty((2, self.settings.k)))
        minibatch.predict_and_learn(self._clusters, self._parameters, events, learns, workspace, out)
        return out

    def _next_refit(self) -> int:
        """Return the count of events at which the next refit is due. The intervals double, up to a limit."""
        last, size = int(self._refitted_at[0]), len(self._clusters.sample.rows)
        longest = max(size, min(_SAMPLES_BETWEEN_REFITS * size, self._parameters.memory))
        return last + int(min(max(last, 2 * self.settings.k), longest))

    def _refit(self, scale: Scaled) -> None:
        """Cluster the sample, from the present centres and afresh, and take the best fit if it is worth a change."""
        clusters, k, numbers, seen = self._clusters, self.settings.k, len(scale.means), self._seen
        self._refitted_at[0] = seen
        if not clusters.weights.any():
            return
        points, present = self._sampled_points(scale), self._scaled_centres(scale)
        tuned, sampled = lloyd.refine(points, present), len(points.norms)
        starts = [tuned.centres[tuned.sizes > 0]] + [present[:0]] * (_RESTARTS if k <= _MANY_CENTRES else 1)
        seed = (self.settings.seed << 30) + seen * len(starts)
        fits = [lloyd.refine(points, lloyd.grow(points, start, k, seed + turn)) for turn, start in enumerate(starts)]
        best = min(fits, key=lambda fit: fit.cost)
        revives_a_centre = best.sizes.all() and not tuned.sizes.all()
        if seen <= sampled or best.cost < _CLEARLY_BETTER * tuned.cost or revives_a_centre:
            indices = self._indices_for(best.centres, present)
            best.centres[:, :numbers] = best.centres[:, :numbers] * scale.units + scale.origins
            clusters.centres[:, indices] = best.centres.T
            clusters.weights[indices] = np.maximum(best.sizes, 1) * min(seen, self._parameters.memory) / sampled
            self._drop_mini_batch()

    def _sampled_points(self, scale: Scaled) -> lloyd.Points:
        rows = self._clusters.sample.rows[: max(self._seen, 1)]
        return lloyd.Points.of(rows, self._parameters.metric, _scaled_numbers(rows, scale))

    def _scaled_centres(self, scale: Scaled, reach: float = minibatch.PULL_REACH) -> Array:
        """Return a row for each centre that is in use."""
        return _scaled(self._clusters.centres.T[self._clusters.weights != 0], scale, reach)

    def _indices_for(self, new: Array, present: Array) -> Array:
        """Return a cluster index for each new centre: that of a present one near it, or else an unused one."""
        in_use_first = np.argsort(self._clusters.weights == 0, kind="stable")
        return in_use_first[lloyd.match(new, present)]

    def _drop_mini_batch(self) -> None:
        """Start a new mini-batch after the centres were set from outside the kernel."""
        self._clusters.sums[:], self._clusters.batch_sizes[:] = 0, 0
        minibatch.end_mini_batch(self._clusters, self._parameters, 1.0)

    def merge(self, own: Self, merge: Merge, scale: Scaled) -> None:
        rows = merge.rows("sample")
        _merge_sample(rows, merge.share)
        self._refitted_at[0] = max(self._refitted_at[0], own.state["reviewed_at"][0])
        if not (rows.other_events and self._clusters.weights.any()):
            merge.take("centres", "weights", "sums", "batch_sizes", "token_norms")
        elif rows.own_events and (in_use := own.state["weights"] != 0).any():
            self._merge_centres(own.state["centres"][:, in_use], own.state["weights"][in_use], merge.share, scale)

    def _merge_centres(self, centres: Array, weights: Array, share: float, scale: Scaled) -> None:
        """Average centres that pair off by `share`. If they do not, keep the set that fits the joint sample better."""
        clusters, new, present = self._clusters, _scaled(centres.T, scale), self._scaled_centres(scale)
        indices = self._indices_for(new, present)
        nearest = lloyd.costs(lloyd.Points.of(new, self._parameters.metric), present).argmin(axis=0)
        if len(new) != len(present) or (np.flatnonzero(clusters.weights)[nearest] != indices).any():
            points = self._sampled_points(scale)
            share = float(lloyd.costs(points, new).min(axis=0).sum() < lloyd.costs(points, present).min(axis=0).sum())
        clusters.centres[:, indices] += share * (centres - clusters.centres[:, indices])
        clusters.weights[indices] += share * (weights - clusters.weights[indices])
        clusters.weights[:] *= min(self._seen, self._parameters.memory) / clusters.weights.sum()
        self._drop_mini_batch()

    def inherit(self, old: Self, change: LayoutChange) -> bool:
        ours, theirs = ((one.settings.k, one.settings.distance, one.state.axes("sample")) for one in (self, old))
        return ours == theirs and change.keeps_points(self.settings.token_columns) and self.state.carry_over(old.state)

    def describe(self, context: DescribeContext) -> dict[str, Any]:
        clusters, in_use, seen = self._clusters, np.flatnonzero(self._clusters.weights), self._seen
        if not len(in_use):
            return {"events_learned": seen, "clusters": []}
        points = _scaled(clusters.sample.rows[:seen], context.scale, REACH)
        centres, sizes = self._scaled_centres(context.scale, REACH), clusters.weights + clusters.batch_sizes
        nearest = lloyd.costs(lloyd.Points.of(points, self._parameters.metric), centres).argmin(axis=0)
        errors = np.square(points - centres[nearest]).sum(axis=1)
        squares = np.bincount(nearest, errors, len(in_use)) * seen / len(points)
        described = [
            {
                "index": index,
                "share": float(sizes[index] / sizes.sum()),
                "sum_of_squares": total,
                "centre": dict(zip(self.layout.numbers, clusters.centres[:, index].tolist(), strict=False)),
            }
            for index, total in zip(in_use.tolist(), squares.tolist(), strict=True)
        ]
        return {"events_learned": seen, "within_cluster_sum_of_squares": float(squares.sum()), "clusters": described}
