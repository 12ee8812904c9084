"""The service's part of the configuration. It is checked with the rest, but only the service uses it."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ByteSize, Field, SecretStr

from stream_learner.config.base import Name, Settings


class Tls(Settings):
    """Where the certificates for Kafka are. Without a `ca_file`, the system's are trusted."""

    ca_file: Path | None = None
    certificate_file: Path | None = None
    key_file: Path | None = None


class Sasl(Settings):
    """The account with which to log in to Kafka."""

    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
    username: str
    password: SecretStr


def _joined(brokers: Any) -> Any:
    listed = brokers if isinstance(brokers, list) else str(brokers).split(",")
    addresses = [str(address).strip() for address in listed]
    if not addresses or not all(re.fullmatch(r"([\w.-]+|\[[\w:.%]+\])(:\d{1,5})?", address) for address in addresses):
        raise ValueError("expected host:port, or several with commas between")
    return ",".join(addresses)


def _switch(given: Any) -> Any:
    return {"true": {}, "false": None}.get(str(given).lower(), given)


class Kafka(Settings):
    """How to reach Kafka, and the topics' names where they differ from the defaults."""

    brokers: Annotated[str, BeforeValidator(_joined)] = "localhost:9092"
    events: Name | None = None
    predictions: Name | None = None
    client: Literal["auto", "kafka-python", "librdkafka"] = "auto"
    tls: Annotated[Tls | None, BeforeValidator(_switch)] = None
    sasl: Sasl | None = None

    @property
    def protocol(self) -> str:
        return ("SASL_" if self.sasl else "") + ("SSL" if self.tls else "PLAINTEXT")


class Promotion(Settings):
    """When the evaluator makes a challenger the champion."""

    margin: float = Field(default=0.02, ge=0, lt=1)  # of the champion's loss
    windows: int = Field(default=3, ge=1)
    hold_seconds: float = Field(default=3600, ge=0)


class ServiceSettings(Settings):
    """The keys under `service`, which tune the roles."""

    trainers: Literal["one", "several"] = "one"
    checkpoint_seconds: float = Field(default=1.0, ge=0.01, le=3600)
    failover_seconds: float = Field(default=10.0, ge=1, le=300)
    window: int = Field(default=10_000, ge=2, le=10_000_000)
    history: ByteSize = ByteSize(256 << 20)
    drift: bool = True
    reasons: int = Field(default=0, ge=0, le=100)
    promotion: Annotated[Promotion | None, BeforeValidator(_switch)] = None
