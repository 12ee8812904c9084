"""Carrying a model over to a changed configuration."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stream_learner.core.axes import align
from stream_learner.core.errors import ConfigError
from stream_learner.learners.inheritance import Overlap, copy_state
from stream_learner.learners.registry import learner_class
from stream_learner.pipeline.config import ModelConfig
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.tasks.base import MULTICLASS
from stream_learner.tasks.labels import Labels


def differences(stored: ModelConfig, configured: ModelConfig) -> list[str]:
    """What changed, in words, of the settings that a model depends on."""
    old, new = map(binding_part, (stored, configured))
    found = list(_differences(old, new, ""))
    if next(iter(stored.models)) != (first := next(iter(configured.models))):
        found.append(f"the first model is now {first!r}")
    return found


def adopt_settings(pipeline: Pipeline, config: ModelConfig) -> Pipeline:
    """Give a stored model the configuration's threshold and prior, unless it was made for other features or models."""
    if not differences(pipeline.config, config):
        pipeline.retune(config)
    elif (label := pipeline.config.label) and label.time != config.time_field:  # records carry it to the evaluator
        label = label.model_copy(update={"time": config.time_field})
        pipeline.retune(pipeline.config.model_copy(update={"label": label}))
    return pipeline


def binding_part(config: ModelConfig) -> dict[str, Any]:
    """The settings that a stored model depends on."""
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


def migrate(old: Pipeline, config: ModelConfig) -> tuple[Pipeline, list[str]]:
    """A pipeline for `config` with all that fits of the old one, and the names of the models that start afresh."""
    new = Pipeline(config)
    if old.layout.task == new.layout.task:
        _carry_classes(old.labels, new)
    overlap = _overlap(old, new)
    if _has_same_raw_numbers(overlap):
        for encoder in new.encoders.keys() & old.encoders.keys():
            new.encoders[encoder].statistics[overlap.numbers[0]] = old.encoders[encoder].statistics[overlap.numbers[1]]
    if new.names.table.rows.shape == old.names.table.rows.shape:
        rows = np.arange(len(old.names.table.rows))
        new.names.table.copy_rows(rows, old.names.table, rows)
    afresh = [name for name in config.models if not _carry_model(old, new, name, overlap)]
    for name in afresh:  # it may be half written
        new.learners[name] = learner_class(config.models[name].kind).build(config.models[name], new.layout)
    new.reserve_classes()
    if len(afresh) < len(new.learners):
        new.counts[:] = old.counts
    return new, afresh


def _overlap(old: Pipeline, new: Pipeline) -> Overlap:
    features = [pipeline.config.features.model_dump(exclude={"bits", "names"}) for pipeline in (old, new)]
    has_learned_classes = old.layout.link == new.layout.link == MULTICLASS and old.events_learned > 0
    return Overlap(
        old.layout,
        new.layout,
        align(new.layout.numbers, old.layout.numbers),
        align(new.layout.namespaces, old.layout.namespaces),
        has_same_features=features[0] == features[1],
        added_classes=range(len(old.labels.classes), len(new.labels.classes)) if has_learned_classes else range(0),
    )


def _has_same_raw_numbers(overlap: Overlap) -> bool:
    """Only row scaling changes the numbers before their statistics are taken."""
    return (overlap.old.scaling == "row") == (overlap.new.scaling == "row")


def _carry_model(old: Pipeline, new: Pipeline, name: str, overlap: Overlap) -> bool:
    """Give a model what the old one of its name had learned, and say whether that was possible."""
    settings, before, learner = new.config.models[name], old.config.models.get(name), new.learners[name]
    if before is None or (before.kind, old.tasks[name].name) != (settings.kind, new.tasks[name].name):
        return False
    if (before, old.layout, overlap.has_same_features, overlap.added_classes) == (settings, new.layout, True, range(0)):
        copy_state(learner.state, old.learners[name].state)
        return True
    has_same_products = overlap.old.scaling == overlap.new.scaling or not overlap.old.has_products
    shares_a_field = len(overlap.numbers[0]) > 0 or overlap.has_tokens
    return (
        type(learner) is type(old.learners[name])  # the solvers of one kind differ
        and shares_a_field
        and _has_same_raw_numbers(overlap)
        and has_same_products
        and learner.inherit(old.learners[name], overlap)
    )


def _carry_classes(old: Labels, new: Pipeline) -> None:
    """Learners know classes by index, so the old ones must keep theirs."""
    if new.layout.link == MULTICLASS:
        new.labels.extend(old.classes)
    indices = new.labels.read(old.classes, add_classes=False).values
    is_binary_renaming = new.task.max_classes == len(indices) == 2 and indices[0] != 1 and indices[1] != 0
    if not (np.array_equal(indices, np.arange(len(indices))) or is_binary_renaming):
        raise ConfigError(f"label.classes must begin with the classes that were learned, in their order: {old.classes}")
    if len(new.labels.classes) > new.task.max_classes:
        raise ConfigError(f"label.max_classes is below the {len(new.labels.classes)} classes that were learned")
    new.reserve_classes()
