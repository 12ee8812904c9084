"""Which old versions are kept: as many as fit a budget, ever further apart with age."""

import math
from typing import NamedTuple, TypeAlias

import msgspec

_MOST_VERSIONS = 2000
_RECENT_SECONDS, _OLDEST_SECONDS = 600, 14 * 86_400


class CheckpointRef(msgspec.Struct, frozen=True, array_like=True):
    """The reference to one stored checkpoint."""

    token: str
    size: int
    version: int
    committed_at: float


class VersionSummary(msgspec.Struct, frozen=True):
    """What `stream-learner versions` shows of a checkpoint."""

    events_learned: int
    origin: str  # the last command that replaced the model, in this version or before it
    last_drift_at: float | None
    metrics: dict[str, dict[str, float]]  # prequential, by model


Chain: TypeAlias = list[CheckpointRef]  # a base, then its deltas; each prefix of it is a whole version


class Pruning(NamedTuple):
    """The history that is kept when a new base is committed, and the checkpoints that are deleted."""

    history: list[Chain]
    dropped: list[CheckpointRef]


def thinned(chains: list[Chain], budget_bytes: int, now: float) -> list[Chain]:
    """Cut chains, given oldest first, from their ends. The newest stays whole, as the fallback from damage.

    On a logarithmic scale of age, the version goes first whose loss widens the gaps least for the bytes it frees.
    """
    *older, newest = (list(chain) for chain in chains)

    def charged_bytes(ref: CheckpointRef) -> float:
        return max(ref.size, budget_bytes / _MOST_VERSIONS)  # which bounds the number of versions too

    def log_age(ref: CheckpointRef | None) -> float:
        age = now - ref.committed_at if ref else math.inf
        return math.log(_RECENT_SECONDS + min(max(age, 0), _OLDEST_SECONDS))

    def cost_of_dropping(index: int) -> float:
        *rest, last = older[index][-2:]
        before = rest[0] if rest else older[index - 1][-1] if index else None
        after = (older[index + 1] if index + 1 < len(older) else newest)[0]
        return (log_age(before) - log_age(last)) * (log_age(last) - log_age(after)) / charged_bytes(last)

    excess = sum(charged_bytes(ref) for chain in chains for ref in chain) - budget_bytes
    costs = list(map(cost_of_dropping, range(len(older))))
    while excess > 0 and older:
        index = costs.index(min(costs))
        excess -= charged_bytes(older[index].pop())
        if not older[index]:
            del older[index], costs[index]
        for neighbour in range(max(index - 1, 0), min(index + 2, len(older))):
            costs[neighbour] = cost_of_dropping(neighbour)
    return [*older, newest]
