"""What charts need of a run, in bounded memory: the loss along the way, and an even sample of the events."""

import numpy as np

from stream_learner.core.jit import Array

_STRETCHES, _SAMPLE = 64, 2000


class LossCurve:
    """The mean loss in up to 64 equal stretches of a stream."""

    def __init__(self) -> None:
        self._width, self._events = 1, 0
        self._sums = np.zeros(_STRETCHES)

    def add(self, losses: Array) -> None:
        while self._events + len(losses) > self._width * _STRETCHES:
            self._width *= 2
            self._sums = np.r_[self._sums.reshape(-1, 2).sum(axis=1), np.zeros(_STRETCHES // 2)]
        self._sums += np.bincount((self._events + np.arange(len(losses))) // self._width, losses, _STRETCHES)
        self._events += len(losses)

    def points(self) -> tuple[Array, Array]:
        """Return where each stretch of events ends, and its mean loss."""
        ends = np.minimum(np.arange(0, self._events, self._width) + self._width, self._events)
        return ends, self._sums[: len(ends)] / np.diff(ends, prepend=0)


class Sample:
    """A uniform random sample of the rows that were added."""

    def __init__(self, width: int) -> None:
        self.rows = np.zeros((0, width))
        self._draws, self._random = np.zeros(0), np.random.default_rng(0)

    def add(self, rows: Array) -> None:
        draws = np.r_[self._draws, self._random.random(len(rows))]
        kept = np.argpartition(draws, _SAMPLE)[:_SAMPLE] if len(draws) > _SAMPLE else slice(None)
        self.rows, self._draws = np.vstack([self.rows, rows])[kept], draws[kept]
