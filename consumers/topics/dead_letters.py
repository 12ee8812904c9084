"""Dead letters: how a rejected record is written, read back and sent through again."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from consumers.kafka import open_producer
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import RECORD_OVERHEAD, Headers, Producer, Records
from consumers.topics.deployment import Deployment
from consumers.topics.identity import require_own_model, require_same_model
from consumers.topics.reading import read_to_end
from consumers.topics.setup import OutputTopic, prepare_topics
from stream_learner.checkpoints.position import ByPartition, Position
from stream_learner.core.errors import ConfigError, DataError
from stream_learner.events.rejections import REASONS, Rejection
from stream_learner.pipeline.pipeline import Pipeline

# Headers on a replay whose original is read again: by all models, or only by those that wait for labels.
SCORE_ONLY, CLUSTER_ONLY = ("stream-learner.learn", b"no"), ("stream-learner.learn", b"clusterings")
_REPLAY_OF, _REPLAY_OF_STAMP = "stream-learner.dead-letter", "stream-learner.dead-letter-stamp"


class DeadLetter(NamedTuple):
    """A rejected record, as it is read back from the dead-letter topic."""

    place: str  # the dead-letter topic's id, and the partition and offset there
    stamp: str  # its partition, offset and timestamp, which stay when the topic gets another id
    key: bytes | None
    value: bytes
    about: dict[str, str]  # its headers: source, reason, detail, and perhaps field and cut

    @property
    def text(self) -> str:
        return self.value.decode(errors="backslashreplace")


def send(producer: Producer, topic: OutputTopic, records: Records, rejections: list[Rejection]) -> None:
    """Write rejected records to the dead-letter topic, with the reasons as headers, and cut any that is too large."""
    sources, values, headers = records.sources(), records.column("value"), []
    keys = topic.keys(records.column("key"), sources)
    for index, (source, rejection) in enumerate(zip(sources, rejections, strict=True)):
        about = {"source": source, "reason": rejection.reason, "detail": rejection.detail, "field": rejection.field}
        record_headers: Headers = [(name, text.encode()) for name, text in about.items() if text]
        spare_bytes = topic.record_bytes - RECORD_OVERHEAD - sum(len(name) + len(text) for name, text in record_headers)
        if len(values[index]) + len(keys[index] or b"") > spare_bytes:
            record_headers.append(("cut", str(len(values[index])).encode()))
            key = keys[index] = (key := keys[index]) and key[: spare_bytes // 2]
            values[index] = values[index][: spare_bytes - len(key or b"")]
        headers.append(record_headers)
    producer.send(topic.name, values, keys, headers)


def _text_headers(headers: Headers | None) -> dict[str, str]:
    return {name: (value or b"").decode(errors="replace") for name, value in headers or ()}


def pending(deployment: Deployment, cluster: Cluster, reason: str | None) -> Iterator[list[DeadLetter]]:
    """Yield the dead letters that were not replayed yet. The retries topic is the record of those that were."""
    if reason not in (None, *REASONS):
        raise ConfigError(f"unknown reason {reason!r}; the reasons are {', '.join(REASONS)}")
    topic_id = "".join(topic.id for topic in cluster.topics([deployment.dead_letters]).values())
    replayed = {
        _text_headers(headers).get(name)
        for records in read_to_end(deployment, cluster, deployment.retries)
        for headers in records.column("headers")
        for name in (_REPLAY_OF, _REPLAY_OF_STAMP)
    }
    for records in read_to_end(deployment, cluster, deployment.dead_letters):
        spots = [source.partition("/")[2] for source in records.sources()]
        columns = records.column("timestamp"), records.column("key"), records.column("value"), records.column("headers")
        letters = (
            DeadLetter(f"{topic_id}/{spot}", f"{spot}@{timestamp}", key, value or b"", _text_headers(headers))
            for spot, timestamp, key, value, headers in zip(spots, *columns, strict=True)
        )
        yield [
            letter
            for letter in letters
            if replayed.isdisjoint([letter.place, letter.stamp]) and reason in (None, letter.about.get("reason"))
        ]


class _Fix(msgspec.Struct):
    place: str
    value: Any


def read_fixes(path: Path) -> dict[str, bytes]:
    """Return a file's mended values by their `place`. A value is the event as an object, or as text."""
    try:
        fixes = msgspec.json.Decoder(_Fix).decode_lines(path.read_text("utf-8-sig"))
    except (msgspec.DecodeError, UnicodeError) as error:
        raise DataError(f"{path} should hold lines as `dead-letters --records` prints them: {error}") from None
    return {f.place: f.value.encode() if isinstance(f.value, str) else msgspec.json.encode(f.value) for f in fixes}


def _replay_headers(letter: DeadLetter, is_now_accepted: bool, position: Position) -> Headers:
    """Return a replay's headers. They keep it from being learned if the trainer will read and accept its original."""
    topic, partition, offset = letter.about.get("source", "/0/-1").rsplit("/", 2)
    headers = [(_REPLAY_OF, letter.place.encode()), (_REPLAY_OF_STAMP, letter.stamp.encode())]

    def is_read_from(starts: ByPartition) -> bool:
        return int(offset) >= starts.get(topic, {}).get(int(partition), 0)

    if is_now_accepted and is_read_from(position.configured_at):
        headers.append(SCORE_ONLY if is_read_from(position.clustering_configured_at) else CLUSTER_ONLY)
    return headers


def replay(deployment: Deployment, reason: str | None, fixes: dict[str, bytes]) -> tuple[int, int]:
    """Send the dead letters that are now accepted to the retries topic. Return how many were sent, and how many not."""
    sent = left = 0
    settings = deployment.config.kafka
    with deployment.store() as store, deployment.cluster() as cluster:
        loaded = store.load()
        if loaded:  # or the scorers would reject them again
            require_own_model(loaded.header.position, deployment)
            require_same_model(loaded.pipeline.config, deployment.config, loaded.header.position)
        pipeline, position = Pipeline(deployment.config), loaded.header.position if loaded else Position()
        prepare_topics(cluster, deployment)
        retries = OutputTopic.of(cluster, deployment.retries)
        # One transactional id for all replays: a second one fences the first, before it reads what was sent.
        with closing(open_producer(settings, [retries.record_bytes], deployment.named("replay"), 60)) as producer:
            for letters in pending(deployment, cluster, reason):
                values = [fixes.get(letter.place, letter.value) for letter in letters]
                originals = pipeline.predict([letter.value for letter in letters])
                accepted = pipeline.predict(values).accepted.tolist()
                if whole := [at for at in accepted if "cut" not in letters[at].about or letters[at].place in fixes]:
                    headers = [_replay_headers(letters[at], at not in originals.rejections, position) for at in whole]
                    producer.begin()
                    keys = retries.keys([letters[at].key for at in whole], [letters[at].place for at in whole])
                    producer.send(retries.name, [values[at] for at in whole], keys, headers)
                    producer.commit()
                sent, left = sent + len(whole), left + len(letters) - len(whole)
    return sent, left
