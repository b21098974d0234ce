"""Small inputs of the kinds that other fusing compilers have got wrong, under every tail."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from support.random_programs import quietly

import fusetune
from fusetune.compiler.schedule import TAILS


def cycle(values, dtype="f4", length=67):
    """The length covers both the vector body and the tail."""
    return np.resize(np.array(values, dtype), length)


def shifted_softmax(x):
    scaled = x * np.float32(1e10 / 3)
    e = np.exp(scaled - scaled.max())
    return e / e.sum()


def update_in_place(x):
    x[1:] = x[:-1] * 2 + x[1:]
    return x


def field(values):
    packed = np.zeros(len(values), f"i1,{values.dtype}")
    packed["f1"] = values
    return packed["f1"]


CASES = {
    "index values survive reshape and transpose": (
        lambda x: (np.arange(6) * x).reshape(2, 3).T + np.arange(2),
        np.full(6, 10),
    ),
    "padding is neutral for max": (lambda x: x.max(), cycle([-3, -5], length=13)),
    "padding is neutral for product": (lambda x: x.prod(), cycle([2], length=5)),
    "unused lanes do not trap": (
        lambda a, b, c: a // (b - c),
        *(cycle([v], "i4", 7) for v in (9, 5, 3)),
    ),
    "an empty loop runs no body": (lambda x: (x + 1).sum(), np.zeros(0, "i8")),
    "a tail stays inside its row": (lambda x: x.sum(1), np.ones((3, 5, 19), "f4")),
    "max sees NaN in the tail": (lambda x: x.max(), cycle([4] * 16 + [nan], length=17)),
    "maximum sees NaN on either side": (np.maximum, cycle([2, nan, 1]), cycle([nan, 2, 3])),
    "a product used twice is rounded once": (shifted_softmax, cycle([3, 7])),
    "integer division never traps": (
        lambda a, b: (a // b, a % b),
        cycle([7, -(2**31), -7], "i4"),
        cycle([0, -1, 2], "i4"),
    ),
    "float remainder is exact": (
        lambda a, b: a % b,
        cycle([2.0**70, 2.5, -1], "f8"),
        cycle([7, inf, 3], "f8"),
    ),
    "a long sum does not drift": (lambda x: x.sum(), np.full(10**7, 0.1, "f4")),
    "tanh at the extremes": (np.tanh, cycle([nan, 100, -100, 1e-20, inf])),
    "power of a negative base": (lambda a, b: a**b, cycle([-2]), cycle([5, 4, 0.5])),
    "reducing an empty axis": (lambda x: (x.sum(0), x.sum(1)), np.ones((0, 3))),
    "a reversed view": (lambda x: x + 1, np.arange(99.0)[::-3]),
    "a field of a packed record": (np.sqrt, field(np.arange(19.0) ** 2)),
    "a write that overlaps its reads": (update_in_place, np.arange(1.0, 68)),
    "a thousand operands": (
        lambda *arrays: sum(arrays[1:], arrays[0]),
        *(np.full(9, k, "f8") for k in range(1000)),
    ),
    "Python scalars are weak": (lambda x: (x + 0.5, x + np.float64(0.5)), cycle([1])),
}

under_every_tail = pytest.mark.parametrize("tail", TAILS)


def compiled(function, args, tail, tiles):
    knobs = {"tile_sizes": tiles, "tile_tail": tail} if tiles else {}
    return fusetune.compile(function, *args, schedule=fusetune.Schedule(tail=tail, **knobs))


def check(function, args, kernel):
    def outcome(run):
        copies = [each.copy() if function is update_in_place else each for each in args]
        results = quietly(run, *copies)
        return map(np.asarray, [*(results if isinstance(results, tuple) else [results]), copies[0]])

    for got, want in zip(outcome(kernel), outcome(function), strict=True):
        if want.dtype.kind != "f":
            assert_array_equal(got, want, strict=True)
            continue
        assert_allclose(got, want, rtol=16 * np.finfo(want.dtype).eps, strict=True)
        assert_array_equal(np.signbit(got)[want == 0], np.signbit(want)[want == 0], "sign of zero")


@under_every_tail
@pytest.mark.parametrize("name", CASES)
@pytest.mark.one_in(3)
def test_edge_case(name, tail):
    function, *args = CASES[name]
    is_slow = len(args) > 100  # and its 9 elements would make just one tile
    for tiles in [None] if is_slow else [None, (12, 2, 4)]:
        check(function, args, compiled(function, args, tail, tiles))


def check_kind(function, args, tail):
    for tiles in (None, (5, 8)):
        check(function, args, compiled(function, args, tail, tiles))


@under_every_tail
@pytest.mark.parametrize("dtype", ["f4", "i1"])
def test_what_lies_beyond_the_end_changes_no_reduction(dtype, tail):
    """Row by row, zero or one would change some reduction, before or after the producer."""

    def function(x):
        folds = np.max, np.min, np.prod, np.sum, np.all, np.argmax
        return (*(fold(x, 1) for fold in folds), (3 - x).max(1), (x + 5).min(1), (x == 0).any(1))

    x = np.stack([cycle(row, dtype, 13) for row in ([-3, -2], [2, 4], [4, 5], [-1, -4])])
    check_kind(function, [x], tail)


@under_every_tail
def test_a_nan_counts_at_every_position(tail):
    def function(x):
        return x.max(1), x.min(1), x.argmax(1), np.fmax.reduce(x, 1), x.max(0), x.sum(1)

    check_kind(function, [np.where(np.eye(19), nan, cycle([4, -1, 2], length=19))], tail)


@under_every_tail
def test_unused_lanes_fail_no_check(tail):
    def function(i, table):
        return table[i - 7], i ** (i - 7), (i // (i - 6)).sum()

    check_kind(function, [cycle([7, 8, 9], "i4", 13), np.arange(3.0)], tail)


@under_every_tail
def test_the_sign_of_zero_is_kept(tail):
    def function(x, y):
        kept = -x, x + 0, x - 0, 0 - x, x * 0, x * -1, x / 3, x + y, x - y, x * y + x, x * y - y
        moved = np.where(x < 1, x, y), np.pad(x, 1, constant_values=-0.0), x.astype("f2")
        functions = np.sqrt, np.sin, np.tanh, np.expm1, np.log1p, np.rint, np.ceil, np.abs, np.sign
        return *kept, *moved, *(each(x) for each in functions), x % y, x // y, np.round(x, 1)

    x, y = np.meshgrid(*[np.array([0.0, -0.0, -0.25, 2], "f4")] * 2)
    check_kind(function, [cycle(x, length=19), cycle(y, length=19)], tail)


@under_every_tail
def test_reductions_of_zeros_have_numpys_sign(tail):
    def function(x):
        return x.sum(1), x.prod(1), x.mean(1), x.cumsum(1), x.cumprod(1), x.max(1), x @ abs(x[0])

    x = np.stack([cycle(row, length=13) for row in ([-0.0], [0.0], [-0.0, -1])])
    check_kind(function, [x], tail)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_product_that_is_used_twice_cancels_exactly(dtype):
    def function(x, y):
        product = x * y
        return product - product.max(), product - product[::-1], (product - np.copy(product)).sum()

    args = [cycle([1e10 / 3], dtype), cycle([7.1], dtype)]
    for placement in ("inline", "tile", "materialise"):
        schedule = fusetune.Schedule(edges={"*": placement})
        check(function, args, fusetune.compile(function, *args, schedule=schedule))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_logaddexp_of_equal_terms_is_exact(dtype):
    def function(x):
        return np.logaddexp2(x, x), np.logaddexp(x, x)

    x = cycle([-1, 0, 3, -np.log(2), inf, -inf, nan], dtype)
    for got, want in zip(fusetune.compile(function, x)(x), quietly(function, x), strict=True):
        assert_array_equal(got, want)
