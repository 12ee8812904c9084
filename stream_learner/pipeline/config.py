"""The whole configuration, checked against the tasks and the kinds. docs/configuration.md describes every key."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field, SecretStr, model_validator

from stream_learner.config.base import ClassName, FieldName, Name, Settings
from stream_learner.config.features import Features
from stream_learner.config.label import Label
from stream_learner.config.loading import ConfigSource, overlaid, read_yaml, validate
from stream_learner.config.service import Kafka, ServiceSettings
from stream_learner.core import limits
from stream_learner.events.decoder import Decoder
from stream_learner.learners.registry import KINDS, AnyLearnerSettings, learner_class
from stream_learner.tasks.base import Task
from stream_learner.tasks.clustering import Clustering
from stream_learner.tasks.registry import TASKS, checked_label, task_for


class ModelConfig(Settings):
    """What a pipeline's models are made from. This part, and no other, is stored in checkpoints."""

    name: Name
    id: FieldName = "id"
    features: Features
    label: Annotated[Label, AfterValidator(checked_label)] | None = None
    models: dict[Name, AnyLearnerSettings] = Field(min_length=1, max_length=limits.MODELS)

    @model_validator(mode="before")
    @classmethod
    def _default_model(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        task = str(given["label"].get("task")) if isinstance(given.get("label"), Mapping) else ""
        return {"models": {"main": {"kind": TASKS.get(task, Task).default_kind}}} | dict(given)

    @model_validator(mode="after")
    def _check(self) -> "ModelConfig":
        if self.label and self.label.field in self.features.fields:
            raise ValueError(f"the label {self.label.field!r} is also listed as a feature")
        for name, settings in self.models.items():
            if Clustering.name in learner_class(settings.kind).tasks:
                continue
            if self.label is None:
                raise ValueError(f"model {name!r} ({settings.kind}) needs a label; without one, use kind: kmeans")
            if any(self.label.task not in learner_class(kind).tasks for kind in settings.kinds):
                able = ", ".join(kind for kind in KINDS if self.label.task in learner_class(kind).tasks)
                kinds = " of ".join(settings.kinds)
                raise ValueError(f"model {name!r} ({kinds}) cannot do {self.label.task}; these can: {able}")
        return self

    @property
    def task(self) -> Task:
        """The label's task, or clustering where there is no label."""
        return task_for(self.label)

    def task_of(self, model: str) -> Task:
        """Return one model's task. A clustering may run beside the models that learn the label."""
        return Clustering() if Clustering.name in learner_class(self.models[model].kind).tasks else self.task

    @property
    def contenders(self) -> list[str]:
        """The models that could be the champion: the first, and those with its task."""
        task = self.task_of(next(iter(self.models))).name
        return [model for model in self.models if self.task_of(model).name == task]

    @property
    def supervised_models(self) -> list[str]:
        return [model for model in self.models if self.task_of(model).is_supervised]

    @property
    def time_field(self) -> str | None:
        return self.label.time if self.label else None

    @property
    def weight_field(self) -> str | None:
        return self.label.weight if self.label else None

    @property
    def inline_missing(self) -> ClassName | None:
        return self.label.inline_missing if self.label else None

    @property
    def known_fields(self) -> list[str]:
        """Every field that the configuration names."""
        others = [self.id, self.label.field if self.label else None, self.weight_field, self.time_field]
        return [*self.features.fields, *filter(None, others)]

    @property
    def number_fields(self) -> list[str]:
        """The fields whose values are numbers, the label and the weight included."""
        label = self.label.field if self.label and not self.task.max_classes else None
        return [*self.features.number, *filter(None, [label, self.weight_field])]

    def decoder(self, time: str | None = None) -> Decoder:
        """Make a decoder for the configured fields, and for a `time` field if one is given. Models need none."""
        label = self.label.field if self.label else None
        return Decoder(self.features, id=self.id, time=time, label=label, weight=self.weight_field)

    def with_threshold(self, threshold: float) -> "ModelConfig":
        return validate(ModelConfig, overlaid(self.model_part(), {"label": {"threshold": threshold}}), "")

    def model_part(self) -> dict[str, Any]:
        """Return the keys of this class as JSON values, without those of the service."""
        return self.model_dump(mode="json", include=set(ModelConfig.model_fields))


class Config(ModelConfig):
    """A whole configuration file: the models, and the service that runs them."""

    kafka: Kafka = Kafka()
    redis: SecretStr = SecretStr("redis://localhost:6379/0")
    service: ServiceSettings = ServiceSettings()


def load_config(source: ConfigSource, overrides: Mapping[str, Any] | None = None) -> Config:
    """Read a YAML file or a dict, with any `overrides` laid over it."""
    content, name = (source, "configuration") if isinstance(source, Mapping) else (read_yaml(source), str(source))
    return validate(Config, overlaid(content, overrides) if overrides else content, name)
