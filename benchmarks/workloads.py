"""The streams that benchmarks run on: public ones, read in place from the folder beside the checkout."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import orjson
import pandas as pd

DATA = Path(os.environ.get("BENCHMARK_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")


@dataclass
class Workload:
    name: str

    def __post_init__(self):
        about = json.loads((DATA / "peers.json").read_text())[self.name]
        self.path, self.target, self.task = DATA / about["file"], about["target"], about["task"]
        self.numbers, self.categories, self.texts = about["numeric"], about["categorical"], about["text"]
        self.classes = sorted(about["classes"], key=lambda name: name == about["positive_label"])

    def config(self, kind=None, **settings):
        features = {"number": self.numbers, "category": self.categories, "text": self.texts}
        label = {"field": self.target, "task": self.task, "classes": self.classes or None}
        return {"name": self.name, "features": features, "label": label} | (
            {"models": {"main": {"kind": kind, **settings}}} if kind else {}
        )

    @cached_property
    def frame(self):
        return pd.read_csv(self.path, dtype=dict.fromkeys(self.categories + [self.target] * bool(self.classes), str))

    @cached_property
    def dicts(self):
        return [{key: value for key, value in row.items() if value == value} for row in self.frame.to_dict("records")]

    @cached_property
    def records(self):
        return list(map(orjson.dumps, self.dicts))

    def spoiled(self):
        """With every tenth record bad, in turn cut off, not UTF-8, not an object, and with an object for a value."""
        field = (self.numbers + self.categories + self.texts)[0]
        ways = [lambda r: r[:-9], lambda r: r[:-3] + b'\xff"}', lambda r: b"[%s]" % r]
        ways.append(lambda record: orjson.dumps(orjson.loads(record) | {field: {}}))
        return [record if index % 10 else ways[index // 10 % 4](record) for index, record in enumerate(self.records)]
