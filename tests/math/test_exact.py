"""The instructions that must agree with NumPy to the bit."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fusetune
from fusetune.compiler.backend.math import expand
from fusetune.compiler.errors import CheckError
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.ops import evaluate
from fusetune.compiler.ir.scalar import BodyBuilder, apply

from .ulp import all_pairs, both_signs, compute, neighbours, sample_pairs, samples, special_values

INTEGERS = ["i1", "u1", "i2", "i4", "u4", "i8", "u8"]
FLOATS = ["f2", "f4", "f8"]


def assert_agrees(op, *args, signed_zeros=True):
    got = compute(op, *args)
    with np.errstate(all="ignore"):
        want = evaluate(op, DType.of(got.dtype), args)
    assert_array_equal(got, want, op)
    if signed_zeros:
        assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[got == 0]), op)


def integer_samples(dtype):
    info, rng = np.iinfo(dtype), np.random.default_rng(0)
    edges = [info.min, info.min + 1, info.max - 1, info.max, info.bits - 1, info.bits, 65]
    random = np.frombuffer(rng.bytes(8 * info.bits), dtype)
    shortened = random >> rng.integers(0, info.bits, len(random), dtype)
    return np.concatenate([np.array(edges, dtype), np.arange(-7, 13).astype(dtype), shortened])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_functions(dtype):
    x = integer_samples(dtype)
    for op in ["sign", "bitwise_count"]:
        assert_agrees(op, x)
    with np.errstate(all="ignore"):  # one by one, as on Arm NumPy's vector loop differs for 1 / 0
        assert_array_equal(compute("reciprocal", x), [np.reciprocal(each) for each in x])
    for op in ["floor_divide", "remainder", "fmod", "quotient", "left_shift", "right_shift"]:
        assert_agrees(op, *all_pairs(x))


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "u8"])
@pytest.mark.exhaustive
def test_integer_functions_that_take_a_step_for_each_bit(dtype):
    a, b = all_pairs(integer_samples(dtype))
    assert_agrees("gcd", a, b)
    assert_agrees("lcm", a, b)
    assert_agrees("power", a[b >= 0], b[b >= 0])


@pytest.mark.parametrize("constant", [0, -1, 7, -7, 8, 32])
def test_integer_functions_of_a_constant(constant):
    for op in ["floor_divide", "remainder", "left_shift", "right_shift"]:
        assert_agrees(op, integer_samples("i4"), np.int32(constant))
    assert_agrees("power", integer_samples("i4"), np.int32(abs(constant)))


def test_a_negative_integer_power_is_an_error():
    with pytest.raises(CheckError, match="negative integer powers"):
        compute("power", np.array([2, 3], "i2"), np.array([2, -1], "i2"))


def test_arithmetic_on_booleans():
    a, b = all_pairs(np.array([False, True]))
    for op in ["add", "multiply", "maximum", "minimum", "fmax", "fmin"]:
        assert_agrees(op, a, b)
    for op in ["absolute", "floor", "isnan", "isfinite"]:
        assert_agrees(op, a)


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_functions_of_one_argument(dtype):
    ops = "isnan isinf isfinite signbit sign spacing frexp_mantissa frexp_exponent"
    for op in ops.split():
        assert_agrees(op, samples(dtype, 300))


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_functions_of_two_arguments(dtype):
    a, b = sample_pairs(dtype, 300)
    ops = "fmod remainder floor_divide heaviside nextafter maximum_signed_zero minimum_signed_zero"
    for op in ops.split():
        assert_agrees(op, a, b)
    for op in ["fmax", "fmin"]:  # which zero NumPy picks depends on its place in the array
        assert_agrees(op, a, b, signed_zeros=False)
    assert_agrees("ldexp", a[~np.isnan(b)], np.rint(b[~np.isnan(b)]))


@pytest.mark.parametrize("constant", [None, 0.0, -0.0, 1.5, np.nan])
def test_extremes_prefer_nan_and_then_the_second_argument(constant):
    x = special_values("f4")
    pairs = [all_pairs(x)] if constant is None else [(x, c := np.float32(constant)), (c, x)]
    for a, b in pairs:
        for op, first_wins in [("maximum", a > b), ("minimum", a < b)]:
            want = np.where(first_wins | np.isnan(a), a, b)
            assert list(map(str, compute(op, a, b))) == list(map(str, want))
        assert_agrees("maximum_signed_zero", a, b)
        assert_agrees("fmin", a, b, signed_zeros=False)


def test_float16_rounds_after_each_instruction():
    a, b = sample_pairs("f2", 300)
    for op in ["add", "divide", "less", "copysign"]:
        assert_agrees(op, a, b)
    assert_agrees("multiply", a, np.float16(0.1))
    assert_agrees("fma", a, b, a[::-1].copy())


def test_float64_rounds_once_to_float16():
    halves = np.arange(0x7C01, dtype="u2").view("f2").astype("f8")
    ties = np.r_[(halves[:-2] + halves[1:-1]) / 2, 65520]
    x = np.concatenate([both_signs(neighbours(ties, 1)), samples("f8", 300)])
    with np.errstate(over="ignore"):
        assert_array_equal(fusetune.compile(lambda x: x.astype("f2"), x)(x), x.astype("f2"))


def test_a_constant_half_power_is_a_square_root():
    x = special_values("f8")
    with np.errstate(invalid="ignore"):
        assert list(map(str, compute("power", x, np.float64(0.5)))) == list(map(str, np.sqrt(x)))


def expanded(build, dtype=DType.F32):
    builder = BodyBuilder()
    return expand(builder.finish([build(builder.input(0, dtype))]))


def test_expansion_ends_in_primitives():
    body = expanded(lambda x: apply("logaddexp", apply("tan", x), apply("erfc", x)), DType.F16)
    assert expand(body) == body
    assert not body.uses("logaddexp", "tan", "erfc", "left_shift", "right_shift")
    assert not expanded(lambda x: apply("gcd", x, x), DType.I8).uses("gcd")
    assert not expanded(lambda x: apply("frexp_mantissa", x)).uses("frexp_mantissa")


@pytest.mark.parametrize(
    ("build", "dtype", "ops"),
    [
        (lambda x: x << 3, DType.I32, ["raw_left_shift"]),
        (lambda x: apply("floor_divide", x, 8), DType.I64, ["raw_right_shift"]),
        (lambda x: apply("power", x, 3), DType.F64, ["multiply", "multiply"]),
        (lambda x: apply("maximum", x, 1), DType.F32, ["greater", "select"]),
    ],
)
def test_constants_select_cheaper_forms(build, dtype, ops):
    emitted = [each.op for each in expanded(build, dtype).instructions if each.args]
    assert emitted == ops
