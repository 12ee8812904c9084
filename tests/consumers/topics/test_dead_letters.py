import json

import pytest

from harness import streams
from harness.rig import wait_for


def headers(message):
    return {name: value.decode() for name, value in message.headers()}


def test_each_record_gives_a_prediction_or_a_dead_letter(each_rig, cli):
    rig, good = each_rig, streams.records(streams.events(3))
    huge = b"x" * 1_048_400
    values = [good[0], b'{"a": "private-value"}', b"\xff\xfe", None, b'{"y": "maybe"}', huge, good[1], good[2]]
    rig.create_topic()
    rig.produce(values, [b"k"] * 7 + [b"K" * 1_048_300], **{"message.max.bytes": 2_000_000})
    service = rig.start("run", "--log-json")
    assert [record["source"].rpartition("/")[2] for record in rig.await_predictions(4)] == ["0", "4", "6", "7"]
    assert rig.await_learned(3).events_learned == 3
    bad_value, not_text, cut = rig.read(rig.deployment.dead_letters)
    assert (bad_value.key(), bad_value.value(), not_text.value()) == (b"k", values[1], values[2])
    assert headers(bad_value) == {
        "source": f"{rig.deployment.events}/0/1",
        "reason": "bad_value",
        "field": "a",
        "detail": "expected a number, got text that is not a number",
    }
    assert headers(cut)["cut"] == "1048400"
    assert huge.startswith(cut.value()) and len(cut.value()) > 1_000_000
    outcomes = ("learned", "bad_label", "rejected", "tombstone")
    assert [service.metric("events_total", role="trainer", outcome=outcome) for outcome in outcomes] == [3, 1, 3, 1]
    listed = json.loads(cli("dead-letters", rig.path, "--json").out)
    assert listed["reasons"] == {
        "bad_value": {"a": 1},
        "not_utf8": {"whole record": 1},
        "not_json": {"whole record": 1},
    }
    assert "private-value" not in service.log
    assert any(f"{rig.deployment.events}/0/1" in json.loads(line)["message"] for line in service.log.splitlines())


def test_dead_letters_are_replayed_once_after_a_fix(each_rig, cli, tmp_path):
    rig, events = each_rig, streams.events(300)
    for event in events[::10]:
        event["c"] = "high"
    rig.create_topic()
    rig.produce(streams.records(events[1:10]))
    service = rig.start("run")
    rig.await_learned(9)
    first_version = rig.head().version
    rig.produce([*streams.records(events[:1] + events[10:]), b'{"id": "broken", "y": "yes"'])
    rig.await_predictions(270)
    rig.await_learned(270)
    assert "Replayed 0 dead letters. 31 stay" in cli("replay", rig.path).err
    service.stop()

    rig.configure(rig.content | {"features": {"number": ["a", "b"], "category": ["site", "c"], "text": ["query"]}})
    refusal = rig.start("trainer").failure()
    assert "features.number lost ['c']" in refusal and "stream-learner migrate" in refusal
    assert "start afresh: segments" in cli("migrate", rig.path, "--afresh", "segments").err
    rig.start("run")
    assert "Replayed 30 dead letters. 0 stay" in cli("replay", rig.path, "--reason", "bad_value").err
    letter = json.loads(cli("dead-letters", rig.path, "--records").out)
    (tmp_path / "fixes.jsonl").write_text(json.dumps(letter | {"value": letter["value"] + "}"}))
    assert "Replayed 1 dead" in cli("replay", rig.path, "--fixes", tmp_path / "fixes.jsonl").err
    assert "Replayed 0 dead letters. 0 stay" in cli("replay", rig.path).err
    assert sorted(record["id"] for record in rig.await_predictions(301)) == sorted(
        ["broken", *(e["id"] for e in events)]
    )
    assert rig.await_learned(301).describe()["models"]["bayes"]["events_learned"] == 301
    assert len(list(rig.read(rig.deployment.events))) == 301

    cli("rollback", rig.path, first_version, "--relearn")  # to before the migration
    wait_for(lambda: not json.loads(cli("status", rig.path, "--json").out)["lag"])
    assert rig.head().events_learned == 300


def test_a_replay_is_not_learned_beside_its_original(each_rig, cli):
    rig, events = each_rig, [event | {"c": "high"} if at % 3 else event for at, event in enumerate(streams.events(150))]
    rig.create_topic()
    rig.produce(streams.records(events))
    service = rig.start("run")
    rig.await_predictions(50)
    service.stop()
    rig.configure(rig.content | {"features": {"number": ["a", "b"], "category": ["site", "c"], "text": ["query"]}})
    cli("reset", rig.path)
    rig.start("run")
    cli("replay", rig.path)
    rig.await_predictions(150)
    for _ in range(2):
        wait_for(lambda: json.loads(cli("status", rig.path, "--json").out)["lag"] == 0)
        assert rig.head().events_learned == 150
        cli("reset", rig.path)

    rig.admin.delete_topics([rig.deployment.dead_letters])[rig.deployment.dead_letters].result(30)
    wait_for(lambda: not rig.partitions(rig.deployment.dead_letters))
    cli("topics", rig.path)
    rig.produce([b"new"] * 20, topic=rig.deployment.dead_letters)
    assert json.loads(cli("dead-letters", rig.path, "--json").out)["dead_letters"] == 20


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"a": "text"}, "rejected 300 of 300 events"),
        ({"y": "true"}, "did not learn 300"),
        ({"y": None}, "no event has a value for the label 'y'"),
        ({"b": None}, "no event has a value for 'b'"),
    ],
)
def test_a_stream_that_is_all_wrong_is_loud_but_does_not_flood(rig, cli, change, warning):
    rig.create_topic()
    rig.produce(streams.records([event | change for event in streams.events(300)]))
    trainer = rig.start("trainer")
    wait_for(lambda: warning in cli("status", rig.path).out)
    assert trainer.log.count(warning) == 1


def test_aborted_records_are_never_learned_and_markers_leave_no_lag(each_rig, cli):
    rig = each_rig
    rig.create_topic()
    producer = rig.producer(**{"transactional.id": rig.name, "message.timeout.ms": 60_000})
    producer.init_transactions(60)
    for label, finish in (("yes", producer.commit_transaction), ("no", producer.abort_transaction)) * 2:
        producer.begin_transaction()
        for record in streams.records([event | {"y": label} for event in streams.events(50)]):
            producer.produce(rig.deployment.events, record)
        producer.flush(60)
        finish(60)
    rig.start("run")
    wait_for(lambda: {"lag": 0, "scorer_lag": 0}.items() <= json.loads(cli("status", rig.path, "--json").out).items())
    assert rig.stored().pipeline.describe()["models"]["bayes"]["class_counts"] == {"no": 0, "yes": 100}
    assert len(rig.await_predictions(100)) == 100


def test_every_codec_is_read(each_rig):
    each_rig.create_topic()
    for codec in ("gzip", "lz4", "snappy", "zstd"):
        each_rig.produce(streams.records(streams.events(500)), **{"compression.type": codec, "linger.ms": 100})
    each_rig.start("trainer")
    assert each_rig.await_learned(2000).events_learned == 2000
