"""The configuration file. docs/configuration.md describes every key."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from itertools import combinations_with_replacement
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    SecretStr,
    SerializeAsAny,
    ValidationError,
    model_validator,
)
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from stream_learner import limits
from stream_learner.connections import Kafka, Name, Service, Settings
from stream_learner.errors import ConfigError, suggestion
from stream_learner.learners import KINDS, LearnerSettings, learner_class

ClassName: TypeAlias = bool | int | float | str
Task: TypeAlias = Literal["binary", "multiclass", "regression"]
ConfigSource: TypeAlias = "str | PathLike[str] | Mapping[str, Any]"
Validated = TypeVar("Validated", bound=BaseModel)


def is_usable_field(name: str) -> bool:
    """msgspec takes no key with a quote, a backslash or a control character."""
    return bool(name) and not re.search(r'^\.|["\\\x00-\x1f]', name)


def _usable_field(name: str) -> str:
    if not is_usable_field(name):
        raise ValueError(f"{name!r} is empty, starts with a dot, or holds a quote, backslash or control character")
    return name


def _repeated(names: list[Any]) -> Any:
    return next((name for name, count in Counter(names).items() if count > 1), None)


FieldName = Annotated[str, AfterValidator(_usable_field)]


class Features(Settings):
    number: tuple[FieldName, ...] = ()
    category: tuple[FieldName, ...] = ()
    text: tuple[FieldName, ...] = ()
    sparse: tuple[FieldName, ...] = ()
    cross: tuple[Annotated[tuple[FieldName, ...], Field(min_length=2, max_length=limits.CROSS_FIELDS)], ...] = ()
    polynomial: int = Field(default=1, ge=1, le=limits.CROSS_FIELDS)
    ngrams: int = Field(default=1, ge=1, le=3)
    scaling: Literal["standard", "range", "row", "none"] = "standard"
    names: int = Field(default=16_384, ge=0, le=1 << 20)
    bits: int = Field(default=18, ge=4, le=limits.BITS)

    @property
    def fields(self) -> list[str]:
        return [*self.number, *self.category, *self.text, *self.sparse]

    @property
    def crosses(self) -> list[tuple[str, ...]]:
        """The listed crosses, and the polynomial's terms, which are crosses of numbers."""
        degrees = range(2, self.polynomial + 1)
        terms = [term for degree in degrees for term in combinations_with_replacement(self.number, degree)]
        return list(dict.fromkeys(tuple(sorted(cross)) for cross in (*self.cross, *terms)))

    @model_validator(mode="after")
    def _check(self) -> Self:
        fields = self.fields
        if not 0 < len(fields) <= limits.FIELDS:
            raise ValueError(f"list from 1 to {limits.FIELDS:,} fields under number, category, text and sparse")
        if twice := _repeated(fields):
            raise ValueError(f"{twice!r} is listed twice")
        terms = math.comb(len(self.number) + self.polynomial, self.polynomial) - len(self.number) - 1
        if (total := len(self.cross) + terms) > limits.CROSSES:
            raise ValueError(f"{total:,} crosses and polynomial terms are past the limit of {limits.CROSSES:,}")
        if set(self.sparse).intersection(field for cross in self.cross for field in cross):
            raise ValueError("a sparse field cannot be crossed")
        for unknown in sorted({field for cross in self.cross for field in cross}.difference(fields)):
            raise ValueError(f"cross uses {unknown!r}, which is not a listed field{suggestion(unknown, fields)}")
        return self


def _seconds(value: Any) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)?", str(value))
    if not found:
        raise ValueError("expected a duration, such as 45s, 30m, 12h or 7d")
    return float(found[1]) * {"ms": 0.001, "s": 1, None: 1, "m": 60, "h": 3600, "d": 86_400}[found[2]]


Seconds = Annotated[float, BeforeValidator(_seconds), Field(le=10 * 365 * 86_400)]


class Label(Settings):
    field: FieldName
    task: Task = "binary"
    classes: tuple[ClassName, ...] | None = Field(default=None, min_length=2)
    max_classes: int = Field(default=256, ge=2, le=limits.CLASSES)
    # The rest can change without making what was learned unusable.
    threshold: float = Field(default=0.5, ge=0, le=1)
    prior: float | None = Field(default=None, gt=0, lt=1)
    keep_negatives: float = Field(default=1.0, ge=1e-4, le=1)
    weight: FieldName | None = None
    topic: Name | None = None
    wait: Seconds | None = None
    missing: ClassName | None = None
    time: FieldName | None = None
    early: Seconds = 120.0
    grace: Seconds = 30.0
    idle: Seconds = 600.0
    max_labels: int = Field(default=20_000_000, ge=1, le=1_000_000_000)

    @property
    def inline_missing(self) -> ClassName | None:
        """The label of an event that has none, or None. With late labels only the join can say that none came."""
        return self.missing if self.wait is None and self.missing != "skip" else None

    @model_validator(mode="after")
    def _check_late_labels(self) -> Self:
        from stream_learner.events.labels import Labels  # that module needs this one's types

        if (self.topic or self.wait is not None) and None in (self.wait, self.missing):
            raise ValueError("late labels need both wait, such as 30m, and missing: the label when none came, or skip")
        if self.missing not in (None, "skip") and not math.isfinite(Labels(self).read([self.missing], True).values[0]):
            raise ValueError(f"missing must be skip, or a label that can be learned, not {self.missing!r}")
        if self.task != "binary" and (self.threshold, self.prior, self.keep_negatives) != (0.5, None, 1):
            raise ValueError("threshold, prior and keep_negatives are for a binary task")
        return self

    @model_validator(mode="after")
    def _check(self) -> Self:
        from stream_learner.events.labels import class_key  # that module needs this one's types

        classes = self.classes or ()
        if classes and self.task == "regression":
            raise ValueError("regression has no classes")
        if len(classes) > 2 and self.task == "binary":
            raise ValueError("a binary task has two classes, negative first; for more, set task: multiclass")
        if len(classes) > self.max_classes:
            raise ValueError(f"{len(classes)} classes are more than max_classes, {self.max_classes}")
        keys = list(map(class_key, classes))
        if not all(keys) or _repeated(keys):
            raise ValueError("classes must differ from each other, and none may be empty")
        return self


def _learner_settings(value: Any) -> Any:
    if not isinstance(value, Mapping) or not isinstance(value.get("kind"), str):
        raise ValueError("expected a mapping with a kind, such as {kind: logistic}")
    return learner_class(value["kind"]).Settings.model_validate(value)


AnyLearnerSettings = Annotated[SerializeAsAny[LearnerSettings], BeforeValidator(_learner_settings)]


class ModelConfig(Settings):
    """What a model is made from. This part, and no other, is stored in checkpoints."""

    name: Name
    id: FieldName = "id"
    features: Features
    label: Label | None = None
    models: dict[Name, AnyLearnerSettings] = Field(min_length=1, max_length=limits.MODELS)

    @model_validator(mode="before")
    @classmethod
    def _default_model(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        is_regression = isinstance(given.get("label"), Mapping) and given["label"].get("task") == "regression"
        return {"models": {"main": {"kind": "linear" if is_regression else "logistic"}}} | dict(given)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.label and self.label.field in self.features.fields:
            raise ValueError(f"the label {self.label.field!r} is also listed as a feature")
        for name, settings in self.models.items():
            if "clustering" in learner_class(settings.kind).tasks:
                continue
            if self.label is None:
                raise ValueError(f"model {name!r} ({settings.kind}) needs a label; without one, use kind: kmeans")
            if any(self.label.task not in learner_class(kind).tasks for kind in settings.kinds):
                able = ", ".join(kind for kind in KINDS if self.label.task in learner_class(kind).tasks)
                kinds = " of ".join(settings.kinds)
                raise ValueError(f"model {name!r} ({kinds}) cannot do {self.label.task}; these can: {able}")
        return self

    @property
    def most_classes(self) -> int:
        if self.label is None or self.label.task == "regression":
            return 0
        return 2 if self.label.task == "binary" else self.label.max_classes

    @property
    def time_field(self) -> str | None:
        return self.label.time if self.label else None

    @property
    def inline_missing(self) -> ClassName | None:
        return self.label.inline_missing if self.label else None

    @property
    def supervised_models(self) -> list[str]:
        return [model for model in self.models if self.task_of(model) != "clustering"]

    @property
    def threshold(self) -> float:
        return self.label.threshold if self.label else 0.5

    @property
    def known_fields(self) -> list[str]:
        of_label = [self.label.field, self.label.weight, self.label.time] if self.label else []
        return [*self.features.fields, self.id, *filter(None, of_label)]

    @property
    def number_fields(self) -> list[str]:
        target = [self.label.field] if self.label and self.label.task == "regression" else []
        return [*self.features.number, *target, *([self.label.weight] if self.label and self.label.weight else [])]

    def with_threshold(self, threshold: float) -> "ModelConfig":
        content = self.model_part()
        return validate(ModelConfig, content | {"label": (content["label"] or {}) | {"threshold": threshold}}, "")

    def task_of(self, model: str) -> str:
        is_supervised = "clustering" not in learner_class(self.models[model].kind).tasks
        return self.label.task if self.label and is_supervised else "clustering"

    def model_part(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(ModelConfig.model_fields))


class Config(ModelConfig):
    kafka: Kafka = Kafka()
    redis: SecretStr = SecretStr("redis://localhost:6379/0")
    service: Service = Service()


def validate(model: type[Validated], content: Any, source: str) -> Validated:
    try:
        return model.model_validate(content)
    except ValidationError as error:
        # A misspelled key also shows up as a missing one, and explains more.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        message = first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden":
            message = "unknown key" + suggestion(str(first["loc"][-1]), _known_keys())
        elif first["type"] == "tuple_type":
            message = "expected a list, such as [a, b]"
        elif first["type"] == "model_type":
            message = "expected a mapping of keys to values"
        # A comma in an unquoted password makes the rest of it a key.
        is_secret = first["type"] == "extra_forbidden" and "sasl" in first["loc"][:-1]
        place = ".".join(map(str, first["loc"][:-1] if is_secret else first["loc"]))
        # Not chained: pydantic's own message repeats the input, which may hold a password.
        raise ConfigError(": ".join(filter(None, (source, place, message)))) from None


def _known_keys(model: type[BaseModel] = Settings) -> set[str]:
    return set(model.model_fields).union(*map(_known_keys, model.__subclasses__()))


def read_yaml(path: "str | PathLike[str]") -> Any:
    """YAML 1.2, in which `yes` and `no` are text and a repeated key is an error."""
    try:
        return YAML(typ="safe", pure=True).load(Path(path).read_bytes())
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except MarkedYAMLError as error:
        problem = re.sub(
            r"(with value|tag|alias|anchor|handle) .*", r"\1", str(error.problem)
        )  # it may quote a password
        raise ConfigError(f"{path}, line {error.problem_mark.line + 1}: not valid YAML: {problem}") from None
    except YAMLError:
        raise ConfigError(f"{path} is not a YAML file in UTF-8") from None


def load_config(source: ConfigSource) -> Config:
    if isinstance(source, Mapping):
        return validate(Config, source, "configuration")
    return validate(Config, read_yaml(source), str(source))
