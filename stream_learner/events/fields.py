"""The kinds of feature field, one class each. A number is one column; every other kind gives hashed tokens."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from stream_learner.config.features import Features
from stream_learner.core.hashing import field_seeds
from stream_learner.events.rejections import Unreadable
from stream_learner.events.values import as_number, as_text, without_zero_fraction

CATEGORY, TEXT, SPARSE = range(3)  # how kernels tell the kinds of token field apart


@dataclass(frozen=True)
class Field(ABC):
    """One field that models learn from."""

    name: str

    @abstractmethod
    def normalise(self, value: Any) -> Any:
        """Convert a value that the kernels could not read into one that they can, or raise `Unreadable`."""


class NumberField(Field):
    """A number, which may also come as text or as a boolean."""

    def normalise(self, value: Any) -> Any:
        return as_number(value)


class TokenField(Field):
    """A field whose value is a set of hashed tokens."""

    code: ClassVar[int]  # says which of the functions in `token_readers` reads it

    def normalise(self, value: Any) -> Any:
        return list(map(as_text, value)) if isinstance(value, list) else as_text(value)

    def token_name(self, text: str) -> str:
        """Name one of this field's tokens for people."""
        return f"{self.name}={without_zero_fraction(text)}"


class CategoryField(TokenField):
    """A scalar, or a list of them. Each distinct one is a token."""

    code = CATEGORY


class TextField(TokenField):
    """Free text. Each lower-cased word or n-gram is a token, with its count."""

    code = TEXT

    def token_name(self, text: str) -> str:
        return f"{self.name}:{text.lower()}"


class SparseField(TokenField):
    """An object of numbers. Each key is a token, with its value."""

    code = SPARSE

    def normalise(self, value: Any) -> Any:
        if not isinstance(value, dict):
            raise Unreadable("bad_value", "expected an object of numbers")
        return {as_text(name): as_number(entry) for name, entry in value.items()}


_KINDS: dict[str, Any] = {"number": NumberField, "category": CategoryField, "text": TextField, "sparse": SparseField}


class Fields:
    """The configured fields in the order of a batch's columns: the numbers, and then the token fields."""

    def __init__(self, features: Features) -> None:
        self.all: list[Field] = [_KINDS[key](name) for key, names in features.by_kind.items() for name in names]
        self.numbers = [field for field in self.all if isinstance(field, NumberField)]
        self.tokens = [field for field in self.all if isinstance(field, TokenField)]
        self.codes = np.array([field.code for field in self.tokens], np.int8)
        self.seeds = field_seeds([field.name for field in self.tokens])
