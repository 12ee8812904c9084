import time

import numpy as np
import pytest

from consumers.evaluator.promotion import ChallengerTest
from stream_learner.config.service import Promotion
from stream_learner.store.history import CheckpointRef
from stream_learner.store.overrides import Overrides

WINDOW = 2000


def winners(levels, overrides=None, noise=0.05):
    """After each window, in which each model's loss has that level."""
    test, random, found = ChallengerTest(["main", "second", "third"], Promotion(), WINDOW), np.random.default_rng(0), []
    for level in levels:
        test.add(random.exponential(size=(WINDOW, 1)) * level + random.normal(0, noise, (WINDOW, 3)))
        found.append(test.winner(overrides or Overrides()))
    return found


def test_the_best_challenger_wins_after_three_windows():
    assert winners([[1, 0.9, 0.8]] * 3) == [None, None, "third"]
    assert winners([[1, 0.9, 0.8]] * 3, Overrides("third")) == [None] * 3
    assert winners([[0.7, 0.9, 0.8]] * 3, Overrides("third"))[-1] == "main"


@pytest.mark.parametrize(
    "case",
    [
        {"levels": [[1, 0.99, 1]] * 20},
        {"levels": [[1, 1, 1]] * 200, "noise": 3},
        {"levels": [[1, 0.5, 1], [1, 0.5, 1], [1, 1.1, 1]] * 5},
        {"levels": [[1, 0.5, 1]] * 5, "overrides": Overrides("main", time.time())},
        {"levels": [[1, 0.5, 1]] * 5, "overrides": Overrides(pin=CheckpointRef("", 1, 1, 0))},
    ],
    ids=["within the margin", "by chance", "now and then", "just after a promotion", "while pinned"],
)
def test_a_challenger_is_not_promoted(case):
    assert not any(winners(**case))
