"""Reasons by field, and the choice of the model that answers."""

import numpy as np
import pytest
from scipy.special import logit

from harness import streams
from stream_learner import ConfigError, Pipeline


def test_naive_bayes_reasons_add_up_to_its_log_odds():
    model = streams.pipeline("naive_bayes", features=streams.FEATURES | {"cross": [["site", "query"]]})
    model.learn(streams.events(2000))
    records = model.predict([{}, *streams.events(5000, seed=1)], reasons=100).to_dicts()
    assert (records[0]["reasons"], set(records[1]["reasons"])) == ({}, {"a", "b", "c", "site", "query", "query * site"})
    rest = [logit(record["score"]) - sum(record["reasons"].values()) for record in records]
    assert rest == pytest.approx([logit(records[0]["score"])] * len(records), abs=1e-6)


def test_reasons_come_on_request_largest_first_and_past_rejected_events():
    model = streams.pipeline(models={"segments": {"kind": "kmeans", "k": 2}, "bayes": {"kind": "naive_bayes"}})
    model.learn(streams.events(2000))
    event = {"a": -3, "b": -1.5, "c": 0}
    assert "reasons" not in model.predict_one(event)["others"]["bayes"]
    rejected, record = model.predict([{"a": "text"}, event], reasons=2).to_dicts()
    assert "error" in rejected and "reasons" not in record
    assert [(field, np.sign(value)) for field, value in record["others"]["bayes"]["reasons"].items()] == [
        ("a", -1),
        ("b", 1),
    ]


def test_multiclass_reasons_speak_for_the_predicted_class():
    model = streams.pipeline("naive_bayes", label={"field": "y", "task": "multiclass"})
    assert model.predict_one({"site": "red"}, reasons=1)["reasons"] == {}
    model.learn([{"site": colour, "query": "same", "y": colour} for colour in ["red", "green", "blue"] * 30])
    record = model.predict_one({"site": "blue", "query": "same"}, reasons=1)
    assert (record["prediction"], record["reasons"]) == ("blue", {"site": pytest.approx(np.log(31))})


def test_a_promoted_model_answers_and_is_saved_so(tmp_path):
    model = streams.pipeline(models=streams.ALL_MODELS)
    model.learn(events := streams.events(200))
    before = model.predict_one(events[0])
    model.promote("bayes")
    model.save(tmp_path / "model")
    after = Pipeline.load(tmp_path / "model").predict_one(events[0])
    assert (after["model"], after["score"]) == ("bayes", before["others"]["bayes"]["score"])
    assert after["others"]["main"]["score"] == before["score"]
    for name, problem in (("bays", "did you mean 'bayes'"), ("segments", "cannot answer")):
        with pytest.raises(ConfigError, match=problem):
            model.promote(name)
