"""The path of an event: decode, encode, learn or predict. Files, the Python API and the service all take it."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Self, get_args

import numpy as np

from stream_learner.checkpoints import format
from stream_learner.checkpoints.format import Header
from stream_learner.checkpoints.position import Position
from stream_learner.config.loading import ConfigSource
from stream_learner.core.atomic import replacing
from stream_learner.core.errors import CheckpointError, ConfigError, DataError
from stream_learner.core.jit import Array
from stream_learner.events.batch import EventBatch, RawLabels
from stream_learner.events.decoder import count_events
from stream_learner.features.encoded import Encoded
from stream_learner.learners.base import NEAR_EVENTS, Horizon
from stream_learner.pipeline import models
from stream_learner.pipeline.config import ModelConfig, load_config
from stream_learner.pipeline.models import ALL, LABELLED, Models
from stream_learner.pipeline.predictions import Predictions
from stream_learner.pipeline.reasons import Reasons
from stream_learner.pipeline.single import SingleEvents, has_fast_path
from stream_learner.tasks.labels import Labels
from stream_learner.tasks.weights import weighted

_HORIZONS = get_args(Horizon)


class Pipeline(Models):
    """The configured models behind one decoder. `predict` may run in several threads at once; `learn` may not.

    >>> pipeline = Pipeline.from_config({"name": "demo", "features": {"text": ["note"]}, "label": {"field": "spam"}})
    >>> _ = pipeline.learn([{"note": "win cash", "spam": True}, {"note": "see you", "spam": False}] * 20)
    >>> pipeline.predict_one({"note": "CASH!"})["prediction"]
    True
    """

    _idle: dict[Horizon | None, list[SingleEvents]]  # the fast paths that no thread is using

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": {}}  # those are bound to this copy's arrays

    @classmethod
    def from_config(cls, source: ConfigSource) -> Self:
        """Make a pipeline that has learned nothing, from a YAML file's path or from a dict."""
        return cls(load_config(source))

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a model file."""
        return cls.load_with_header(path)[0]

    @classmethod
    def load_with_header(cls, path: str | PathLike[str]) -> tuple[Self, Header]:
        """Read a model file, and also return its header, which has its version and its position in Kafka."""
        try:
            checkpoint = format.read(path)
            return cls.restore(checkpoint), checkpoint.header
        except CheckpointError as error:
            raise CheckpointError(f"cannot load {path}: {error}") from None

    def save(self, path: str | PathLike[str], version: int = 0, position: Position | None = None) -> None:
        """Write a model file, whole or not at all."""
        with replacing(path) as file:
            file.write(self.checkpoint(version, position).encode())

    def learn(self, events: Any, labels: Sequence[Any] | None = None) -> Predictions:
        """Predict each event, then learn it. Takes dicts, JSON records, a table, or a matrix.

        `labels`, one for each event, take the place of the events' own. `label.missing` stands for an absent one.
        """
        results = self._no_predictions()
        for batch in self._decode(events, labels):
            if (missing := self.config.inline_missing) is not None:
                batch = replace(batch, labels=self.labels.filled(batch.labels, missing))
            targets = self.labels.read(batch.labels, add_classes=True)
            self.reserve_classes()
            to_learn = weighted(targets, batch, self.config.label, self.events_seen)
            is_learned = np.isfinite(to_learn.values)
            encoded = self._encode(batch, {LABELLED: is_learned, ALL: np.ones(len(is_learned), np.bool_)})
            rows = {name: learner.learn(encoded[name], to_learn) for name, learner in self.learners.items()}
            self._apply_prior(rows, is_learned)
            self.names.count(batch.columns, is_learned)
            models.count_events(self.counts, is_learned, LABELLED in self.encoders)
            results.add(batch, targets, rows, {})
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
        for batch in self._decode(events, labels):
            targets = self.labels.read(batch.labels, add_classes=False)
            is_learned = np.zeros(len(batch.labels), np.bool_)
            encoded = self._encode(batch, dict.fromkeys(self.encoders, is_learned))
            rows = {name: learner.predict(encoded[name], horizon) for name, learner in self.learners.items()}
            self._apply_prior(rows, is_learned)
            results.add(batch, targets, rows, self._reasons(encoded, rows, horizon, reasons) if reasons > 0 else {})
        return results

    def judge(self, events: Any, labels: Sequence[Any] | None = None) -> Predictions:
        """Predict, for measuring. A new class is added, with no events, so that its events count as misses."""
        results = self.predict(events, labels=labels).with_labels_read_by(self.labels, self.config.inline_missing)
        self.reserve_classes()
        return results

    def learn_one(self, event: Mapping[str, Any] | bytes | str) -> dict[str, Any]:
        """Predict one event, then learn it, and return its record."""
        return self._fast_path(event, None) or self.learn([event]).to_dicts()[0]

    def predict_one(
        self, event: Mapping[str, Any] | bytes | str, horizon: Horizon = "far", reasons: int = 0
    ) -> dict[str, Any]:
        """Return one event's record, without learning it."""
        record = self._fast_path(event, horizon) if horizon in _HORIZONS and not reasons else None
        return record or self.predict([event], horizon, reasons=reasons).to_dicts()[0]

    def horizon_for(self, events_behind: int) -> Horizon:
        """Choose the horizon that suits a model which has missed this many events.

        `far` is fitted on weights that are up to a third of the stream old. The nearer of the two, by ratio, wins.
        """
        if events_behind <= 1:
            return "next"
        return "near" if events_behind**2 <= NEAR_EVENTS * max(self.events_learned / 3, 4 * NEAR_EVENTS) else "far"

    def part(self, encoder: str) -> Self:
        """Return a view with only the supervised models (LABELLED) or the clusterings (ALL), which shares their state.

        Clusterings need no label, so where labels come late, they learn each event long before the others do.
        """
        view = copy.copy(self)  # by `__getstate__`, without the fast paths
        view.tasks = {name: task for name, task in self.tasks.items() if self.encoder_of[name] == encoder}
        view.learners = {name: self.learners[name] for name in view.tasks}
        view.encoders = {encoder: self.encoders[encoder]}
        if encoder == ALL and LABELLED in self.encoders:  # the other part reads the labels, and counts the events
            view.labels, view.counts = Labels(), np.zeros_like(self.counts)
        return view

    def retune(self, config: ModelConfig) -> None:
        super().retune(config)
        self._idle = {}

    def promote(self, model: str) -> None:
        if model != self.champion:
            super().promote(model)
            self._idle = {}

    def _decode(self, events: Any, labels: Sequence[Any] | None) -> Iterator[EventBatch]:
        """Yield the events' batches, with any `labels` in the place of their own."""
        if labels is None:
            yield from self.decoder.decode(events)
            return
        labels = labels.tolist() if hasattr(labels, "tolist") else list(labels)
        if len(labels) != (size := count_events(events)):
            raise DataError(f"there are {len(labels):,} labels for {size:,} events")
        first = 0
        for batch in self.decoder.decode(events):
            given, first = list(labels[first : first + len(batch)]), first + len(batch)
            for index in sorted(batch.rejections, reverse=True):
                del given[index]
            yield replace(batch, labels=RawLabels(given))

    def _encode(self, batch: EventBatch, is_learned: dict[str, Array]) -> dict[str, Encoded]:
        """Run each encoder once, and return what each model is to read."""
        encoded = {name: encoder.encode(batch.columns, is_learned[name]) for name, encoder in self.encoders.items()}
        return {model: encoded[self.encoder_of[model]] for model in self.learners}

    def _apply_prior(self, rows: dict[str, Array], is_learned: Array) -> None:
        for name, task in self.tasks.items():
            task.apply_prior(rows[name], self.events_learned, is_learned)

    def _reasons(
        self, encoded: dict[str, Encoded], rows: dict[str, Array], horizon: Horizon, count: int
    ) -> dict[str, Reasons]:
        found = {}
        for name, learner in self.learners.items():
            classes = self.tasks[name].scored_classes(rows[name])
            if (contributions := learner.contributions(encoded[name], horizon, classes)) is not None:
                found[name] = Reasons.largest(contributions, self.layout, count)
        return found

    def _no_predictions(self) -> Predictions:
        fields = len(self.decoder.column_reader.fields.all)
        return Predictions(self.task, self.tasks, self.labels.classes.copy(), fields)

    def _fast_path(self, event: Any, horizon: Horizon | None) -> dict[str, Any] | None:
        """Learn one event, or with a `horizon` predict it. Return None, with nothing changed, if it needs a batch."""
        idle = self._idle.setdefault(horizon, [])
        try:
            single = idle.pop()
        except IndexError:
            single = None
        if single is None or len(single.classes) != len(self.labels.classes):
            if not has_fast_path(self, learns=horizon is None):
                return None
            single = SingleEvents(self, horizon)
        record = single.answer(event)
        idle.append(single)
        return record
