"""Finding the records that a producer sent again. A model may have learned the first copy, so they judge nothing."""

from collections.abc import Hashable, Sequence

import numpy as np

from stream_learner.core.jit import Array, kernel
from stream_learner.pipeline.predictions import Predictions

_BUCKETS, _WAYS = 1 << 17, 8  # a record is all but certain to be remembered for 250,000 more


@kernel
def _find_and_add(table: Array, digests: Array, is_repeat: Array) -> None:
    """Move each digest to the front of its bucket, and say whether it was there. A full bucket forgets its oldest."""
    for index in range(len(digests)):
        digest = moving = digests[index]
        bucket = table[np.uint64(digest) % np.uint64(_BUCKETS)]
        for way in range(_WAYS):
            bucket[way], moving = moving, bucket[way]
            if moving == digest:
                break
        is_repeat[index] = moving == digest


class RecentRecords:
    """The hashes of the latest records, in fixed memory."""

    def __init__(self) -> None:
        self._table = np.zeros((_BUCKETS, _WAYS), np.int64)

    def add(self, records: Sequence[Hashable]) -> Array:
        """Remember the records, and say of each whether it equals a recent one."""
        return self.add_digests(np.fromiter(map(hash, records), np.int64, len(records)))

    def add_digests(self, digests: Array) -> Array:
        """Do as `add` does, for records that were hashed to 64-bit integers already."""
        is_repeat = np.empty(len(digests), np.bool_)
        _find_and_add(self._table, digests, is_repeat)
        return is_repeat

    def resent(self, records: Sequence[Hashable], predictions: Predictions) -> Array:
        """Add the records, and say of each accepted one whether it was sent again.

        Only an id shows that: two events without one can be alike by chance.
        """
        is_repeat = self.add(records)[predictions.accepted]
        return is_repeat & (predictions.keys != 0) if is_repeat.any() else is_repeat
