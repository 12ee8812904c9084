import numpy as np
import pytest

from consumers.scorer.monitor import InputDrift
from harness import streams
from stream_learner.metrics.drift import SHIFT_LIMIT
from stream_learner.pipeline.predictions import Output


def flagged(drift, events):
    decoder, found = streams.pipeline().decoder, []
    for start in range(0, len(events), 250):
        (batch,) = decoder.decode(events[start : start + 250])
        indices = drift.of_inputs(decoder.column_reader.fields, batch.columns, np.arange(len(batch)))
        found += [field for field, index in indices.items() if index > SHIFT_LIMIT]
    return found


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("a", lambda value: value + 0.8),
        ("a", lambda value: 3 * value),
        ("b", lambda value: None),
        ("c", lambda value: 1),
        ("site", lambda value: min(value, "4")),
        ("query", lambda value: f"{value} sale offer"),
    ],
)
def test_a_changed_input_is_named_once(field, change):
    drift = InputDrift()
    events = [event | {"c": 0} for event in streams.events(16_500)]
    assert flagged(drift, events[:12_000]) == []
    assert flagged(drift, [event | {field: change(event[field])} for event in events[12_000:]]) == [field]


def test_scores_shift_when_their_level_moves_and_not_when_they_wobble():
    drift, random = InputDrift(), np.random.default_rng(0)

    def index_at(level):
        scores = level * random.uniform(0.999, 1.001, 1000)
        return drift.of_scores(Output(streams.task("binary"), np.column_stack([1 - scores, scores])))

    assert index_at(0.01) is None
    assert max(map(index_at, [0.011, 0.009, 0.012])) < SHIFT_LIMIT < index_at(0.03)
