import pytest
from kafka import errors

from consumers.kafka.kafka_python import explained
from stream_learner.core.errors import Unavailable


@pytest.mark.parametrize(
    "error",
    [
        errors.MessageSizeTooLargeError(),
        errors.KafkaError("a previous request failed", errors.MessageSizeTooLargeError()),
    ],
    ids=["at the flush", "at a later send"],
)
def test_a_refusal_is_explained_wherever_the_client_reports_it(error):
    with pytest.raises(Unavailable, match=r"max\.message\.bytes"), explained("broker:9092"):
        raise error
