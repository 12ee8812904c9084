"""Naive Bayes by streaming counts: categorical, multinomial (text) and Gaussian (numbers) in one model.

    P(token | class) = (count + smoothing) / (the class's total in that field + smoothing * distinct tokens)

These are scikit-learn's CategoricalNB, MultinomialNB and GaussianNB. A missing value, or a token
that was never seen, is no evidence. Two rules keep one event from swamping the counts:
a far-out number waits until the field's scale or many others like it vouch for it, and an overlong or repetitive
text weighs less.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field

from stream_learner.config.base import LearnerSettings
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.merge import Merge
from stream_learner.core.state import FORMER_SLOTS, GROWN_AT, State, Table
from stream_learner.features.encoded import PRODUCT, Encoded, Hashed, Layout
from stream_learner.features.scaling import REACH, Scaled, clamp, compress
from stream_learner.learners.base import Horizon, Learner, Legend
from stream_learner.learners.inheritance import Overlap, Pairs
from stream_learner.tasks.labels import Targets

_VARIANCE_FLOOR = 1e-3  # of the field's variance, for a class in which it is constant
_WAITING = 16  # numbers for each field
_LONGEST_PULL = 5 * REACH  # deviations; of a far-out number that is counted
_MOST_REPEATS = 20.0  # of one word in one text, unless texts are usually longer than that
_FULL_WEIGHT_TOKENS, _FULL_WEIGHT_TIMES_USUAL = 256, 10

_WEIGHT, _MEAN, _SQUARES = range(3)
_DISTINCT, _EVENTS, _TOKENS = range(3)
_VALUE, _CLASS, _HELD_WEIGHT = range(3)
_LOG, _FACTOR = range(2)


class NaiveBayesSettings(LearnerSettings):
    smoothing: float = Field(default=1.0, ge=1e-10, le=1e10)
    half_life: float | None = Field(default=None, ge=1)  # in events


class _State(NamedTuple):
    """The last axis of the first five is the class."""

    table: Table  # token counts, as of each row's stamp
    class_counts: Array  # never forgotten
    class_weights: Array
    totals: Array  # [runs]
    moments: Array  # [numbers, (weight, mean, sum of squared deviations)]
    runs: Array  # [runs, (distinct tokens, events, tokens)]
    waiting: Array  # [numbers, _WAITING, (value, class, weight)]
    waiting_count: Array  # [numbers]
    had_scale: Array  # [numbers]
    restarts: Array  # [numbers]


@inline
def _multiply(evidence: Array, index: int, factor: float) -> None:
    """A class's likelihood is exp(log) * factor, which spares a logarithm for each feature."""
    evidence[_FACTOR, index] *= factor
    if not 1e-100 < evidence[_FACTOR, index] < 1e100:
        evidence[_LOG, index] += math.log(evidence[_FACTOR, index])
        evidence[_FACTOR, index] = 1.0


@inline
def _fading(table: Table, slot: int, keep: float) -> float:
    return 1.0 if keep == 1 else keep ** float(table.clock[0] - table.stamps[slot])


@inline
def _weigh_run(
    state: _State, hashed: Hashed, event: int, run: int, classes: int, smoothing: float, keep: float, evidence: Array
) -> None:
    at = event * len(hashed.kinds) + run
    unseen = smoothing * max(state.runs[run, _DISTINCT], 1.0)
    for token in range(hashed.starts[at], hashed.starts[at + 1]):
        slot, count = hashed.slots[token], hashed.counts[token]
        if hashed.kinds[run] == PRODUCT or count <= 0 or state.table.stamps[slot] == 0:
            continue
        fading = _fading(state.table, slot, keep)
        for index in range(classes):
            chance = (fading * state.table.rows[slot, index] + smoothing) / (state.totals[run, index] + unseen)
            if count == 1:
                _multiply(evidence, index, chance)
            else:
                evidence[_LOG, index] += count * math.log(chance)


@inline
def _weigh_number(state: _State, numbers: Scaled, event: int, field: int, classes: int, evidence: Array) -> None:
    mean, deviation = numbers.means[event, field], numbers.deviations[event, field]
    if np.isnan(numbers.raw[event, field]) or not deviation > 0:
        return
    value, moments = compress(numbers.raw[event, field], mean, deviation, REACH), state.moments[field]
    for index in range(classes):
        weight = moments[_WEIGHT, index]
        centre = moments[_MEAN, index] if weight > 0 else mean
        # In units of the field's deviation. A class with one value has no spread of its own yet.
        variance = moments[_SQUARES, index] / (weight * deviation * deviation) if weight > 1 else 1.0
        precision = 1 / min(max(variance, _VARIANCE_FLOOR), 1e100)
        evidence[_LOG, index] -= 0.5 * precision * min(((value - centre) / deviation) ** 2, 1e100)
        _multiply(evidence, index, math.sqrt(precision))


@inline
def _normalise(evidence: Array, classes: int, out: Array) -> None:
    highest, total = -np.inf, 0.0
    for index in range(classes):
        evidence[_LOG, index] += math.log(evidence[_FACTOR, index])
        highest = max(highest, evidence[_LOG, index])
    for index in range(classes):
        out[index] = math.exp(evidence[_LOG, index] - highest)
        total += out[index]
    for index in range(classes):
        out[index] /= total


@inline
def _forget(state: _State, classes: int, keep: float) -> None:
    for index in range(classes):
        state.class_weights[index] *= keep
        for run in range(len(state.totals)):
            state.totals[run, index] *= keep
        for field in range(len(state.moments)):
            state.moments[field, _WEIGHT, index] *= keep
            state.moments[field, _SQUARES, index] *= keep


@inline
def _is_new_token(table: Table, slot: int) -> bool:
    """In a table that has grown, the second copy of a row to be used shows that two tokens had shared that row."""
    former, grown_at = table.clock[FORMER_SLOTS], table.clock[GROWN_AT]
    if former > 0 and 0 < table.stamps[slot] <= grown_at:
        for copy in range(slot % former, len(table.stamps), former):
            if table.stamps[copy] > grown_at:
                return True
    return bool(table.stamps[slot] == 0)


@inline
def _count_tokens(
    state: _State, hashed: Hashed, event: int, label: int, event_weight: float, classes: int, keep: float, firsts: Array
) -> None:
    table = state.table
    for run in range(len(hashed.kinds)):
        at = event * len(hashed.kinds) + run
        tokens, length, stats = range(hashed.starts[at], hashed.starts[at + 1]), 0.0, state.runs[run]
        usual = stats[_TOKENS] / max(stats[_EVENTS], 1.0)
        most_repeats = max(_MOST_REPEATS, usual)
        for token in tokens:
            length += min(max(hashed.counts[token], 0), most_repeats)
        if hashed.kinds[run] == PRODUCT or length == 0:
            continue
        weight = min(1.0, max(_FULL_WEIGHT_TOKENS, _FULL_WEIGHT_TIMES_USUAL * usual) / length)
        stats[_EVENTS] += 1
        stats[_TOKENS] += weight * length
        state.totals[run, label] += event_weight * weight * length
        for token in tokens:
            slot = hashed.slots[token]
            if _is_new_token(table, slot):
                stats[_DISTINCT] += weight
                firsts[slot, 0], firsts[slot, 1] = run, weight
            if keep != 1 and table.stamps[slot]:
                fading = _fading(table, slot, keep)
                for index in range(classes):
                    table.rows[slot, index] *= fading
            table.rows[slot, label] += event_weight * weight * min(max(hashed.counts[token], 0), most_repeats)
            table.stamps[slot] = table.clock[0]


@inline
def _add_number(moments: Array, label: int, value: float, weight: float) -> None:
    step = value - moments[_MEAN, label]
    moments[_WEIGHT, label] += weight
    moments[_MEAN, label] += weight * step / moments[_WEIGHT, label]
    moments[_SQUARES, label] += weight * step * (value - moments[_MEAN, label])


@inline
def _start_over(moments: Array) -> None:
    for index in range(moments.shape[1]):
        moments[_WEIGHT, index] = moments[_MEAN, index] = moments[_SQUARES, index] = 0.0


@inline
def _count_numbers(state: _State, numbers: Scaled, event: int, label: int, weight: float) -> None:
    for field in range(len(state.moments)):
        value, moments, waiting = numbers.raw[event, field], state.moments[field], state.waiting[field]
        if np.isnan(value):
            continue
        mean, deviation = numbers.means[event, field], numbers.deviations[event, field]
        reach = REACH * deviation
        if state.had_scale[field] and reach == 0:  # the field's scale changed for good, and its scaling started over
            _start_over(moments)
            state.restarts[field] += 1
        state.had_scale[field] = reach > 0
        plausible, kept = abs(value - mean) <= reach, 0
        count = min(state.waiting_count[field], _WAITING)
        for index in range(count):
            held, held_label, held_weight = waiting[index, _VALUE], waiting[index, _CLASS], waiting[index, _HELD_WEIGHT]
            makes_room = index == 0 and count == _WAITING and not plausible
            if makes_room or abs(held - mean) <= reach:
                if 0 <= held_label < moments.shape[1] and (reach > 0 or not makes_room):
                    counted = clamp(compress(held, mean, deviation, REACH), mean, deviation, _LONGEST_PULL)
                    _add_number(moments, int(held_label), counted, held_weight)
            else:
                waiting[kept, _VALUE], waiting[kept, _CLASS], waiting[kept, _HELD_WEIGHT] = (
                    held,
                    held_label,
                    held_weight,
                )
                kept += 1
        if plausible:
            _add_number(moments, label, value, weight)
        else:
            waiting[kept, _VALUE], waiting[kept, _CLASS], waiting[kept, _HELD_WEIGHT] = value, label, weight
        state.waiting_count[field] = kept + (not plausible)


@kernel
def _run(
    state: _State,
    events: Encoded,
    targets: Targets,
    smoothing: float,
    keep: float,
    firsts: Array,
    evidence: Array,
    out: Array,
) -> None:
    for event in range(len(out)):
        classes = targets.classes[event]
        for index in range(classes):
            # A class that has no events yet counts as half of one.
            evidence[_LOG, index], evidence[_FACTOR, index] = 0.0, max(state.class_weights[index], 0.5)
        for run in range(len(state.runs)):
            _weigh_run(state, events.hashed, event, run, classes, smoothing, keep, evidence)
        for field in range(len(state.moments)):
            _weigh_number(state, events.numbers, event, field, classes, evidence)
        _normalise(evidence, classes, out[event])
        if np.isfinite(targets.values[event]):
            label, weight = int(targets.values[event]), targets.weights[event]
            state.table.clock[0] += 1
            if keep != 1:
                _forget(state, classes, keep)
            state.class_counts[label] += 1
            state.class_weights[label] += weight
            _count_tokens(state, events.hashed, event, label, weight, classes, keep, firsts)
            _count_numbers(state, events.numbers, event, label, weight)


@kernel
def _contribute(
    state: _State, events: Encoded, choices: Array, smoothing: float, keep: float, evidence: Array, out: Array
) -> None:
    """Each field's log-likelihood of the chosen class, less its mean over the other classes."""
    classes, numbers = evidence.shape[1], len(state.moments)
    for event in range(len(out)):
        for field in range(out.shape[1]):
            for index in range(classes):
                evidence[_LOG, index], evidence[_FACTOR, index] = 0.0, 1.0
            if field < numbers:
                _weigh_number(state, events.numbers, event, field, classes, evidence)
            else:
                _weigh_run(state, events.hashed, event, field - numbers, classes, smoothing, keep, evidence)
            for index in range(classes):
                share = 1.0 if index == choices[event] else -1 / (classes - 1)
                out[event, field] += share * (evidence[_LOG, index] + math.log(evidence[_FACTOR, index]))


def _merge_moments(merge: Merge, faded: float) -> None:
    """Sums about one origin add up. What a field held before it started over does not count."""
    moments, restarts = merge.arrays("moments"), merge.arrays("restarts")
    latest = np.maximum(restarts[0], restarts[1])
    counted = [side == latest for side in restarts]
    origin = np.where(counted[1][:, None] & (moments[1][:, _WEIGHT] > 0), moments[1][:, _MEAN], moments[0][:, _MEAN])
    weight, shift, squares = np.zeros((3, *origin.shape))
    for side, counts, factor in zip(moments, counted, (faded, 1, -faded), strict=True):
        factors, step = factor * counts[:, None], side[:, _MEAN] - origin
        weight += factors * side[:, _WEIGHT]
        shift += factors * side[:, _WEIGHT] * step
        squares += factors * (side[:, _SQUARES] + side[:, _WEIGHT] * step * step)
    step = np.divide(shift, weight, out=np.zeros_like(shift), where=weight > 0)
    moments[0][...] = np.stack([np.maximum(weight, 0), origin + step, np.maximum(squares - shift * step, 0)], axis=1)
    restarts[0][...] = latest


def _width(classes: int) -> int:
    """A power of two, so that new classes seldom cost a copy of the table."""
    return max(2, 1 << (classes - 1).bit_length())


class NaiveBayes(Learner):
    Settings = NaiveBayesSettings
    tasks = frozenset({"binary", "multiclass"})

    def __init__(self, settings: NaiveBayesSettings, layout: Layout) -> None:
        self._settings, self._layout = settings, layout
        self._keep = 0.5 ** (1 / settings.half_life) if settings.half_life else 1.0
        self._classes = 0
        self._state = self._empty_state(_width(0))
        # For each slot that this process filled first: the run, and what that added to its distinct tokens.
        self._firsts = np.zeros((len(self._state.table.rows), 2), np.float32)

    def _empty_state(self, width: int) -> _State:
        numbers, runs = len(self._layout.numbers), len(self._layout.namespaces)
        return _State(
            Table.zeros(self._layout.slots if runs else 1, width, np.float64),
            np.zeros(width, np.int64),
            np.zeros(width),
            np.zeros((runs, width)),
            np.zeros((numbers, 3, width)),
            np.zeros((runs, 3)),
            np.zeros((numbers, _WAITING, 3)),
            np.zeros(numbers, np.int64),
            np.zeros(numbers, np.int64),
            np.zeros(numbers, np.int64),
        )

    @property
    def state(self) -> State:
        return self._state._asdict()

    def most_bytes(self, classes: int) -> int:
        return super().most_bytes(classes) // len(self._state.class_counts) * _width(classes)

    def reserve_classes(self, count: int) -> None:
        self._classes = count
        if count > len(self._state.class_counts):
            old, self._state = self._state, self._empty_state(_width(count))
            numbers, runs = np.arange(len(old.moments)), np.arange(len(old.runs))
            self._copy(old, (numbers, numbers), (runs, runs))

    def inherit(self, old: Self, overlap: Overlap) -> bool:
        if not overlap.keeps_slots:
            return False
        state = old._state
        if self._keep != old._keep:  # rows fade when they are next used, so the old half-life is applied now
            rows, stamps, clock = state.table
            faded = rows * old._keep ** (clock[0] - stamps[:, None])
            state = state._replace(table=Table(faded, np.where(stamps > 0, clock[0], 0), clock))
        self._copy(state, overlap.numbers, overlap.namespaces)
        return True

    def _copy(self, old: _State, numbers: Pairs, runs: Pairs) -> None:
        new, width = self._state, len(old.class_counts)
        new.table.clock[:] = old.table.clock
        if len(runs[0]):
            table = new.table._replace(rows=new.table.rows[:, :width])
            table.repeat_slots(len(table.rows), old.table, len(old.table.rows))
        new.class_counts[:width], new.class_weights[:width] = old.class_counts, old.class_weights
        new.totals[runs[0], :width], new.runs[runs[0]] = old.totals[runs[1]], old.runs[runs[1]]
        new.moments[numbers[0], :, :width] = old.moments[numbers[1]]
        for name in ("waiting", "waiting_count", "had_scale", "restarts"):
            getattr(new, name)[numbers[0]] = getattr(old, name)[numbers[1]]

    def learn(self, events: Encoded, targets: Targets) -> Array:
        out = np.zeros((len(targets.values), max(self._classes, 1)))
        evidence = np.empty((2, out.shape[1]))
        _run(self._state, events, targets, self._settings.smoothing, self._keep, self._firsts, evidence, out)
        return out

    def predict(self, events: Encoded, horizon: Horizon) -> Array:
        return self.learn(events, Targets.none(events.size, self._classes))

    def contributions(self, events: Encoded, horizon: Horizon, choices: Array) -> Array:
        out = np.zeros((len(choices), len(self._layout.numbers) + len(self._layout.namespaces)))
        if self._classes > 1:
            evidence = np.empty((2, self._classes))
            _contribute(self._state, events, choices, self._settings.smoothing, self._keep, evidence, out)
        return out

    def merge(self, own: Self, merge: Merge, scale: Scaled) -> None:
        """As if the trainer's events had come after the others'."""
        rows, table, keep = merge.rows("table"), self._state.table, self._keep
        is_new_twice = (rows.base.stamps == 0) & rows.is_contested
        runs, weights = own._firsts[rows.indices[is_new_twice]].T
        merge.add("class_counts", "runs")
        np.subtract.at(self._state.runs[:, _DISTINCT], runs.astype(np.int64), weights)
        base = rows.base.rows * keep ** (rows.own_stamps - rows.base.stamps)[:, None]
        others = (
            table.rows[rows.indices]
            * keep ** (rows.own_stamps + rows.other_events - table.stamps[rows.indices])[:, None]
        )
        rows.write(np.maximum(others + (rows.own - base), 0))
        faded = keep**rows.own_events
        for stored, ours, base in map(merge.arrays, ("class_weights", "totals")):
            stored[...] = np.maximum(faded * stored + (ours - faded * base), 0)
        _merge_moments(merge, faded)
        merge.take("waiting", "waiting_count")
        merge.take("had_scale")

    def describe(self, legend: Legend) -> dict[str, Any]:
        classes, counts = legend.classes, self._state.class_counts.tolist()
        weights, means, squares = self._state.moments.transpose(1, 0, 2)
        deviations = np.sqrt(squares / np.maximum(weights, 1))
        return {
            "events_learned": sum(counts),
            "class_counts": dict(zip(classes, counts, strict=False)),
            "means": self._by_field_and_class(means, classes),
            "deviations": self._by_field_and_class(deviations, classes),
        }

    def _by_field_and_class(self, values: Array, classes: list[str]) -> dict[str, dict[str, float]]:
        rows = zip(self._layout.numbers, values.tolist(), strict=True)
        return {field: dict(zip(classes, row, strict=False)) for field, row in rows}
