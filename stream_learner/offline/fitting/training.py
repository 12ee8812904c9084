"""Learning a file, while measuring only what could have been answered before each event's label was known."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any, BinaryIO

import numpy as np

from stream_learner.core.errors import ConfigError
from stream_learner.core.jit import Array
from stream_learner.offline.fitting.files import NO_TIME, LabelledFile
from stream_learner.offline.fitting.passes import Schedule, fit, learned
from stream_learner.offline.fitting.replay import replay
from stream_learner.offline.fitting.run import Run
from stream_learner.offline.fitting.staleness import learn_stale
from stream_learner.offline.sources.ahead import ahead, decoded_ahead
from stream_learner.offline.sources.chunks import NO_FACTS, Chunk, Source
from stream_learner.offline.sources.repeats import ShuffledRepeats
from stream_learner.offline.sources.sorting import sorted_tables
from stream_learner.offline.sources.spool import Spool, as_chunk, as_table
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.pipeline.predictions import Predictions


def _tested_then_learned(
    pipeline: Pipeline, chunks: Iterable[Chunk], staleness: int
) -> Iterator[tuple[Predictions, Array]]:
    """Each event's prediction from before it was learned, with its facts."""
    if staleness == 1:
        for chunk in decoded_ahead(pipeline.config, chunks):
            yield pipeline.learn(chunk.events, chunk.labels), chunk.facts
        return
    unanswered: deque[Array] = deque()

    def noted() -> Iterator[tuple[Any, Any]]:
        for chunk in chunks:
            unanswered.append(chunk.facts)
            yield chunk.events, chunk.labels

    facts = NO_FACTS
    for results in learn_stale(pipeline, noted(), staleness):  # which splits chunks, but never joins them
        facts = facts if len(facts) else unanswered.popleft()
        yield results, facts[: len(results)]
        facts = facts[len(results) :]


class Training(ExitStack):
    """One `train`. Its metrics go to `run`, and its prediction records to `lines`, in the file's order."""

    def __init__(self, pipeline: Pipeline, run: Run, lines: BinaryIO | None, staleness: int) -> None:
        super().__init__()
        self._pipeline, self._run, self._lines, self._staleness = pipeline, run, lines, staleness
        self._unordered_lines: Spool | None = None
        self.repeats = 0

    def learn(self, file: LabelledFile, schedule: Schedule, advance: Callable[[int], None]) -> int:
        """Returns the number of passes that were made."""
        if not (file.has_late_labels and (self._run.scorecards or self._lines)):
            passes = self._test_then_train(file.chunks, schedule, advance)
        elif self._pipeline.config.time_field:
            passes = self._replay(file.chunks, schedule, advance)
        elif self._lines:
            raise ConfigError(f"--predictions cannot be made: {NO_TIME}")
        else:
            self._run.withheld = self._pipeline.config.supervised_models
            self._run.notes.append(f"no metrics are shown: {NO_TIME}")
            passes = self._test_then_train(file.chunks, schedule, advance)
        if self._lines and self._unordered_lines:
            for table in sorted_tables(self._unordered_lines, "position"):
                self._lines.writelines(as_chunk(table).events)
        return passes

    def _test_then_train(self, source: Source, schedule: Schedule, advance: Callable[[int], None]) -> int:
        repeats = ShuffledRepeats(source) if schedule.shuffle else None

        def first_pass(chunks: Iterable[Chunk]) -> Iterator[Predictions]:
            chunks = repeats.marked(chunks) if repeats else chunks
            for results, facts in _tested_then_learned(self._pipeline, chunks, self._staleness):
                self._run.diagnostics.add(results)
                self._record(results, facts, is_in_order=not schedule.shuffle)
                yield results

        return fit(self._pipeline, repeats.source if repeats else source, schedule, first_pass, advance)

    def _replay(self, source: Source, schedule: Schedule, advance: Callable[[int], None]) -> int:
        """The model that is kept follows the schedule. Unless that is one pass in time order, another is measured."""
        events, newest, is_in_order, timeless = self.enter_context(Spool()), -np.inf, True, 0
        for chunk in ahead(source()):
            events.add(as_table(chunk))
            times = np.r_[newest, chunk.facts["time"]]
            newest, is_in_order = times[-1], is_in_order and bool((times[1:] >= times[:-1]).all())
            timeless += int(np.count_nonzero(chunk.facts["time"] == np.inf))
        if timeless:
            self._run.notes.append(f"the metrics leave out {timeless:,} events without a usable label.time")
        by_time = events if is_in_order else self.enter_context(Spool())
        for table in () if is_in_order else sorted_tables(events, "time"):
            by_time.add(table)

        is_kept = is_in_order and schedule.passes == 1 and not schedule.shuffle
        model = self._pipeline if is_kept else Pipeline(self._pipeline.config)
        for results, facts in replay(
            model, by_time.chunks, self._staleness, self._run.diagnostics.add if is_kept else None
        ):
            self._record(results, facts, is_in_order, needs_time=True)
            advance(1)
        del model
        return 1 if is_kept else fit(self._pipeline, events.chunks, schedule, self._counted_pass, advance)

    def _counted_pass(self, chunks: Iterable[Chunk]) -> Iterator[Predictions]:
        for results in learned(self._pipeline, decoded_ahead(self._pipeline.config, chunks)):
            self._run.diagnostics.add(results)
            yield results

    def _record(self, results: Predictions, facts: Array, is_in_order: bool, needs_time: bool = False) -> None:
        accepted = facts[results.accepted] if results.rejections else facts
        is_repeat = accepted["is_repeat"]
        self.repeats += int(np.count_nonzero(is_repeat))
        self._run.measure(results, is_repeat | (accepted["time"] == np.inf) if needs_time else is_repeat)
        if not self._lines:
            return
        text = results.to_json_lines(is_repeat if is_repeat.any() else None)
        if is_in_order:
            self._lines.write(text)
        else:
            self._unordered_lines = self._unordered_lines or self.enter_context(Spool())
            self._unordered_lines.add(as_table(Chunk(text.splitlines(keepends=True), None, facts)))
