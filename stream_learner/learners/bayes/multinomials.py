"""Naive Bayes over tokens: a multinomial distribution for each namespace and class, which also suits a category.

    P(token | class) = (count + smoothing) / (the class's total in that namespace + smoothing * distinct tokens)

A token that was never seen is no evidence. An overlong or repetitive text weighs less, so that it cannot swamp the
counts. With a half-life, a slot's counts decay only when it is next used, by all the events since its stamp.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.core.merge import ChangedRows
from stream_learner.core.state import FORMER_SLOTS, GROWN_AT, Table
from stream_learner.features.encoded import PRODUCT, Hashed
from stream_learner.learners.bayes.likelihoods import Likelihoods, multiply

_MOST_REPEATS = 20.0  # of one word in one text, unless texts are usually longer than that
_FULL_WEIGHT_TOKENS, _FULL_WEIGHT_TIMES_USUAL = 256, 10  # a text that is longer than both weighs less
_DISTINCT, _EVENTS, _TOKENS = range(3)


class Multinomials(NamedTuple):
    """The token counts of every class, and the settings by which they are read."""

    table: Table  # [slots, classes], as of each row's stamp
    totals: Array  # [namespaces, classes]
    namespaces: Array  # [namespaces, (distinct tokens, events, tokens)]
    # Not stored, and only for merging: [slots, (namespace, what was added to its distinct tokens)], at their first use.
    first_uses: Array
    smoothing: float
    decay: float  # what is left of a count after each event


@inline
def _decay_of(counts: Multinomials, slot: int) -> float:
    return 1.0 if counts.decay == 1 else counts.decay ** float(counts.table.clock[0] - counts.table.stamps[slot])


@inline
def add_evidence(counts: Multinomials, hashed: Hashed, event: int, namespace: int, likelihoods: Likelihoods) -> None:
    """Multiply each class's likelihood by that of the event's tokens in one namespace."""
    at, table = event * len(hashed.kinds) + namespace, counts.table
    prior_total = counts.smoothing * max(counts.namespaces[namespace, _DISTINCT], 1.0)
    for token in range(hashed.starts[at], hashed.starts[at + 1]):
        slot, repeats = hashed.slots[token], hashed.counts[token]
        if hashed.kinds[namespace] == PRODUCT or repeats <= 0 or table.stamps[slot] == 0:
            continue
        decay = _decay_of(counts, slot)
        for label in range(len(likelihoods.logs)):
            total = counts.totals[namespace, label] + prior_total
            probability = (decay * table.rows[slot, label] + counts.smoothing) / total
            if repeats == 1:
                multiply(likelihoods, label, probability)
            else:
                likelihoods.logs[label] += repeats * math.log(probability)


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
def _add_to_slot(counts: Multinomials, slot: int, label: int, amount: float, classes: int) -> None:
    table = counts.table
    if counts.decay != 1 and table.stamps[slot]:
        decay = _decay_of(counts, slot)
        for other in range(classes):
            table.rows[slot, other] *= decay
    table.rows[slot, label] += amount
    table.stamps[slot] = table.clock[0]


@inline
def update(counts: Multinomials, hashed: Hashed, event: int, label: int, weight: float, classes: int) -> None:
    """Count one event's tokens for its class."""
    for namespace in range(len(hashed.kinds)):
        at, statistics = event * len(hashed.kinds) + namespace, counts.namespaces[namespace]
        tokens, length = range(hashed.starts[at], hashed.starts[at + 1]), 0.0
        usual_length = statistics[_TOKENS] / max(statistics[_EVENTS], 1.0)
        most_repeats = max(_MOST_REPEATS, usual_length)
        for token in tokens:
            length += min(max(hashed.counts[token], 0), most_repeats)
        if hashed.kinds[namespace] == PRODUCT or length == 0:
            continue
        share = min(1.0, max(_FULL_WEIGHT_TOKENS, _FULL_WEIGHT_TIMES_USUAL * usual_length) / length)
        statistics[_EVENTS] += 1
        statistics[_TOKENS] += share * length
        counts.totals[namespace, label] += weight * share * length
        for token in tokens:
            slot, repeats = hashed.slots[token], min(max(hashed.counts[token], 0), most_repeats)
            if _is_new_token(counts.table, slot):
                statistics[_DISTINCT] += share
                counts.first_uses[slot, 0], counts.first_uses[slot, 1] = namespace, share
            _add_to_slot(counts, slot, label, weight * share * repeats, classes)


def merge_table(counts: Multinomials, own: Multinomials, rows: ChangedRows) -> None:
    """Add what a trainer has counted to the others' counts. A token that was new to both is distinct only once."""
    namespaces, shares = own.first_uses[rows.indices[(rows.base.stamps == 0) & rows.is_contested]].T
    np.subtract.at(counts.namespaces[:, _DISTINCT], namespaces.astype(np.int64), shares)
    base = rows.base.rows * counts.decay ** (rows.own_stamps - rows.base.stamps)[:, None]
    ages = rows.own_stamps + rows.other_events - counts.table.stamps[rows.indices]
    others = counts.table.rows[rows.indices] * counts.decay ** ages[:, None]
    rows.write(np.maximum(others + (rows.own - base), 0))
