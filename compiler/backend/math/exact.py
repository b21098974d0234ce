"""The functions of floats that need no approximation."""

import math
from collections.abc import Callable
from functools import partial

from fusetune.compiler.backend.math.floats import (
    at_least,
    at_most,
    bits,
    copysign,
    fma,
    format_of,
    is_nan,
    or_libm,
    power_of_two,
    split_exponent,
)
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.scalar import Scalar, apply, select

Bound = Callable[[Scalar, Scalar], Scalar]  # `at_least` or `at_most`


def _is_number(x: Scalar) -> bool:
    return x.constant is not None and not math.isnan(x.constant)


def _extreme(bound: Bound, a: Scalar, b: Scalar) -> Scalar:
    """NaN wins, and of two zeros the second."""
    if _is_number(a):
        return bound(b, a)
    if _is_number(b):
        return (
            select(a <= b if bound is at_least else a >= b, b, a)
            if b.constant == 0
            else bound(a, b)
        )
    return select(is_nan(a), a, bound(b, a))


def _extreme_number(bound: Bound, a: Scalar, b: Scalar) -> Scalar:
    """NaN loses."""
    if _is_number(a):
        a, b = b, a
    return bound(b, a) if _is_number(b) else select(is_nan(b), a, bound(b, a))


def _extreme_signed_zero(bound: Bound, a: Scalar, b: Scalar) -> Scalar:
    merged = bits(a) & bits(b) if bound is at_least else bits(a) | bits(b)
    for number, other in ((a, b), (b, a)):
        if _is_number(number):
            loses_ties = (math.copysign(1, number.constant) < 0) == (bound is at_least)
            return _extreme(bound, *((number, other) if loses_ties else (other, number)))
    return select(a.equals(b), merged.bitcast(a.dtype), _extreme(bound, a, b))


def fmod(a: Scalar, b: Scalar) -> Scalar:
    dividend, divisor = abs(a), abs(b)
    # While it fits the fraction, the quotient is right or one too large, and the rest is exact.
    quotient = apply("trunc", dividend / divisor)
    rest = fma(-quotient, divisor, dividend)
    rest = select(dividend < divisor, dividend, select(rest < 0, rest + divisor, rest))
    too_large = quotient >= 2.0 ** (format_of(a.dtype).fraction_bits + 1)
    return or_libm(
        "fmod", too_large & (dividend < math.inf) & (divisor > 0), copysign(rest, a), a, b
    )


def _has_other_sign(rest: Scalar, b: Scalar) -> Scalar:
    return rest.differs(0) & ((rest < 0) ^ (b < 0))


def remainder(a: Scalar, b: Scalar) -> Scalar:
    rest = fmod(a, b)
    return copysign(select(_has_other_sign(rest, b), rest + b, rest), b)


def floor_divide(a: Scalar, b: Scalar) -> Scalar:
    """Through the exact remainder, as in Python: 1 // 0.1 is 9."""
    rest = fmod(a, b)
    near = (a - rest) / b
    near = select(_has_other_sign(rest, b), near - 1, near)
    below = apply("floor", near)
    whole = select(near - below > 0.5, below + 1, below)
    return select(b.equals(0), a / b, copysign(whole, a / b))


def sign(x: Scalar) -> Scalar:
    return select(x > 0, 1, select(x < 0, -1, abs(x)))


def heaviside(x: Scalar, at_zero: Scalar) -> Scalar:
    return select(x.equals(0), at_zero, select(x > 0, 1, at_least(x, 0)))


def _is_ordinary(x: Scalar) -> Scalar:
    return (abs(x) > 0) & (abs(x) < math.inf)


def frexp_mantissa(x: Scalar) -> Scalar:
    return select(_is_ordinary(x), copysign(split_exponent(abs(x), 0.5)[0], x), x)


def frexp_exponent(x: Scalar) -> Scalar:
    return select(_is_ordinary(x), split_exponent(abs(x), 0.5)[1], 0)


def ldexp(x: Scalar, count: Scalar) -> Scalar:
    form = format_of(x.dtype)
    m, exponent = split_exponent(abs(x), 0.5)
    limit = form.bias + 2 * form.fraction_bits
    total = at_most(at_least(exponent + count, -limit), limit)
    # Two factors reach beyond the range of one. Only the second product can round.
    rounder = form.rounder + form.bias
    first = fma(total, 0.5, rounder)
    second = (total - (first - rounder)) + rounder
    return select(_is_ordinary(x), copysign(m, x) * power_of_two(first) * power_of_two(second), x)


def nextafter(x: Scalar, towards: Scalar) -> Scalar:
    outwards = (x < towards) ^ (x < 0)
    moved = (bits(x) + select(outwards, bits(x).like(1), -1)).bitcast(x.dtype)
    smallest = copysign(float(x.dtype.from_bits(1)), towards)
    unmoved = x if x.dtype == DType.F16 else towards  # as in NumPy; only zeros can tell
    moved = select(x.equals(towards), unmoved, select(x.equals(0), smallest, moved))
    return select(is_nan(x) | is_nan(towards), math.nan, moved)


def spacing(x: Scalar) -> Scalar:
    # NumPy measures away from zero, but upwards in float16.
    towards = x.like(math.inf)
    if x.dtype != DType.F16:
        towards = select(x < 0, -math.inf, towards)
    return select(abs(x) < math.inf, nextafter(x, towards) - x, math.nan)


def double_to_half(x: Scalar) -> Scalar:
    """CPUs get there through float32. Rounding to odd on the way keeps that to one rounding."""
    dropped = (1 << (format_of(DType.F64).fraction_bits - format_of(DType.F32).fraction_bits)) - 1
    odd = (bits(x) | ((bits(x) & dropped) + dropped)) & ~dropped
    return odd.bitcast(DType.F64).cast(DType.F32).cast(DType.F16)


def isinf(x: Scalar) -> Scalar:
    return abs(x).equals(math.inf)


def isfinite(x: Scalar) -> Scalar:
    return abs(x) < math.inf


def signbit(x: Scalar) -> Scalar:
    return bits(x) < 0


def square(x: Scalar) -> Scalar:
    return x * x


def reciprocal(x: Scalar) -> Scalar:
    return 1 / x


isnan, fabs = is_nan, abs
maximum, minimum = partial(_extreme, at_least), partial(_extreme, at_most)
fmax, fmin = partial(_extreme_number, at_least), partial(_extreme_number, at_most)
maximum_signed_zero = partial(_extreme_signed_zero, at_least)
minimum_signed_zero = partial(_extreme_signed_zero, at_most)

# float16 cannot borrow these from float32.
DEPEND_ON_THE_FORMAT = nextafter, spacing
