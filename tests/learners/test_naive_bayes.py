import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import CategoricalNB, GaussianNB, MultinomialNB
from sklearn.preprocessing import OrdinalEncoder

from harness import streams


def probabilities(frame, target, smoothing=1.0, **features):
    label = {"field": target, "task": "multiclass", "classes": sorted(set(frame[target])), "max_classes": 8}
    model = streams.pipeline("naive_bayes", features | {"bits": 24}, label, smoothing=smoothing)
    model.learn(frame)
    return model.predict(frame).outputs["main"].rows


def test_numbers_agree_with_gaussian_nb(data):
    iris = pd.read_csv(data / "iris.csv", index_col=0)
    numbers = list(iris.columns[:4])
    expected = GaussianNB(var_smoothing=0).fit(iris[numbers], iris["Species"]).predict_proba(iris[numbers])
    np.testing.assert_allclose(probabilities(iris, "Species", number=numbers), expected, atol=1e-10)


@pytest.mark.parametrize("smoothing", [1.0, 0.1])
def test_categories_agree_with_categorical_nb(data, smoothing):
    bank = pd.read_csv(data / "bank.csv.gz")
    fields = ["job", "marital", "education", "month", "poutcome"]
    codes = OrdinalEncoder().fit_transform(bank[fields])
    expected = CategoricalNB(alpha=smoothing).fit(codes, bank["y"]).predict_proba(codes)
    np.testing.assert_allclose(probabilities(bank, "y", smoothing, category=fields), expected, atol=1e-10)


def test_text_agrees_with_multinomial_nb(data):
    messages = pd.read_csv(data / "sms_spam.csv")[:400]  # few enough words that none share a slot
    counts = CountVectorizer(token_pattern=r"\w+").fit_transform(messages["text"])
    expected = MultinomialNB().fit(counts, messages["label"]).predict_proba(counts)
    np.testing.assert_allclose(probabilities(messages, "label", text=["text"]), expected, atol=1e-10)


def test_a_mixed_model_multiplies_the_three():
    frame = pd.DataFrame(streams.events(2000))
    parts = [
        (GaussianNB(var_smoothing=0), frame[["a", "b", "c"]]),
        (CategoricalNB(), OrdinalEncoder().fit_transform(frame[["site"]])),
        (MultinomialNB(), CountVectorizer().fit_transform(frame["query"])),
    ]
    joint = sum(model.fit(columns, frame["y"]).predict_joint_log_proba(columns) for model, columns in parts)
    expected = softmax(joint - 2 * parts[1][0].class_log_prior_, axis=1)
    np.testing.assert_allclose(probabilities(frame, "y", **streams.FEATURES), expected, atol=1e-10)


def test_forgetting_is_exponential_weighting():
    events = streams.events(1500)
    model = streams.pipeline("naive_bayes", {"text": ["query"]}, half_life=300)
    model.learn(events)
    counts = CountVectorizer().fit_transform([event["query"] for event in events])
    weights = 0.5 ** (np.arange(1499, -1, -1) / 300)
    expected = MultinomialNB().fit(counts, [event["y"] for event in events], weights).predict_proba(counts)
    np.testing.assert_allclose(model.predict(events).score, expected[:, 1], atol=1e-10)
    assert sum(model.describe()["models"]["main"]["class_counts"].values()) == 1500


def test_wide_data_and_a_field_constant_in_each_class_stay_finite():
    random = np.random.default_rng(0)
    frame = (
        pd.DataFrame(random.normal(size=(80, 2000))).add_prefix("x").assign(x0=[0.0, 5.0] * 40, y=["no", "yes"] * 40)
    )
    rows = probabilities(frame, "y", number=list(frame.columns[:-1]))
    np.testing.assert_allclose(rows.sum(axis=1), 1)
    assert rows.argmax(axis=1).tolist() == [0, 1] * 40
