from types import SimpleNamespace

from consumers.monitoring.metrics import Metrics, values
from consumers.monitoring.quality import RollingQuality
from consumers.trainer.monitor import TrainingMonitor
from harness import streams
from stream_learner.pipeline.config import load_config
from stream_learner.pipeline.pipeline import Pipeline


def test_a_bad_label_that_clusterings_learn_anyway_lowers_no_counter():
    config = load_config(streams.config(models={"segments": {"kind": "kmeans"}}))
    pipeline, metrics = Pipeline(config), Metrics(config)
    role = SimpleNamespace(name="trainer", config=config, metrics=metrics)
    monitor = TrainingMonitor(role, RollingQuality(config, metrics, "trainer", "prequential"))
    predictions = pipeline.learn([{"a": 1, "y": "yes"}, {"a": 2, "y": "perhaps"}])
    monitor.count(predictions, pipeline.events_learned, resent=0)
    counts = values(metrics.events)
    assert [counts["trainer", outcome] for outcome in ("learned", "bad_label", "unlabelled")] == [2, 1, 0]
