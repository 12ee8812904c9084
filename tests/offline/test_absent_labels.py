"""Labels that a producer leaves out, and "NA", which may or may not be a label."""

import json

import pytest

from harness import streams
from harness.streams import snapshot
from stream_learner.pipeline.config import load_config
from stream_learner.pipeline.diagnostics import Diagnostics

FULL = [event | {"y": event["y"] == "yes"} for event in streams.events(300)]
PROTO3 = [{key: value for key, value in event.items() if value is not False} for event in FULL]


def without(value, events):
    return [{key: found for key, found in event.items() if key != "y" or found != value} for event in events]


@pytest.mark.parametrize(
    ("kind", "label", "values"),
    [
        ("logistic", {"missing": False}, [True, False]),
        ("naive_bayes", {"task": "multiclass", "missing": "none"}, ["a", "none", "b"]),
        ("linear", {"task": "regression", "missing": 0}, [2.5, 0]),
    ],
)
def test_missing_is_the_label_of_an_event_without_one(kind, label, values):
    full = [event | {"y": values[index % len(values)]} for index, event in enumerate(FULL)]
    sparse = without(label["missing"], full)
    expected, at_once, singly = (streams.pipeline(kind, label={"field": "y"} | label) for _ in range(3))
    records = expected.learn(full).to_dicts()
    assert at_once.learn(sparse).to_dicts() == list(map(singly.learn_one, sparse)) == records
    assert snapshot(at_once) == snapshot(singly) == snapshot(expected)
    assert at_once.judge(sparse).targets.tolist() == expected.judge(full).targets.tolist()
    assert "label" not in at_once.predict(sparse).to_dicts()[1] | at_once.predict_one(sparse[1])


@pytest.mark.parametrize("label", [{"missing": False, "wait": "1m"}, {"missing": "skip"}])
def test_with_a_wait_only_the_join_says_that_no_label_came(label):
    model = streams.pipeline(label={"field": "y"} | label)
    model.learn(FULL[:2], [None, True])
    model.learn_one({})
    assert (model.config.label.inline_missing, model.events_learned) == (None, 1)


def warnings_after(*stretches):
    model = streams.pipeline(label={"field": "y"})
    account = Diagnostics(model.config)
    for labels in stretches:
        account = account.renewed()
        account.add(model.learn([{"y": label} for label in labels]))
    return account.label_warnings()


def test_a_stream_warns_of_a_class_that_is_left_out_but_not_of_a_rare_one():
    assert "label.missing" in warnings_after([True, None] * 50)[0]
    assert warnings_after(*[[True] + [None] * 99] * 10)
    assert not warnings_after([False] * 500)
    assert not warnings_after([True] * 500)
    assert not warnings_after([False, None] * 250)
    assert not warnings_after([False], [True, None] * 250)


def test_every_command_warns_of_one_class_and_init_proposes_missing(cli, tmp_path):
    data, config, model = tmp_path / "a.jsonl", tmp_path / "c.yaml", tmp_path / "model"
    data.write_bytes(b"\n".join(streams.records(PROTO3)))
    config.write_text(json.dumps(streams.config(label={"field": "y"})))
    commands = [("train", config, data, "-o", model), ("validate", config, data), ("evaluate", model, data)]
    for command in [*commands, ("init", data, "--label", "y", "-o", config, "--force")]:
        assert "warning: only one class" in cli(*command).err
    assert load_config(config).label.inline_missing is False
    for command in commands:
        outcome = cli(*command, "--json")
        assert json.loads(outcome.out)["models"]["main"]["auc"] > 0.65
        assert "warning" not in outcome.err


@pytest.mark.parametrize(
    ("label", "learned"),
    [
        ({"task": "multiclass"}, 1),
        ({"task": "multiclass", "classes": ["EU", "AS"]}, 1),
        ({"classes": ["EU", "NA"]}, 1),
        ({"task": "multiclass", "classes": [1, 2, 3]}, 0),
        ({}, 0),
    ],
)
def test_na_is_a_class_wherever_one_can_have_that_name(label, learned):
    model = streams.pipeline(label={"field": "y"} | label)
    assert (model.learn([{"y": "NA"}]).bad_labels, model.events_learned) == (0, learned)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["EU", "NA", "AS"], ("AS", "EU", "NA")),
        (["EU", "NA"], ("EU", "NA")),
        (["no", "NA", "yes"], ("no", "yes")),
        (["1", "NA", "2", "3"], ("1", "2", "3")),
    ],
)
def test_init_tells_na_from_a_gap(labels, classes, cli, tmp_path):
    rows = [f"NA,{'NA' if i % 3 else i / 7},{labels[i % len(labels)]}\n" for i in range(60)]
    (tmp_path / "a.csv").write_text("".join(["region,price,y\n", *rows]))
    cli("init", tmp_path / "a.csv", "--label", "y", "-o", tmp_path / "c.yaml")
    config = load_config(tmp_path / "c.yaml")
    assert (config.label.classes, config.features.category, config.features.number) == (
        classes,
        ("region",),
        ("price",),
    )


def test_na_is_a_sparse_key_and_an_id():
    predictions = streams.pipeline(features={"sparse": ["x"]}).predict([{"id": "NA", "x": {"NA": 1}}])
    assert (predictions.missing.tolist(), (predictions.keys != 0).tolist()) == ([0], [True])
