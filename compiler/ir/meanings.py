"""What the instructions that are no ufunc mean, on whole arrays."""

import math
from functools import partial

import numpy as np

from fusetune.compiler.ir.dtypes import Array


def _signed_zero(ufunc: np.ufunc, left: Array, right: Array) -> Array:
    result = ufunc(left, right)
    if left.dtype.kind == "f":
        result = np.copysign(result, ufunc(np.copysign(1, left), np.copysign(1, right)))
    return np.asarray(result)


def quotient(left: Array, right: Array) -> Array:
    return np.asarray((left - np.fmod(left, right)) // right)


def power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind != "i":
        return np.asarray(np.power(base, exponent))
    # NumPy refuses a negative exponent, which a `select` or a `check` may still keep out.
    power = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, power)


def expit(x: Array) -> Array:
    small = np.exp(-np.abs(x.astype(np.float64)))
    return np.asarray(np.where(x < 0, small, 1) / (1 + small))


def ldexp(x: Array, exponent: Array) -> Array:
    whole = np.clip(exponent, -4096, 4096).astype(np.int32)
    return np.where(np.isnan(exponent), exponent, np.ldexp(x, whole))


def fma(a: Array, b: Array, c: Array) -> Array:
    if a.dtype == np.float64:
        return np.asarray(np.vectorize(_exact_fma, [np.float64])(a, b, c))
    # The product is exact in f64. A sum that is rounded to odd there can be rounded again.
    product = a.astype(np.float64) * b
    total = np.asarray(product + c)
    part = total - product
    lost = (product - (total - part)) + (c - part)
    is_even = total.view(np.int64) & 1 == 0
    return np.where(is_even & (np.abs(lost) > 0), np.nextafter(total, lost * np.inf), total)


def _exact_fma(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b) and a and b):
        return a * b + c
    if not math.isfinite(c):
        return c
    (p, q), (r, s), (t, u) = a.as_integer_ratio(), b.as_integer_ratio(), c.as_integer_ratio()
    numerator = p * r * u + t * q * s
    try:
        return numerator / (q * s * u)
    except OverflowError:
        return math.inf if numerator > 0 else -math.inf


maximum_signed_zero = partial(_signed_zero, np.maximum)
minimum_signed_zero = partial(_signed_zero, np.minimum)
