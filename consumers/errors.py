"""Errors of the service."""

from stream_learner.core.errors import StreamLearnerError


class ServiceError(StreamLearnerError):
    """The service cannot go on until someone decides how. The message names the command for that."""


class OffsetGone(ServiceError):
    """A consumer's next offset is no longer in its partition."""

    def __init__(self) -> None:
        super().__init__(
            "the next event to read is no longer in Kafka: retention deleted it, or the topic was cut back; "
            "`stream-learner resume CONFIG` goes on from the oldest event that is left"
        )
