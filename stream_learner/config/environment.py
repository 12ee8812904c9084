"""Addresses, secrets and service settings from the environment, laid over a configuration."""

from typing import Any

from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from stream_learner.core.errors import ConfigError


class _Environment(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="STREAM_LEARNER_", env_nested_delimiter="__", env_ignore_empty=True)

    kafka: dict[str, str | dict[str, str]] = {}
    redis: str | None = None
    service: dict[str, str | dict[str, str]] = {}


def from_environment() -> dict[str, Any]:
    """Return the keys that `STREAM_LEARNER_` variables set, for `load_config`."""
    try:
        return _Environment().model_dump(exclude_defaults=True)
    except (SettingsError, ValueError):
        example = "STREAM_LEARNER_KAFKA__BROKERS"
        raise ConfigError(f"cannot read a STREAM_LEARNER_ variable; they look like {example}") from None
