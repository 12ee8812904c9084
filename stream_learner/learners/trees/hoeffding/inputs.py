"""Events as trees read them."""

from typing import NamedTuple

from stream_learner.core.jit import Array


class TreeInputs(NamedTuple):
    """The fields of a batch of events. They are numbered as in the layout: the numbers, and then the namespaces."""

    raw: Array  # [events, numbers]; splits compare these, so a changing scale moves no threshold
    z: Array  # standardised, for the linear models; 0 where missing, and padded to whole vectors
    spans: Array  # [events, namespaces, (start, end)], into `slots` and `values`
    slots: Array
    values: Array


class TreeExample(NamedTuple):
    """One event, as one member of the ensemble sees it."""

    inputs: TreeInputs
    event: int  # its row in those
    is_learned: bool
    target: float
    weight: float  # after resampling
    outputs: int  # how many it has
    tick: int  # how many events have been learned, this one included
    shared: Array  # the shared linear model's margin for each output
    step_scale: float  # the share of their usual steps that linear models take
