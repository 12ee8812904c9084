import numpy as np
import pytest
from scipy.stats import poisson
from sklearn.metrics import log_loss

from harness import streams
from harness.streams import auc
from stream_learner.core.errors import ConfigError
from stream_learner.learners.bayes.naive_bayes import NaiveBayes
from stream_learner.pipeline.config import load_config
from stream_learner.pipeline.migration import migrate

BAYES = {"kind": "naive_bayes"}
REGRESSION = {"field": "y", "task": "regression"}


@pytest.fixture
def calls(monkeypatch):
    """The weights that each member of naive Bayes was given, and its answers."""
    found, learn = [], NaiveBayes.learn

    def record(self, events, targets):
        found.append((np.where(np.isfinite(targets.values), targets.weights, 0), learn(self, events, targets)))
        return found[-1][1]

    monkeypatch.setattr(NaiveBayes, "learn", record)
    return found


def test_bagging_gives_independent_poisson_counts_and_answers_with_the_mean(calls):
    events = streams.events(400)
    scores = streams.pipeline("bagging", of=BAYES, members=40, resampling=1).learn(events).score
    counts, answers = map(np.array, zip(*calls, strict=True))
    assert np.bincount(counts.ravel().astype(int))[:4] / counts.size == pytest.approx(
        poisson(1).pmf(range(4)), abs=0.01
    )
    assert np.abs(np.corrcoef(counts) - np.eye(40)).max() < 0.25
    np.testing.assert_allclose(scores, answers[:, :, 1].mean(axis=0))


def test_boosting_weighs_misses_and_hits_alike_for_the_next_member(calls):
    events = streams.events(3000)
    streams.pipeline("boosting", of=BAYES, members=2).learn(events)
    (first, answers), (second, _) = (map(np.concatenate, zip(*calls[m::2], strict=True)) for m in (0, 1))
    misses = np.where([event["y"] == "yes" for event in events], answers[:, 0], answers[:, 1])
    assert set(first) == {1}
    assert second[500:].mean() == pytest.approx(1, abs=0.03)
    np.testing.assert_allclose(
        second[500:], (misses / misses.mean() + (1 - misses) / (1 - misses.mean()))[500:] / 2, rtol=0.1
    )


def test_bagging_steadies_a_single_neighbour():
    events, one = streams.events(3000), {"kind": "knn", "k": 1}
    bagged = streams.pipeline("bagging", of=one, resampling=0.3).learn(events).score
    assert auc(events, bagged) > auc(events, streams.pipeline(**one).learn(events).score) + 0.05


def test_boosting_mends_the_overconfidence_of_naive_bayes():
    events = [event | {"b": event["a"], "c": event["a"]} for event in streams.events(4000)]
    labels = [event["y"] == "yes" for event in events]
    alone, boosted = (
        streams.pipeline(**model).learn(events).score for model in (BAYES, {"kind": "boosting", "of": BAYES})
    )
    assert log_loss(labels, boosted) < 0.9 * log_loss(labels, alone)


def test_members_get_seeds_of_their_own():
    state = streams.pipeline("boosting", of={"kind": "mlp"}, members=2).state
    assert not np.array_equal(state["models/main/0/units"].rows, state["models/main/1/units"].rows)


@pytest.mark.parametrize("kind", ["bagging", "boosting"])
def test_an_ensemble_is_carried_over_where_its_members_can_be(kind):
    old, probes = streams.pipeline(kind, of=BAYES), streams.events(100, seed=1)
    old.learn(streams.events(1000))
    features = streams.FEATURES | {"number": ["d", "c", "a", "b"]}
    new, afresh = migrate(old, load_config(streams.config(kind, features, of=BAYES)))
    assert afresh == []
    np.testing.assert_allclose(new.predict(probes).score, old.predict(probes).score)
    assert migrate(old, load_config(streams.config(kind, of={"kind": "mlp"})))[1] == ["main"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"kind": "bagging", "of": {"kind": "kmeans"}},
            "main.of: kmeans cannot be a member, because it learns no label",
        ),
        ({"kind": "bagging", "of": {"kind": "boosting"}}, "main.of: boosting cannot be a member"),
        ({"kind": "bagging", "of": {"kind": "mpl"}}, "main.of: unknown kind 'mpl'"),
        ({"kind": "bagging", "of": "mlp"}, "main.of: expected a mapping with a kind"),
        ({"kind": "bagging", "of": {"kind": "mlp", "hiden": [2]}}, "main.of.hiden: unknown key.*hidden"),
        ({"kind": "bagging", "of": BAYES, "label": REGRESSION}, r"\(bagging of naive_bayes\) cannot do regression"),
        ({"kind": "boosting", "label": REGRESSION}, "cannot do regression; these can: linear, "),
        ({"kind": "bagging", "of": {"kind": "mlp", "hidden": [1024]}, "members": 30}, "lower members"),
    ],
)
def test_unsuitable_members_are_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        streams.pipeline(**settings)
