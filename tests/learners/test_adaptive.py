import json
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, root_mean_squared_error

from harness import streams
from harness.streams import auc
from stream_learner import Pipeline
from stream_learner.offline.fitting.prequential import prequential
from stream_learner.offline.sources.chunks import Chunk
from tests.support import kinds


def test_lanes_follow_the_documented_update():
    rates, decays = np.array([0.3, 1.2, 0.7, 2.5]), np.array([1.0, 1.0, 0.99, 0.9])
    weights, squares = defaultdict(lambda: np.zeros(4)), defaultdict(lambda: np.zeros(4))
    events = streams.events(300)
    for event in events:
        active = {"intercept", event["site"], *event["query"].split()}
        error = expit(sum(weights[name] for name in active)) - (event["y"] == "yes")
        for name in active:
            squares[name] = decays * squares[name] + error**2
            weights[name] = weights[name] - rates * error / np.sqrt(len(active) * (squares[name] + 0.5))
    model = streams.pipeline(features={"category": ["site"], "text": ["query"]})
    model.learn(events)
    table = model.state["models/main/table"]
    learned = table.rows[table.changed_since(0), :4]
    np.testing.assert_allclose(np.sort(learned, axis=0), np.sort(list(weights.values()), axis=0), atol=1e-3)


def test_bins_learn_a_bend_that_a_line_cannot():
    values = np.random.default_rng(0).normal(size=3000)
    events = [{"a": value, "y": "yes" if abs(value) > 0.7 else "no"} for value in values]
    quality = {
        bins: auc(events, streams.pipeline(features={"number": ["a"]}, bins=bins).learn(events).score)
        for bins in (True, False)
    }
    assert quality[True] > 0.98
    assert quality[False] < 0.6


def flagged_stream(size):
    random = np.random.default_rng(0)
    flags, numbers = random.random(size) < 0.1, random.normal(size=size)
    return pd.DataFrame(
        {"flag": flags * 1.0, "a": numbers, "y": 50 + 20 * flags + 3 * numbers + random.normal(size=size)}
    )


def test_a_flag_reads_as_its_step_and_survives_other_values():
    model = streams.pipeline("linear", {"number": ["flag", "a"]}, {"field": "y", "task": "regression"})
    model.learn(flagged_stream(10_000))
    model.learn([{"flag": 2, "a": 0, "y": 70}] * 3)
    described = model.describe()["models"]["main"]
    assert described["coefficients"] == pytest.approx({"flag": 20, "a": 3}, rel=0.05)
    assert described["intercept"] == pytest.approx(50, rel=0.01)
    assert model.predict([{"flag": 0, "a": 0}, {"flag": 1, "a": 0}]).score == pytest.approx([50, 70], rel=0.02)


@pytest.mark.parametrize("settings", [{}, {"rate": 0.1}])
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_contributions_add_up_to_the_difference_between_two_answers(task, settings):
    model = kinds.maker("linear" if task == "regression" else "logistic", task, **settings)()
    model.learn(kinds.stream_for(model, 2000))
    probes = kinds.stream_for(model, 20, seed=1)
    (batch,) = model.decoder.decode(probes)
    encoded = model.encoders["labelled"].encode(batch.columns, np.zeros(20, np.bool_))
    sums = model.learners["main"].contributions(encoded, "near", np.ones(20, np.int64)).sum(axis=1)
    rows = model.predict(probes, "near").outputs["main"].rows
    margins = rows[:, 0] if task == "regression" else np.log(rows[:, 1] / rows[:, 0])
    if task == "multiclass":
        margins = np.log(rows[:, 1]) - np.log(rows).mean(axis=1)
    assert np.median(np.abs((sums - margins) - np.median(sums - margins))) < 1e-3 * margins.std()


@pytest.mark.parametrize(("cross", "polynomial"), [([["u", "v"]], 1), ([["a", "v"]], 1), ([], 2)])
def test_crosses_learn_an_exclusive_or(cross, polynomial):
    values = np.random.default_rng(0).normal(size=(3000, 2))
    events = [{"a": a, "b": b, "u": a > 0, "v": b > 0, "y": "yes" if a * b > 0 else "no"} for a, b in values]
    features = {"number": ["a", "b"], "category": ["u", "v"]}
    assert auc(events, streams.pipeline(features=features).learn(events).score) < 0.6
    crossed = streams.pipeline(features=features | {"cross": cross, "polynomial": polynomial})
    assert auc(events, crossed.learn(events).score) > 0.97


@pytest.mark.parametrize("before", [5_000, 100_000])
def test_recovers_from_a_flipped_concept_within_2000_events(before):
    model = streams.pipeline()
    old, new = streams.events(before), streams.events(4000, seed=1, flipped=True)
    steady = auc(old[-2000:], model.learn(old).score[-2000:])
    assert auc(new[2000:], model.learn(new).score[2000:]) > steady - 0.03


@pytest.mark.parametrize("horizon", ["near", "far"])
def test_older_horizons_never_invert_a_model_that_has_adapted(horizon):
    model = streams.pipeline()
    for seed in range(12):  # flips that old weights reliably get wrong
        model.learn(streams.events(int(800 * 1.3**seed), seed, flipped=seed % 2 == 0))
    probes = streams.events(2000, seed=99)
    assert auc(probes, model.predict(probes, horizon).score) > 0.8


def test_the_far_horizon_is_sure_again_soon_after_a_flip():
    random = np.random.default_rng(0)
    numbers, model = random.normal(size=(113_000, 2)), streams.pipeline(features={"number": ["a", "b"]})
    labels = np.where((numbers.sum(axis=1) > 0.5) == (np.arange(113_000) < 100_000), "yes", "no")
    model.learn(numbers[:110_000], labels[:110_000])
    assert (model.predict(numbers[110_000:]).prediction == labels[110_000:]).mean() > 0.9


def test_a_stale_model_follows_a_flip():
    events = streams.events(20_000) + streams.events(6000, seed=1, flipped=True)
    scores = np.concatenate([part.score for part, _ in prequential(streams.pipeline(), [Chunk(events)], 1000)])
    assert auc(events[-3000:], scores[-3000:]) > 0.82


@pytest.mark.parametrize("staleness", [1, 2000, 20_000])
def test_scores_match_a_rate_of_one_in_a_thousand(staleness):
    events, model = pd.DataFrame(streams.events(400_000, bias=-9.4)), streams.pipeline()
    parts = [part for part, _ in prequential(model, [Chunk(events)], staleness)]
    scores, rate = np.concatenate([part.score for part in parts])[100_000:], (events["y"][100_000:] == "yes").mean()
    assert rate == pytest.approx(0.001, rel=0.2)
    assert scores.mean() == pytest.approx(rate, rel=0.2)


@pytest.mark.parametrize("name", ["bank", "elec2", "sms_spam", "avazu", "phishing", "mammography"])
def test_default_beats_every_linear_peer(name, data, cli, tmp_path):
    stream = json.loads((data / "peers.json").read_text())[name]
    features = {"number": stream["numeric"], "category": stream["categorical"], "text": stream["text"]}
    classes = sorted(stream["classes"], key=stream["positive_label"].__eq__)
    config, output = tmp_path / "config.yaml", tmp_path / "predictions.jsonl"
    config.write_text(
        json.dumps(streams.config(features=features, label={"field": stream["target"], "classes": classes}))
    )
    report = json.loads(cli("train", config, data / stream["file"], "--json", "--predictions", output).out)
    records = list(map(json.loads, output.read_text().splitlines()))
    loss = log_loss([record["label"] == classes[1] for record in records], [record["score"] for record in records])
    peers = [
        result["log_loss"] for peer, result in stream["results"].items() if peer.startswith(("vw_", "river_linear"))
    ]
    assert report["models"]["main"]["log_loss"] == pytest.approx(loss)
    assert loss < min(peers)


@pytest.mark.parametrize("name", ["segments", "pendigits", "ag_news", "california", "bike_sharing"])
def test_default_beats_every_linear_peer_on_other_tasks(name, data):
    stream = json.loads((data / "peers.json").read_text())[name]
    features = {"number": stream["numeric"], "category": stream["categorical"], "text": stream["text"]}
    label = {"field": stream["target"], "task": stream["task"], "classes": stream["classes"] or None}
    frame, metric = pd.read_csv(data / stream["file"]), "log_loss" if stream["classes"] else "rmse"
    results = Pipeline.from_config({"name": name, "features": features, "label": label}).learn(frame)
    rows = results.outputs["main"].rows
    loss = (
        log_loss(results.targets, rows) if stream["classes"] else root_mean_squared_error(frame[stream["target"]], rows)
    )
    assert loss < min(
        found[metric] for peer, found in stream["results"].items() if peer.startswith(("vw_", "river_linear"))
    )


def regression_stream(size, offset):
    return [
        event | {"y": offset + 70 * event["a"] + 9 * int(event["site"]) + 10 * event["b"] ** 2}
        for event in streams.events(size)
    ]


@pytest.mark.parametrize("position", [0, 1, 10, 3000])
@pytest.mark.parametrize("target", [1e12, -1e308, 1e4])
@pytest.mark.parametrize("offset", [0, 200_000])
def test_one_odd_target_does_no_harm(position, target, offset):
    events = regression_stream(position + 5000, offset)

    def error(stream):
        scores = streams.pipeline("linear", label={"field": "y", "task": "regression"}).learn(stream).score
        return root_mean_squared_error([event["y"] for event in events[-4900:]], scores[-4900:])

    assert error([*events[:position], events[0] | {"y": target}, *events[position:]]) < error(events) + 0.02 * 75


def test_a_target_that_was_never_negative_is_not_predicted_so():
    model = streams.pipeline("linear", label={"field": "y", "task": "regression"})
    assert model.learn_one({"y": 5})["prediction"] == 0
    model.learn([event | {"y": max(event["y"], 0)} for event in regression_stream(3000, 0)])
    assert model.predict_one({"a": -5})["prediction"] == 0
    model.learn(regression_stream(3000, 0))
    assert model.predict_one({"a": -2})["prediction"] < 0


def test_predicting_changes_nothing_while_the_target_gets_its_scale():
    model = streams.pipeline("linear", label={"field": "y", "task": "regression"})
    for event in regression_stream(8, 100):
        model.learn([event])
        before = streams.snapshot(model)
        model.predict([event])
        assert streams.snapshot(model) == before


def test_a_long_tailed_target_keeps_its_mean():
    random = np.random.default_rng(0)
    spent = np.where(random.random(200_000) < 0.02, random.lognormal(3, 0.5, 200_000), 0)
    events = pd.DataFrame(streams.events(200_000)).assign(y=spent)
    model = streams.pipeline("linear", label={"field": "y", "task": "regression"})
    assert model.learn(events).score[50_000:].mean() == pytest.approx(spent.mean(), rel=0.1)
    assert model.predict(events).score.mean() == pytest.approx(spent.mean(), rel=0.1)
