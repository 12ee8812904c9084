"""The kernels of mini-batch k-means (Sculley, 2010), which also keep a random sample of the stream.

Centres are held in the fields' own units, and distances are measured in the current scale, so a changing scale
moves nothing. After each mini-batch, a centre moves to the mean of all the events that were ever assigned to it.
"""

from typing import NamedTuple

import numpy as np

from stream_learner.core.hashing import uniform
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.simd import fill
from stream_learner.core.state import Table
from stream_learner.features.encoded import Encoded
from stream_learner.features.scaling import REACH, Scaled, clamp, compress
from stream_learner.learners.common.distances import cost, distance, norm_term, shared_term
from stream_learner.learners.common.folding import Folded, clear, fold_tokens

PULL_REACH = 10.0  # an event pulls a centre from at most this many deviations off the mean
ABSENT = 1e300  # a missing number in the sample, since state must be finite
_LEAST_WEIGHT = 1e-9


class Clusters(NamedTuple):
    """The state of k-means. Its columns are the numbers, and then the folded tokens."""

    centres: Array  # [columns, k]
    weights: Array  # [k]; 0 for a centre that is not in use yet
    sums: Array  # [columns, k], of the events of the current mini-batch
    batch_sizes: Array  # [k], how many those are
    token_norms: Array  # [k], the norm of each centre's token columns
    sample: Table  # a row for each sampled event; its clock counts all events


class MiniBatchParameters(NamedTuple):
    """The settings of k-means, as its kernels take them."""

    numbers: int
    batch_size: int
    decay: float  # what is left of a centre's weight after a mini-batch
    memory: float  # the sample favours about this many recent events
    seed: int
    metric: int


class CentreSums(NamedTuple):
    """A workspace for the sums of one event's distance to each centre; see `distances.py`."""

    shared: Array
    norms: Array


@inline
def _compare_tokens(clusters: Clusters, parameters: MiniBatchParameters, tokens: Folded, sums: CentreSums) -> float:
    """Start the sums with the token columns, and return the event's own norm in those."""
    norm = 0.0
    for centre in range(len(sums.shared)):
        sums.shared[centre], sums.norms[centre] = 0.0, clusters.token_norms[centre]
    for column in tokens.columns:
        value, centres = tokens.values[column], clusters.centres[parameters.numbers + column]
        norm += norm_term(parameters.metric, value)
        for centre in range(len(sums.shared)):
            sums.shared[centre] += shared_term(parameters.metric, value, centres[centre])
    return norm


@inline
def _compare_number(centres: Array, metric: int, numbers: Scaled, event: int, field: int, sums: CentreSums) -> float:
    """Add one number to the sums, unless it is missing or has no scale. Return what it adds to the event's norm."""
    mean, deviation = numbers.means[event, field], numbers.deviations[event, field]
    if not (deviation > 0 and numbers.units[event, field] > 0) or np.isnan(numbers.raw[event, field]):
        return 0.0
    origin, inverse_unit = numbers.origins[event, field], 1 / numbers.units[event, field]
    value = (compress(numbers.raw[event, field], mean, deviation, REACH) - origin) * inverse_unit
    for centre in range(len(sums.shared)):
        coordinate = (clamp(centres[centre], mean, deviation, REACH) - origin) * inverse_unit
        sums.shared[centre] += shared_term(metric, value, coordinate)
        sums.norms[centre] += norm_term(metric, coordinate)
    return norm_term(metric, value)


@inline
def _nearest(weights: Array, metric: int, sums: CentreSums, norm: float) -> tuple[int, float]:
    """Return the nearest centre in use and its cost, or -1 and 0 if there is none."""
    nearest, least = -1, np.inf
    for centre in range(len(weights)):
        found = cost(metric, sums.shared[centre], norm, sums.norms[centre])
        if weights[centre] > 0 and found < least:
            nearest, least = centre, found
    return nearest, least if nearest >= 0 else 0.0


@inline
def _sample(sample: Table, parameters: MiniBatchParameters, raw: Array, folded: Array) -> None:
    """Take one step of reservoir sampling (Vitter, 1985), over no more than `memory` events."""
    sample.clock[0] += 1
    seen, size = sample.clock[0], len(sample.rows)
    row = seen - 1 if seen <= size else int(uniform(parameters.seed, seen) * min(seen, max(parameters.memory, size)))
    if 0 <= row < size:
        sample.stamps[row] = seen
        for column in range(len(raw) + len(folded)):
            value = raw[column] if column < len(raw) else folded[column - len(raw)]
            sample.rows[row, column] = ABSENT if np.isnan(value) else value


@inline
def _first_unused(weights: Array) -> int:
    for centre in range(len(weights)):
        if not weights[centre] > 0:
            return centre
    return -1


@inline
def _assign(clusters: Clusters, numbers: Scaled, event: int, tokens: Folded, centre: int) -> None:
    """Add an event to a centre's mini-batch. A number that is missing or has no scale leaves the centre where it is."""
    clusters.batch_sizes[centre] += 1
    for field in range(numbers.z.shape[1]):
        value, mean = numbers.raw[event, field], numbers.means[event, field]
        if numbers.deviations[event, field] > 0 and not np.isnan(value):
            clusters.sums[field, centre] += clamp(value, mean, numbers.deviations[event, field], PULL_REACH)
        else:
            clusters.sums[field, centre] += clusters.centres[field, centre] if clusters.weights[centre] > 0 else mean
    for column in tokens.columns:
        clusters.sums[numbers.z.shape[1] + column, centre] += tokens.values[column]


@kernel
def end_mini_batch(clusters: Clusters, parameters: MiniBatchParameters, decay: float) -> None:
    """Move each centre by the events that were assigned to it, and compute the token norms again."""
    weights, sizes, norms = clusters.weights, clusters.batch_sizes, clusters.token_norms
    for centre in range(len(weights)):
        kept = max(weights[centre] * decay, _LEAST_WEIGHT) if weights[centre] > 0 else 0.0
        weights[centre], norms[centre] = kept + sizes[centre], 0.0
    for column in range(len(clusters.centres)):
        centres, sums = clusters.centres[column], clusters.sums[column]
        for centre in range(len(weights)):
            centres[centre] += (sums[centre] - sizes[centre] * centres[centre]) / max(weights[centre], _LEAST_WEIGHT)
            norms[centre] += norm_term(parameters.metric, centres[centre]) if column >= parameters.numbers else 0.0
            sums[centre] = 0.0
    fill(sizes, 0.0)


@kernel
def predict_and_learn(
    clusters: Clusters,
    parameters: MiniBatchParameters,
    events: Encoded,
    learns: bool,
    workspace: tuple[Folded, CentreSums],
    out: Array,
) -> None:
    """Write each event's nearest centre and its distance, and then, if `learns`, learn the event."""
    (folded, sums), numbers, metric = workspace, events.numbers, parameters.metric
    for event in range(len(out)):
        tokens = fold_tokens(events.hashed, event, folded)
        norm = _compare_tokens(clusters, parameters, tokens, sums)
        for field in range(parameters.numbers):
            norm += _compare_number(clusters.centres[field], metric, numbers, event, field, sums)
        nearest, least = _nearest(clusters.weights, metric, sums, norm)
        out[event, 0], out[event, 1] = max(nearest, 0), distance(metric, least)
        if learns:
            _sample(clusters.sample, parameters, numbers.raw[event], tokens.values)
            unused = _first_unused(clusters.weights)
            starts_cluster = unused >= 0 and (nearest < 0 or least > 0)
            _assign(clusters, numbers, event, tokens, unused if starts_cluster else max(nearest, 0))
            if starts_cluster or clusters.sample.clock[0] % parameters.batch_size == 0:
                end_mini_batch(clusters, parameters, 1.0 if starts_cluster else parameters.decay)
        clear(tokens)
