"""What the instructions that are no ufunc mean, on whole arrays."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from fusetune.compiler.ir.dtypes import Array, DType


def evaluate(name: str, dtype: DType, args: Sequence[Array]) -> Array:
    if name == "cast":
        return args[0].astype(dtype.numpy)
    if name == "bitcast":
        return args[0].view(dtype.numpy)
    return np.asarray((_FUNCTIONS.get(name) or getattr(np, name))(*args), dtype.numpy)


def _signed_zero(ufunc: np.ufunc, left: Array, right: Array) -> Array:
    result = ufunc(left, right)
    if left.dtype.kind == "f":
        result = np.copysign(result, ufunc(np.copysign(1, left), np.copysign(1, right)))
    return np.asarray(result)


def _quotient(left: Array, right: Array) -> Array:
    return np.asarray((left - np.fmod(left, right)) // right)


def _power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind != "i":
        return np.asarray(np.power(base, exponent))
    # NumPy refuses a negative exponent, which a `select` or a `check` may still keep out.
    power = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, power)


def _expit(x: Array) -> Array:
    small = np.exp(-np.abs(x.astype(np.float64)))
    return np.asarray(np.where(x < 0, small, 1) / (1 + small))


def _ldexp(x: Array, exponent: Array) -> Array:
    whole = np.clip(exponent, -4096, 4096).astype(np.int32)
    return np.where(np.isnan(exponent), exponent, np.ldexp(x, whole))


def _fma(a: Array, b: Array, c: Array) -> Array:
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


_FUNCTIONS: dict[str, Callable[..., object]] = {
    "select": np.where,
    "fma": _fma,
    "quotient": _quotient,
    "power": _power,
    "maximum_signed_zero": partial(_signed_zero, np.maximum),
    "minimum_signed_zero": partial(_signed_zero, np.minimum),
    "erf": np.vectorize(math.erf, [np.float64]),
    "erfc": np.vectorize(math.erfc, [np.float64]),
    "expit": _expit,
    "frexp_mantissa": lambda x: np.frexp(x)[0],
    "frexp_exponent": lambda x: np.frexp(x)[1],
    "ldexp": _ldexp,
}
