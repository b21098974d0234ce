"""The approximated functions, against a wider reference."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fusetune

from .ulp import (
    BINARY,
    UNARY,
    arguments,
    both_signs,
    compute,
    samples,
    worst_error,
)

floats = pytest.mark.parametrize("dtype", ["f4", "f8"])


@floats
@pytest.mark.parametrize("op", UNARY + BINARY)
def test_error_is_within_four_ulp(op, dtype):
    error, at = worst_error(op, *arguments(op, dtype, 2500))
    assert error <= 4, at


@pytest.mark.parametrize("op", ["exp", "log", "tanh", "sin", "erf"])
def test_every_float16_is_within_one_ulp(op):
    error, at = worst_error(op, np.arange(1 << 16, dtype="u2").view("f2"))
    assert error <= 1, at


@floats
@pytest.mark.parametrize("exponent", [0, 3, 4, 5, 64, -2, -3, -17, -0.5, 1.5, 2.4])
def test_power_with_a_constant_exponent(exponent, dtype):
    error, at = worst_error("power", samples(dtype, 1000), np.dtype(dtype).type(exponent))
    assert error <= 4, at


@floats
@pytest.mark.parametrize("base", [10, 0.999, 1, -2])
def test_power_with_a_constant_base(base, dtype):
    error, at = worst_error("power", np.dtype(dtype).type(base), samples(dtype, 1000))
    assert error <= 4, at


@floats
@pytest.mark.parametrize("op", ["sin", "cos", "tan"])
def test_arguments_closest_to_a_multiple_of_half_pi(op, dtype):
    multiples = np.arange(1, 200_000) * np.arccos(np.longdouble(0))
    x = multiples.astype(dtype)
    error, at = worst_error(op, both_signs(x[np.argsort(abs(x - multiples) / x)[:2000]]))
    assert error <= 4, at


@floats
def test_sine_and_cosine_reach_one_and_never_pass_it(dtype):
    assert compute("sin", np.array([np.pi / 2], dtype)) == compute("cos", np.zeros(1, dtype)) == 1
    # Every argument reduces to [-π/2, π/2], so these are all the values that come close to 1.
    eps = np.finfo(dtype).eps
    side = int(eps**-0.25) + 1
    fine = np.arange(side, dtype=dtype) * eps
    coarse = np.pi / 2 + np.arange(-side, side, dtype=dtype)[:, None] * (side * eps)
    assert fusetune.compile(lambda a, b: np.sin(a + b).max(), coarse, fine)(coarse, fine) == 1


@floats
@pytest.mark.parametrize("op", ["tanh", "erf", "expit"])
def test_saturating_functions_reach_one_and_never_pass_it(op, dtype):
    values = compute(op, np.r_[np.linspace(3, 40, 200_000), np.inf].astype(dtype))
    assert values[-1] == 1 == values.max()


@floats
def test_results_that_are_whole_numbers_are_exact(dtype):
    n, one = np.arange(11, dtype=dtype), np.ones(1, dtype)
    assert_array_equal(compute("exp2", n), 2**n)
    assert_array_equal(compute("log2", 2**n), n)
    assert_array_equal(compute("log10", 10**n), n)
    assert_array_equal(compute("cbrt", n**3), n)
    assert_array_equal(compute("hypot", 3 * n, 4 * n), 5 * n)
    base, exponent = (each.ravel() for each in np.meshgrid(np.arange(-10, 11), np.arange(8)))
    assert_array_equal(compute("power", base.astype(dtype), exponent.astype(dtype)), base**exponent)
    assert compute("exp", 0 * one) == compute("cosh", 0 * one) == compute("erfc", 0 * one) == 1
    assert 4 * compute("arctan", one) == 2 * compute("arcsin", one) == np.pi * one
