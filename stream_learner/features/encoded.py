"""Encoded events, which are what every learner reads, and their layout.

A *namespace* is one token field or one cross. An event has one or more hashed features in each.
"""

from dataclasses import dataclass
from typing import NamedTuple

from stream_learner.core.jit import Array, inline
from stream_learner.features.scaling import Scaled, Scaling
from stream_learner.tasks.base import MULTICLASS

PRODUCT = -1  # beside the codes of token fields: a cross with a number in it. Any other cross is a CATEGORY.


class Hashed(NamedTuple):
    """The hashed features of a batch: each event's namespaces in turn, first the token fields and then the crosses."""

    starts: Array  # namespace n of event e is from starts[e * namespaces + n] up to the next start
    slots: Array  # rows of the hash table
    values: Array  # 1; a sparse entry's value; in a PRODUCT, that of the scaled numbers
    counts: Array  # how often a word occurs; 1 for a category; a sparse entry's value; 0 for a missing value
    kinds: Array  # of each namespace: the code of its field, or PRODUCT


class Encoded(NamedTuple):
    """A batch of events as scaled numbers and hashed features."""

    numbers: Scaled
    hashed: Hashed

    @property
    def size(self) -> int:
        return len(self.numbers.z)

    def part(self, first: int, end: int) -> "Encoded":
        """Return a view of some of the events."""
        namespaces = len(self.hashed.kinds)
        hashed = self.hashed._replace(starts=self.hashed.starts[first * namespaces : end * namespaces + 1])
        return Encoded(Scaled(*(array[first:end] for array in self.numbers)), hashed)


@inline
def event_span(hashed: Hashed, event: int) -> tuple[int, int]:
    """Return where all the hashed features of an event start and end."""
    namespaces = len(hashed.kinds)
    return hashed.starts[event * namespaces], hashed.starts[(event + 1) * namespaces]


@dataclass(frozen=True)
class Layout:
    """The shape of encoded events and of their targets, from which a learner sizes its state."""

    numbers: tuple[str, ...]  # the names of the number fields
    namespaces: tuple[str, ...]
    slots: int  # in the hash table
    scaling: Scaling
    has_products: bool
    task: str  # its name
    link: int  # from margins to answers: BINARY, MULTICLASS or REGRESSION
    classes: int  # at most; 0 for a task without classes

    @property
    def outputs(self) -> int:
        """How many margins a model needs at most: one for each class under a softmax, and otherwise one."""
        return self.classes if self.link == MULTICLASS else 1

    @property
    def field_names(self) -> list[str]:
        """The numbers and then the namespaces, named for people."""
        return [name.replace('"', " * ") for name in (*self.numbers, *self.namespaces)]
