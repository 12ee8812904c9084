"""Kafka and Redis in containers, with the images and the broker settings of docker-compose.yml."""

import os
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ruamel.yaml import YAML

from consumers.local.servers import HOST, answers, free_ports
from harness.rig import wait_for

COMPOSE = YAML(typ="safe").load(Path(__file__).resolve().parents[2] / "docker-compose.yml")["services"]


def docker_answers():
    if not (os.environ.get("DOCKER_HOST") or Path("/var/run/docker.sock").exists()):
        return False
    import docker

    with suppress(docker.errors.DockerException, OSError), closing(docker.from_env(timeout=5)) as engine:
        return engine.ping()
    return False


@contextmanager
def servers():
    from testcontainers.core.container import DockerContainer

    kafka_port, redis_port = free_ports(2)
    kafka = DockerContainer(COMPOSE["kafka"]["image"], hostname="kafka").with_bind_ports(9092, (HOST, kafka_port))
    environment = COMPOSE["kafka"]["environment"] | {
        "KAFKA_ADVERTISED_LISTENERS": f"INTERNAL://kafka:19092,HOST://{HOST}:{kafka_port}",
        "KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS": "1000",
    }
    for name, value in environment.items():
        kafka.with_env(name, str(value))
    with DockerContainer(COMPOSE["redis"]["image"]).with_bind_ports(6379, (HOST, redis_port)), kafka:
        wait_for(lambda: answers(f"{HOST}:{kafka_port}"), 120, "Kafka's container")
        yield {"kafka": f"{HOST}:{kafka_port}", "redis": f"redis://{HOST}:{redis_port}/0"}
