"""Circular functions and their inverses."""

import math
from fractions import Fraction

from fusetune.compiler.backend.math import coefficients
from fusetune.compiler.backend.math.floats import (
    PI,
    at_least,
    at_most,
    bits,
    copysign,
    fma,
    format_of,
    or_libm,
    pieces,
    polynomial,
    sqrt,
    with_sign_of,
)
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.scalar import Scalar, apply, select

# Up to here, three floats hold enough of π even for the arguments closest to a multiple of it.
LARGEST_REDUCIBLE = {DType.F32: 2.0**18, DType.F64: 2.0**40}


def _less_multiple(x: Scalar, n: Scalar, period: Fraction) -> Scalar:
    """x - n period. The pieces are all positive, so n = 0 keeps the sign of a zero."""
    for piece in pieces(period, x.dtype, 3):
        x = fma(n, -piece, x)
    return x


def _unless_huge(name: str, x: Scalar, r: Scalar, fast: Scalar) -> Scalar:
    # For an infinite x, r is NaN, and so is `fast`: adding r keeps it off the slow path.
    return or_libm(name, abs(x) + r > LARGEST_REDUCIBLE[x.dtype], fast, x)


def _odd_as_sign(rounded: Scalar) -> Scalar:
    return bits(rounded) << (rounded.dtype.bits - 1)


def _sine(r: Scalar, rounded: Scalar) -> Scalar:
    """sin(r + nπ), for |r| <= π/2."""
    z = r * r
    cube = fma(r, z, 0)  # not -0, or with the negative polynomial sin(-0) would be +0
    sine = fma(cube, polynomial(z, coefficients.SIN[r.dtype]), r)
    return (bits(sine) ^ _odd_as_sign(rounded)).bitcast(r.dtype)


def sin(x: Scalar) -> Scalar:
    rounder = format_of(x.dtype).rounder
    rounded = fma(x, 1 / math.pi, rounder)
    r = _less_multiple(x, rounded - rounder, PI)
    return _unless_huge("sin", x, r, _sine(r, rounded))


def cos(x: Scalar) -> Scalar:
    # The last float with a half in it. Any sum from 1/4 more on rounds to a whole number n, and
    # then cos x = sin((n + 1/2)π - |x| + nπ).
    rounder = 2.0 ** format_of(x.dtype).fraction_bits - 0.5
    rounded = fma(at_least(abs(x), 1), 1 / math.pi, rounder)
    r = _less_multiple(-abs(x), rounder - rounded, PI)
    return _unless_huge("cos", x, r, _sine(r, rounded))


def tan(x: Scalar) -> Scalar:
    rounder = format_of(x.dtype).rounder
    rounded = fma(x, 2 / math.pi, rounder)
    r = _less_multiple(x, rounded - rounder, PI / 2)
    r_cot_r = polynomial(r * r, [1.0, *coefficients.COT[x.dtype]])
    odd = _odd_as_sign(rounded) < 0
    return _unless_huge("tan", x, r, select(odd, r_cot_r, r) / select(odd, -r, r_cot_r))


def _arcsine_parts(x: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """Whether |x| > 1/2; then arccos |x| = chord ratio, and otherwise arcsin x = x ratio."""
    a = abs(x)
    z = at_most(x * x, fma(a, -0.5, 0.5))
    return a > 0.5, sqrt(2 - (a + a)), polynomial(z, [1.0, *coefficients.ARCSIN[x.dtype]])


def arcsin(x: Scalar) -> Scalar:
    outer, chord, ratio = _arcsine_parts(x)
    start = select(outer, x.like(math.pi / 2), 0)
    return with_sign_of(x, fma(select(outer, -chord, abs(x)), ratio, start))


def arccos(x: Scalar) -> Scalar:
    outer, chord, ratio = _arcsine_parts(x)
    start = select(outer, select(x < 0, x.like(math.pi), 0), math.pi / 2)
    return fma(select(outer, copysign(chord, x), -x), ratio, start)


def _first_quadrant(tangent: Scalar, steep: Scalar) -> Scalar:
    """The angle with this tangent in [0, 1], or where `steep` holds, with this cotangent."""
    z = tangent * tangent
    angle = fma(tangent * z, polynomial(z, coefficients.ARCTAN[z.dtype]), tangent)
    return select(steep, math.pi / 2 - angle, angle)


def arctan(x: Scalar) -> Scalar:
    a = abs(x)
    return with_sign_of(x, _first_quadrant(at_most(a, 1 / a), a > 1))


def arctan2(y: Scalar, x: Scalar) -> Scalar:
    rise, run = abs(y), abs(x)
    tangent = at_most(rise, run) / at_least(run, rise)
    # 0 / 0 and inf / inf stand for 0 and 1.
    tangent = select(rise.equals(run), select(run > 0, x.like(1), 0), tangent)
    angle = _first_quadrant(tangent, rise > run)
    return with_sign_of(y, select(apply("signbit", x), math.pi - angle, angle))


def radians(x: Scalar) -> Scalar:
    return x * (math.pi / 180)


def degrees(x: Scalar) -> Scalar:
    return x * (180 / math.pi)


deg2rad, rad2deg = radians, degrees
