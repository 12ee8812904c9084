"""Decode, encode, learn and predict. Files, the Python API, the trainer and the scorer all go through here."""

import copy
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Literal, Self, get_args

import numpy as np

from stream_learner import limits
from stream_learner.config import ConfigSource, ModelConfig, load_config
from stream_learner.errors import ConfigError, DataError, suggestion
from stream_learner.events.batch import EventBatch, Given, Receipt
from stream_learner.events.decoder import Decoder, count_events
from stream_learner.events.ids import id_keys
from stream_learner.events.labels import BAD, Labels, Targets
from stream_learner.events.weights import read_weights, sample_negatives
from stream_learner.features.encoder import Encoded, Encoder
from stream_learner.features.names import Names
from stream_learner.jit import Array, Call, kernel
from stream_learner.learners import Horizon, Learner, learner_class
from stream_learner.learners.base import NEAR_EVENTS, Legend
from stream_learner.predictions import Output, Predictions
from stream_learner.reasons import Reasons
from stream_learner.single import Single
from stream_learner.state import Table

__all__ = ["Pipeline", "Predictions"]

_SEEN, _LEARNED = range(2)
_HORIZONS = get_args(Horizon)


@kernel
def _count(counts: Array, is_learned: Array, needs_label: bool) -> None:
    for flag in is_learned:
        counts[_SEEN] += 1
        counts[_LEARNED] += flag or not needs_label


class Pipeline:
    """The configured models behind one decoder. `predict` may run in several threads at once; `learn` may not.

    >>> pipeline = Pipeline.from_config({"name": "demo", "features": {"text": ["note"]}, "label": {"field": "spam"}})
    >>> _ = pipeline.learn([{"note": "win cash", "spam": True}, {"note": "see you", "spam": False}] * 20)
    >>> pipeline.predict_one({"note": "CASH!"})["prediction"]
    True
    """

    def __init__(self, config: ModelConfig) -> None:
        self.config = config
        self.labels = Labels(config.label)
        self.decoder = Decoder(config)
        self.tasks = {name: config.task_of(name) for name in config.models}
        # Clustering scales by every event, and supervised models by labelled ones only,
        # so that neither an unlabelled event nor another model changes what they learn.
        self.audience = {name: "all" if task == "clustering" else "labelled" for name, task in self.tasks.items()}
        self.encoders = {audience: Encoder(config.features) for audience in self.audience.values()}
        layout, task = next(iter(self.encoders.values())).layout, config.label.task if config.label else "clustering"
        self.layout = replace(layout, task=task, classes=config.most_classes)
        self.names = Names(config.features)
        self.learners: dict[str, Learner] = {
            name: learner_class(settings.kind).build(settings, self.layout) for name, settings in config.models.items()
        }
        self.counts = np.zeros(2, np.int64)
        self._singles: dict[Horizon | None, list[Single]] = {}  # those that no thread is using
        size = sum(learner.most_bytes(config.most_classes) for learner in self.learners.values())
        if size > limits.MODEL_BYTES:
            raise ConfigError(
                f"the models could grow to {size / 2**30:.1f} GiB, past the limit of {limits.MODEL_BYTES >> 30}; "
                "lower features.bits or label.max_classes"
            )
        self.reserve_classes()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_singles": {}}  # those are bound to this copy's arrays

    @classmethod
    def from_config(cls, source: ConfigSource) -> Self:
        """A pipeline that has learned nothing, from a YAML file's path or from a dict."""
        return cls(load_config(source))

    @staticmethod
    def load(path: str | PathLike[str]) -> "Pipeline":
        from stream_learner.checkpoints import files  # that module needs this one

        return files.load(path)[0]

    def save(self, path: str | PathLike[str]) -> None:
        from stream_learner.checkpoints import files

        files.save(self, path)

    def learn(self, events: Any, labels: Sequence[Any] | None = None) -> Predictions:
        """Predict each event, then learn it. Takes dicts, JSON records, a table, or a matrix.

        `labels`, one for each event, take the place of the events' own. `label.missing` stands for an absent one.
        """
        results = self._no_predictions()
        for batch, receipt in self._batches(events, labels):
            given = self.labels.filled(batch.labels, self.config.inline_missing)
            targets = self.labels.read(given, add_classes=True)
            self.reserve_classes()
            lesson = self._weighed(targets, batch, receipt)
            is_learned = np.isfinite(lesson.values)
            encoded = self._encode(batch, {"labelled": is_learned, "all": np.ones(len(is_learned), np.bool_)})
            outputs = {name: learner.learn(events, lesson) for name, learner, events in encoded}
            self._lean_on_prior(outputs, is_learned)
            self.names.note(batch.tokens, batch.data, is_learned)
            self.count(is_learned)
            results.add(receipt, given, targets, outputs)
        results.classes = self.labels.classes.copy()
        return results

    def predict(
        self, events: Any, horizon: Horizon = "far", labels: Sequence[Any] | None = None, reasons: int = 0
    ) -> Predictions:
        """Predict without learning. With `horizon="next"`, an event gets what `learn` would return for it now.

        With `reasons`, a linear or naive Bayes model also gives that many of the fields that weighed most.
        """
        if horizon not in _HORIZONS:
            raise ConfigError(f"horizon must be next, near or far, not {horizon!r}")
        results = self._no_predictions()
        for batch, receipt in self._batches(events, labels):
            targets = self.labels.read(batch.labels, add_classes=False)
            is_learned = np.zeros(len(batch.labels), np.bool_)
            encoded = list(self._encode(batch, dict.fromkeys(self.encoders, is_learned)))
            outputs = {name: learner.predict(events, horizon) for name, learner, events in encoded}
            self._lean_on_prior(outputs, is_learned)
            found = self._reasons(encoded, outputs, horizon, reasons) if reasons > 0 else None
            results.add(receipt, batch.labels, targets, outputs, found)
        return results

    def judge(self, events: Any, labels: Sequence[Any] | None = None) -> Predictions:
        """Predict, for measuring. A new class is added, with no events, so that its events count as misses."""
        results = self.predict(events, labels=labels).judged_with(self.labels, self.config.inline_missing)
        self.reserve_classes()
        return results

    def part(self, audience: Literal["labelled", "all"]) -> Self:
        """A view with only the supervised models, or only the clusterings. It shares their state with this pipeline.

        Clusterings need no label, so where labels come late, they learn each event long before the others do.
        """
        view = copy.copy(self)
        view.tasks = {name: task for name, task in self.tasks.items() if self.audience[name] == audience}
        view.learners = {name: self.learners[name] for name in view.tasks}
        view.encoders, view._singles = {audience: self.encoders[audience]}, {}
        if audience == "all" and "labelled" in self.encoders:  # the other part reads the labels, and counts the events
            view.labels, view.counts = Labels(None), np.zeros_like(self.counts)
        return view

    def retune(self, config: ModelConfig) -> None:
        """Take the settings of a configuration that has no `differences` from this one, such as its threshold."""
        self.config, self.decoder, self._singles = config, Decoder(config), {}

    @property
    def answering(self) -> str:
        """The model whose answer is the prediction: the first, until another is promoted."""
        return next(iter(self.tasks))

    def promote(self, model: str) -> None:
        if model not in self.tasks:
            raise ConfigError(f"there is no model {model!r}{suggestion(model, self.tasks)}")
        if (task := self.tasks[model]) != (present := self.tasks[self.answering]):
            raise ConfigError(f"{model!r} does {task}, so it cannot answer in a {present} pipeline")
        if model != self.answering:
            self.tasks, self._singles = {name: self.tasks[name] for name in (model, *self.config.models)}, {}

    def learn_one(self, event: Mapping[str, Any] | bytes | str) -> dict[str, Any]:
        return self._single(event, None) or self.learn([event]).to_dicts()[0]

    def predict_one(
        self, event: Mapping[str, Any] | bytes | str, horizon: Horizon = "far", reasons: int = 0
    ) -> dict[str, Any]:
        record = self._single(event, horizon) if horizon in _HORIZONS and not reasons else None
        return record or self.predict([event], horizon, reasons=reasons).to_dicts()[0]

    def horizon_for(self, events_behind: int) -> Horizon:
        """The horizon that suits a model which has missed this many events.

        `far` is fitted on weights that are up to a third of the stream old. The nearer of the two, by ratio, wins.
        """
        if events_behind <= 1:
            return "next"
        return "near" if events_behind**2 <= NEAR_EVENTS * max(self.events_learned / 3, 4 * NEAR_EVENTS) else "far"

    @property
    def events_seen(self) -> int:
        return int(self.counts[_SEEN])

    @property
    def events_learned(self) -> int:
        """Events with a usable label; every accepted event where all models are clusterings."""
        return int(self.counts[_LEARNED])

    @property
    def state(self) -> dict[str, Array | Table]:
        state: dict[str, Array | Table] = {"counts": self.counts, "names": self.names.table}
        state |= {f"scaling/{audience}": encoder.stats for audience, encoder in self.encoders.items()}
        for name, learner in self.learners.items():
            state |= {f"models/{name}/{key}": value for key, value in learner.state.items()}
        return state

    def describe(self) -> dict[str, Any]:
        """What `inspect` prints."""
        slots = self.names.slots()
        legends = {
            key: Legend(self.labels.names, slots, encoder.current_scale()) for key, encoder in self.encoders.items()
        }
        return {
            "name": self.config.name,
            "events_seen": self.events_seen,
            "events_learned": self.events_learned,
            "classes": self.labels.classes,
            "models": {
                name: {"kind": self.config.models[name].kind} | learner.describe(legends[self.audience[name]])
                for name, learner in self.learners.items()
            },
            "table_load": self.table_loads(),
        }

    def table_loads(self) -> dict[str, float]:
        """The share of hashed slots in use, for each model that has them. An ensemble gives its first member's.

        A table begins with the slots as they are now. Other rows may follow: the numbers' own, or older versions.
        """
        loads, slots = {}, self.layout.slots
        for name, learner in self.learners.items():
            state = learner.state
            if isinstance(table := state.get("table", state.get("0/table")), Table):
                loads[name] = table.load(slots) if self.layout.runs else 0.0
        return loads

    def reserve_classes(self) -> None:
        for learner in self.learners.values():
            learner.reserve_classes(len(self.labels.classes))

    def count(self, is_learned: Array, call: Call = operator.call) -> None:
        call(_count, self.counts, is_learned, "labelled" in self.encoders)

    def _single(self, event: Any, horizon: Horizon | None) -> dict[str, Any] | None:
        label, idle = self.config.label, self._singles.setdefault(horizon, [])
        if label and (self._prior_span() or (horizon is None and (label.weight or label.keep_negatives < 1))):
            return None
        if label and label.task == "multiclass" and not self.labels.classes:
            return None
        try:
            single = idle.pop()
        except IndexError:
            single = Single(self, horizon)
        if len(single.classes) != len(self.labels.classes):
            single = Single(self, horizon)
        record = single.answer(event)
        idle.append(single)
        return record

    def _batches(self, events: Any, labels: Sequence[Any] | None) -> Iterator[tuple[EventBatch, Receipt]]:
        if labels is not None:
            labels = labels.tolist() if hasattr(labels, "tolist") else list(labels)
            if len(labels) != (size := count_events(events)):
                raise DataError(f"there are {len(labels):,} labels for {size:,} events")
        first = 0
        for batch, receipt in self.decoder.decode(events):
            if labels is not None:
                end = first + len(batch.labels) + len(receipt.rejections)
                given, first = list(labels[first:end]), end
                for index in sorted(receipt.rejections, reverse=True):
                    del given[index]
                batch = batch._replace(labels=Given(given))
            yield batch, receipt

    def _weighed(self, targets: Targets, batch: EventBatch, receipt: Receipt) -> Targets:
        """The targets to learn, which lack the events that weigh nothing. A bad weight makes a bad label in both."""
        label = self.config.label
        if label is None or (batch.weights is None and label.keep_negatives == 1):
            return targets
        weights = targets.weights.copy() if batch.weights is None else read_weights(batch.weights)
        targets.values[np.isnan(weights) & ~np.isnan(targets.values)] = BAD
        if label.keep_negatives < 1:
            keys = id_keys(receipt.packed_ids)
            sample_negatives(targets.values, keys, self.counts[_SEEN], label.keep_negatives, weights)
        return Targets(np.where(weights > 0, targets.values, np.nan), targets.classes, weights)

    def _prior_span(self) -> float:
        """The prior fades out over as many events as should hold five of the rarer class. 0 once it has."""
        prior = self.config.label.prior if self.config.label else None
        return span if prior and self.events_learned < (span := 5 / min(prior, 1 - prior)) else 0

    def _lean_on_prior(self, outputs: dict[str, Array], is_learned: Array) -> None:
        if not (self.config.label and (prior := self.config.label.prior) and (span := self._prior_span())):
            return
        trust = np.minimum((self.events_learned + np.cumsum(is_learned) - is_learned) / span, 1)[:, None]
        for name, rows in outputs.items():
            if self.tasks[name] == "binary":
                rows[:] = trust * rows + (1 - trust) * [1 - prior, prior]

    def _reasons(
        self, encoded: list[tuple[str, Learner, Encoded]], outputs: dict[str, Array], horizon: Horizon, count: int
    ) -> dict[str, Reasons]:
        found = {}
        for name, learner, events in encoded:
            classes = Output(self.tasks[name], outputs[name]).scored_classes
            if (contributions := learner.contributions(events, horizon, classes)) is not None:
                found[name] = Reasons.largest(contributions, self.layout, count)
        return found

    def _no_predictions(self) -> Predictions:
        return Predictions(self.config, self.tasks, self.labels.classes.copy(), self.decoder.fields)

    def _encode(self, batch: EventBatch, learned: dict[str, Array]) -> Iterator[tuple[str, Learner, Encoded]]:
        encoded = {audience: encoder.encode(batch, learned[audience]) for audience, encoder in self.encoders.items()}
        return ((name, learner, encoded[self.audience[name]]) for name, learner in self.learners.items())
