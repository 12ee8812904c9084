"""The counters and histograms that each role can have. They start at zero, or `rate()` would miss their first rise."""

from collections.abc import Iterator

from stream_learner.events.rejections import REASONS
from stream_learner.join.table import EVENT_OUTCOMES, LABEL_OUTCOMES
from stream_learner.pipeline.config import Config

_MOST_FIELDS = 256  # later fields of a very wide configuration get their series when they first count something
_OUTCOMES = {
    "trainer": ("learned", "unlabelled", "bad_label", "sampled_out", "rejected", "tombstone"),
    "scorer": ("predicted", "rejected", "tombstone"),
    "evaluator": ("counted", "unlabelled", "seen", "untrained", "foreign", "unreadable"),
}


def series_of(role: str, config: Config) -> Iterator[tuple[str, ...]]:
    """Each as its name, and then its labels after `pipeline` and `role`."""
    fields, models = config.features.fields[:_MOST_FIELDS], list(config.models)
    yield ("retries",)
    yield from (("events", outcome) for outcome in _OUTCOMES[role])
    if role != "evaluator":
        yield ("resent_events",)
        yield from (("rejected_events", reason, "") for reason in REASONS if reason not in ("tombstone", "bad_row"))
        for field in fields:
            yield from (("rejected_events", "bad_value", field), ("missing_values", field), ("cut_values", field))
    if role == "scorer":
        yield ("latency_seconds",)
    elif config.label and config.label.topic:
        yield ("label_delay_seconds",)
        yield from (("joined_events", outcome) for outcome in EVENT_OUTCOMES)
        yield from (("labels", outcome) for outcome in LABEL_OUTCOMES)
    if config.service.drift:
        yield from (("drifts", "score" if role == "scorer" else "loss", model) for model in models)
        yield from (("drifts", "input", field) for field in fields if role == "scorer")
