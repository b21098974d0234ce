"""Softmax and the norms. Whatever is the same along a row is an op of its own."""

import math
from collections.abc import Sequence
from typing import Any

from fusetune.compiler.frontends.torch.rules.reductions import each, fold, moments
from fusetune.compiler.frontends.torch.table import Call, axes_of, rule, widened
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.scalar import Scalar, apply, select


def exponentials(
    call: Call, x: Value, axes: Sequence[int], spares_masked: bool = False
) -> tuple[Value, Value, Value]:
    """The peak of each row, `exp(x - peak)`, and the sum of that.

    With `spares_masked`, a row that is all -inf has the peak 0 and the sum 1.
    """
    dtype = widened(call.dtype)
    peak = fold(call, "maximum", lambda x: x.cast(dtype), [x], axes)
    if spares_masked:
        peak = each(call, lambda peak: select(peak.equals(-math.inf), 0, peak), peak)
    powers = each(call, lambda x, peak: apply("exp", x.cast(dtype) - peak), x, peak)
    total = fold(call, "add", lambda x: x, [powers], axes)
    if spares_masked:
        total = each(call, lambda total: select(total.equals(0), 1, total), total)
    return peak, powers, total


def divided(call: Call, x: Value, total: Value) -> Value:
    return each(call, lambda x, share: x * share, x, each(call, lambda total: 1 / total, total))


@rule("_softmax")
def softmax(call: Call, x: Value, dim: int, half_to_float: bool) -> Value:
    return divided(call, *exponentials(call, x, axes_of(x, dim))[1:])


@rule("_safe_softmax")
def safe_softmax(call: Call, x: Value, dim: int, dtype: Any = None) -> Value:
    return divided(call, *exponentials(call, x, axes_of(x, dim), spares_masked=True)[1:])


@rule("_log_softmax")
def log_softmax(call: Call, x: Value, dim: int, half_to_float: bool) -> Value:
    peak, _, total = exponentials(call, x, axes_of(x, dim))
    log = each(call, lambda total: apply("log", total), total)
    return each(call, lambda x, peak, log: x.cast(peak.dtype) - peak - log, x, peak, log)


def _standardised(call: Call, x: Value, axes: Sequence[int], eps: float) -> list[Value]:
    """With the mean, and the reciprocal of the deviation."""
    mean, variance = moments(call, x, axes)
    scale = each(call, lambda variance: 1 / apply("sqrt", variance + eps), variance)
    return [each(call, lambda x, m, k: (x.cast(m.dtype) - m) * k, x, mean, scale), mean, scale]


def _affine(call: Call, x: Value, weight: Value | None, bias: Value | None) -> Value:
    dtype = widened(x.dtype)

    def formula(x: Scalar, *factors: Scalar) -> Scalar:
        x = x.cast(dtype) * factors[0].cast(dtype) if weight else x.cast(dtype)
        return x + factors[-1].cast(dtype) if bias else x

    return each(call, formula, x, *filter(None, (weight, bias))) if weight or bias else x


def by_channel(call: Call, vector: Value) -> Value:
    """A vector that broadcasts along the second axis of the result."""
    return call.builder.reshape(vector, (vector.size, *[1] * (len(call.shape) - 2)))


@rule("native_layer_norm")
def layer_norm(
    call: Call, x: Value, shape: Sequence[Index], weight: Any, bias: Any, eps: float
) -> list[Value]:
    axes = range(len(x.shape) - len(shape), len(x.shape))
    result, *statistics = _standardised(call, x, axes, eps)
    return [_affine(call, result, weight, bias), *statistics]


@rule("native_group_norm")
def group_norm(call: Call, x: Value, weight: Any, bias: Any, *details: Any) -> list[Value]:
    batch, channels, _, groups, eps = details
    builder = call.builder
    grouped = builder.reshape(x, (batch, groups, channels // groups, *x.shape[2:]))
    result, *statistics = _standardised(call, grouped, range(2, len(grouped.shape)), eps)
    factors = (vector and by_channel(call, vector) for vector in (weight, bias))
    result = _affine(call, builder.reshape(result, x.shape), *factors)
    return [result, *(builder.reshape(value, (batch, groups)) for value in statistics)]


@rule("_native_batch_norm_legit_no_training")
def batch_norm(
    call: Call, x: Value, weight: Any, bias: Any, mean: Value, variance: Value, _: float, eps: float
) -> list[Value]:
    dtype = widened(x.dtype)
    scale = each(call, lambda variance: 1 / apply("sqrt", variance.cast(dtype) + eps), variance)
    scale = _affine(call, scale, weight, None)
    shift = _affine(call, each(call, lambda mean: -mean.cast(dtype), mean), scale, bias)
    result = _affine(call, x, by_channel(call, scale), by_channel(call, shift))
    return [result, *(call.builder.filled(shape, 0, dtype) for shape in call.shapes[1:])]
