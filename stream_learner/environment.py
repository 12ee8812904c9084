"""Addresses, secrets and service settings from the environment, laid over a configuration."""

from collections.abc import Mapping
from typing import Any

from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from stream_learner.config import Config, ConfigSource, read_yaml, validate
from stream_learner.errors import ConfigError


class _Environment(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="STREAM_LEARNER_", env_nested_delimiter="__", env_ignore_empty=True)

    kafka: dict[str, str | dict[str, str]] = {}
    redis: str | None = None
    service: dict[str, str | dict[str, str]] = {}


def _overlaid(content: Any, overlay: Any) -> Any:
    if not (isinstance(content, Mapping) and isinstance(overlay, Mapping)):
        return overlay
    return {**content, **{key: _overlaid(content.get(key), value) for key, value in overlay.items()}}


def load_with_environment(source: ConfigSource) -> Config:
    try:
        overlay = _Environment().model_dump(exclude_defaults=True)
    except (SettingsError, ValueError):
        raise ConfigError(
            "cannot read a STREAM_LEARNER_ variable; they look like STREAM_LEARNER_KAFKA__BROKERS"
        ) from None
    content, name = (source, "configuration") if isinstance(source, Mapping) else (read_yaml(source), str(source))
    return validate(Config, _overlaid(content, overlay), name)
