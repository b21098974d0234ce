import contextlib
import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fusetune
from fusetune.compiler.errors import ArgumentError

pytestmark = pytest.mark.filterwarnings("ignore::fusetune.PerformanceWarning")


def grid():
    return np.arange(24, dtype="f4").reshape(4, 6)


def placed(x, offset, step):
    strides = (x.shape[1] * step, step)
    copy = np.ndarray(x.shape, x.dtype, bytearray(x.size * step + offset), offset, strides)
    copy[...] = x
    return copy


LAYOUTS = {
    "columns": np.asfortranarray,
    "reversed": np.flip,
    "every third": lambda x: x[:, ::3],
    "odd strides": lambda x: placed(x, 0, 5),
    "unaligned": lambda x: placed(x, 1, 4),
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "0-d": lambda x: x[1, 1, ...],
    "empty": lambda x: x[:0],
}


def accumulate(x, y):
    x += y
    x *= y
    return x


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_is_read_and_written(jit, layout):
    f, y = jit(accumulate), np.asarray(layout(grid()) + 1).T.copy().T
    for _ in range(2):
        x = layout(grid())
        assert f(x, y) is x
        assert_array_equal(x, accumulate(layout(grid()), y))


def test_a_read_only_array_is_read_but_not_written(jit):
    f, x, fixed = jit(accumulate), grid(), np.broadcast_to(grid(), (4, 6))
    assert_array_equal(f(x, fixed), 2 * grid() ** 2)
    with pytest.raises(ValueError, match="output array is read-only"):
        f(fixed, x)


def test_more_than_two_to_the_31_elements(jit):
    x = np.broadcast_to(np.int8(1), (2**31 + 5,))
    assert jit(lambda x: x.sum(dtype="u4"))(x) == x.size
    untouched = np.zeros(2**31 + 5, "i1")
    untouched[-2] = 7
    assert jit(lambda x: x[-3:] + 1)(untouched).tolist() == [1, 8, 1]


@pytest.mark.parametrize(
    "views",
    [
        lambda a: (a, a),
        lambda a: (a[1:], a[:-1]),
        lambda a: (a, a[::-1]),
        lambda a: (np.lib.stride_tricks.as_strided(a, (3, 6), (4, 4)), np.ones(6, "f4")),
    ],
)
def test_overlapping_arguments_get_numpys_answer(jit, views):
    f, got, wanted = jit(accumulate), grid(), grid()
    f(*(np.zeros_like(each) for each in views(grid())))
    f(*views(got))
    accumulate(*views(wanted))
    assert_array_equal(got, wanted)
    with pytest.raises(ArgumentError, match="memory"):
        fusetune.compile(accumulate, *views(got), schedule=fusetune.Schedule())(*views(got))


def test_a_write_that_is_undone_shows_through_an_alias(jit):
    def nudged(x, y):
        saved = x.copy()
        x += 1
        result = y * 2
        x[...] = saved
        return result

    assert_array_equal(jit(nudged)(x := grid(), x), 2 * grid() + 2)


@pytest.mark.filterwarnings("error")
def test_views_that_only_interleave_are_compiled(jit):
    got, wanted = grid(), grid()
    jit(accumulate)(got[:, ::2], got[:, 1::2])
    accumulate(wanted[:, ::2], wanted[:, 1::2])
    assert_array_equal(got, wanted)


def test_no_array_waits_for_the_collector(jit):
    def f(x):
        with contextlib.suppress(IndexError):
            x[np.array([99])]
        return np.sort(x * 2) + 1

    f = jit(f)
    gc.disable()
    try:
        for _ in range(2):
            x = grid()
            watchers = weakref.ref(x), weakref.ref(f(x))
            del x
            assert [each() for each in watchers] == [None, None]
    finally:
        gc.enable()
