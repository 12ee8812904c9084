"""A file as a source, with any file of late labels joined to it."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from stream_learner.config import ModelConfig
from stream_learner.events.files import EventFile
from stream_learner.events.options import FileOptions
from stream_learner.fitting.sources import Chunk
from stream_learner.join.files import FileJoin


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
            self.push(opening.pop_all())
        return self

    def chunks(self) -> Iterator[Chunk]:
        if self._join:
            self._join.rewind()
        for events in self.file.chunks(self._config.number_fields):
            yield Chunk(events, self._join.join(events).labels if self._join else None)

    def finish(self) -> tuple[dict[str, Any], list[str]]:
        """After the last reading: the join's counts, and warnings."""
        counts, warnings = self._join.finish() if self._join else ({}, [])
        return counts, [*self.file.notes, *warnings]
