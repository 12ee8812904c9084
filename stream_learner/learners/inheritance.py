"""What a learner is told when it takes over the state of one that had another configuration."""

from dataclasses import dataclass

from stream_learner.features.encoded import Layout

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

    def keeps_points(self, token_columns: int) -> bool:
        """Say whether each event is still the same point, for a learner that folds its tokens into so many columns."""
        # A word's sign takes one more bit of its slot than its column does.
        is_folded_alike = min(self.old.slots, self.new.slots) % (2 * token_columns) == 0
        return self.has_same_features and (not self.has_tokens or self.old.slots == self.new.slots or is_folded_alike)
