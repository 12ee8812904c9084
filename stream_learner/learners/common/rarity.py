"""How much more slowly things are learned and forgotten where one of two classes is rare."""

from stream_learner.core.jit import inline

_RARE_SHARE = 0.1


@inline
def rare_pace(first: float, second: float) -> float:
    """The factor on a rate of forgetting that keeps enough of the rarer class, given both classes' weights."""
    return min((min(first, second) + 1) / (first + second + 2) / _RARE_SHARE, 1.0)
