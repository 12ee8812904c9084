import numpy as np
from scipy.special import log_softmax

from harness import streams


def test_each_row_moves_against_the_numerical_gradient():
    label = {"field": "y", "task": "multiclass", "classes": ["x", "y", "z"], "max_classes": 3}
    model = streams.pipeline("mlp", {"number": ["a"], "scaling": "none"}, label, hidden=[6, 5], bins=False)
    table, units = (model.state[f"models/main/{name}"] for name in ("table", "units"))
    own = slice(model.layout.slots, model.layout.slots + 2)  # the intercept and the number

    def weights():
        return [np.array(part, float) for part in (table.rows[own, :6], units.rows[:5, :7], units.rows[5:, :7])]

    def loss(first, second, third):
        below = np.array([1, 0.7]) @ first
        below = second[:, :6] @ np.maximum(below, 0.05 * below) + second[:, 6]
        return -log_softmax(third[:, :5] @ np.maximum(below, 0.05 * below) + third[:, 6])[1]

    before = weights()
    chances = model.learn([{"a": 0.7, "y": "y"}]).outputs["main"].rows[0]
    np.testing.assert_allclose(-np.log(chances[1]), loss(*before), rtol=1e-5)
    for layer, moved in zip(before, map(np.subtract, weights(), before), strict=True):
        gradient = np.zeros(layer.shape)
        for at in np.ndindex(layer.shape):
            layer[at] += 1e-6
            gradient[at] = loss(*before)
            layer[at] -= 1e-6
            gradient[at] -= loss(*before)
        lengths = np.linalg.norm(moved, axis=1) * np.linalg.norm(gradient, axis=1)
        np.testing.assert_allclose((moved * gradient).sum(axis=1) / lengths, -1, atol=1e-3)


def test_an_unseen_category_is_no_evidence():
    model = streams.pipeline("mlp")
    model.learn(streams.events(1000))
    assert model.predict_one({"a": 1, "site": "never seen"})["score"] == model.predict_one({"a": 1})["score"]


def test_a_large_unscaled_number_does_not_drown_the_others():
    events = [event | {"a": event["a"] * 1000} for event in streams.events(5000)]
    scores = streams.pipeline("mlp", streams.FEATURES | {"scaling": "none"}).learn(events).score
    assert streams.auc(events[3000:], scores[3000:]) > 0.8


def test_the_seed_chooses_the_first_weights():
    events = streams.events(50)
    first, again, other = (streams.pipeline("mlp", seed=seed).learn(events).score.tolist() for seed in (0, 0, 1))
    assert first == again != other


def test_a_target_that_is_mostly_zero_keeps_its_mean_and_its_sign():
    random = np.random.default_rng(0)
    numbers = random.normal(size=(30_000, 2))
    spent = (random.random(30_000) < 0.02 * (numbers[:, 0] > 0)) * random.gamma(2, 500, 30_000)
    answers = streams.pipeline("mlp", {"number": ["a", "b"]}, {"field": "y", "task": "regression"}).learn(
        numbers, spent
    )
    assert answers.score.min() >= 0
    assert 0.75 < answers.score.mean() / spent.mean() < 1.3
