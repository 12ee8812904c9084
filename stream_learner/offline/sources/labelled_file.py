"""A file as a source, with any file of late labels joined to it."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from stream_learner.core.errors import ConfigError
from stream_learner.events.files.event_file import EventFile
from stream_learner.events.files.options import FileOptions
from stream_learner.events.paths import has_column
from stream_learner.join.file_join import FileJoin
from stream_learner.offline.sources.chunks import Chunk
from stream_learner.offline.sources.label_order import is_grouped_by_label
from stream_learner.offline.sources.metadata import wait_milliseconds, with_metadata
from stream_learner.pipeline.config import ModelConfig

NO_TIME = "labels come late (label.wait), and without label.time nothing says which of them a scorer would have had"


class LabelledFile(ExitStack):
    """An open file of events, whose `chunks` is a source. `is_complete` says that no label is still to come."""

    def __init__(
        self, config: ModelConfig, path: Path, options: FileOptions, labels: Path | None, is_complete: bool
    ) -> None:
        super().__init__()
        self.config, self._notes = config, list[str]()
        self._join: FileJoin | None = None
        with ExitStack() as opening:  # which closes the files if any step fails
            self.file = opening.enter_context(EventFile(path, options, config.known_fields))
            label_fields = [config.label.field] if config.label else []
            if labels:
                label_file = opening.enter_context(EventFile(labels, options, config.known_fields))
                self._join = FileJoin(config, label_file, is_complete)
                label_fields = self._join.fields
            self.file.require([*config.features.fields, *label_fields, *filter(None, [config.weight_field])])
            if self._join:
                self._join.find_outages(self.file.chunks(config.number_fields))
            self.push(opening.pop_all())

    def chunks(self) -> Iterator[Chunk]:
        """Read the events from the start, with their metadata and any joined labels."""
        if self._join:
            self._join.rewind()
        has_ids = has_column(self.config.id, self.file.columns or ())
        chunks = map(Chunk, self.file.chunks(self.config.number_fields, digests=has_ids))
        yield from with_metadata(self.config, chunks, self._join)

    @property
    def has_late_labels(self) -> bool:
        """Whether a scorer would have had to answer without the labels of the latest events."""
        return bool(self.config.supervised_models and (self._join or wait_milliseconds(self.config)))

    def needs_shuffle(self, shuffle: bool, in_order: bool) -> bool:
        """Say whether to shuffle: as the options ask, or without either, if the file is sorted by its label."""
        if in_order and shuffle:
            raise ConfigError("give either --shuffle or --in-order")
        if in_order or shuffle or not is_grouped_by_label(self.config, self.chunks):
            return shuffle
        reason = f"{self.file.name} is sorted or grouped by its label"
        self._notes.append(f"{reason}, so it was shuffled; --in-order keeps its order")
        return True

    def finish(self) -> tuple[dict[str, Any], list[str]]:
        """Return the join's counts, and warnings. Call it after the last pass."""
        counts, warnings = self._join.finish() if self._join else ({}, [])
        return counts, [*self._notes, *self.file.notes, *warnings]
