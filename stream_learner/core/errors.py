"""Errors whose message is written for the user: what is wrong, and what to do."""

from collections.abc import Iterable
from difflib import get_close_matches


class StreamLearnerError(Exception):
    """Base of every error that this package raises on purpose."""


class ConfigError(StreamLearnerError):
    """The configuration is invalid, or does not fit a stored model."""


class DataError(StreamLearnerError):
    """A whole file or table cannot be read. A single bad event is rejected instead."""


class CheckpointError(StreamLearnerError):
    """A model file or checkpoint is damaged, unknown or unfit to store."""


class Unavailable(StreamLearnerError):
    """A server cannot be used just now. A later try may work."""


def suggestion(wrong: str, names: Iterable[str], sure: bool = False) -> str:
    """Return a clause that offers the nearest of `names`, or nothing. With `sure`, only a very near one.

    >>> suggestion("prise", ["price", "site"])
    " (did you mean 'price'?)"
    """
    spellings = {name.strip().casefold(): name for name in names}
    nearest = get_close_matches(wrong.strip().casefold(), list(spellings), n=1, cutoff=0.9 if sure else 0.6)
    return f" (did you mean {spellings[nearest[0]]!r}?)" if nearest else ""
