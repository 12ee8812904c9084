import numba
import numpy as np
import pytest

from stream_learner.metrics import adwin


@numba.njit(error_model="numpy")
def feed(window, values):
    changes = np.array([adwin.update(window, value, 0.002, 0.0) for value in values])
    return changes, adwin.width(window), adwin.mean(window)


def test_a_steady_stream_is_kept_whole():
    values = (np.random.default_rng(0).random(200_001) < 0.2).astype(float)
    changes, width, mean = feed(np.zeros(adwin.SIZE), values)
    assert (changes.any(), width, mean) == (False, len(values), pytest.approx(values.mean()))


@pytest.mark.parametrize("after", [0.05, 0.4])
def test_a_change_is_found_soon_with_its_direction_and_the_past_is_dropped(after):
    values = (np.random.default_rng(1).random(55_000) < np.repeat([0.2, after], [50_000, 5000])).astype(float)
    changes, width, mean = feed(np.zeros(adwin.SIZE), values)
    first = np.flatnonzero(changes)[0]
    assert 50_000 < first < 50_500
    assert np.sign(changes[first]) == np.sign(after - 0.2)
    assert (width, mean) == (pytest.approx(5000, abs=300), pytest.approx(after, abs=0.02))


def test_a_full_window_drops_its_oldest_values():
    changes, width, mean = feed(np.zeros(adwin.SIZE), np.full(12_000_000, 0.5))
    assert (changes.any(), mean) == (False, 0.5)
    assert 4e6 < width < 9e6


def test_any_finite_content_stays_within_the_window():
    random = np.random.default_rng(2)
    for _ in range(300):
        memory = np.full(3 * adwin.SIZE, 7.0)
        window = memory[adwin.SIZE : -adwin.SIZE]
        window[:] = random.choice([-1e300, -3, 0, 0.5, 32, 63, 64, 1e300], adwin.SIZE)
        feed(window, random.random(300))
        assert (np.delete(memory, np.s_[adwin.SIZE : -adwin.SIZE]) == 7).all()
