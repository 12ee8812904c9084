"""Carrying declared state to another layout, against a reference that names every position."""

import itertools
import tracemalloc

import numpy as np
import pytest

from stream_learner.core.axes import Concat, Grid, Slots, align, length
from stream_learner.core.state import DeclaredState, copy_state


def names(axis):
    match axis:
        case Concat():
            return [(index, name) for index, part in enumerate(axis.parts) for name in names(part)]
        case Grid():
            return list(itertools.product(*map(names, axis.parts)))
    return list(axis if isinstance(axis, tuple) else range(axis))


def rows_axis(fields, classes):
    return Concat(2, Grid(classes, Concat(1, Grid(fields, 3))), fields)


@pytest.mark.parametrize(("fields", "classes"), [("abc", 3), ("cxa", 5), ("b", 1), ("", 2), ("xy", 0)])
def test_positions_pair_where_they_stand_for_the_same_thing(fields, classes):
    new, old = rows_axis(tuple(fields), classes), rows_axis(tuple("abc"), 3)
    expected = {(index, names(old).index(name)) for index, name in enumerate(names(new)) if name in names(old)}
    assert set(zip(*align(new, old), strict=True)) == expected
    assert length(new) == len(names(new))


def test_padding_pairs_with_nothing():
    assert np.array(align(("a", None, None), (None, "a"))).tolist() == [[0], [1]]


def hashed(slots, namespaces=("site",), spill=0):
    state = DeclaredState()
    state.table("table", Slots(slots, namespaces, spill), 1)
    return state


def test_more_slots_repeat_the_old_ones_and_of_two_rows_the_later_stays():
    old, new = hashed(2, spill=1), hashed(4, spill=1)
    old["table"].rows[:, 0], old["table"].stamps[:], old["table"].clock[0] = [10, 11, 12], [5, 0, 7], 7
    assert new.carry_over(old)
    assert new["table"].rows[:, 0].tolist() == [10, 0, 12, 0, 12]
    assert new["table"].stamps.tolist() == [5, 0, 7, 0, 7]
    assert new["table"].clock.tolist() == [7, 7, 2]


def test_fewer_slots_are_refused_unless_no_namespace_is_left():
    old, other = hashed(4), hashed(2, ("query",))
    old["table"].set_cells(1, 0, 3.0)
    assert not hashed(2).carry_over(old)
    assert other.carry_over(old)
    assert not other["table"].rows.any()


def test_rows_that_were_never_written_cost_little_memory():
    old, new = hashed(2**18), hashed(2**20)
    old["table"].set_cells(1, 0, 3.0)
    tracemalloc.start()
    new.carry_over(old)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert new["table"].rows.sum() == 12
    assert peak < 2**20


def test_a_copy_undoes_the_rows_that_only_the_target_changed():
    source, target = hashed(4), hashed(4)
    source["table"].set_cells(1, 0, 3.0)
    target["table"].set_cells(2, 0, 5.0)
    copy_state(source, target)
    assert all(map(np.array_equal, source["table"], target["table"]))


def test_a_shape_is_not_taken_for_an_axis_of_names():
    with pytest.raises(TypeError, match="each axis as its own argument"):
        DeclaredState().zeros("sums", (3, 5))
