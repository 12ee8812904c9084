"""How much more slowly a model learns and forgets where one of two classes is rare."""

from stream_learner.core.jit import inline

RARE_SHARE = 0.1


@inline
def rarity_factor(first: float, second: float) -> float:
    """Return the factor on a rate of forgetting that keeps enough of the rarer class, given both classes' weights."""
    return min((min(first, second) + 1) / (first + second + 2) / RARE_SHARE, 1.0)
