"""What the feeds need of real clients: pausing, sampling a topic, and reading on after a deletion."""

import json
import logging
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
from confluent_kafka import TopicPartition

from consumers.feeds import queues
from consumers.feeds.joining import open_feed
from consumers.kafka.cluster import Cluster
from consumers.monitoring.metrics import Metrics
from consumers.runtime.role import Every
from harness import streams
from stream_learner.join.decoder import JoinDecoder
from tests.consumers.test_late_labels import prepare, send, send_labels
from tests.support import late

HOUR = 3_600_000
START = int(time.time() * 1000) - 24 * HOUR


def start_feed(rig):
    """Start a feed, and return a function that polls it for so many more records."""
    deployment, config = rig.deployment, rig.deployment.config
    role = SimpleNamespace(name="trainer", config=config, deployment=deployment, log=logging.getLogger())
    role.metrics = Metrics(config)
    cluster = rig.enter_context(closing(Cluster(config.kafka)))
    offsets = cluster.oldest(cluster.partitions([*deployment.inputs, *deployment.label_topics]))
    feed, refresh_due = open_feed(role, cluster, rig, offsets, None, JoinDecoder("id", None)), Every(1)

    def read(count):
        found, deadline = [], time.monotonic() + 60
        while len(found) < count:
            assert time.monotonic() < deadline, (len(found), feed.warnings)
            values, labels = feed.poll()
            found += zip((json.loads(value)["id"] for value in values), labels or values, strict=True)
            if refresh_due():
                feed.refresh(cluster)
        return dict(found)

    return read


def test_a_backlog_comes_in_time_order_past_markers_and_empty_partitions(each_rig, monkeypatch):
    monkeypatch.setattr(queues, "_MOST_BUFFER_BYTES", 0)
    monkeypatch.setattr(queues, "_TIMEOUT_SECONDS", 600)
    rig, events = each_rig, [{"id": number, "time": START + number} for number in range(30_000)]
    rig.create_topic(partitions=8)
    producer = rig.producer(**{"transactional.id": rig.name})
    producer.init_transactions(60)
    for rows, end in ((events, producer.commit_transaction), (events[:50], producer.abort_transaction)):
        producer.begin_transaction()
        for row, value in zip(rows, streams.records(rows), strict=True):
            producer.produce(rig.deployment.events, value, partition=row["id"] % 6, timestamp=row["time"])
        producer.flush(60)
        end(60)
    assert list(start_feed(rig)(30_000)) == list(range(30_000))


def test_an_outage_and_a_deletion_that_overtakes_the_reader_make_no_negatives(each_rig):
    rig, (events, labels) = each_rig, late.plain_clicks(START + np.linspace(0, 12 * HOUR, 24_000))
    prepare(rig, (3, 1))
    truth, topic = late.truth(events, labels), rig.deployment.label_topics[0]
    labels = [label for label in labels if not 6 < (label["time"] - START) / HOUR < 8]
    send(rig, events)
    send_labels(rig, [*labels, {"id": -1, "y": "yes", "time": START + 13 * HOUR}])
    read = start_feed(rig)
    for deletion in rig.admin.delete_records([TopicPartition(topic, 0, 1200)]).values():
        deletion.result(60)
    joined = read(24_000)
    learned = {number: label for number, label in joined.items() if label}
    assert learned.items() <= truth.items()
    assert not learned.keys() & range(11_000, 16_000)
    assert learned.keys() >= {*range(4500, 10_900), *range(16_200, 24_000)}
