"""The errors of Kafka's protocol that waiting does not mend, by their code, which both clients report."""

from consumers.errors import ServiceError
from stream_learner.core.errors import StreamLearnerError, Unavailable

_RIGHTS = "check kafka.sasl, and the account's ACLs against docs/deployment.md"
_TIMEOUT = "service.failover_seconds is outside what the brokers allow"
_FATAL = {
    26: f"{_TIMEOUT} (group.min.session.timeout.ms and group.max.session.timeout.ms)",
    50: f"{_TIMEOUT} (transaction.max.timeout.ms)",
    23: "the consumer group is used by another program; give this pipeline another name",
    **dict.fromkeys([29, 30, 31, 33, 53, 58], _RIGHTS),
}
# These come of a topic's settings, which a role reads again each time that it starts over.
_OF_SETTINGS = {
    **dict.fromkeys([10, 18], "a record is larger than its topic's max.message.bytes"),
    **dict.fromkeys([19, 20], "a topic has fewer replicas in sync than its min.insync.replicas"),
    32: "this machine's clock is outside a topic's message.timestamp limits",
    87: "a topic refuses records without a key if it is compacted, or ones that its validation does not know",
}


def explain(brokers: str, code: int | None, text: str) -> StreamLearnerError:
    """Return the error to raise for a client's: `ServiceError` if waiting cannot mend it, and else `Unavailable`."""
    if code in _FATAL:
        return ServiceError(f"Kafka at {brokers} refused: {text}; {_FATAL[code]}")
    cause = f"; {_OF_SETTINGS[code]}" if code in _OF_SETTINGS else ""
    return Unavailable(f"cannot use Kafka at {brokers}: {text}{cause}")
