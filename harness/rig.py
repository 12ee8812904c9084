"""One pipeline on real servers: its processes, and clients of our own to feed and check it."""

import json
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
from contextlib import ExitStack, closing
from functools import cached_property

import confluent_kafka
import redis
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic
from prometheus_client.parser import text_string_to_metric_families

from consumers.local.servers import free_ports
from consumers.topics.deployment import Deployment
from harness import streams
from stream_learner.pipeline.config import load_config

CLIENTS = ["kafka-python", "librdkafka"]
COMMAND = [sys.executable, "-m", "consumers"]


def wait_for(condition, seconds=60, what=None):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds} s for {what or condition}")
        time.sleep(0.05)
    return result


def get(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return None, ""


class Process(subprocess.Popen):
    def __init__(self, role, config_path, log_path, options=()):
        self.role, self.log_path, (self.port,) = role, log_path, free_ports(1)
        with log_path.open("wb") as log:
            arguments = [role, config_path, "--metrics-port", str(self.port), *options]
            super().__init__([*COMMAND, *arguments], stdout=log, stderr=log, stdin=subprocess.DEVNULL)

    @property
    def log(self):
        return self.log_path.read_text()

    def get(self, path):
        return get(f"http://127.0.0.1:{self.port}{path}")

    def metric(self, name, **labels):
        for family in text_string_to_metric_families(self.get("/metrics")[1]):
            for sample in family.samples:
                if sample.name == f"stream_learner_{name}" and labels.items() <= sample.labels.items():
                    return sample.value
        return None

    def ready(self):
        wait_for(lambda: self.poll() is not None or self.get("/readyz")[0] == 200, 120, f"{self.role} to be ready")
        assert self.poll() is None, self.log
        return self

    def stop(self):
        self.send_signal(signal.SIGTERM)
        assert self.wait(60) == 0, self.log

    def failure(self):
        """Its last line, once it has exited with an error."""
        assert self.wait(90) == 1, self.log
        assert "Traceback" not in self.log, self.log
        return self.log.splitlines()[-1]

    def destroy(self):
        self.kill()
        self.wait()


class Rig(ExitStack):
    def __init__(self, addresses, folder, client="auto"):
        super().__init__()
        self.addresses, self.folder, self.client = addresses, folder, client
        self.name = f"p{uuid.uuid4().hex[:10]}"
        self.path = folder / f"{self.name}.yaml"
        self.processes = []
        self.configure()

    def configure(self, content=None, kafka=None, redis=None, **service):
        self.content = (content or streams.config(models=streams.ALL_MODELS)) | {
            "name": self.name,
            "kafka": {"brokers": self.addresses["kafka"], "client": self.client} | (kafka or {}),
            "redis": redis or self.addresses["redis"],
            "service": {"checkpoint_seconds": 0.2, "failover_seconds": 3} | service,
        }
        self.path.write_text(json.dumps(self.content))
        self.deployment = Deployment(load_config(self.content))

    def start(self, role, *options):
        process = Process(role, self.path, self.folder / f"{self.name}-{role}-{len(self.processes)}.log", options)
        self.processes.append(process)
        self.callback(process.destroy)
        return process

    def _settings(self, **more):
        return {
            "bootstrap.servers": self.addresses["kafka"],
            "log_level": 0,
            "reconnect.backoff.max.ms": 500,
            "allow.auto.create.topics": False,
        } | more

    @cached_property
    def admin(self):
        return AdminClient(self._settings())

    @cached_property
    def redis(self):
        return self.enter_context(redis.Redis.from_url(self.addresses["redis"]))

    def producer(self, **settings):
        return confluent_kafka.Producer(
            self._settings(**{"enable.idempotence": True, "message.timeout.ms": 0} | settings)
        )

    def create_topic(self, topic=None, partitions=1, **settings):
        topic = topic or self.deployment.events
        self.admin.create_topics([NewTopic(topic, partitions, config=settings)])[topic].result(60)
        wait_for(lambda: len(self.partitions(topic)) == partitions)

    def set_topic(self, topic, settings):
        entries = [ConfigEntry(*pair, incremental_operation=AlterConfigOpType.SET) for pair in settings.items()]
        resource = ConfigResource("topic", topic, incremental_configs=entries)
        self.admin.incremental_alter_configs([resource])[resource].result(60)
        wait_for(
            lambda: all(
                self.admin.describe_configs([resource])[resource].result()[k].value == v for k, v in settings.items()
            )
        )

    def partitions(self, topic):
        found = self.admin.list_topics(timeout=30).topics.get(topic)
        return [index for index, partition in found.partitions.items() if partition.leader >= 0] if found else []

    def produce(self, values, keys=None, topic=None, partition=-1, times=None, **settings):
        producer, failures = self.producer(**{"queue.buffering.max.messages": 0} | settings), []
        report = lambda error, _: error and failures.append(error)  # noqa: E731
        for value, key, when in zip(values, keys or [None] * len(values), times or [0] * len(values), strict=True):
            producer.produce(topic or self.deployment.events, value, key, partition, report, timestamp=when)
        assert (producer.flush(120), failures) == (0, [])

    def read(self, topic, isolation="read_committed"):
        """Every record that the topic holds now."""
        settings = self._settings(**{"group.id": "check", "enable.partition.eof": True, "isolation.level": isolation})
        settings |= {"enable.auto.commit": False, "fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 10}
        unfinished, deadline = set(self.partitions(topic)), time.monotonic() + 300
        with closing(confluent_kafka.Consumer(settings)) as consumer:
            consumer.assign(
                [confluent_kafka.TopicPartition(topic, i, confluent_kafka.OFFSET_BEGINNING) for i in unfinished]
            )
            while unfinished:
                assert time.monotonic() < deadline
                for message in consumer.consume(10_000, 0.05):
                    if not message.error():
                        yield message
                    elif message.error().code() == confluent_kafka.KafkaError._PARTITION_EOF:
                        unfinished.discard(message.partition())

    def predictions(self):
        return [json.loads(message.value()) for message in self.read(self.deployment.predictions)]

    def await_predictions(self, count):
        return wait_for(lambda: len(found := self.predictions()) >= count and found, 120, f"{count} predictions")

    def stored(self):
        with closing(self.deployment.store()) as store:
            return store.load()

    def head(self):
        with closing(self.deployment.store()) as store:
            return store.head()

    def await_learned(self, count, seconds=120):
        wait_for(lambda: (head := self.head()) and head.events_learned >= count, seconds, f"{count} events learned")
        return self.stored().pipeline

    def key(self, suffix):
        return f"stream-learner:{{{self.name}}}:{suffix}"
