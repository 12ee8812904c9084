"""What the checks run on: a pipeline with one model, and a seeded synthetic stream."""

import hashlib
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from stream_learner.core.state import flat_arrays
from stream_learner.pipeline.pipeline import Pipeline

Event: TypeAlias = dict[str, Any]
FEATURES = {"number": ["a", "b", "c"], "category": ["site"], "text": ["query"]}
LABEL = {"field": "y", "classes": ["no", "yes"]}
_CROSSES = [["site", "query"], ["a", "site"], ["a", "b"]]


def events(size: int, seed: int = 0, flipped: bool = False, bias: float = 0.0, first_id: int = 0) -> list[Event]:
    """Draw events with a binary label from a logistic model, which is the same for every seed."""
    concept, random = np.random.default_rng(1234), np.random.default_rng(seed)
    site_effects, word_effects = concept.normal(size=8), concept.normal(scale=0.5, size=40)
    numbers, sites = random.normal(size=(size, 3)), random.integers(8, size=size)
    words = random.integers(40, size=(size, 3))
    margins = numbers @ [1.2, -0.9, 0.5] + site_effects[sites] + word_effects[words].sum(axis=1)
    labels = random.logistic(size=size) < (-margins if flipped else margins) + bias
    columns = zip(numbers.tolist(), sites.tolist(), words.tolist(), labels.tolist(), strict=True)
    return [
        {"id": f"e{index}", "a": a, "b": b, "c": c, "site": str(site), "query": " ".join(f"w{word}" for word in text)}
        | {"y": "yes" if label else "no"}
        for index, ((a, b, c), site, text, label) in enumerate(columns, first_id)
    ]


class Case(NamedTuple):
    """A kind to check, on one task and with some settings."""

    kind: str
    task: str = "binary"
    settings: dict[str, Any] = {}  # noqa: RUF012

    def pipeline(self, **label: Any) -> Pipeline:
        """Make a pipeline whose one model, `main`, has learned nothing."""
        has_crosses = self.task != "clustering" and "solver" not in self.settings
        features = FEATURES | {"cross": _CROSSES * has_crosses, "bits": 12}
        label |= LABEL if self.task in ("binary", "clustering") else {"field": "y", "task": self.task}
        models = {"main": {"kind": self.kind} | self.settings}
        return Pipeline.from_config({"name": "test", "features": features, "label": label, "models": models})

    def events(self, size: int, seed: int = 0) -> list[Event]:
        """Draw events for the task. Some lack a field or their label, and classes appear as the stream goes on."""
        stream = events(size, seed)
        for index, event in enumerate(stream):
            if self.task == "multiclass":
                event["y"] = f"{event['y']}-{event['a'] > 0 and index > size // 3}"
            elif self.task == "regression":
                event["y"] = 100 + 20 * event["a"] - 10 * event["b"] + 5 * (event["y"] == "yes")
            if index % 11 == 3:
                del event[("a", "site", "query", "y")[index % 4]]
        return stream


def snapshot(pipeline: Pipeline) -> dict[str, Any]:
    """Digest all learned state, for comparing it bit for bit."""
    digests = {
        name: [hashlib.sha1(array.data).digest() for array in flat_arrays({name: value})]
        for name, value in pipeline.state.items()
    }
    return digests | {"classes": list(pipeline.labels.classes)}
