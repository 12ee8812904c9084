import json
from collections import Counter

import pytest
from sklearn.metrics import log_loss, roc_auc_score

from harness import streams
from harness.rig import wait_for
from harness.streams import snapshot
from stream_learner import Pipeline
from stream_learner.config.loading import read_yaml

BANK_EVENTS = 41_188


def window_auc(records):
    window = records[-10_000:]
    return roc_auc_score([record["label"] == "yes" for record in window], [record["score"] for record in window])


def test_the_bank_file_from_init_to_rolling_auc(each_rig, data, cli, tmp_path):
    rig, bank = each_rig, data / "bank-additional-full.csv.gz"
    cli("init", bank, "--label", "y", "-o", tmp_path / "bank.yaml")
    rig.configure(read_yaml(tmp_path / "bank.yaml"), checkpoint_seconds=1)
    cli("topics", rig.path)
    service = rig.start("run").ready()
    cli("publish", rig.path, bank, "--rate", 4000)
    served = rig.await_predictions(BANK_EVENTS)
    rig.await_learned(BANK_EVENTS)
    assert [record["source"] for record in served] == [f"{rig.deployment.events}/0/{at}" for at in range(BANK_EVENTS)]

    cli("train", rig.path, bank, "-o", tmp_path / "file.model", "--predictions", tmp_path / "file.jsonl")
    prequential = list(map(json.loads, (tmp_path / "file.jsonl").read_text().splitlines()))
    assert service.metric("rolling_auc", model="main", stage="prequential") == pytest.approx(
        window_auc(prequential), abs=1e-12
    )
    honest = [record for record in served if record["version"] and not record.get("seen")]
    assert len(honest) >= 0.9 * BANK_EVENTS
    wait_for(lambda: service.metric("events_total", role="evaluator", outcome="counted") == len(honest))
    assert service.metric("rolling_auc", model="main", stage="served") == pytest.approx(window_auc(honest), abs=1e-12)
    service.stop()

    cli("pull", rig.path, "-o", tmp_path / "pulled.model")
    assert snapshot(Pipeline.load(tmp_path / "pulled.model")) == snapshot(Pipeline.load(tmp_path / "file.model"))
    learned = json.loads(cli("inspect", tmp_path / "pulled.model", "--json").out)["models"]
    assert [model["events_learned"] for model in learned.values()] == [BANK_EVENTS] * 3

    service = rig.start("run").ready()
    wait_for(
        lambda: (
            service.metric("rolling_auc", model="main", stage="served") == pytest.approx(window_auc(honest), abs=1e-12)
        )
    )
    cli("publish", rig.path, bank)
    assert len(rig.await_predictions(2 * BANK_EVENTS)) == 2 * BANK_EVENTS
    assert rig.await_learned(2 * BANK_EVENTS).describe()["models"]["bayes"]["class_counts"] == {
        "no": 73_096,
        "yes": 9_280,
    }
    print(f"served: {len(honest) / BANK_EVENTS:.2%} counted, AUC {window_auc(honest):.4f}")
    print(f"prequential: AUC {window_auc(prequential):.4f}")


def test_scorers_share_partitions_and_a_second_trainer_stands_by(each_rig, cli):
    rig, events = each_rig, streams.events(6000)
    keys = [event["id"] for event in events]
    rig.create_topic(partitions=4)
    first = rig.start("trainer").ready()
    second, *scorers = (process.ready() for process in [rig.start(role) for role in ("trainer", "scorer", "scorer")])
    assert (first.metric("trainer_active"), second.metric("trainer_active")) == (1, 0)
    wait_for(
        lambda: (
            len(rig.admin.describe_consumer_groups([f"{rig.name}.scorer"])[f"{rig.name}.scorer"].result().members) == 2
        )
    )
    rig.produce(streams.records(events[:3000]), keys[:3000])
    rig.await_learned(3000)
    first.stop()
    rig.produce(streams.records(events[3000:]), keys[3000:])
    rig.await_predictions(6000)
    assert rig.await_learned(6000).describe()["models"]["bayes"]["class_counts"] == Counter(e["y"] for e in events)
    pairs = sorted(
        (message.key().decode(), json.loads(message.value())["id"]) for message in rig.read(rig.deployment.predictions)
    )
    assert pairs == sorted(zip(keys, keys, strict=True))
    assert all(scorer.metric("events_total", outcome="predicted") for scorer in scorers)
    status = json.loads(cli("status", rig.path, "--json").out)
    assert (status["events_learned"], status["lag"], status["scorer_lag"], status["trainer_active"]) == (
        6000,
        0,
        0,
        True,
    )
    assert len(cli("tail", rig.path, "--from-start", "-n", 5).out.splitlines()) == 5


def test_sigterm_commits(each_rig):
    each_rig.configure(checkpoint_seconds=3600)
    each_rig.create_topic()
    trainer = each_rig.start("trainer").ready()
    for count in (100, 200):
        each_rig.produce(streams.records(streams.events(100)))
        wait_for(lambda count=count: trainer.metric("events_total", outcome="learned") == count)
    assert each_rig.head().events_learned < 200
    trainer.stop()
    assert each_rig.head().events_learned == 200


def test_served_metrics_leave_out_the_prior_and_events_that_were_already_learned(rig):
    rig.create_topic()
    rig.produce(streams.records(streams.events(200)))
    scorer = rig.start("scorer")
    assert {(record["version"], record["score"]) for record in rig.await_predictions(200)} == {(0, 0.5)}
    scorer.stop()
    rig.produce(streams.records(streams.events(300, seed=1)))
    trainer = rig.start("trainer")
    rig.await_learned(500)
    trainer.stop()
    rig.produce(streams.records(streams.events(500, seed=2)))
    rig.start("scorer")
    evaluator, served = rig.start("evaluator"), rig.await_predictions(1000)
    rig.produce([b"not a prediction", None], topic=rig.deployment.predictions)
    assert [record.get("seen", False) for record in served] == [False] * 200 + [True] * 300 + [False] * 500
    wait_for(lambda: evaluator.metric("events_total", outcome="unreadable") == 2)
    assert evaluator.metric("served_left_out_ratio") == 0.5
    labels, others = (
        [record["label"] == "yes" for record in served[500:]],
        [record["others"] for record in served[500:]],
    )
    assert evaluator.metric("rolling_log_loss", model="bayes") == pytest.approx(
        log_loss(labels, [o["bayes"]["score"] for o in others])
    )
    assert evaluator.metric("rolling_kmeans_cost") == pytest.approx(
        sum(o["segments"]["score"] ** 2 for o in others) / 500
    )


def test_multiclass_is_served_and_judged(rig):
    rig.configure(streams.config("naive_bayes", label={"field": "y", "task": "multiclass"}))
    events = [event | {"y": f"class {int(event['site']) % 3}"} for event in streams.events(600)]
    rig.create_topic()
    rig.produce(streams.records(events[:300]))
    service = rig.start("run")
    wait_for(lambda: service.metric("model_version", role="scorer"))
    rig.produce(streams.records(events[300:]))
    assert all(record["prediction"] == record["label"] for record in rig.await_predictions(600)[300:])
    assert wait_for(lambda: service.metric("rolling_accuracy", stage="served")) == 1


@pytest.mark.parametrize(
    ("model", "task", "metric"),
    [
        ({"kind": "logistic"}, "multiclass", "accuracy"),
        ({"kind": "linear"}, "regression", "r_squared"),
        ({"kind": "linear", "lambda": 1e-4, "alpha": 0.5}, "regression", "r_squared"),
        ({"kind": "linear", "solver": "exact"}, "regression", "r_squared"),
    ],
)
def test_every_linear_model_trains_resumes_and_scores(rig, model, task, metric):
    rig.configure(streams.config(label={"field": "y", "task": task}, models={"main": model}))
    events = [e | {"y": int(e["site"]) % 3 + (e["a"] if task == "regression" else 0)} for e in streams.events(3000)]
    rig.create_topic()
    for count in (1500, 3000):
        rig.produce(streams.records(events[count - 1500 : count]))
        trainer = rig.start("trainer")
        stored = rig.await_learned(count)
        trainer.stop()
    expected = Pipeline.from_config(rig.content)
    expected.learn(streams.records(events))
    assert snapshot(stored) == snapshot(expected)
    rig.produce(streams.records([event | {"id": f"new{index}"} for index, event in enumerate(events[:500])]))
    rig.start("scorer")
    evaluator = rig.start("evaluator")
    assert wait_for(lambda: evaluator.metric(f"rolling_{metric}", stage="served")) > 0.95


def test_a_missing_topic_is_one_clear_line(rig):
    assert f"the events topic '{rig.deployment.events}' does not exist" in rig.start("run").failure()


def test_the_environment_overrides_the_file(rig, cli, monkeypatch):
    rig.create_topic("from-the-environment")
    monkeypatch.setenv("STREAM_LEARNER_KAFKA__EVENTS", "from-the-environment")
    assert json.loads(cli("status", rig.path, "--json").out)["version"] == 0
