"""The fields that weighed most in each of a model's answers."""

from typing import NamedTuple, Self

import numpy as np

from stream_learner.core.jit import Array
from stream_learner.features.encoded import Layout


class Reasons(NamedTuple):
    """For each event of a batch, the fields that added most to one model's answer."""

    names: list[str]
    fields: Array  # [events, reasons]: indices into `names`, the weightiest first
    contributions: Array  # of those fields, as `Learner.contributions` gives them

    @classmethod
    def largest(cls, contributions: Array, layout: Layout, count: int) -> Self:
        fields = np.argsort(-np.abs(contributions), axis=1, kind="stable")[:, :count].copy()
        return cls(layout.field_names, fields, np.take_along_axis(contributions, fields, axis=1))

    def to_dicts(self) -> list[dict[str, float]]:
        """Return each event's contributions by field, without those of zero."""
        return [
            {self.names[field]: value for field, value in zip(fields, values, strict=True) if value}
            for fields, values in zip(self.fields.tolist(), self.contributions.tolist(), strict=True)
        ]
