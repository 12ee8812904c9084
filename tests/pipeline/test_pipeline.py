import os
import subprocess
import sys

import numpy as np
import pytest

from harness import streams
from stream_learner import ConfigError, Pipeline


def test_a_record_has_the_documented_shape():
    model = streams.pipeline(models=streams.ALL_MODELS)
    assert model.predict_one({}) == {
        "prediction": "no",
        "score": 0.5,
        "model": "main",
        "version": 0,
        "others": {"bayes": {"prediction": "no", "score": 0.5}, "segments": {"prediction": 0, "score": 0.0}},
    }
    record = streams.pipeline().learn_one(b'{"id": 18446744073709551615, "y": "YES"}')
    assert record == {"id": 2**64 - 1, "prediction": "no", "score": 0.5, "label": "yes", "model": "main", "version": 0}


def test_arrays_have_an_entry_for_each_input_event():
    results = streams.pipeline().learn([{"y": "yes"}, {"a": "abc"}, {}])
    assert results.prediction.tolist() == ["no", None, "yes"]
    assert np.isnan(results.score).tolist() == [False, True, False]
    assert streams.pipeline(models=streams.ALL_MODELS).learn([]).to_dicts() == []


def counts_after(labels, **label):
    model = streams.pipeline("naive_bayes", label={"field": "y", **label})
    records = model.learn([{"y": value} for value in labels]).to_dicts()
    return model.describe()["models"]["main"]["class_counts"], records


def test_default_classes_take_the_usual_spellings():
    counts, _ = counts_after(["Yes", True, 1, 1.0, "1", "TRUE", "no", False, 0, -1, "-1.0"])
    assert counts == {"false": 5, "true": 6}


def test_a_bad_label_is_predicted_but_not_learned():
    counts, records = counts_after([0, "1", "maybe", -1, [1], "x" * 5000, None, "NA"], classes=[0, 1])
    assert counts == {"0": 1, "1": 1}
    assert [record.get("label") for record in records] == [0, 1, "maybe", -1, {}, {}, None, None]
    assert {record["prediction"] for record in records} == {0}


def test_classes_are_added_as_they_appear_up_to_the_cap():
    counts, records = counts_after(["a", "A", 3, "3.0", "d", "a"], task="multiclass", max_classes=3)
    assert counts == {"a": 2, "A": 1, "3": 2}
    assert [list(record["scores"]) for record in records[:4]] == [[], ["a"], ["a", "A"], ["a", "A", "3"]]
    assert records[0]["prediction"] is None


def test_declared_classes_always_appear():
    _, records = counts_after(["b"], task="multiclass", classes=["a", "b", "c"])
    assert records[0]["scores"] == pytest.approx(dict.fromkeys("abc", 1 / 3))


def test_one_model_does_not_change_another():
    events = [event | {"y": None} if index % 3 else event for index, event in enumerate(streams.events(600))]
    assert np.array_equal(
        streams.pipeline(models=streams.ALL_MODELS).learn(events).score, streams.pipeline().learn(events).score
    )


def test_another_process_makes_the_same_file(tmp_path):
    script = "m = streams.pipeline(models=streams.ALL_MODELS); m.learn(streams.events(500)); m.save(sys.argv[1])"
    for seed in "12":
        command = [sys.executable, "-c", f"import sys; from harness import streams; {script}", tmp_path / seed]
        subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()


def test_the_horizon_grows_with_what_a_model_has_missed():
    assert list(map(streams.pipeline().horizon_for, (1, 2, 1000, 50_000))) == ["next", "near", "near", "far"]


def test_unquoted_yes_and_no_are_text(tmp_path):
    (path := tmp_path / "c.yaml").write_text(
        "name: on\nfeatures: {number: [no, 7]}\nlabel: {field: y, classes: [no, yes]}"
    )
    config = Pipeline.from_config(path).config
    assert (config.name, config.features.number, config.label.classes) == ("on", ("no", "7"), ("no", "yes"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"feature": {}}, r"feature: unknown key \(did you mean 'features'"),
        ({"models": {"m": {"kind": "logistc"}}}, "did you mean 'logistic'"),
        ({"models": {"m": {"kind": "kmeans", "k": 0}}}, "models.m.k: "),
        ({"features": {"number": "a"}}, "expected a list"),
        ({"features": {"number": ["a"], "text": ["a"]}}, "'a' is listed twice"),
        ({"features": {"number": ["y"]}}, "also listed as a feature"),
        ({"features": {"number": ["a"], "cross": [["a", "b"]]}}, "'b', which is not a listed field"),
        ({"features": {"number": ["a"], "bits": 40}}, "features.bits"),
        ({"features": {"number": list(map(str, range(500))), "polynomial": 8}}, "past the limit"),
        ({"kafka": {"brokers": "host:9092/"}}, "expected host:port"),
        ({"label": None}, "needs a label"),
        ({"label": {"field": "y", "classes": ["a", "b", "c"]}}, "task: multiclass"),
        ({"label": {"field": "y", "classes": [1, "1"]}}, "must differ"),
        (
            streams.config("naive_bayes", {"text": ["t"], "bits": 24}, {"field": "y", "task": "multiclass"}),
            "could grow to",
        ),
        ({"kafka": {"sasl": {"mechanism": "PLAIN", "password": "hunter2"}}}, "kafka.sasl.username"),
    ],
)
def test_a_mistake_in_the_configuration_is_named(change, message):
    with pytest.raises(ConfigError, match=message) as raised:
        Pipeline.from_config(streams.config() | change)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("password", ["!hunter2", "*hunter2", "ab,hunter2", "a, password: hunter2"])
def test_a_password_that_breaks_the_yaml_is_not_repeated(password, tmp_path):
    sasl = f"{{mechanism: PLAIN, username: u, password: {password} }}"
    (path := tmp_path / "c.yaml").write_text(
        f"name: a\nfeatures: {{text: [t]}}\nlabel: {{field: y}}\nkafka: {{sasl: {sasl}}}"
    )
    with pytest.raises(ConfigError) as raised:
        Pipeline.from_config(path)
    assert "hunter2" not in str(raised.value)
