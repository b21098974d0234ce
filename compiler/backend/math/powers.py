"""Powers and roots of floats."""

import math
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from typing import TypeVar

from fusetune.compiler.backend.math import coefficients
from fusetune.compiler.backend.math.exponential import precise_exp
from fusetune.compiler.backend.math.floats import (
    at_least,
    at_most,
    bits,
    fma,
    format_of,
    pieces,
    polynomial,
    power_of_two,
    split_exponent,
    sqrt,
    with_sign_of,
)
from fusetune.compiler.backend.math.logarithm import SQRT_HALF, extended_log
from fusetune.compiler.ir.scalar import Scalar, apply, select

Factor = TypeVar("Factor")

# The whole exponents for which plain products round at most three times, and those for which
# products that carry their rounding errors along are still cheaper than exp and log.
PLAIN_EXPONENTS = range(-2, 5)
LARGEST_MULTIPLIED_EXPONENT = 64


def repeated(multiply: Callable[[Factor, Factor], Factor], base: Factor, count: int) -> Factor:
    """The product of `count` >= 1 equal factors, by squaring."""
    total = base
    for digit in f"{count:b}"[1:]:
        total = multiply(total, total)
        if digit == "1":
            total = multiply(total, base)
    return total


def _extended_product(a: tuple[Scalar, Scalar], b: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
    high = a[0] * b[0]
    return high, fma(a[0], b[1], fma(a[1], b[0], fma(a[0], b[0], -high)))


def _whole_power(x: Scalar, exponent: int) -> Scalar:
    if exponent == 0:
        return x.like(1)
    base = x if exponent > 0 else 1 / x
    if exponent in PLAIN_EXPONENTS:
        return repeated(Scalar.__mul__, base, abs(exponent))
    lost = x.like(0) if exponent > 0 else fma(-base, x, 1) * base
    high, low = repeated(_extended_product, (base, lost), abs(exponent))
    return select(abs(low) < abs(high), high + low, high)  # zero and infinity need no correction


def _exp_of_product(y: Scalar, log_high: Scalar, log_low: Scalar) -> Scalar:
    high = y * log_high
    return precise_exp(high, fma(y, log_low, fma(y, log_high, -high)))


def _general_power(x: Scalar, y: Scalar) -> Scalar:
    size = select(abs(x).equals(1) | y.equals(0), 1, _exp_of_product(y, *extended_log(abs(x))))
    whole = apply("trunc", y).equals(y)
    odd = whole & apply("trunc", y * 0.5).differs(y * 0.5)
    undefined = ((x < 0) & (x > -math.inf)) & ~whole
    return select(undefined, math.nan, select(odd, with_sign_of(x, size), size))


def power(x: Scalar, y: Scalar) -> Scalar:
    base, exponent = x.constant, y.constant
    if exponent is not None:
        if abs(exponent) <= LARGEST_MULTIPLIED_EXPONENT and exponent == int(exponent):
            return _whole_power(x, int(exponent))
        if exponent == 0.5:  # as NumPy does for a scalar exponent, though pow(-inf, 0.5) is inf
            return sqrt(x)
        if exponent in (-0.5, 1.5):
            root = abs(sqrt(select(x.equals(-math.inf), math.inf, x)))
            return 1 / root if exponent < 0 else abs(x) * root
    if base is not None and 0 < base < math.inf and base != 1:
        logarithm = Fraction(Decimal(float(base)).ln(Context(prec=40)))
        return _exp_of_product(y, *map(y.like, pieces(logarithm, y.dtype)))
    return _general_power(x, y)


def cbrt(x: Scalar) -> Scalar:
    form, a = format_of(x.dtype), abs(x)
    m, exponent = split_exponent(a, SQRT_HALF)
    rounder = form.rounder + form.bias
    third = fma(exponent, 1 / 3, rounder)
    rest = fma(third - rounder, -3, exponent)  # -1, 0 or 1
    up, down = 2 ** (1 / 3), 2 ** (-1 / 3)
    root_of_rest = polynomial(rest, [1, (up - down) / 2, (up + down) / 2 - 1])
    guess = polynomial(m, coefficients.CBRT[x.dtype]) * root_of_rest
    square = guess * guess
    root = guess - fma(square, guess, -(m * power_of_two(rest + rounder))) / (3 * square)  # Newton
    return select((a > 0) & (a < math.inf), with_sign_of(x, root * power_of_two(third)), x)


def hypot(x: Scalar, y: Scalar) -> Scalar:
    dtype, form = x.dtype, format_of(x.dtype)
    a, b = abs(x), abs(y)
    # A power of two near the larger side, in whose units the squares stay in range.
    larger = at_most(at_least(at_least(a, b), form.smallest_normal), 1 / form.smallest_normal)
    unit = bits(larger) & dtype.to_bits(math.inf)
    inverse = (2 * dtype.to_bits(1) - unit).bitcast(dtype)
    u, v = a * inverse, b * inverse
    length = sqrt(fma(u, u, v * v)) * unit.bitcast(dtype)
    return select(a.equals(math.inf) | b.equals(math.inf), math.inf, length)
