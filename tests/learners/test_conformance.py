import numba
import numpy as np
import pytest

from stream_learner.conformance import checks
from stream_learner.conformance.cases import Case
from stream_learner.learners.linear.logistic import Logistic
from stream_learner.learners.registry import KINDS, learner_class
from stream_learner.tasks.labels import Targets

PENALISED = {"lambda": 0.001, "alpha": 0.5}
VARIANTS = {
    "naive_bayes": [{"half_life": 500}],
    "kmeans": [{"half_life": 500}, {"distance": "tanimoto"}],
    "logistic": [{"bins": False}, PENALISED],
    "linear": [PENALISED, {"solver": "exact"}],
    "tree": [{"leaf": "constant", "grace": 20, "memory_mb": 0.5}],
    "mlp": [{"hidden": [16, 8]}],
    "svm": [{"kernel": "linear"}],
    "knn": [{"window": 200, "weighting": "distance", "distance": "cosine"}],
    "bagging": [{"of": {"kind": "mlp", "hidden": [8]}}],
    "boosting": [{"of": {"kind": "naive_bayes"}}],
}
SMALLER = {"bagging": {"members": 3}, "boosting": {"members": 3}}  # more would only take longer
CASES = [
    pytest.param(kind, task, SMALLER.get(kind, {}) | settings, id="-".join([kind, task, *settings]))
    for kind in KINDS
    for task in sorted(learner_class(kind).tasks)
    for settings in [{}, *VARIANTS.get(kind, [])]
]


@pytest.mark.parametrize("check", checks.CHECKS)
@pytest.mark.parametrize(("kind", "task", "settings"), CASES)
def test_learner_keeps_its_promise(kind, task, settings, check):
    if check is checks.any_finite_state_is_safe and not numba.config.BOUNDSCHECK:
        pytest.skip("`make test` runs this in its pass with bounds checks, which spares a process for each case")
    check(Case(kind, task, settings))


def counts_batches(self, events, targets, learn):
    self.state["blends"][0, 0, 0] += 1
    return learn(self, events, targets)


def peeks(self, events, targets, learn):
    learn(self, events, targets)
    return self.predict(events, "next")


def hides_state(self, events, targets, learn):
    self.calls = getattr(self, "calls", 0) + 1
    return learn(self, events, targets) * (1 - 1e-6 * self.calls)


def hoards(self, events, targets, learn):
    out = learn(self, events, targets)
    self.state["blends"] = np.concatenate([self.state["blends"], self.state["blends"][:1]])
    return out


def overflows(self, events, targets, learn):
    with np.errstate(all="ignore"):
        return learn(self, events, targets) * np.exp(np.nansum(events.numbers.raw, axis=1, keepdims=True))


def invents_labels(self, events, targets, learn):
    return learn(self, events, targets._replace(values=np.nan_to_num(targets.values)))


def ignores_weights(self, events, targets, learn):
    return learn(self, events, targets._replace(weights=np.ones(len(targets.values))))


def never_learns(self, events, targets, learn):
    return self.predict(events, "next")


@pytest.mark.parametrize(
    ("check", "broken"),
    [
        (checks.batch_boundaries_never_matter, counts_batches),
        (checks.an_event_is_predicted_before_it_is_learned, peeks),
        (checks.a_base_and_its_deltas_continue_identically, hides_state),
        (checks.memory_is_bounded_by_the_configuration, hoards),
        (checks.extreme_values_leave_everything_finite, overflows),
        (checks.unlabelled_events_teach_only_clustering, invents_labels),
        (checks.it_learns, never_learns),
        (checks.an_event_counts_as_much_as_it_weighs, ignores_weights),
    ],
)
def test_check_catches_a_broken_learner(check, broken, monkeypatch):
    learn = Logistic.learn
    monkeypatch.setattr(Logistic, "learn", lambda self, events, targets: broken(self, events, targets, learn))
    with pytest.raises(AssertionError):
        check(Case("logistic"))


def test_check_catches_a_learner_that_learns_when_it_predicts(monkeypatch):
    def predict(self, events, horizon):
        return self.learn(events, Targets(*np.ones((3, len(events.numbers.z)))))

    monkeypatch.setattr(Logistic, "predict", predict)
    with pytest.raises(AssertionError):
        checks.predicting_and_saving_change_nothing(Case("logistic"))
