"""A pipeline's configuration as the service sees it: with the environment laid over it, and its names in Kafka."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from stream_learner.checkpoints.redis_store import RedisStore
from stream_learner.config import Config, read_yaml, validate
from stream_learner.errors import ConfigError


class _Environment(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="STREAM_LEARNER_", env_nested_delimiter="__", env_ignore_empty=True)

    kafka: dict[str, str | dict[str, str]] = {}
    redis: str | None = None
    service: dict[str, str] = {}


def _overlaid(content: Any, overlay: Any) -> Any:
    if not (isinstance(content, Mapping) and isinstance(overlay, Mapping)):
        return overlay
    return {**content, **{key: _overlaid(content.get(key), value) for key, value in overlay.items()}}


@dataclass(frozen=True)
class Deployment:
    config: Config

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        try:
            overlay = _Environment().model_dump(exclude_defaults=True)
        except (SettingsError, ValueError):
            raise ConfigError(
                "cannot read a STREAM_LEARNER_ variable; they look like STREAM_LEARNER_KAFKA__BROKERS"
            ) from None
        deployment = cls(validate(Config, _overlaid(read_yaml(path), overlay), str(path)))
        topics = [*deployment.inputs, *deployment.label_topics, deployment.predictions, deployment.dead_letters]
        if len(set(topics)) < len(topics):
            raise ConfigError(
                f"{path}: the topics for events, labels, predictions, retries and dead letters must differ"
            )
        return deployment

    @property
    def events(self) -> str:
        return self.config.kafka.events or self.named("events")

    @property
    def predictions(self) -> str:
        return self.config.kafka.predictions or self.named("predictions")

    @property
    def dead_letters(self) -> str:
        return self.named("dead-letters")

    @property
    def retries(self) -> str:
        return self.named("retries")

    @property
    def inputs(self) -> list[str]:
        return [self.events, self.retries]

    @property
    def label_topics(self) -> list[str]:
        """The label topic, or nothing."""
        return [self.config.label.topic] if self.config.label and self.config.label.topic else []

    @property
    def least_retention_seconds(self) -> float:
        """Events, labels and predictions wait in Kafka until a label can no longer come."""
        label = self.config.label
        return 1.25 * (label.wait or 0) + label.early + label.grace + 600 if label and label.topic else 0

    @property
    def new_topic_retention_seconds(self) -> float | None:
        """None leaves it to the broker."""
        return max(2 * self.least_retention_seconds, 7 * 86_400) if self.label_topics else None

    def named(self, suffix: str) -> str:
        """The name of one of this pipeline's topics, groups or transactions."""
        return f"{self.config.name}.{suffix}"

    def store(self) -> RedisStore:
        return RedisStore(self.config.redis.get_secret_value(), self.config.name)
