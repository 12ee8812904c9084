"""What a learner is told when it takes over the state of one that had another configuration."""

from collections.abc import Container
from dataclasses import dataclass

from stream_learner.core.axes import align
from stream_learner.core.jit import Array
from stream_learner.core.state import State, Table
from stream_learner.features.encoded import Layout

Pairs = tuple[Array, Array]
UNSEEN_MARGIN = -10.0  # of a class that was added, which must take no probability from the others until it has come


@dataclass(frozen=True)
class LayoutChange:
    """How the encoded events and the classes differ between an old and a new configuration."""

    old: Layout
    new: Layout
    has_same_features: bool  # but perhaps for `bits`
    added_classes: range  # declared in the new configuration, after others had been learned

    @property
    def has_tokens(self) -> bool:
        """Whether both layouts have some namespace, so that what was learned of its tokens still applies."""
        return not set(self.new.namespaces).isdisjoint(self.old.namespaces)

    @property
    def numbers(self) -> Pairs:
        return align(self.new.numbers, self.old.numbers)

    @property
    def namespaces(self) -> Pairs:
        return align(self.new.namespaces, self.old.namespaces)

    @property
    def keeps_slots(self) -> bool:
        """Whether tokens that had different slots still have."""
        return not self.has_tokens or self.new.slots >= self.old.slots

    def keeps_points(self, token_columns: int) -> bool:
        """Say whether each event is still the same point, for a learner that folds its tokens into so many columns."""
        # A word's sign takes one more bit of its slot than its column does.
        is_folded_alike = min(self.old.slots, self.new.slots) % (2 * token_columns) == 0
        return self.has_same_features and (not self.has_tokens or self.old.slots == self.new.slots or is_folded_alike)


Overlap = LayoutChange


def copy_common(array: Array, old: Array) -> None:
    """Copy what fits of an array whose axes may have another length, such as that of the classes."""
    corner = tuple(slice(min(sizes)) for sizes in zip(array.shape, old.shape, strict=True))
    array[corner] = old[corner]


def copy_arrays(state: State, old: State, but: Container[str] = ()) -> None:
    """Copy what fits of each array that is no table."""
    for name, array in state.items():
        if name not in but and not isinstance(array, Table) and not isinstance(before := old[name], Table):
            copy_common(array, before)


def copy_state(state: State, old: State) -> None:
    """Copy what fits of each array and table."""
    copy_arrays(state, old)
    for name, table in state.items():
        if isinstance(table, Table) and isinstance(before := old[name], Table):
            for array, source in zip(table, before, strict=True):
                copy_common(array, source)
