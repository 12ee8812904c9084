"""The times of the events that wait for their labels."""

import math

import numpy as np

from consumers.feeds.queues import Queues
from stream_learner.core.jit import Array
from stream_learner.join.outliers import MOST_WRONG, WINDOW


class EventTimes:
    """Says which labels the waiting and the coming events need, whatever a few wrong times claim."""

    def __init__(self, queues: Queues) -> None:
        self._queues = queues
        self._recent = np.empty(0)  # of the last events that were handed out
        self._median = -math.inf

    def add_handed_out(self, times: Array) -> None:
        self._recent = np.concatenate([self._recent, times[np.isfinite(times)]])[-WINDOW:]
        if len(self._recent):
            self._median = float(np.median(self._recent))

    @property
    def are_many(self) -> bool:
        """Whether enough events have been seen to outvote wrong times."""
        return len(self._recent) + sum(map(len, self._queues.values())) >= WINDOW

    @property
    def next_in_line(self) -> float | None:
        """The time of the oldest event that heads a queue."""
        heads = [float(queue.times[0]) for queue in self._queues.values() if queue]
        return min(filter(math.isfinite, heads), default=None)

    @property
    def present(self) -> float | None:
        """About the time of the next event, whether or not it has been published."""
        waiting = self.next_in_line
        return self._median if waiting is None and len(self._recent) else waiting

    def oldest(self, since: float) -> float | None:
        """Return about how old a coming event can be, leaving out those before `since`.

        None while a partition has events, and shows none.
        """
        if any(queue.is_behind and not queue for queue in self._queues.values()):
            return None
        waiting = (queue.times.min(where=queue.times > since, initial=math.inf) for queue in self._queues.values())
        oldest = float(min(waiting, default=math.inf))
        if len(self._recent) > MOST_WRONG or oldest == math.inf:  # all that wait may be dated ahead
            oldest = min(oldest, self._median)
        oldest = min(oldest, self._oldest_of_last_reads(since))
        return oldest if oldest > -math.inf else None

    def _oldest_of_last_reads(self, since: float) -> float:
        """History may be published one partition after another, so what was just read may be followed by its like."""
        found = [
            (min((at for at in queue.oldest_of_last_reads if at > since), default=math.inf), bool(queue))
            for queue in self._queues.values()
        ]
        seen = [(at, is_busy) for at, is_busy in found if at < math.inf]
        latest = max((at for at, _ in seen), default=math.inf)
        return min((at for at, is_busy in seen if is_busy), default=latest)
