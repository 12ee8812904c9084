"""One narrow interface to Kafka, and an adapter for each of the two clients."""

from importlib.util import find_spec

from consumers.kafka.interface import Consumer, Producer
from stream_learner.config.service import Kafka
from stream_learner.core.errors import ConfigError


def client_name(settings: Kafka) -> str:
    """Return which client the settings select: librdkafka if it is installed, unless they name the other."""
    has_librdkafka = find_spec("confluent_kafka") is not None
    if settings.client == "librdkafka" and not has_librdkafka:
        raise ConfigError("kafka.client is librdkafka, which is not installed; install the extra `fast`")
    return "librdkafka" if has_librdkafka and settings.client != "kafka-python" else "kafka-python"


def _adapters(settings: Kafka) -> tuple[type[Consumer], type[Producer]]:
    """Return the selected client's classes. They are imported late, since librdkafka may not be installed."""
    if client_name(settings) == "librdkafka":
        from consumers.kafka import librdkafka

        return librdkafka.LibrdkafkaConsumer, librdkafka.LibrdkafkaProducer
    from consumers.kafka import kafka_python

    return kafka_python.PythonConsumer, kafka_python.PythonProducer


def open_consumer(settings: Kafka, group: str, session_seconds: float = 10, step_seconds: float = 300) -> Consumer:
    """Open a consumer, which joins its group only if it subscribes, and never commits by itself.

    A member that lives but does not poll holds its partitions, and any rebalance, for `step_seconds`.
    """
    return _adapters(settings)[0](settings, group, session_seconds, step_seconds)


def open_producer(
    settings: Kafka, limits: list[int], transaction: str | None = None, timeout_seconds: float = 10
) -> Producer:
    """Open a producer. `limits` are the sizes in bytes of the largest batch that each of its topics takes."""
    return _adapters(settings)[1](settings, limits, transaction, timeout_seconds)
