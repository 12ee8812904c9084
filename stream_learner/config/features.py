"""The `features` part of the configuration."""

import math
from itertools import combinations_with_replacement
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stream_learner.config.base import FieldName, Settings, first_repeated
from stream_learner.core import limits
from stream_learner.core.errors import suggestion


class Features(Settings):
    """The fields that models learn from, by kind, and how they are encoded."""

    number: tuple[FieldName, ...] = ()
    category: tuple[FieldName, ...] = ()
    text: tuple[FieldName, ...] = ()
    sparse: tuple[FieldName, ...] = ()
    cross: tuple[Annotated[tuple[FieldName, ...], Field(min_length=2, max_length=limits.CROSS_FIELDS)], ...] = ()
    polynomial: int = Field(default=1, ge=1, le=limits.CROSS_FIELDS)
    ngrams: int = Field(default=1, ge=1, le=3)
    scaling: Literal["standard", "range", "row", "none"] = "standard"
    names: int = Field(default=16_384, ge=0, le=1 << 20)
    bits: int = Field(default=18, ge=4, le=limits.BITS)

    @property
    def by_kind(self) -> dict[str, tuple[str, ...]]:
        """The fields under each key, numbers first."""
        return {"number": self.number, "category": self.category, "text": self.text, "sparse": self.sparse}

    @property
    def fields(self) -> list[str]:
        return [field for fields in self.by_kind.values() for field in fields]

    @property
    def crosses(self) -> list[tuple[str, ...]]:
        """The listed crosses, and the polynomial's terms, which are crosses of numbers."""
        degrees = range(2, self.polynomial + 1)
        terms = [term for degree in degrees for term in combinations_with_replacement(self.number, degree)]
        return list(dict.fromkeys(tuple(sorted(cross)) for cross in (*self.cross, *terms)))

    @model_validator(mode="after")
    def _check(self) -> Self:
        fields = self.fields
        if not 0 < len(fields) <= limits.FIELDS:
            raise ValueError(f"list from 1 to {limits.FIELDS:,} fields under number, category, text and sparse")
        if twice := first_repeated(fields):
            raise ValueError(f"{twice!r} is listed twice")
        terms = math.comb(len(self.number) + self.polynomial, self.polynomial) - len(self.number) - 1
        if (total := len(self.cross) + terms) > limits.CROSSES:
            raise ValueError(f"{total:,} crosses and polynomial terms are past the limit of {limits.CROSSES:,}")
        if set(self.sparse).intersection(field for cross in self.cross for field in cross):
            raise ValueError("a sparse field cannot be crossed")
        for unknown in sorted({field for cross in self.cross for field in cross}.difference(fields)):
            raise ValueError(f"cross uses {unknown!r}, which is not a listed field{suggestion(unknown, fields)}")
        return self
