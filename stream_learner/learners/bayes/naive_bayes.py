"""Naive Bayes from streaming counts: scikit-learn's CategoricalNB, MultinomialNB and GaussianNB in one model."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field

from stream_learner.config.base import LearnerSettings
from stream_learner.core.axes import Slots
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.merge import Merge
from stream_learner.core.simd import fill
from stream_learner.core.state import DeclaredState, Table
from stream_learner.features.encoded import Encoded, Layout
from stream_learner.features.scaling import Scaled
from stream_learner.learners.base import DescribeContext, Horizon
from stream_learner.learners.bayes import gaussians, multinomials
from stream_learner.learners.bayes.likelihoods import Likelihoods, normalise
from stream_learner.learners.common.supervised import Supervised
from stream_learner.learners.inheritance import LayoutChange
from stream_learner.tasks.labels import Targets


class NaiveBayesSettings(LearnerSettings):
    """The settings of `kind: naive_bayes`."""

    smoothing: float = Field(default=1.0, ge=1e-10, le=1e10)
    half_life: float | None = Field(default=None, ge=1)  # in events

    @property
    def decay(self) -> float:
        """What is left of a count after each event."""
        return 0.5 ** (1 / self.half_life) if self.half_life else 1.0


class _Distributions(NamedTuple):
    class_counts: Array  # of events; they never decay
    class_weights: Array  # the prior
    tokens: multinomials.Multinomials
    numbers: gaussians.Gaussians


@inline
def _decay(model: _Distributions, classes: int) -> None:
    """Let all but the token table decay by one event."""
    decay, totals, moments = model.tokens.decay, model.tokens.totals, model.numbers.moments
    for label in range(classes):
        model.class_weights[label] *= decay
        for namespace in range(len(totals)):
            totals[namespace, label] *= decay
        for field in range(len(moments)):
            moments[field, gaussians.WEIGHT, label] *= decay
            moments[field, gaussians.SQUARES, label] *= decay


@inline
def _predict(model: _Distributions, events: Encoded, event: int, likelihoods: Likelihoods, out: Array) -> None:
    for label in range(len(likelihoods.logs)):
        # A class that has no events yet counts as half of one.
        likelihoods.logs[label], likelihoods.factors[label] = 0.0, max(model.class_weights[label], 0.5)
    for namespace in range(len(model.tokens.totals)):
        multinomials.add_evidence(model.tokens, events.hashed, event, namespace, likelihoods)
    for field in range(len(model.numbers.moments)):
        gaussians.add_evidence(model.numbers, events.numbers, event, field, likelihoods)
    normalise(likelihoods, out)


@kernel
def _predict_and_learn(model: _Distributions, events: Encoded, targets: Targets, workspace: Array, out: Array) -> None:
    for event in range(len(out)):
        classes = targets.classes[event]
        _predict(model, events, event, Likelihoods(workspace[0, :classes], workspace[1, :classes]), out[event])
        if np.isfinite(targets.values[event]):
            label, weight = int(targets.values[event]), targets.weights[event]
            model.tokens.table.clock[0] += 1
            if model.tokens.decay != 1:
                _decay(model, classes)
            model.class_counts[label] += 1
            model.class_weights[label] += weight
            multinomials.update(model.tokens, events.hashed, event, label, weight, classes)
            gaussians.update(model.numbers, events.numbers, event, label, weight)


@kernel
def _contribute(model: _Distributions, events: Encoded, choices: Array, likelihoods: Likelihoods, out: Array) -> None:
    """Write each field's log-likelihood of the chosen class, less its mean over the other classes."""
    classes, numbers = len(likelihoods.logs), len(model.numbers.moments)
    for event in range(len(out)):
        for field in range(out.shape[1]):
            fill(likelihoods.logs, 0.0)
            fill(likelihoods.factors, 1.0)
            if field < numbers:
                gaussians.add_evidence(model.numbers, events.numbers, event, field, likelihoods)
            else:
                multinomials.add_evidence(model.tokens, events.hashed, event, field - numbers, likelihoods)
            for label in range(classes):
                share = 1.0 if label == choices[event] else -1 / (classes - 1)
                out[event, field] += share * (likelihoods.logs[label] + math.log(likelihoods.factors[label]))


def _class_capacity(classes: int) -> int:
    """Round up to a power of two, so that a new class seldom costs a copy of the table."""
    return max(2, 1 << (classes - 1).bit_length())


class NaiveBayes(Supervised):
    """Naive Bayes over categories, words and numbers. Its state grows as classes appear."""

    Settings = NaiveBayesSettings
    tasks = frozenset({"binary", "multiclass"})
    settings: NaiveBayesSettings

    def __init__(self, settings: NaiveBayesSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        self._slots = Slots(layout.slots if layout.namespaces else 1, layout.namespaces)
        self._first_uses = np.zeros((self._slots.count, 2), np.float32)
        self._declare_state(_class_capacity(0))

    def _declare_state(self, classes: int) -> None:
        numbers, namespaces = self.layout.numbers, self.layout.namespaces
        state = self.state = DeclaredState()
        state.zeros("moments", numbers, 3, classes)
        state.zeros("waiting", numbers, gaussians.QUEUE_LENGTH, 3)
        for name in ("waiting_count", "had_scale", "restarts"):
            state.zeros(name, numbers, dtype=np.int64)
        self._model = _Distributions(
            class_counts=state.zeros("class_counts", classes, dtype=np.int64),
            class_weights=state.zeros("class_weights", classes),
            numbers=state.record(gaussians.Gaussians),
            tokens=multinomials.Multinomials(
                table=state.table("table", self._slots, classes),
                totals=state.zeros("totals", namespaces, classes),
                namespaces=state.zeros("runs", namespaces, 3),
                first_uses=self._first_uses,
                smoothing=self.settings.smoothing,
                decay=self.settings.decay,
            ),
        )

    def most_bytes(self, classes: int) -> int:
        return super().most_bytes(classes) // len(self._model.class_counts) * _class_capacity(classes)

    def reserve_classes(self, count: int) -> None:
        super().reserve_classes(count)
        if count > len(self._model.class_counts):
            old = self.state
            self._declare_state(_class_capacity(count))
            self.state.carry_over(old)

    def inherit(self, old: Self, change: LayoutChange) -> bool:
        rows, stamps, clock = table = old.state["table"]
        if self.settings.decay != old.settings.decay:  # rows decay when next used, so the old half-life is applied now
            decayed = rows * old.settings.decay ** (clock[0] - stamps[:, None])
            table = Table(decayed, np.where(stamps > 0, clock[0], 0), clock)
        return self.state.carry_over(old.state.replaced(table=table))

    def learn(self, events: Encoded, targets: Targets) -> Array:
        out = self.blank_answers(targets)
        _predict_and_learn(self._model, events, targets, np.empty((2, out.shape[1])), out)
        return out

    def contributions(self, events: Encoded, horizon: Horizon, choices: Array) -> Array:
        out = np.zeros((len(choices), len(self.layout.field_names)))
        if self.class_count > 1:
            _contribute(self._model, events, choices, Likelihoods(*np.empty((2, self.class_count))), out)
        return out

    def merge(self, own: Self, merge: Merge, scale: Scaled) -> None:
        """Add a trainer's counts, as if its events had come after the others'."""
        rows = merge.rows("table")
        decay = self.settings.decay**rows.own_events
        merge.add("class_counts", "runs")
        multinomials.merge_table(self._model.tokens, own._model.tokens, rows)
        for stored, ours, base in map(merge.arrays, ("class_weights", "totals")):
            stored[...] = np.maximum(decay * stored + (ours - decay * base), 0)
        gaussians.merge_moments(merge, decay)
        merge.take("waiting", "waiting_count")
        merge.take("had_scale")

    def describe(self, context: DescribeContext) -> dict[str, Any]:
        def by_class(values: Array) -> dict[str, Any]:
            return dict(zip(context.class_names, values.tolist(), strict=False))

        weights, means, squares = self._model.numbers.moments.transpose(1, 0, 2)
        deviations = np.sqrt(squares / np.maximum(weights, 1))
        return {
            "events_learned": int(self._model.class_counts.sum()),
            "class_counts": by_class(self._model.class_counts),
            "means": dict(zip(self.layout.numbers, map(by_class, means), strict=True)),
            "deviations": dict(zip(self.layout.numbers, map(by_class, deviations), strict=True)),
        }
