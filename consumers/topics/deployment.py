"""A pipeline's configuration as the service sees it: with the environment laid over it, and its names in Kafka."""

from os import PathLike
from typing import Self

from consumers.kafka.cluster import Cluster
from stream_learner.config.environment import from_environment
from stream_learner.core.errors import ConfigError
from stream_learner.pipeline.config import Config, load_config
from stream_learner.store.redis_store import RedisStore


class Deployment:
    """A configuration, with the names of its topics and the means to connect to its servers."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.events = config.kafka.events or self.named("events")
        self.predictions = config.kafka.predictions or self.named("predictions")
        self.dead_letters, self.retries = self.named("dead-letters"), self.named("retries")
        self.inputs = [self.events, self.retries]  # the topics that hold events; retries are replayed dead letters
        self.label_topics: list[str] = []  # stays empty if there is none, or if no model learns from labels
        self.least_retention_seconds = 0.0
        if (label := config.label) and label.topic:
            self.label_topics = [label.topic] if config.supervised_models else []
            # Events, labels and predictions wait in Kafka until a label can no longer come.
            self.least_retention_seconds = 1.25 * (label.wait or 0) + label.early + label.grace + 600

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Load a YAML file, with the environment laid over it."""
        deployment = cls(load_config(path, from_environment()))
        topics = [*deployment.inputs, *deployment.label_topics, deployment.predictions, deployment.dead_letters]
        if len(set(topics)) < len(topics):
            kinds = "events, labels, predictions, retries and dead letters"
            raise ConfigError(f"{path}: the topics for {kinds} must differ")
        return deployment

    def named(self, suffix: str) -> str:
        """Return the name of one of this pipeline's topics, groups or transactions."""
        return f"{self.config.name}.{suffix}"

    def cluster(self) -> Cluster:
        return Cluster(self.config.kafka)

    def store(self) -> RedisStore:
        return RedisStore(self.config.redis.get_secret_value(), self.config.name)
