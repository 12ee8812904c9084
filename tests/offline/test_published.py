"""Published results, from real fits through the commands."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as ols
from sklearn.linear_model import ElasticNet, LogisticRegression
from sklearn.preprocessing import PolynomialFeatures, scale

from harness import streams
from stream_learner import Pipeline

MEASURES = ["Sepal.Length", "Sepal.Width", "Petal.Length", "Petal.Width"]
PRESTIGE = {"field": "prestige", "task": "regression"}
JOB_NUMBERS = ["education", "income", "women", "census"]


@pytest.fixture
def fitted(cli, tmp_path):
    def fit(frame, config, *options, command="train"):
        (tmp_path / "c.yaml").write_text(json.dumps(config))
        frame.to_csv(tmp_path / "train.csv")
        fit.report = json.loads(
            cli(command, tmp_path / "c.yaml", tmp_path / "train.csv", "-o", tmp_path / "model", "--json", *options).out
        )
        return Pipeline.load(tmp_path / "model")

    return fit


@pytest.fixture
def evaluated(cli, tmp_path):
    def evaluate(frame):
        frame.to_csv(tmp_path / "test.csv")
        return json.loads(cli("evaluate", tmp_path / "model", tmp_path / "test.csv", "--json").out)["models"]["main"]

    return evaluate


def every_nth(path, n):
    frame = pd.read_csv(path, index_col=0)
    is_tested = np.arange(1, len(frame) + 1) % n == 0
    return frame[~is_tested], frame[is_tested]


def described(model):
    return model.describe()["models"]["main"]


def test_bank_marketing_matches_batch_logistic_regression(data, cli, tmp_path):
    bank = data / "bank-additional-full.csv.gz"
    cli("init", bank, "--label", "y", "-o", tmp_path / "bank.yaml")
    runs = [
        json.loads(
            cli("validate", tmp_path / "bank.yaml", bank, "--holdout", 0.3, "--shuffle", "--seed", seed, "--json").out
        )
        for seed in range(5)
    ]
    aucs = [run["models"]["main"]["auc"] for run in runs]
    print(f"bank: {np.mean(aucs):.4f}")
    assert runs[0]["events_tested"] == pytest.approx(0.3 * 41_188, abs=10)
    assert len(set(aucs)) == 5 and np.mean(aucs) >= 0.937


def test_exam_scores(data, fitted):
    exams = pd.read_csv(data / "ex2data1.txt", names=["u", "v", "y"])
    model = fitted(
        exams,
        streams.config(features={"number": ["u", "v"]}, label={"field": "y"}, solver="sgd"),
        "--passes",
        2000,
        "--shuffle",
    )
    print(f"exams: {model.predict_one({'u': 45, 'v': 85})['score']:.4f}")
    assert model.predict_one({"u": 45, "v": 85})["score"] == pytest.approx(0.776, abs=0.005)
    assert described(model)["coefficients"] == pytest.approx({"u": 0.2062, "v": 0.2015}, rel=0.01)
    assert described(model)["intercept"] == pytest.approx(-25.16, rel=0.01)


def test_microchips_with_a_sixth_degree_polynomial(data, fitted, evaluated):
    chips = pd.read_csv(data / "ex2data2.txt", names=["u", "v", "y"])
    features = {"number": ["u", "v"], "polynomial": 6, "scaling": "none"}
    model = fitted(
        chips,
        streams.config(features=features, label={"field": "y"}, **{"lambda": 1 / 118}),
        "--passes",
        1000,
        "--shuffle",
    )
    found = evaluated(chips)
    print(f"chips: {found['accuracy']:.4f}")
    assert found["accuracy"] == pytest.approx(0.8305, abs=1.01 / 118)
    columns = PolynomialFeatures(6, include_bias=False).fit_transform(chips[["u", "v"]])
    expected = LogisticRegression(C=1, tol=1e-10).fit(columns, chips["y"]).predict_proba(columns)[:, 1]
    np.testing.assert_allclose(model.predict(chips).score, expected, atol=0.01)
    assert "u * u * v" in described(model)["coefficients"]


def test_prestige_by_least_squares(data, fitted, evaluated):
    train, test = every_nth(data / "Prestige.csv", 4)
    found = described(
        fitted(train, streams.config("linear", {"number": JOB_NUMBERS, "category": ["type"]}, PRESTIGE, solver="exact"))
    )
    assert round(evaluated(test)["correlation"], 5) == 0.93767
    assert [round(found["terms"]["education"][key], 4) for key in ("estimate", "standard_error")] == [4.2010, 0.8291]
    assert found["left_out"]["incomplete"] == 4
    (baseline,) = [name for name in found["baseline_or_aliased"] if "=" in name]
    expected = ols.ols(f"prestige ~ {'+'.join(JOB_NUMBERS)} + C(type, Treatment('{baseline[5:]}'))", train).fit()
    ours = np.array([list(term.values()) for term in found["terms"].values()])
    theirs = np.column_stack([expected.params, expected.bse, expected.tvalues, expected.pvalues])
    np.testing.assert_allclose(np.sort(ours, axis=0), np.sort(theirs, axis=0), rtol=1e-7)
    summary = [
        found[key] for key in ("residual_standard_error", "adjusted_r_squared", "f", "f_p", "degrees_of_freedom")
    ]
    assert summary == pytest.approx(
        [expected.scale**0.5, expected.rsquared_adj, expected.fvalue, expected.f_pvalue, expected.df_resid]
    )


def test_prestige_by_the_one_standard_error_rule(data, fitted, evaluated):
    train, test = every_nth(data / "Prestige.csv", 4)
    config, options = (
        streams.config("linear", {"number": JOB_NUMBERS}, PRESTIGE, alpha=0.7),
        ("--passes", 300, "--shuffle"),
    )
    model = fitted(train, config, "--path", "--folds", 10, *options, command="validate")
    found = evaluated(test)
    assert found["correlation"] >= 0.92
    assert [name for name, value in described(model)["coefficients"].items() if value == 0] == ["women", "census"]
    expected = ElasticNet(fitted.report["chosen"]["lambda"], l1_ratio=0.7).fit(
        scale(train[JOB_NUMBERS]), scale(train["prestige"])
    )
    np.testing.assert_allclose(list(described(model)["scaled_coefficients"].values()), expected.coef_, atol=0.01)
    model = fitted(train, config, "--keep", 1, *options, command="validate")
    assert [name for name, value in described(model)["coefficients"].items() if value] == ["education"]
    print(f"elastic net: {found['correlation']:.4f}")


@pytest.mark.parametrize(
    ("label", "model", "options", "published"),
    [
        ({"field": "setosa"}, {"kind": "logistic"}, ["--shuffle"], 30),
        (
            {"field": "Species", "task": "multiclass"},
            {"kind": "logistic", "alpha": 0.8},
            ["--path", "--passes", 100, "--shuffle"],
            28,
        ),
        ({"field": "Species", "task": "multiclass"}, {"kind": "naive_bayes"}, [], 28),
    ],
)
def test_iris(data, fitted, evaluated, label, model, options, published):
    train, test = (part.assign(setosa=part["Species"] == "setosa") for part in every_nth(data / "iris.csv", 5))
    config = streams.config(features={"number": MEASURES}, label=label, models={"main": model})
    fitted(train, config, *options, command="validate" if "--path" in options else "train")
    found = evaluated(test)
    print(f"iris: {found['accuracy'] * 30:.0f}")
    assert round(found["accuracy"] * 30) >= published
