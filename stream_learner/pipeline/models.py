"""The parts of a pipeline that a configuration builds, with all that they have learned."""

from typing import Any, Self

import numpy as np

from stream_learner.checkpoints import format
from stream_learner.checkpoints.format import Checkpoint, Clocks, Header
from stream_learner.checkpoints.position import Position
from stream_learner.config.loading import validate
from stream_learner.core import hashing, limits
from stream_learner.core.errors import CheckpointError, ConfigError, suggestion
from stream_learner.core.jit import Array, kernel
from stream_learner.core.state import Table
from stream_learner.features.encoder import Encoder
from stream_learner.features.names import TokenNames
from stream_learner.learners.base import DescribeContext, Learner, upgrade_part
from stream_learner.learners.registry import learner_class
from stream_learner.pipeline.config import ModelConfig

# The two encoders. Clusterings scale by every event, and supervised models by labelled ones only,
# so that neither an unlabelled event nor another model changes what they learn.
LABELLED, ALL = "labelled", "all"
_SEEN, _LEARNED = range(2)


@kernel
def count_events(counts: Array, is_learned: Array, needs_label: bool) -> None:
    """Add a batch to the counts of the events that were seen and learned."""
    for flag in is_learned:
        counts[_SEEN] += 1
        counts[_LEARNED] += flag or not needs_label


class Models:
    """The decoder, encoders and learners of a configuration, and their state. `Pipeline` takes events through them."""

    def __init__(self, config: ModelConfig) -> None:
        self.tasks = {name: config.task_of(name) for name in config.models}  # champion first
        self.retune(config)
        self.labels, self.names = self.task.labels(), TokenNames(config.features)
        self.encoder_of = {name: LABELLED if task.is_supervised else ALL for name, task in self.tasks.items()}
        self.encoders = {name: Encoder(config.features, self.task) for name in dict.fromkeys(self.encoder_of.values())}
        self.layout = next(iter(self.encoders.values())).layout
        self.learners: dict[str, Learner] = {
            name: learner_class(settings.kind).build(settings, self.layout) for name, settings in config.models.items()
        }
        self.counts = np.zeros(2, np.int64)
        size = sum(learner.most_bytes(self.task.max_classes) for learner in self.learners.values())
        if size > limits.MODEL_BYTES:
            raise ConfigError(
                f"the models could grow to {size / 2**30:.1f} GiB, past the limit of {limits.MODEL_BYTES >> 30}; "
                "lower features.bits or label.max_classes"
            )
        self.reserve_classes()

    def retune(self, config: ModelConfig) -> None:
        """Take the settings of a configuration that has no `differences` from this one, such as its threshold."""
        self.config, self.task, self.decoder = config, config.task, config.decoder()
        self.tasks = {name: config.task_of(name) for name in self.tasks}

    @property
    def champion(self) -> str:
        """The model whose answer is the prediction: the first, until another is promoted."""
        return next(iter(self.tasks))

    def promote(self, model: str) -> None:
        """Make another model of the same task the champion."""
        if model not in self.tasks:
            raise ConfigError(f"there is no model {model!r}{suggestion(model, self.tasks)}")
        if (task := self.tasks[model].name) != (present := self.tasks[self.champion].name):
            raise ConfigError(f"{model!r} does {task}, so it cannot answer in a {present} pipeline")
        if model != self.champion:
            self.tasks = {name: self.tasks[name] for name in (model, *self.config.models)}

    def reserve_classes(self) -> None:
        """Tell the learners how many classes there are. Call it after adding any to `labels`."""
        for learner in self.learners.values():
            learner.reserve_classes(len(self.labels.classes))

    @property
    def events_seen(self) -> int:
        return int(self.counts[_SEEN])

    @property
    def events_learned(self) -> int:
        """Events with a usable label; every accepted event where all models are clusterings."""
        return int(self.counts[_LEARNED])

    @property
    def state(self) -> dict[str, Array | Table]:
        """Everything learned, under the names that checkpoints use."""
        state: dict[str, Array | Table] = {"counts": self.counts, "names": self.names.table}
        state |= {f"scaling/{name}": encoder.statistics for name, encoder in self.encoders.items()}
        for name, learner in self.learners.items():
            state |= {f"models/{name}/{key}": value for key, value in learner.state.items()}
        return state

    def describe(self) -> dict[str, Any]:
        """Return what `inspect` prints."""
        slots, classes = self.names.slots(), self.labels.names
        contexts = {name: DescribeContext(classes, slots, one.current_scale()) for name, one in self.encoders.items()}
        return {
            "name": self.config.name,
            "events_seen": self.events_seen,
            "events_learned": self.events_learned,
            "classes": self.labels.classes,
            "models": {
                name: {"kind": self.config.models[name].kind} | learner.describe(contexts[self.encoder_of[name]])
                for name, learner in self.learners.items()
            },
            "table_load": self.table_loads(),
        }

    def table_loads(self) -> dict[str, float]:
        """Return the share of hashed slots in use, for each model that has them. An ensemble gives its first member's.

        A table begins with the slots as they are now. Other rows may follow: the numbers' own, or older versions.
        """
        loads, slots = {}, self.layout.slots
        for name, learner in self.learners.items():
            if isinstance(table := learner.state.get("table", learner.state.get("0/table")), Table):
                loads[name] = table.load(slots) if self.layout.namespaces else 0.0
        return loads

    def clocks(self) -> Clocks:
        """Return where the tables stand now, for a later delta to start from."""
        return {name: int(value.clock[0]) for name, value in self.state.items() if isinstance(value, Table)}

    def checkpoint(self, version: int = 0, position: Position | None = None, since: Clocks | None = None) -> Checkpoint:
        """Copy the state as a base, or with `since` as a delta."""
        header = Header(
            format_version=format.FORMAT_VERSION,
            hash_function=hashing.NAME,
            hash_seed=hashing.SEED,
            config=self.config.model_part() if since is None else {},
            classes=self.labels.classes.copy(),
            champion=self.champion,
            is_delta=since is not None,
            version=version,
            position=position or Position(),
            state_versions={name: one.state_version for name, one in self.learners.items() if one.state_version != 1},
        )
        return Checkpoint(header, format.flatten(self.state, since or {}))

    @classmethod
    def restore(cls, base: Checkpoint) -> Self:
        """Build the models that a base holds."""
        if base.header.is_delta:
            raise CheckpointError("this is a delta, not a whole model")
        try:
            models = cls(validate(ModelConfig, base.header.config, "its configuration"))
            models.promote(base.header.champion)
        except ConfigError as error:
            raise CheckpointError(str(error)) from None
        models.apply(base)
        return models

    def apply(self, checkpoint: Checkpoint) -> None:
        """Write a base or a delta into the state, upgraded from any older format or state version."""
        self.labels.extend(checkpoint.header.classes)
        if len(self.labels.classes) > self.task.max_classes:
            raise CheckpointError("it has more classes than its configuration allows")
        self.reserve_classes()
        state = self.state
        arrays = checkpoint.upgraded(state)
        for model, learner in self.learners.items():
            if (version := checkpoint.header.state_versions.get(model, 1)) > learner.state_version:
                raise CheckpointError(f"a newer release of its kind wrote the model {model!r}: upgrade that package")
            if version < learner.state_version:
                arrays = upgrade_part(learner, arrays, f"models/{model}/", version)
        format.write_into(state, arrays)
