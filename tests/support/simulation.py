"""A feed on topics that are lists in memory, with seconds that pass only when it waits."""

import json
import logging
import math
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from operator import itemgetter
from types import SimpleNamespace

from consumers.errors import OffsetGone
from consumers.feeds import feed as feeds
from consumers.feeds.joining import open_feed
from consumers.kafka.interface import Consumer, Records
from consumers.monitoring.metrics import Metrics, values
from consumers.topics.deployment import Deployment
from harness import streams
from stream_learner.config.service import Kafka
from stream_learner.join.decoder import JoinDecoder
from stream_learner.pipeline.config import load_config

EVENTS, LABELS, RETRIES = "p.events", "p.labels", "p.retries"
_COLUMNS = ("topic", "partition", "offset", "timestamp", "value", "headers", "key")
_READERS = {name: lambda rows, at=at: list(map(itemgetter(at), rows)) for at, name in enumerate(_COLUMNS)}


class Topics:
    """Stands in for `Cluster`. A record without a value is a transaction marker."""

    def __init__(self):
        self.records, self.deleted, self.leaderless = {}, defaultdict(int), set()

    def partitions(self, names):
        return [place for place in sorted(self.records) if place[0] in names]

    def oldest(self, places):
        return {place: self.deleted[place] for place in places}

    def ends(self, places):
        return {place: len(self.records[place]) for place in places}

    def retention_seconds(self, topic):
        return 7 * 86_400


class ListConsumer(Consumer):
    """Like a real client, it gives a long run of one partition, and then one of the next."""

    def __init__(self, topics):
        super().__init__(Kafka(), "", 0, 0)
        self._topics, self._at = topics, {}

    def assign(self, offsets):
        self._at, self.paused = dict(offsets), set()

    def _fetch(self, most, seconds):
        for place, at in self._at.items():
            if place not in self.paused | self._topics.leaderless and at < len(self._topics.records[place]):
                if at < self._topics.deleted[place]:
                    raise OffsetGone
                rows = self._topics.records[place][at : at + min(most, 1500)]
                self._at[place] = self._at.pop(place) + len(rows)
                return Records([row for row in rows if row[4]], _READERS)
        time.sleep(seconds)
        return Records([], _READERS)

    def _positions(self):
        return dict(self._at)

    subscribe = close = _pause = _start_from_committed = lambda *_: None


class Simulation(ExitStack):
    def __init__(self, monkeypatch, partitions=(1, 1), **label):
        super().__init__()
        self.seconds, self.topics, self.handed_out = 0.0, Topics(), []
        monkeypatch.setattr(time, "monotonic", lambda: self.seconds)
        monkeypatch.setattr(time, "sleep", lambda seconds: setattr(self, "seconds", self.seconds + 5 * seconds))
        monkeypatch.setattr(feeds, "open_consumer", lambda *_: ListConsumer(self.topics))
        label = streams.LABEL | ({"topic": LABELS, "wait": "10m", "missing": "no"} | label if partitions[1] else {})
        config = load_config(streams.config(label=label) | {"name": "p"})
        self.metrics = Metrics(config)
        self._role = SimpleNamespace(
            name="trainer", config=config, deployment=Deployment(config), metrics=self.metrics, log=logging.getLogger()
        )
        for topic, count in zip((EVENTS, LABELS, RETRIES), (*partitions, 1), strict=True):
            self.topics.records |= {(topic, index): [] for index in range(count)}
        self.feed = None

    def send(self, topic, rows, partition=None):
        """Publish rows with their times as timestamps, in the partition that each names or by their ids."""
        count = len(self.topics.partitions([topic]))
        for row in rows:
            index = row.get("partition", hash((row["id"], 1)) % count) if partition is None else partition
            records, value = (
                self.topics.records[topic, index],
                None if row.get("is_marker") else json.dumps(row, default=str),
            )
            record = (topic, index, len(records), row["time"], value and value.encode(), row.get("headers"), None)
            records.append(record)

    def start(self):
        """Start a feed, from where the last one stood."""
        offsets, floor = self.topics.oldest(self.topics.records), None
        if self.feed:
            offsets, floor = self.feed.offsets, self.feed.label_floor
        self.close()
        self.feed = open_feed(self._role, self.topics, self, offsets, floor, JoinDecoder("id", None))
        self._refreshed = self.seconds

    def run(self, until=math.inf, seconds=15):
        """Poll until so many records have been handed out in all, or none has for some seconds."""
        if self.feed is None:
            self.start()
        deadline = self.seconds + seconds
        while len(self.handed_out) < until and self.seconds < deadline:
            records, labels = self.feed.poll()
            rows = list(map(json.loads, records))
            self.handed_out += zip(map(itemgetter("id"), rows), labels or [None] * len(rows), strict=True)
            self.seconds += 0.05
            deadline = self.seconds + seconds if records else deadline
            if self.seconds >= self._refreshed + 1:
                self.feed.refresh(self.topics)
                self._refreshed = self.seconds
        return dict(self.handed_out)

    @property
    def outcomes(self):
        return +Counter({name: count for (_, name), count in values(self.metrics.joined_events).items()})
