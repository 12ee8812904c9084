"""Learning a file, while measuring only what could have been answered before each event's label was known."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import BinaryIO

import numpy as np

from stream_learner.core.errors import ConfigError
from stream_learner.core.jit import Array
from stream_learner.offline.fitting.evaluation import Evaluation
from stream_learner.offline.fitting.passes import Schedule, fit
from stream_learner.offline.fitting.prequential import prequential, replay
from stream_learner.offline.sources.chunks import Chunk, Source
from stream_learner.offline.sources.labelled_file import NO_TIME, LabelledFile
from stream_learner.offline.sources.metadata import ShuffledRepeats
from stream_learner.offline.sources.prefetching import prefetch
from stream_learner.offline.sources.reordering import sorted_tables
from stream_learner.offline.sources.spill import SpillFile, as_chunk, as_table
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.pipeline.predictions import Predictions


class Training(ExitStack):
    """One `train`. Its metrics go to `evaluation`, and its prediction records to `lines`, in the file's order."""

    def __init__(self, pipeline: Pipeline, evaluation: Evaluation, lines: BinaryIO | None, staleness: int) -> None:
        super().__init__()
        self._pipeline, self._evaluation, self._lines, self._staleness = pipeline, evaluation, lines, staleness
        self._unordered_lines: SpillFile | None = None

    def learn(self, file: LabelledFile, schedule: Schedule, advance: Callable[[int], None]) -> int:
        """Learn the file, and return the number of passes that were made."""
        config, method = self._pipeline.config, self._test_then_train
        if file.has_late_labels and (self._evaluation.scorecards or self._lines):
            if config.time_field:
                method = self._replay
            elif self._lines:
                raise ConfigError(f"--predictions cannot be made: {NO_TIME}")
            else:
                self._evaluation.withheld = config.supervised_models
                self._evaluation.notes.append(f"no metrics are shown: {NO_TIME}")
        passes = method(file.chunks, schedule, advance)
        if self._lines and self._unordered_lines:
            for table in sorted_tables(self._unordered_lines, "position"):
                self._lines.writelines(as_chunk(table).events)
        return passes

    def _test_then_train(self, source: Source, schedule: Schedule, advance: Callable[[int], None]) -> int:
        """Measure the model that is kept, in its first pass."""
        repeats = ShuffledRepeats(source) if schedule.shuffle else None

        def first_pass(chunks: Iterable[Chunk]) -> Iterator[Predictions]:
            chunks = repeats.marked(chunks) if repeats else chunks
            for predictions, metadata in prequential(self._pipeline, chunks, self._staleness):
                self._evaluation.count(predictions, metadata)
                self._record(predictions, metadata, is_in_order=not schedule.shuffle)
                yield predictions

        return fit(self._pipeline, repeats.source if repeats else source, schedule, first_pass, advance)

    def _replay(self, source: Source, schedule: Schedule, advance: Callable[[int], None]) -> int:
        """Measure a replay in time order. Unless the schedule is just that, it takes a model of its own."""
        events, by_time = self._spill(source)
        is_in_order = by_time is events
        is_kept = is_in_order and schedule.passes == 1 and not schedule.shuffle
        model = self._pipeline if is_kept else Pipeline(self._pipeline.config)
        on_learned = self._evaluation.count if is_kept else None
        for predictions, metadata in replay(model, by_time.chunks, self._staleness, on_learned):
            self._record(predictions, metadata, is_in_order, needs_time=True)
            advance(1)
        del model  # frees its memory for the next one

        def first_pass(chunks: Iterable[Chunk]) -> Iterator[Predictions]:
            for predictions, metadata in prequential(self._pipeline, chunks):
                self._evaluation.count(predictions, metadata)
                yield predictions

        return 1 if is_kept else fit(self._pipeline, events.chunks, schedule, first_pass, advance)

    def _spill(self, source: Source) -> tuple[SpillFile, SpillFile]:
        """Copy the events to disk in their own order, and in that of time. Where those agree, the copies are one."""
        events, newest, is_in_order, timeless = self.enter_context(SpillFile()), -np.inf, True, 0
        for chunk in prefetch(source()):
            events.add(as_table(chunk))
            times = np.r_[newest, chunk.metadata["time"]]
            newest, is_in_order = times[-1], is_in_order and bool((times[1:] >= times[:-1]).all())
            timeless += int(np.count_nonzero(chunk.metadata["time"] == np.inf))
        if timeless:
            self._evaluation.notes.append(f"the metrics leave out {timeless:,} events without a usable label.time")
        if is_in_order:
            return events, events
        by_time = self.enter_context(SpillFile())
        for table in sorted_tables(events, "time"):
            by_time.add(table)
        return events, by_time

    def _record(self, predictions: Predictions, metadata: Array, is_in_order: bool, needs_time: bool = False) -> None:
        """Measure some predictions, and write their records, or keep them for sorting if they are out of order."""
        accepted = metadata[predictions.accepted] if predictions.rejections else metadata
        is_repeat = accepted["is_repeat"]
        self._evaluation.measure(predictions, is_repeat | (accepted["time"] == np.inf) if needs_time else is_repeat)
        if not self._lines:
            return
        text = predictions.to_json_lines(is_repeat if is_repeat.any() else None)
        if is_in_order:
            self._lines.write(text)
        else:
            self._unordered_lines = self._unordered_lines or self.enter_context(SpillFile())
            self._unordered_lines.add(as_table(Chunk(text.splitlines(keepends=True), None, metadata)))
