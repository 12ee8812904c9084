import pytest

from harness import streams
from harness.streams import snapshot
from stream_learner import Pipeline
from stream_learner.learners.registry import KINDS, learner_class
from tests.support.kinds import stream_for


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_every_kind_trains_resumes_and_scores(rig, task):
    """Between them, the two tasks take in all kinds."""
    models = {kind: {"kind": kind} for kind in KINDS if learner_class(kind).tasks & {task, "clustering"}}
    assert all(learner_class(kind).tasks & {"multiclass", "regression", "clustering"} for kind in KINDS)
    label = {"field": "y", "task": task, "max_classes": 4}
    rig.configure(streams.config(features=streams.FEATURES | {"bits": 12}, label=label, models=models))
    expected = Pipeline.from_config(rig.content)
    events = [event for event in stream_for(expected, 3000) if "y" in event]
    expected.learn(events)
    rig.create_topic()

    trainer = rig.start("trainer").ready()
    for first, end in ((0, 500), (500, 1000)):  # a base, and then a delta
        rig.produce(streams.records(events[first:end]))
        rig.await_learned(end)
    rig.produce(streams.records(events[1000:2000]))
    trainer.destroy()
    trainer = rig.start("trainer")
    rig.produce(streams.records(events[2000:]))
    assert snapshot(rig.await_learned(len(events))) == snapshot(expected)
    trainer.stop()

    scorer = rig.start("scorer").ready()
    served = rig.await_predictions(len(events))
    scorer.stop()
    assert {record["version"] for record in served} == {rig.head().version}
    for record, wanted in zip(served, expected.predict(events, "near").to_dicts(), strict=True):
        assert (record["prediction"], record["others"]) == (wanted["prediction"], wanted["others"])
    assert {served[0]["model"], *served[0]["others"]} == set(models)
