"""Carrying a model over to a changed configuration."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stream_learner.core.errors import ConfigError
from stream_learner.core.state import copy_state
from stream_learner.learners.inheritance import LayoutChange
from stream_learner.learners.registry import learner_class
from stream_learner.pipeline.config import ModelConfig
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.tasks.base import MULTICLASS
from stream_learner.tasks.labels import Labels


def differences(stored: ModelConfig, configured: ModelConfig) -> list[str]:
    """List, in words, what has changed among the settings that a stored model depends on."""
    old, new = map(binding_part, (stored, configured))
    found = list(_differences(old, new, ""))
    if next(iter(stored.models)) != (first := next(iter(configured.models))):
        found.append(f"the first model is now {first!r}")
    return found


def adopt_settings(pipeline: Pipeline, config: ModelConfig) -> Pipeline:
    """Give a stored model the configuration's threshold and prior, unless it was made for other features or models."""
    if not differences(pipeline.config, config):
        pipeline.retune(config)
    return pipeline


def binding_part(config: ModelConfig) -> dict[str, Any]:
    """Return the settings that a stored model depends on."""
    label = {"field", "task", "classes", "max_classes"}
    return config.model_dump(mode="json", include={"features": True, "models": True, "label": label})


def _differences(old: Any, new: Any, path: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            key_path = f"{path}.{key}".lstrip(".")
            if key in old and key in new:
                yield from _differences(old[key], new[key], key_path)
            else:
                yield f"{key_path} was {'added' if key in new else 'dropped'}"
    elif old != new:
        added = dropped = []
        if isinstance(old, list) and isinstance(new, list):
            added, dropped = [item for item in new if item not in old], [item for item in old if item not in new]
        changes = [f"{verb} {items}" for verb, items in (("gained", added), ("lost", dropped)) if items]
        yield f"{path} {' and '.join(changes)}" if changes else f"{path} was {old} and is now {new}"


def migrate(old: Pipeline, config: ModelConfig) -> tuple[Pipeline, list[str]]:
    """Return a pipeline for `config` with all that fits of the old one, and the names of models that start afresh."""
    new = Pipeline(config)
    if old.layout.task == new.layout.task:
        _carry_classes(old.labels, new)
    change = _layout_change(old, new)
    if _has_same_raw_numbers(change):
        for name in new.encoders.keys() & old.encoders.keys():
            new.encoders[name].state.carry_over(old.encoders[name].state)
    if new.names.table.rows.shape == old.names.table.rows.shape:
        new.names.table.copy_from(old.names.table)
    afresh = [name for name in config.models if not _carry_model(old, new, name, change)]
    for name in afresh:  # it may be half written
        new.learners[name] = learner_class(config.models[name].kind).build(config.models[name], new.layout)
    new.reserve_classes()
    if len(afresh) < len(new.learners):
        new.counts[:] = old.counts
    return new, afresh


def _layout_change(old: Pipeline, new: Pipeline) -> LayoutChange:
    features = [pipeline.config.features.model_dump(exclude={"bits", "names"}) for pipeline in (old, new)]
    has_learned_classes = old.layout.link == new.layout.link == MULTICLASS and old.events_learned > 0
    added = range(len(old.labels.classes), len(new.labels.classes)) if has_learned_classes else range(0)
    return LayoutChange(old.layout, new.layout, has_same_features=features[0] == features[1], added_classes=added)


def _has_same_raw_numbers(change: LayoutChange) -> bool:
    """Say whether the numbers' statistics still apply. Only row scaling changes numbers before those are taken."""
    return (change.old.scaling == "row") == (change.new.scaling == "row")


def _carry_model(old: Pipeline, new: Pipeline, name: str, change: LayoutChange) -> bool:
    """Give a model what the old one of its name had learned, and say whether that was possible."""
    settings, before, learner = new.config.models[name], old.config.models.get(name), new.learners[name]
    if before is None or (before.kind, old.tasks[name].name) != (settings.kind, new.tasks[name].name):
        return False
    if before == settings and old.layout == new.layout and change.has_same_features and not change.added_classes:
        copy_state(old.learners[name].state, learner.state)
        return True
    has_same_products = old.layout.scaling == new.layout.scaling or not old.layout.has_products
    shares_a_field = change.has_tokens or not set(new.layout.numbers).isdisjoint(old.layout.numbers)
    return (
        type(learner) is type(old.learners[name])  # the solvers of one kind differ
        and shares_a_field
        and _has_same_raw_numbers(change)
        and has_same_products
        and learner.inherit(old.learners[name], change)
    )


def _carry_classes(old: Labels, new: Pipeline) -> None:
    """Give the new pipeline the old classes, or refuse it. Learners know them by index, so each keeps its own."""
    if new.layout.link == MULTICLASS:
        new.labels.extend(old.classes)
    indices = new.labels.read(old.classes, add_classes=False).values
    is_binary_renaming = new.task.max_classes == len(indices) == 2 and indices[0] != 1 and indices[1] != 0
    if not (np.array_equal(indices, np.arange(len(indices))) or is_binary_renaming):
        raise ConfigError(f"label.classes must begin with the classes that were learned, in their order: {old.classes}")
    if len(new.labels.classes) > new.task.max_classes:
        raise ConfigError(f"label.max_classes is below the {len(new.labels.classes)} classes that were learned")
    new.reserve_classes()
