"""Drift in a model's loss, by ADWIN; and in inputs and scores, which needs no labels."""

import numpy as np
from scipy.special import logit

from stream_learner.config import ModelConfig
from stream_learner.events.batch import EventBatch
from stream_learner.events.decoder import Decoder
from stream_learner.jit import Array, kernel
from stream_learner.metrics import adwin
from stream_learner.predictions import Output

_DELTA, _MARGIN = 1e-4, 0.01
_SAME_DRIFT_EVENTS = 2000
_UNIT_EVENTS = 200

BLOCK = 1000  # events that are compared with the reference at a time
SHIFT_LIMIT = 0.25  # the usual mark of a large population stability index
_REFERENCE_BLOCKS, _BINS, _QUANTILES = 10, 32, np.linspace(0.1, 0.9, 9)
_MOST_FIELDS = 256


@kernel
def _first_rise(window: Array, losses: Array, unit: float) -> tuple[int, float]:
    """The event at which the loss is found to have risen, or -1; and the window's mean afterwards."""
    first = -1
    for event in range(len(losses)):
        if adwin.update(window, 1 - unit / (unit + losses[event]), _DELTA, _MARGIN) > 0 and first < 0:
            first = event
    return first, adwin.mean(window)


class LossDrift:
    """ADWIN over loss / (loss + unit). The unit is 1 for log loss, and otherwise follows the size of the losses."""

    def __init__(self, task: str) -> None:
        self._has_unit = task in ("binary", "multiclass")
        self._unit, self._early = 1.0 if self._has_unit else 0.0, np.zeros(0)
        self._window = np.zeros(adwin.SIZE)
        self._events = self._quiet_until = 0

    def has_risen(self, losses: Array) -> bool:
        """Rises that follow each other closely count once."""
        self._events += len(losses)
        if not self._unit:
            losses = self._early = np.r_[self._early, losses]
            if len(losses) < _UNIT_EVENTS:
                return False
            self._unit, self._early = float(np.quantile(losses, 0.9, method="lower")), np.zeros(0)
            self._unit, self._window[:] = min(max(self._unit, 1e-100), 1e300), 0
        first, mean = _first_rise(self._window, losses, self._unit)
        if not (self._has_unit or 0.05 < mean < 0.6):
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
        """Of numbers, with NaN for none, or of hashes. None for a block that starts a reference."""
        if not self._blocks and values.dtype.kind == "f":
            known = values[~np.isnan(values)]
            self._edges = np.quantile(known, _QUANTILES, method="lower") if len(known) else np.zeros(0)
        counts = np.bincount(self._bins(values), minlength=_BINS)
        shares, expected = (
            (found + 1) / (found + 1).sum() for found in (counts, self._reference / (self._blocks or 1))
        )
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


class InputDrift:
    """Watches events, as JSON records, and one model's scores for them."""

    def __init__(self, config: ModelConfig) -> None:
        self._features, self._decoder = config.features, Decoder(config)
        self._shifts = {field: Shift() for field in config.features.fields[:_MOST_FIELDS]}
        self._score_shift, self._random = Shift(), np.random.default_rng(0)
        self._records: list[bytes] = []
        self._scores: list[float] = []

    def of_inputs(self, records: list[bytes]) -> dict[str, float]:
        """Each field's index, when a block is full."""
        self._records += records
        if len(self._records) < BLOCK:
            return {}
        pieces = [self._columns(batch) for batch, _ in self._decoder.decode(self._records)]
        self._records = []
        found = {
            field: shift.of_block(np.concatenate([columns[index] for columns in pieces]))
            for index, (field, shift) in enumerate(self._shifts.items())
        }
        return {field: index for field, index in found.items() if index is not None}

    def forget_scores(self) -> None:
        self._score_shift, self._scores = Shift(), []

    def of_scores(self, output: Output) -> float | None:
        self._scores += (output.choices if output.task == "multiclass" else output.scores).tolist()
        if len(self._scores) < BLOCK:
            return None
        scores, self._scores = np.array(self._scores), []
        if output.task == "binary":  # blurred, or scores that lie close together would shift with every version
            scores = logit(scores.clip(1e-4, 1 - 1e-4)) + self._random.normal(size=len(scores))
        return self._score_shift.of_block(scores.astype(np.uint64) if output.task == "multiclass" else scores)

    def _columns(self, batch: EventBatch) -> list[Array]:
        """The numbers, and then for each other field the hash of one of each event's tokens."""
        starts, shape = (
            batch.tokens.starts,
            (len(batch.labels), len(self._features.fields) - len(self._features.number)),
        )
        lengths = np.diff(starts)
        chosen = np.where(lengths > 0, starts[:-1] + self._random.integers(np.maximum(lengths, 1)), starts[-1])
        hashes = np.append(batch.tokens.hashes[: starts[-1]], np.uint64(0))[chosen]
        return [*batch.numbers.T, *hashes.reshape(shape).T]
