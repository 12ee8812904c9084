"""Apache Kafka and Redis as child processes on free loopback ports."""

import base64
import socket
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from consumers.kafka.cluster import Cluster
from consumers.local.programs import LocalServerError, kafka_classpath, program
from stream_learner.config.service import Kafka
from stream_learner.core.errors import Unavailable

HOST = "127.0.0.1"
_START_SECONDS = 120
QUICK_JVM = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")  # starts sooner, runs slower


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


class Server:
    """A program that can be killed and started again. It never outlives this process."""

    def __init__(self, name: str, command: Sequence[str | Path], folder: Path, port: int) -> None:
        self.name, self.port, self.folder = name, port, folder
        self._command, self._log = command, folder / "output.log"
        self._children: list[subprocess.Popen[bytes]] = []

    def launch(self) -> None:
        # In its own session, so that Ctrl-C stops the clients first.
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        # The pipe closes if this process dies, however it dies.
        watch = ["sh", "-c", f"read _; kill -9 {self.process.pid}"]
        self._children = [subprocess.Popen(watch, stdin=subprocess.PIPE, start_new_session=True), self.process]

    def start(self) -> None:
        self.launch()
        self.wait_until(self.listens)

    def listens(self) -> bool:
        with suppress(OSError), socket.create_connection((HOST, self.port), timeout=1):
            return True
        return False

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise LocalServerError(f"{self.name} did not start: {self._log.read_text(errors='replace')[-600:]}")
            time.sleep(0.05)

    def kill(self) -> None:
        for child in self._children:
            with child:
                child.kill()
        self._children = []


def redis_server(folder: Path, options: Sequence[str] = ()) -> Server:
    (port,) = free_ports(1)
    folder.mkdir(parents=True, exist_ok=True)
    settings = ["--bind", HOST, "--port", str(port), "--save", "", "--appendonly", "yes"]
    return Server("Redis", [program("redis-server"), *settings, *options], folder, port)


def answers(brokers: str) -> bool:
    """Say whether Kafka is ready for groups, which it is some time after it listens."""
    with suppress(Unavailable), Cluster(Kafka(brokers=brokers)) as cluster:
        cluster.committed("start-up")
        return True
    return False


class KafkaCluster:
    """KRaft nodes that are each a broker and a controller. `extra` properties go to every node."""

    def __init__(
        self, folder: Path, size: int = 1, extra: dict[str, str] | None = None, jvm: Sequence[str] = QUICK_JVM
    ) -> None:
        ports = free_ports(2 * size)
        self.brokers = ",".join(f"{HOST}:{port}" for port in ports[:size])
        self._java = [str(program("java")), *jvm, "-Dlog4j2.level=WARN", "-cp", kafka_classpath()]
        self.nodes = []
        extra = dict(extra or {})
        more_listeners = "".join(f",{listener}" for listener in extra.pop("listeners", "").split(",") if listener)
        for index, port in enumerate(ports[:size]):
            properties = {
                "process.roles": "broker,controller",
                "node.id": index,
                "log.dirs": "data",
                "controller.listener.names": "CONTROLLER",
                "controller.quorum.voters": ",".join(f"{node}@{HOST}:{ports[size + node]}" for node in range(size)),
                "listeners": f"PLAINTEXT://{HOST}:{port},CONTROLLER://{HOST}:{ports[size + index]}{more_listeners}",
                "advertised.listeners": f"PLAINTEXT://{HOST}:{port}{more_listeners}",
                "default.replication.factor": size,
                "offsets.topic.replication.factor": size,
                "transaction.state.log.replication.factor": size,
                "min.insync.replicas": size // 2 + 1,
                "transaction.state.log.min.isr": size // 2 + 1,
                "offsets.topic.num.partitions": 1,
                "transaction.state.log.num.partitions": 1,
                "group.initial.rebalance.delay.ms": 0,
                "group.min.session.timeout.ms": 1000,
                "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
                "broker.heartbeat.interval.ms": 500,
                "broker.session.timeout.ms": 4000,  # a killed broker cannot come back sooner
                "log.cleaner.backoff.ms": 1000,
                "log.cleaner.dedupe.buffer.size": 8 << 20,
            } | extra
            home = folder / f"node{index}"
            home.mkdir(parents=True)
            (home / "server.properties").write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
            self.nodes.append(Server("Kafka", [*self._java, "kafka.Kafka", "server.properties"], home, port))

    def start(self, format_options: Sequence[str] = ()) -> None:
        cluster_id = "A" + base64.urlsafe_b64encode(uuid.uuid4().bytes).decode()[1:22]  # a dash would read as an option
        storage = [*self._java, "kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", "server.properties"]
        for node in self.nodes:
            done = subprocess.run([*storage, *format_options], cwd=node.folder, capture_output=True, text=True)
            if done.returncode:
                raise LocalServerError(f"cannot format Kafka's storage: {(done.stdout + done.stderr)[-600:]}")
            node.launch()
        for node in self.nodes:
            node.wait_until(node.listens)
        self.nodes[0].wait_until(lambda: answers(self.brokers))

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()


class LocalServers(NamedTuple):
    """A running Kafka and Redis, and the folder of their data."""

    kafka: KafkaCluster
    redis: Server
    folder: Path

    @property
    def addresses(self) -> dict[str, str]:
        return {"kafka": self.kafka.brokers, "redis": f"redis://{HOST}:{self.redis.port}/0"}


@contextmanager
def local_servers(
    brokers: int = 1, jvm: Sequence[str] = QUICK_JVM, extra: dict[str, str] | None = None
) -> Iterator[LocalServers]:
    """Run both servers during the block, and then delete their data."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stream-learner-")))
        redis = redis_server(folder / "redis")
        stack.callback(redis.kill)
        redis.start()
        kafka = KafkaCluster(folder / "kafka", brokers, extra, jvm)
        stack.callback(kafka.kill)
        kafka.start()
        yield LocalServers(kafka, redis, folder)
