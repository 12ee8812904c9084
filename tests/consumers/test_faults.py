import pytest

from harness.faults import weather
from harness.rig import Rig


@pytest.mark.parametrize(
    ("client", "brokers", "partitions"), [("kafka-python", 1, 1), ("librdkafka", 1, 1), ("librdkafka", 3, 4)]
)
def test_every_promise_holds_through_every_kind_of_fault(own_servers, tmp_path, client, brokers, partitions):
    servers = own_servers(brokers=brokers)
    with Rig(servers.addresses, tmp_path, client) as rig:
        counts = weather(rig, servers, events=40_000, faults=10, partitions=partitions, seed=1)
    assert counts["predictions"] + counts["dead_letters"] == 40_000
    assert len(counts["faults"]) == 9
