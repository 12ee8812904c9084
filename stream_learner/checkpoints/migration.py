"""Carrying a model over to a changed configuration."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stream_learner.config import ModelConfig
from stream_learner.errors import ConfigError
from stream_learner.events.labels import Labels
from stream_learner.learners.base import Pairs
from stream_learner.pipeline import Pipeline
from stream_learner.state import flat_arrays


def differences(stored: ModelConfig, configured: ModelConfig) -> list[str]:
    """What changed, in words, of the settings that a model depends on."""
    old, new = map(_binding_part, (stored, configured))
    found = list(_differences(old, new, ""))
    if next(iter(stored.models)) != (first := next(iter(configured.models))):
        found.append(f"the first model is now {first!r}")
    return found


def adopt_settings(pipeline: Pipeline, config: ModelConfig) -> Pipeline:
    """Give a stored model the configuration's threshold and prior, unless it was made for other features or models."""
    if not differences(pipeline.config, config):
        pipeline.retune(config)
    return pipeline


def _binding_part(config: ModelConfig) -> dict[str, Any]:
    label = {"field", "task", "classes", "max_classes"}
    return config.model_dump(mode="json", include={"features": True, "models": True, "label": label})


def _differences(old: Any, new: Any, path: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            place = f"{path}.{key}".lstrip(".")
            if key in old and key in new:
                yield from _differences(old[key], new[key], place)
            else:
                yield f"{place} was {'added' if key in new else 'dropped'}"
    elif old != new:
        added = dropped = []
        if isinstance(old, list) and isinstance(new, list):
            added, dropped = [item for item in new if item not in old], [item for item in old if item not in new]
        changes = [f"{verb} {items}" for verb, items in (("gained", added), ("lost", dropped)) if items]
        yield f"{path} {' and '.join(changes)}" if changes else f"{path} was {old} and is now {new}"


def _pairs(new: Sequence[Any], old: Sequence[Any]) -> Pairs:
    position = {name: index for index, name in enumerate(old)}
    pairs = [(index, position[name]) for index, name in enumerate(new) if name in position]
    here, there = np.array(pairs, np.int64).reshape(-1, 2).T
    return here, there


def migrate(old: Pipeline, config: ModelConfig) -> tuple[Pipeline, list[str]]:
    """A pipeline for `config` with all that fits of the old one, and the names of the models that start afresh."""
    new = Pipeline(config)
    same_task = (old.config.label and old.config.label.task) == (config.label and config.label.task)
    if same_task:
        _carry_classes(old.labels, new)
    numbers, runs = _pairs(new.layout.numbers, old.layout.numbers), _pairs(new.layout.runs, old.layout.runs)
    for audience in new.encoders.keys() & old.encoders.keys():
        new.encoders[audience].stats[numbers[0]] = old.encoders[audience].stats[numbers[1]]
    if new.names.table.rows.shape == old.names.table.rows.shape:
        rows = np.arange(len(old.names.table.rows))
        new.names.table.copy_rows(rows, old.names.table, rows)
    afresh = []
    for name, learner in new.learners.items():
        settings, before = config.models[name], old.config.models.get(name)
        if before is None or before.kind != settings.kind or config.task_of(name) != old.config.task_of(name):
            afresh.append(name)
        elif (before, old.layout, old.config.features) == (settings, new.layout, config.features):
            for mine, theirs in zip(flat_arrays(learner.state), flat_arrays(old.learners[name].state), strict=True):
                mine[...] = theirs
        elif new.layout.scaling != old.layout.scaling or not learner.inherit(old.learners[name], numbers, runs):
            afresh.append(name)
    if len(afresh) < len(new.learners):
        new.counts[:] = old.counts
    return new, afresh


def _carry_classes(old: Labels, new: Pipeline) -> None:
    """Learners know classes by index, so the old ones must keep theirs."""
    if new.config.label and new.config.label.task == "multiclass":
        new.labels.extend(old.classes)
    indices = new.labels.read(old.classes, add_classes=False).values
    is_binary_renaming = new.config.most_classes == len(indices) == 2 and indices[0] != 1 and indices[1] != 0
    if not (np.array_equal(indices, np.arange(len(indices))) or is_binary_renaming):
        raise ConfigError(f"label.classes must begin with the classes that were learned, in their order: {old.classes}")
    if len(new.labels.classes) > new.config.most_classes:
        raise ConfigError(f"label.max_classes is below the {len(new.labels.classes)} classes that were learned")
    new.reserve_classes()
