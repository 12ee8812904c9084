import json
from collections import defaultdict

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from stream_learner.staleness import learn_stale
from tests.support import streams
from tests.support.streams import auc


def test_lanes_follow_the_documented_update():
    rates, decays = np.array([0.4, 2.0, 1.0, 3.5]), np.array([1.0, 1.0, 0.99, 0.9])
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


def test_a_stale_model_follows_a_flip():
    events = streams.events(20_000) + streams.events(6000, seed=1, flipped=True)
    scores = np.concatenate([part.score for part in learn_stale(streams.pipeline(), [(events, None)], 1000)])
    assert auc(events[-3000:], scores[-3000:]) > 0.82


@pytest.mark.parametrize("horizon", ["next", "near", "far"])
def test_scores_match_a_rate_of_one_in_a_thousand(horizon):
    events = streams.events(200_000, bias=-9)
    rate = np.mean([event["y"] == "yes" for event in events])
    model = streams.pipeline()
    model.learn(events)
    assert 0.0005 < rate < 0.002
    assert model.predict(streams.events(50_000, seed=1), horizon).score.mean() == pytest.approx(rate, rel=0.2)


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
