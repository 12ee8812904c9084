"""A pipeline's configuration as the service sees it: with the environment laid over it, and its names in Kafka."""

from dataclasses import dataclass
from os import PathLike
from typing import Self

from consumers.kafka.cluster import Cluster
from stream_learner.config.environment import from_environment
from stream_learner.core.errors import ConfigError
from stream_learner.pipeline.config import Config, load_config
from stream_learner.store.redis_store import RedisStore


@dataclass(frozen=True)
class Deployment:
    """A configuration, with the names of its topics and the means to connect to its servers."""

    config: Config

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        deployment = cls(load_config(path, from_environment()))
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
        """The topics that hold events: the users' own, and that of replayed dead letters."""
        return [self.events, self.retries]

    @property
    def label_topics(self) -> list[str]:
        """The label topic, or nothing if there is none or no model learns from labels."""
        label = self.config.label
        return [label.topic] if label and label.topic and self.config.supervised_models else []

    @property
    def least_retention_seconds(self) -> float:
        """How long Kafka must keep events, labels and predictions, which wait there until no label can come."""
        label = self.config.label
        return 1.25 * (label.wait or 0) + label.early + label.grace + 600 if label and label.topic else 0

    @property
    def new_topic_retention_seconds(self) -> float | None:
        """The retention of the topics that are created, or None to leave it to the broker."""
        return max(2 * self.least_retention_seconds, 7 * 86_400) if self.label_topics else None

    def named(self, suffix: str) -> str:
        """Return the name of one of this pipeline's topics, groups or transactions."""
        return f"{self.config.name}.{suffix}"

    def cluster(self) -> Cluster:
        return Cluster(self.config.kafka)

    def store(self) -> RedisStore:
        return RedisStore(self.config.redis.get_secret_value(), self.config.name)
