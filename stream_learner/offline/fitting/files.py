"""A file as a source, with any file of late labels joined to it."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from stream_learner.core.errors import ConfigError
from stream_learner.events.files.event_file import EventFile
from stream_learner.events.files.options import FileOptions
from stream_learner.events.paths import has_column
from stream_learner.join.file_join import FileJoin
from stream_learner.offline.fitting.passes import Schedule
from stream_learner.offline.sources.chunks import Chunk
from stream_learner.offline.sources.facts import wait_milliseconds, with_facts
from stream_learner.offline.sources.grouping import is_grouped_by_label
from stream_learner.pipeline.config import ModelConfig

NO_TIME = "labels come late (label.wait), and without label.time nothing says which of them a scorer would have had"


class LabelledFile(ExitStack):
    def __init__(
        self,
        config: ModelConfig,
        path: Path,
        options: FileOptions,
        labels: Path | None = None,
        is_complete: bool = False,
    ) -> None:
        super().__init__()
        self._config, self._is_complete = config, is_complete
        self.file = EventFile(path, options, config.known_fields)
        self._labels = EventFile(labels, options, config.known_fields) if labels else None
        self._join: FileJoin | None = None
        self._notes: list[str] = []

    def __enter__(self) -> Self:
        label = self._config.label
        with ExitStack() as opening:
            opening.enter_context(self.file)
            if self._labels:
                self._join = FileJoin(self._config, opening.enter_context(self._labels), self._is_complete)
            needed = (
                [*(self._join.fields if self._join else [label.field]), *filter(None, [label.weight])] if label else []
            )
            self.file.require([*self._config.features.fields, *needed])
            if self._join:
                self._join.find_outages(self.file.chunks(self._config.number_fields))
            self.push(opening.pop_all())
        return self

    def chunks(self) -> Iterator[Chunk]:
        if self._join:
            self._join.rewind()
        has_ids = has_column(self._config.id, self.file.columns or ())
        chunks = map(Chunk, self.file.chunks(self._config.number_fields, digests=has_ids))
        yield from with_facts(self._config, chunks, self._join)

    @property
    def has_late_labels(self) -> bool:
        """Whether a scorer would have had to answer without the labels of the latest events."""
        return bool(self._config.supervised_models and (self._join or wait_milliseconds(self._config)))

    def suited(self, schedule: Schedule, is_in_order: bool) -> Schedule:
        """The schedule, shuffled if the file is sorted by its label, unless it has to stay in order."""
        if is_in_order and schedule.shuffle:
            raise ConfigError("give either --shuffle or --in-order")
        if is_in_order or schedule.shuffle or not is_grouped_by_label(self._config, self.chunks):
            return schedule
        self._notes.append(
            f"{self.file.name} is sorted or grouped by its label, so it was shuffled; --in-order keeps its order"
        )
        return schedule._replace(shuffle=True)

    def finish(self) -> tuple[dict[str, Any], list[str]]:
        """After the last reading: the join's counts, and warnings."""
        counts, warnings = self._join.finish() if self._join else ({}, [])
        return counts, [*self._notes, *self.file.notes, *warnings]
