"""The evaluator: judges predictions as they were served, by the labels that they carry.

AUC cannot be averaged over partitions, so every evaluator reads them all. Its group's offsets mark
where the window begins, not how far it has read, so that a restart fills the same window again.
"""

from collections import deque
from contextlib import ExitStack, closing
from typing import Any

import msgspec
import numpy as np

from consumers import topics as places
from consumers.errors import OffsetGone
from consumers.kafka import open_consumer
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Offsets
from consumers.role import POLL_SECONDS, Every, Role
from stream_learner.errors import Unavailable
from stream_learner.events.labels import Labels
from stream_learner.metrics.measures import paired
from stream_learner.predictions import Output, Record

_BATCH = 10_000
_GATHER_SECONDS = 0.1
_decode = msgspec.json.Decoder(Record).decode


def decode_records(values: list[bytes | None]) -> list[Record]:
    """The values that are predictions. Anyone can write to a topic."""
    records: list[Record] = []
    remaining = filter(None, values)
    while True:
        try:
            records.extend(map(_decode, remaining))
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            continue
        return records


class Evaluator(Role):
    name = "evaluator"

    def prepare(self) -> None:
        self._labels = Labels(self.config.label)
        self._offsets: Offsets = {}
        self._topic_id = ""
        self._marks: deque[tuple[int, Offsets]] = deque()  # events judged so far, and the offsets then

    def work(self, cluster: Cluster, stack: ExitStack) -> None:
        places.prepare_topics(cluster, self.deployment)
        group = self.deployment.named("evaluator")
        self._offsets = self._readable(cluster, self._offsets or cluster.committed(group)[0])
        consumer = stack.enter_context(closing(open_consumer(self.config.kafka, group)))
        consumer.assign(self._offsets)
        survey_due = Every(1)
        while self.proceed():
            try:
                polled = consumer.poll(_BATCH, POLL_SECONDS)
            except OffsetGone:
                self._offsets = {}
                raise Unavailable("predictions were deleted before they were judged") from None
            self._offsets = self._offsets | polled.offsets
            self._judge(values := polled.records.column("value"))
            if survey_due():
                if (offsets := self._readable(cluster, self._offsets)) != self._offsets:
                    self._offsets = offsets
                    consumer.assign(offsets)
                self._mark_window(cluster, group)
                self.metrics.set("lag_events", cluster.lag(self._offsets))
            if 0 < len(values) < _BATCH // 10:
                self.stopping.wait(_GATHER_SECONDS)

    def _readable(self, cluster: Cluster, offsets: Offsets) -> Offsets:
        """An offset for each partition, moved up to the oldest record where that has passed it."""
        topic = cluster.topics([self.deployment.predictions]).get(self.deployment.predictions)
        if topic is None:
            raise Unavailable(f"the topic {self.deployment.predictions!r} is gone")
        if self._topic_id not in ("", topic.id):
            offsets = {}
            self._marks.clear()
        self._topic_id = topic.id
        return {place: max(oldest, offsets.get(place, 0)) for place, oldest in cluster.oldest(topic.partitions).items()}

    def _mark_window(self, cluster: Cluster, group: str) -> None:
        size = self.config.service.window
        judged = min(self.metrics.window(model, "served").added for model in self.config.models)
        if not self._marks or judged >= self._marks[-1][0] + size / 20:
            self._marks.append((judged, self._offsets))
        start = None
        while self._marks[0][0] <= judged - size:
            start = self._marks.popleft()[1]
        if start:
            cluster.commit(group, start)

    def _judge(self, values: list[bytes | None]) -> None:
        if not values:
            return
        records = decode_records(values)
        honest = [record for record in records if record.version and not record.seen]
        labels = [None if record.label is msgspec.UNSET else record.label for record in honest]
        targets = self._labels.read(labels, add_classes=True).values
        untrained = sum(not record.version for record in records)
        counted = int(np.isfinite(targets).sum()) if self.config.label else len(honest)
        self.metrics.count_outcomes(
            counted=counted,
            unlabelled=len(honest) - counted,
            untrained=untrained,
            seen=len(records) - len(honest) - untrained,
            unreadable=len(values) - len(records),
        )
        self.metrics.note_left_out(np.array([bool(record.seen) or not record.version for record in records]))
        for model in self.config.models:
            answers = [record if record.model == model else (record.others or {}).get(model) for record in honest]
            output = self._output(self.config.task_of(model), answers)
            usable = np.isfinite(output.rows).all(axis=1)
            pairs = paired(Output(output.task, output.rows[usable]), targets[usable])
            self.metrics.window(model, "served").add(pairs)

    def _output(self, task: str, answers: list[Any]) -> Output:
        """A model's output as it was, with NaN where a record has no answer of that kind."""
        if task == "multiclass":
            names = self._labels.names or [""]
            rows = [
                [a.scores.get(name, 0.0) for name in names] if a and a.scores else [np.nan] * len(names)
                for a in answers
            ]
            return Output(task, np.array(rows).reshape(len(answers), len(names)))
        field = "prediction" if task == "regression" else "score"
        found = [getattr(answer, field, None) for answer in answers]
        scores = np.array([score if type(score) in (float, int) else np.nan for score in found], np.float64)
        columns = {
            "binary": [1 - scores, scores],
            "regression": [scores],
            "clustering": [np.zeros_like(scores), scores],
        }
        return Output(task, np.column_stack(columns[task]))
