"""Reading a configuration file, and turning what is wrong with it into one plain message."""

import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from stream_learner.config.base import Settings
from stream_learner.core.errors import ConfigError, suggestion

ConfigSource: TypeAlias = str | PathLike[str] | Mapping[str, Any]
Validated = TypeVar("Validated", bound=BaseModel)


def validate(model: type[Validated], content: Any, source: str) -> Validated:
    """Build `model` from parsed content, or raise a `ConfigError` that starts with the name of its source."""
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


def read_yaml(path: str | PathLike[str]) -> Any:
    """Parse a file as YAML 1.2, in which `yes` and `no` are text and a repeated key is an error."""
    try:
        return YAML(typ="safe", pure=True).load(Path(path).read_bytes())
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except MarkedYAMLError as error:
        problem = re.sub(r"(with value|tag|alias|anchor|handle) .*", r"\1", str(error.problem))  # may quote a password
        raise ConfigError(f"{path}, line {error.problem_mark.line + 1}: not valid YAML: {problem}") from None
    except YAMLError:
        raise ConfigError(f"{path} is not a YAML file in UTF-8") from None


def overlaid(content: Any, overlay: Any) -> Any:
    """Lay one nested mapping over another."""
    if not (isinstance(content, Mapping) and isinstance(overlay, Mapping)):
        return overlay
    return {**content, **{key: overlaid(content.get(key), value) for key, value in overlay.items()}}
