"""Detecting drift: in a model's loss by ADWIN, and in one column of values by its population stability index."""

import numpy as np

from stream_learner.core.jit import Array, kernel
from stream_learner.metrics import adwin

_DELTA, _MARGIN = 1e-4, 0.01
_SAME_DRIFT_EVENTS = 2000
_UNIT_EVENTS = 200

SHIFT_LIMIT = 0.25  # the usual mark of a large population stability index
_REFERENCE_BLOCKS, _BINS, _QUANTILES = 10, 32, np.linspace(0.1, 0.9, 9)


@kernel
def _first_rise(window: Array, losses: Array, unit: float) -> tuple[int, float]:
    """Return the event at which the loss is found to have risen, or -1, and the window's mean afterwards."""
    first = -1
    for event in range(len(losses)):
        if adwin.update(window, 1 - unit / (unit + losses[event]), _DELTA, _MARGIN) > 0 and first < 0:
            first = event
    return first, adwin.mean(window)


class LossDrift:
    """Notices a rise in a model's loss, by ADWIN over loss / (loss + unit).

    The unit is 1 for log loss, and otherwise follows the size of the losses.
    """

    def __init__(self, is_log_loss: bool) -> None:
        self._is_log_loss = is_log_loss
        self._unit, self._early = 1.0 if self._is_log_loss else 0.0, np.zeros(0)
        self._window = np.zeros(adwin.SIZE)
        self._events = self._quiet_until = 0

    def has_risen(self, losses: Array) -> bool:
        """Take the next losses, and say whether they show a rise. Rises that follow each other closely count once."""
        self._events += len(losses)
        if not self._unit:
            losses = self._early = np.r_[self._early, losses]
            if len(losses) < _UNIT_EVENTS:
                return False
            self._unit, self._early = float(np.quantile(losses, 0.9, method="lower")), np.zeros(0)
            self._unit, self._window[:] = min(max(self._unit, 1e-100), 1e300), 0
        first, mean = _first_rise(self._window, losses, self._unit)
        if not (self._is_log_loss or 0.05 < mean < 0.6):
            self._unit = 0.0
        if first < 0:
            return False
        at = self._events - len(losses) + first
        is_new, self._quiet_until = at >= self._quiet_until, at + _SAME_DRIFT_EVENTS
        return is_new


class Shift:
    """The population stability index of one column, between its latest block and a reference.

    The reference is the first blocks since the start, or since the index last passed its limit.
    """

    def __init__(self) -> None:
        self._edges, self._reference, self._blocks = np.zeros(0), np.zeros(_BINS), 0

    def of_block(self, values: Array) -> float | None:
        """Return the index of a block of numbers (NaN for none) or of hashes, or None if it starts a reference."""
        if not self._blocks and values.dtype.kind == "f":
            known = values[~np.isnan(values)]
            self._edges = np.quantile(known, _QUANTILES, method="lower") if len(known) else np.zeros(0)
        counts = np.bincount(self._bins(values), minlength=_BINS)
        usual = self._reference / (self._blocks or 1)
        shares, expected = ((found + 1) / (found + 1).sum() for found in (counts, usual))
        index = float((shares - expected) @ np.log(shares / expected)) if self._blocks else None
        if index and index > SHIFT_LIMIT:
            self._reference[:] = self._blocks = 0
        elif self._blocks < _REFERENCE_BLOCKS:
            self._reference += counts
            self._blocks += 1
        return index

    def _bins(self, values: Array) -> Array:
        if values.dtype.kind != "f":
            return (values % np.uint64(_BINS)).astype(np.int64)
        # A value on an edge has a bin of its own, so that a field with few values is told apart.
        bins = np.searchsorted(self._edges, values, "left") + np.searchsorted(self._edges, values, "right")
        return np.where(np.isnan(values), _BINS - 1, bins)
