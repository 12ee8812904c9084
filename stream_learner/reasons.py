"""The fields that weighed most in each of a model's answers."""

from typing import NamedTuple, Self

import numpy as np

from stream_learner.features.encoder import Layout
from stream_learner.jit import Array


class Reasons(NamedTuple):
    names: list[str]
    fields: Array  # [events, reasons]: indices into `names`, the weightiest first
    contributions: Array  # likewise, as `Learner.contributions` gives them

    @classmethod
    def largest(cls, contributions: Array, layout: Layout, count: int) -> Self:
        names = [*layout.numbers, *(run.replace('"', " * ") for run in layout.runs)]
        fields = np.argsort(-np.abs(contributions), axis=1, kind="stable")[:, :count].copy()
        return cls(names, fields, np.take_along_axis(contributions, fields, axis=1))

    def to_dicts(self) -> list[dict[str, float]]:
        """A field that added nothing is no reason."""
        return [
            {self.names[field]: value for field, value in zip(fields, values, strict=True) if value}
            for fields, values in zip(self.fields.tolist(), self.contributions.tolist(), strict=True)
        ]
