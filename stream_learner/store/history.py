"""Which old versions are kept: as many as fit a budget, ever further apart with age."""

import math
from typing import NamedTuple, TypeAlias

import msgspec

_MOST_VERSIONS = 2000
_RECENT_SECONDS, _OLDEST_SECONDS = 600, 14 * 86_400


class Link(msgspec.Struct, frozen=True, array_like=True):
    """One stored checkpoint."""

    token: str
    size: int
    version: int
    committed_at: float


class Note(msgspec.Struct, frozen=True):
    """What `versions` says of a checkpoint."""

    events_learned: int
    origin: str  # the last command that replaced the model, in this version or before it
    last_drift_at: float | None
    metrics: dict[str, dict[str, float]]  # prequential, by model


Chain: TypeAlias = list[Link]  # a base, then its deltas; each beginning of it is a whole version


class Retired(NamedTuple):
    """What becomes of the old versions when a new base is committed."""

    history: list[Chain]
    dropped: list[Link]


def thinned(chains: list[Chain], budget_bytes: int, now: float) -> list[Chain]:
    """Cut chains, given oldest first, from their ends. The newest stays whole, as the fallback from damage.

    On a logarithmic scale of age, the version goes first whose loss widens the gaps least for the bytes it frees.
    """
    *older, newest = (list(chain) for chain in chains)

    def charge(link: Link) -> float:
        return max(link.size, budget_bytes / _MOST_VERSIONS)

    def place(link: Link | None) -> float:
        age = now - link.committed_at if link else math.inf
        return math.log(_RECENT_SECONDS + min(max(age, 0), _OLDEST_SECONDS))

    def harm(index: int) -> float:
        *rest, last = older[index][-2:]
        before = rest[0] if rest else older[index - 1][-1] if index else None
        after = (older[index + 1] if index + 1 < len(older) else newest)[0]
        return (place(before) - place(last)) * (place(last) - place(after)) / charge(last)

    excess = sum(charge(link) for chain in chains for link in chain) - budget_bytes
    harms = list(map(harm, range(len(older))))
    while excess > 0 and older:
        index = harms.index(min(harms))
        excess -= charge(older[index].pop())
        if not older[index]:
            del older[index], harms[index]
        for neighbour in range(max(index - 1, 0), min(index + 2, len(older))):
            harms[neighbour] = harm(neighbour)
    return [*older, newest]
