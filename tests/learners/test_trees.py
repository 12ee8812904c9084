import csv
import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from harness import streams
from harness.streams import snapshot
from stream_learner import Pipeline
from stream_learner.checkpoints import format
from stream_learner.conformance import checks
from stream_learner.conformance.cases import Case
from stream_learner.core.errors import ConfigError
from stream_learner.core.state import Table, flat_arrays, state_bytes
from tests.support import kinds

KINDS = ["tree", "forest", "gbt"]
NUMBERS = {"number": ["a", "b"]}
VARIANTS = [
    ("tree", "multiclass", {"criterion": "entropy", "min_leaf": 20, "max_depth": 3}),
    ("forest", "binary", {"criterion": "entropy", "trees": 3, "resampling": 1, "memory_mb": 0.2}),
    ("gbt", "regression", {"leaf": "constant", "rate": 0.5, "max_fields": 3, "regrow": False, "memory_mb": 4}),
]


def events_of(rule, size, seed=0):
    """Two uniform numbers and a category, labelled by a rule."""
    random = np.random.default_rng(seed)
    columns = zip(*random.random((2, size)).tolist(), random.choice(list("pqrstu"), size).tolist(), strict=True)
    return [{"a": a, "b": b, "site": site, "y": rule(a, b, site)} for a, b, site in columns]


def learned(events, kind="tree", features=NUMBERS, task="binary", **settings):
    model = streams.pipeline(kind, features, {"field": "y", "task": task}, **settings)
    model.learn(events)
    return model


def described(model):
    return model.describe()["models"]["main"]


def rules_of(model):
    return {" and ".join(rule["if"]): rule["then"] for rule in described(model)["rules"]}


def read(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("check", checks.CHECKS)
@pytest.mark.parametrize(("kind", "task", "settings"), VARIANTS)
def test_variant_keeps_its_promise(kind, task, settings, check):
    check(Case(kind, task, settings))


@pytest.mark.parametrize(("kind", "least"), [("tree", 0.85), ("forest", 0.93), ("gbt", 0.93)])
def test_bananas_are_separated(data, kind, least):
    rows = read(data / "bananas.csv")
    *fields, label = rows[0]
    classes = sorted({row[label] for row in rows})
    scores = streams.pipeline(kind, {"number": fields}, {"field": label, "classes": classes}).learn(rows).score
    assert roc_auc_score([row[label] == classes[1] for row in rows], scores) > least


@pytest.mark.parametrize("kind", KINDS)
def test_iris_is_told_apart_by_its_petals(data, kind):
    rows = read(data / "iris.csv")
    _, *fields, label = rows[0]
    training, held_out = [row for index, row in enumerate(rows, 1) if index % 5], rows[4::5]
    model, random = (
        streams.pipeline(kind, {"number": fields}, {"field": label, "task": "multiclass"}),
        np.random.default_rng(0),
    )
    for _ in range(10):
        model.learn([training[index] for index in random.permutation(len(training))])
    records = model.predict(held_out).to_dicts()
    assert sum(record["prediction"] == row[label] for record, row in zip(records, held_out, strict=True)) >= 27
    assert all("petal" in name.lower() for name in list(described(model)["importance"])[:2])


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_a_threshold_is_found_in_the_fields_own_units(criterion):
    events = [event | {"a": 1.7e12 + event["a"]} for event in events_of(lambda a, b, site: a > 0.3, 2000)]
    (below, no), (above, yes) = rules_of(learned(events, criterion=criterion, max_depth=1, grace=200)).items()
    assert (below[:4], no, above[:3], yes) == ("a <=", "false", "a >", "true")
    assert float(above[3:]) - 1.7e12 == pytest.approx(0.3, abs=0.15)  # as near as 16 random keys allow


def test_categories_are_split_as_sets():
    model = learned(
        events_of(lambda a, b, site: 10 + 5 * (site in "qt"), 3000),
        features={"category": ["site"]},
        task="regression",
        grace=300,
    )
    assert rules_of(model) == pytest.approx({"(site=q or site=t)": 15, "not (site=q or site=t)": 10}, abs=0.2)


def test_a_word_is_split_on():
    events = [
        {"note": f"the {site} win" if y else f"the {site}", "y": y}
        for *_, site, y in map(dict.values, events_of(lambda a, b, site: a > 0.5, 500))
    ]
    assert rules_of(learned(events, features={"text": ["note"]})) == {"note:win": "true", "not note:win": "false"}


def test_a_number_can_matter_by_being_missing():
    events = [
        event | {"a": None} if event["y"] else event for event in events_of(lambda a, b, site: bool(hash(a) % 3), 500)
    ]
    assert rules_of(learned(events)) == {"a is missing": "true", "a is not missing": "false"}


def test_a_number_that_was_never_missing_goes_with_the_majority():
    model = learned(events_of(lambda a, b, site: a > 0.8, 3000), leaf="constant")
    assert model.predict_one({})["score"] < 0.1


def test_limits_hold():
    events = events_of(lambda a, b, site: a * b, 5000)
    free, shallow, coarse, choosy = (
        described(learned(events, task="regression", **limit))
        for limit in ({}, {"max_depth": 2}, {"min_leaf": 200}, {"min_gain": 0.9})
    )
    assert (free["depth"] > 4, shallow["depth"], shallow["leaves"], choosy["leaves"]) == (True, 2, 4, 1)
    assert min(rule["events"] for rule in coarse["rules"]) >= 200 > min(rule["events"] for rule in free["rules"])
    assert coarse["leaves"] > 1


@pytest.mark.parametrize("kind", KINDS)
def test_trees_stop_at_their_budget_and_then_make_small_deltas(kind):
    events = events_of(lambda a, b, site: a * b, 20_000)
    model = learned(events, kind, task="regression", memory_mb=0.25)
    assert described(model)["leaves"] == described(model)["room_for_leaves"] > 10
    tables = {name: part for name, part in model.learners["main"].state.items() if isinstance(part, Table)}
    assert state_bytes(tables) < 0.26 * 2**20
    model.learn(events[:100])
    assert not len(tables["tallies"].changed_since(len(events)))


def test_a_full_tree_makes_room_for_new_classes():
    events = events_of(lambda a, b, site: f"{int(3 * a + 3 * b) % 2}", 4000)
    events += events_of(lambda a, b, site: f"new{int(20 * a)}", 8000, seed=1)
    settings = {"task": "multiclass", "memory_mb": 1, "regrow": False}
    model = learned(events[:4000], **settings)
    before = described(model)["leaves"]
    records = kinds.learn_in_batches(model, events[4000:], 7)
    assert described(model)["leaves"] == described(model)["room_for_leaves"] < before
    assert np.mean([record["prediction"] == record["label"] for record in records[-500:]]) > 0.3
    assert snapshot(model) == snapshot(learned(events, **settings))


@pytest.mark.parametrize("regrow", [True, False])
def test_a_tree_regrows_after_drift(regrow):
    events = events_of(lambda a, b, site: a > 0.5, 3000) + events_of(lambda a, b, site: b > 0.5, 3000, seed=1)
    model = learned(events, max_depth=1, leaf="constant", regrow=regrow)
    assert described(model)["regrown"] == regrow
    assert {rule[0] for rule in rules_of(model)} == {"b" if regrow else "a"}


@pytest.mark.parametrize("kind", KINDS)
def test_every_horizon_follows_a_flipped_concept(kind):
    model, probes = streams.pipeline(kind), streams.events(2000, seed=2, flipped=True)
    model.learn(streams.events(10_000))
    restored, clocks = Pipeline.restore(format.decode(model.checkpoint().encode())), model.clocks()
    model.learn(streams.events(2000, seed=1, flipped=True))
    restored.apply(format.decode(model.checkpoint(since=clocks).encode()))
    assert snapshot(restored) == snapshot(model)
    for horizon in ("next", "near", "far"):
        assert streams.auc(probes, model.predict(probes, horizon).score) > 0.8


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("horizon", ["near", "far"])
def test_older_horizons_do_not_trust_what_soon_changes(kind, horizon):
    """Labels come in runs, which fresh trees can follow and older ones cannot."""
    runs = np.repeat(np.random.default_rng(0).random(400) < 0.5, 50).tolist()
    model = learned([event | {"y": y} for event, y in zip(events_of(lambda *_: 0, len(runs)), runs, strict=True)], kind)
    probes = events_of(lambda *_: None, 200, seed=1)
    assert abs(model.predict(probes, "next").score - 0.5).mean() > 0.3
    assert abs(model.predict(probes, horizon).score - 0.5).mean() < 0.15


def test_far_follows_a_flip_that_comes_long_before_its_next_snapshot():
    before, after = events_of(lambda a, b, site: a > 0.4, 10_000), events_of(lambda a, b, site: a < 0.4, 5000, seed=1)
    model = learned(before * 7 + after * 4)
    assert np.mean(abs(model.predict(after, "far").score - [event["y"] for event in after])) < 0.2


def answers(model, events, horizon):
    return np.array([record["prediction"] for record in model.predict(events, horizon).to_dicts()])


@pytest.mark.parametrize("kind", KINDS)
def test_first_targets_that_are_alike_mislead_no_horizon(kind):
    events = events_of(lambda a, b, site: 5 if site in "pqr" else 100 + 50 * (b > 0.5), 5000)
    first = events_of(lambda a, b, site: 5 + a, 8)
    model = learned(
        [event | {"site": "p"} for event in first] + events, kind, NUMBERS | {"category": ["site"]}, "regression"
    )
    for horizon in ("next", "near", "far"):
        assert np.mean(abs(answers(model, events, horizon) - [event["y"] for event in events])) < 5


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("leaf", ["linear", "constant"])
def test_leaves_stay_put_when_the_targets_scale_moves(kind, leaf):
    """Only the shares of two groups change."""
    groups = [{"site": "p", "y": 10}, {"site": "q", "y": 1000}]
    is_high = np.random.default_rng(0).random(20_000) < np.repeat([0.2, 0.8], 10_000)
    events = [groups[high] for high in is_high.tolist()]
    model = learned(events, kind, {"category": ["site"]}, "regression", leaf=leaf, regrow=False)
    for horizon in ("next", "near", "far"):
        assert answers(model, groups, horizon) == pytest.approx([10, 1000], abs=15)
    if kind == "tree":
        assert sorted(rules_of(model).values()) == pytest.approx([10, 1000], abs=3)


@pytest.mark.parametrize("kind", KINDS)
def test_no_horizon_overshoots_a_trend(kind):
    events = events_of(lambda a, b, site: 10 * a - 5, 10_000)
    rising = [event | {"y": event["y"] + 10 + index / 100} for index, event in enumerate(events)]
    model = learned(rising, kind, task="regression")
    for horizon in ("next", "near", "far"):
        assert answers(model, events[:500], horizon).mean() == pytest.approx(110, abs=3)


@pytest.mark.parametrize("kind", KINDS)
def test_a_rare_class_keeps_its_rate(kind):
    """Over several versions of the model, since each one's mean score is off by about a tenth."""
    model, events, means = streams.pipeline(kind), streams.records(streams.events(100_000, bias=-7.0)), []
    rate, probes = np.mean([b"yes" in event for event in events]), events[-10_000:]
    model.learn(events[:40_000])
    for first in range(40_000, 90_000, 5000):
        fresh = model.learn(events[first : first + 5000]).score.mean()
        means.append([fresh, *(model.predict(probes, horizon).score.mean() for horizon in ("near", "far"))])
    assert np.mean(means, axis=0) == pytest.approx([rate] * 3, rel=0.2)


@pytest.mark.parametrize("kind", KINDS)
def test_importance_finds_the_fields_that_matter(kind):
    events = events_of(lambda a, b, site: (a > 0.5) != (site in "pq"), 6000)
    importance = described(learned(events, kind, NUMBERS | {"category": ["site"]}))["importance"]
    assert sum(importance.values()) == pytest.approx(1)
    assert importance["b"] < 0.05 < min(importance["a"], importance["site"])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(4))
def test_scrambled_trees_are_safe(kind, seed):
    """Unlike one value everywhere, small random numbers make links that look real, loops among them."""
    case, random = Case(kind, "multiclass", {"memory_mb": 1, "grace": 3}), np.random.default_rng(seed)
    model, events = case.pipeline(), case.events(400)
    model.learn(events)
    state = model.learners["main"].state
    for name in ("nodes", "tallies", "leaves", "sums", "shapes", "regrown", "contests"):
        array = flat_arrays({name: state[name]})[0]
        array[...] = random.choice([*range(-1, 9), 17, 2.0**60], array.shape)
    with np.errstate(all="ignore"):
        assert len(model.learn(events)) == len(model.predict(events)) == 400


def test_settings_that_cannot_work_are_refused():
    with pytest.raises(ConfigError, match="does not suit regression; use variance"):
        learned([], task="regression", criterion="gini")
    with pytest.raises(ConfigError, match="lower trees"):
        learned([], "forest", {"number": [f"x{index}" for index in range(5000)]}, "multiclass", trees=1000)


def test_inspect_prints_rules_and_the_report_shows_importance(cli, tmp_path):
    config, events, model, report = (tmp_path / name for name in ("c.yaml", "e.jsonl", "model", "report.html"))
    models = {"main": {"kind": "tree", "max_depth": 1}, "woods": {"kind": "forest"}}
    config.write_text(json.dumps(streams.config(features=NUMBERS | {"category": ["site"]}, models=models)))
    events.write_text("\n".join(map(json.dumps, events_of(lambda a, b, site: "yes" if site == "p" else "no", 600))))
    cli("train", config, events, "-o", model, "--report", report)
    assert report.read_text().count("<figcaption>Importance") == 2
    lines = [line.strip() for line in cli("inspect", model, "--top", 1).out.splitlines()]
    assert lines[lines.index("rules:") + 1].startswith("if not site=p then no (100% of ")
    assert lines[lines.index("rules:") + 2] == "and 1 more"
    assert lines[lines.index("importance:") + 1].endswith("%  site")
