import math
import tracemalloc
from functools import partial

import numpy as np
import pytest
from ir.sketch import build, d0, d1, d2, finish, matmul, pointwise, take, uniform
from numpy.testing import assert_allclose, assert_array_equal

from fusetune.compiler.errors import ArgumentError, CheckError
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.builder import ProgramBuilder
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.scalar import apply, select
from fusetune.compiler.ir.structured import IN_ORDER, Operand
from fusetune.compiler.oracle import generic
from fusetune.compiler.oracle.interpreter import interpret
from fusetune.compiler.oracle.samples import sample_arguments

INTEGERS = np.random.default_rng(0).integers(-9, 10, (5, 6, 7))


def run(function, *arrays):
    return interpret(build(function, *arrays), arrays)


def checked(x):
    return x.builder.emit("check", x.dtype, x > 0, x, attribute="x must be positive")


@pytest.fixture(params=["whole", "in pieces"])
def boxes(request, monkeypatch):
    if request.param == "in pieces":
        monkeypatch.setattr(generic, "_SMALL_GRID", 8)
        monkeypatch.setattr(generic, "_LARGE_GRID", 16)


@pytest.mark.parametrize(
    "indices",
    [
        lambda i, j: (4 - j, 2 * i, i + j),
        lambda i, j: (i, i, 3),
        lambda i, j: (i * j % 5, (i + j) // 2, ix.minimum(3 * j, 6)),
    ],
)
def test_maps(boxes, indices):
    x = INTEGERS[::-1]
    (got,) = run(lambda b, x: b.view(x, (3, 4), indices(d0, d1)), x)
    assert got.tolist() == [[x[indices(i, j)] for j in range(4)] for i in range(3)]


@pytest.mark.parametrize("axes", [(), (1,), (0, 2), (0, 1, 2)])
@pytest.mark.parametrize("combiner", ["add", "multiply", "minimum", "bitwise_and", "bitwise_xor"])
def test_reductions(boxes, combiner, axes):
    x = (INTEGERS * 9 | 1).astype("i1")
    (got,) = run(lambda b, x: b.reduce(combiner, x, axes, keepdims=True), x)
    assert_array_equal(got, getattr(np, combiner).reduce(x, axes, "i1", keepdims=True), strict=True)


def test_contraction_with_a_window_and_a_transposed_result(boxes):
    def convolve(b, x, w):
        inputs = [Operand(x, (d0, d1 + d2)), Operand(w, (d0, d2))]
        return b.generic((6, 5, 3), inputs, [((d1, d0), "add")], lambda _, x, w: -x * w, [2])

    x, w = INTEGERS[0], INTEGERS[1, :, :3]
    assert_array_equal(run(convolve, x, w)[0].T, list(map(np.correlate, -x, w)))
    assert_array_equal(run(matmul, x, INTEGERS[2].T)[0], x @ INTEGERS[2].T)


def test_scan_beside_a_total_and_a_plain_result(boxes):
    def three(b, x):
        outputs = [((d0, d1), "add"), ((d1,), "maximum"), ((d1, d0), None)]
        return b.generic(x.shape, [Operand(x, (d0, d1))], outputs, lambda _, x: (x, x, -x), [0])

    x = uniform(9, 5)
    for got, wanted in zip(run(three, x), (x.cumsum(0), x.max(0), -x.T), strict=True):
        assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("shape", [(6, 7), (1, 900), (3, 1)])
def test_in_order(boxes, shape):
    def body(scalars, x):
        best = scalars.emit("carried", x.dtype, attribute=0)
        position = scalars.emit("carried", DType.I64, attribute=1)
        wins = scalars.nonnegative(-d1) | (x > best)
        return select(wins, x, best), select(wins, scalars.index(d1), position), x

    x = uniform(*shape)
    outputs = [((d0, d1), IN_ORDER), ((d0,), IN_ORDER), ((d0,), "minimum")]
    got = run(lambda b, x: b.generic(shape, [Operand(x, (d0, d1))], outputs, body, [1]), x)
    for each, wanted in zip(got, (np.maximum.accumulate(x, 1), x.argmax(1), x.min(1)), strict=True):
        assert_array_equal(each, wanted, strict=True)


@pytest.mark.parametrize("rows", [0, 1, 4])
def test_symbols_and_empty_shapes(rows):
    b = ProgramBuilder()
    n = b.symbol(9)
    x = b.argument(DType.F32, (n, 3))
    count = b.elementwise((), [], lambda scalars: scalars.index(3 * n))
    program = finish(b, [b.reduce("maximum", x, [0]), b.reshape(x, (3 * n,)), count])
    array = uniform(rows, 3)
    wanted = array.max(0, initial=-np.inf), array.ravel(), np.array(3 * rows)
    for got, each in zip(interpret(program, [array]), wanted, strict=True):
        assert_array_equal(got, each, strict=True)
        assert not np.shares_memory(got, array)


def test_gather_and_check():
    table = uniform(4)
    assert_array_equal(run(take, table, np.array([3, 0, 3]))[0], table[[3, 0, 3]])
    for index in (-1, 4):
        with pytest.raises(CheckError, match=f"index {index} is out of range"):
            run(take, table, np.array([0, index]))
    with pytest.raises(CheckError, match="x must be positive"):
        interpret(pointwise(checked, table), [-abs(table)])


@pytest.mark.parametrize(
    ("name", "dtype", "args", "wanted"),
    [
        ("quotient", "i1", [[-7, 7, 7, -128], [2, -2, 0, -1]], [-3, -3, 0, -128]),
        ("power", "i4", [[2, 2, -1, -1], [3, -1, -3, -2]], [8, 0, -1, 1]),
        ("maximum_signed_zero", "f4", [[0.0, -0.0, -3], [-0.0, 0.0, -2]], [0.0, 0.0, -2]),
        ("minimum_signed_zero", "f4", [[0.0, -0.0, 3], [-0.0, 0.0, 2]], [-0.0, -0.0, 2]),
        ("frexp_mantissa", "f4", [[12, -0.0, 2.0**-149]], [0.75, -0.0, 0.5]),
        ("frexp_exponent", "f4", [[12, 0, 2.0**-149]], [4, 0, -148]),
        ("ldexp", "f8", [[3, 1, 1], [2, 1e30, -1074]], [12, math.inf, 5e-324]),
        ("erfc", "f8", [[0, 20]], [1, math.erfc(20)]),
        ("expit", "f4", [[0, -200, 200]], [0.5, 0, 1]),
        ("fma", "f8", [[1 + 2**-52, 1e308], [1 - 2**-52, 2], [-1, -1e308]], [-(2**-104), 1e308]),
        # Rounding to f64 first would make this a tie, which then goes the wrong way.
        ("fma", "f4", [[1 + 2**-12], [1 + 2**-12], [2**-80]], [1 + 2**-11 + 2**-23]),
    ],
)
def test_instructions_that_are_no_ufunc(name, dtype, args, wanted):
    arrays = [np.array(each, dtype) for each in args]
    (got,) = interpret(pointwise(partial(apply, name), *arrays), arrays)
    assert repr(got.tolist()) == repr(np.array(wanted, dtype).tolist())


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_long_sums_do_not_drift(dtype):
    x = np.full((100_000, 2), 0.1, dtype)
    sums = run(lambda b, x, w: [b.reduce("add", x, [0]), matmul(b, w, x)], x, np.ones_like(x.T))
    for total in sums:
        assert_allclose(total, float(x[0, 0]) * len(x), rtol=10 * np.finfo(dtype).eps)


@pytest.mark.parametrize("term", [lambda _, x, y: x * y, lambda _, x, y: abs(x - y)])
def test_large_iteration_spaces_are_never_held(term):
    x = uniform(200, 200)
    inputs = (d0, d2), (d1, d2)
    program = build(
        lambda b, x: b.generic(
            (200,) * 3, [Operand(x, each) for each in inputs], [((d0, d1), "add")], term, [2]
        ),
        x,
    )
    tracemalloc.start()
    interpret(program, [x])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20 * x.nbytes


@pytest.mark.parametrize(
    "function",
    [
        checked,
        partial(apply, "log"),
        partial(apply, "arccosh"),
        lambda x: apply("log", x - x * x),
    ],
)
def test_samples_lie_in_the_domain(function):
    program = pointwise(function, uniform(99))
    (x,) = sample_arguments(program)
    assert np.isfinite(interpret(program, [x])).all()
    assert len(set(x)) > 90


def test_sample_indices_cover_their_table():
    table, indices = sample_arguments(build(take, uniform(20), np.zeros(500, "i8")))
    assert set(indices) == set(range(20))
    assert table.min() < 0 < table.max()


def test_samples_follow_sizes_and_strides_and_repeat():
    b = ProgramBuilder()
    n = b.symbol(5)
    program = finish(b, [b.argument(DType.I16, (n, 3), (-1, 2 * n))])
    (x,) = sample_arguments(program, {"n0": 4})
    assert (x.shape, x.strides, x.dtype) == ((4, 3), (-2, 16), "i2")
    first, again = (sample_arguments(program)[0].tolist() for _ in range(2))
    assert first == again
    assert len(first) == 5


def test_samples_that_cannot_be_found():
    assert sample_arguments(pointwise(lambda x: x / 0, uniform(3)))[0].shape == (3,)
    with pytest.raises(ArgumentError, match=r"needs example arrays.*x must be positive"):
        sample_arguments(pointwise(lambda x: checked(x - 1000), uniform(3)))
