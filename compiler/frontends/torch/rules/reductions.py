"""Reductions and scans."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fusetune.compiler.frontends.torch.rules.elementwise import scalar
from fusetune.compiler.frontends.torch.table import Call, axes_of, rule, widened
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value, row_major
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.scalar import BodyBuilder, Scalar, apply, select
from fusetune.compiler.ir.structured import Operand, identity_map, loop, reduced_map

Dims = int | Sequence[int] | None


def fold(
    call: Call,
    combiner: str,
    term: Callable[..., Scalar],
    operands: Sequence[Value],
    axes: Sequence[int],
    keepdim: bool = True,
) -> Value:
    """Combine `term` of the operands over some axes of the first."""
    builder, shape = call.builder, operands[0].shape
    inputs = [Operand(builder.broadcast(x, shape), identity_map(len(shape))) for x in operands]
    output = reduced_map(len(shape), axes, keepdim), combiner if axes else None
    return builder.generic(shape, inputs, [output], lambda _, *xs: term(*xs), axes)[0]


def each(call: Call, formula: Callable[..., Scalar], *operands: Value) -> Value:
    """`formula` for each element of the first operand."""
    return call.builder.elementwise(operands[0].shape, operands, lambda _, *xs: formula(*xs))


def mean_of(call: Call, x: Value, axes: Sequence[int], dtype: DType) -> Value:
    total = fold(call, "add", lambda x: x.cast(dtype), [x], axes)
    count = ix.product(x.shape[axis] for axis in axes)
    return each(call, lambda total: total / scalar(total.builder, count, dtype), total)


def moments(call: Call, x: Value, axes: Sequence[int], correction: Any = 0) -> tuple[Value, Value]:
    """The mean and the variance, with all the axes of `x`."""
    dtype, count = widened(x.dtype), ix.product(x.shape[axis] for axis in axes)
    mean = mean_of(call, x, axes, dtype)

    def square(x: Scalar, mean: Scalar) -> Scalar:
        return (x.cast(dtype) - mean) * (x.cast(dtype) - mean)

    def average(total: Scalar) -> Scalar:
        number = partial(scalar, total.builder, dtype=dtype)
        if not correction:
            return total / number(count)
        return total / apply("maximum", number(count) - number(correction), 0)

    return mean, each(call, average, fold(call, "add", square, [x, mean], axes))


def _reduce(
    combiner: str, call: Call, x: Value, dim: Dims = None, keepdim: bool = False, dtype: Any = None
) -> Value:
    def term(x: Scalar) -> Scalar:
        return x.cast(call.dtype).cast(widened(call.dtype))

    return fold(call, combiner, term, [x], axes_of(x, dim), keepdim)


def _truth(combiner: str, call: Call, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    axes = [] if dim == [] else axes_of(x, dim)
    return fold(call, combiner, lambda x: x.cast(DType.BOOL), [x], axes, keepdim)


@rule("mean")
def mean(call: Call, x: Value, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Value:
    return call.builder.reshape(mean_of(call, x, axes_of(x, dim), widened(call.dtype)), call.shape)


@rule("var_mean.correction")
def var_mean(
    call: Call, x: Value, dim: Dims = None, *, correction: Any = None, keepdim: bool = False
) -> list[Value]:
    mean, variance = moments(call, x, axes_of(x, dim), 1 if correction is None else correction)
    return [call.builder.reshape(value, call.shape) for value in (variance, mean)]


@rule("var.correction")
def var(call: Call, *args: Any, **kwargs: Any) -> Value:
    return var_mean(call, *args, **kwargs)[0]


def _extreme_and_place(
    combiner: str, call: Call, x: Value, dim: int | None = None, keepdim: bool = False
) -> list[Value]:
    """The place is the first of that value, or of a NaN."""
    axes = axes_of(x, dim)
    steps = row_major(tuple(x.shape[axis] for axis in axes))
    place = ix.total(loop(axis) * step for axis, step in zip(axes, steps, strict=True))

    def term(x: Scalar, best: Scalar) -> Scalar:
        matches = x.equals(best) | apply("isnan", x)
        return select(matches, x.builder.index(place), np.iinfo(np.int64).max)

    best = fold(call, combiner, lambda x: x, [x], axes)
    first = fold(call, "minimum", term, [x, best], axes, keepdim)
    return [call.builder.reshape(best, first.shape), first]


def _place(combiner: str, call: Call, *args: Any, **kwargs: Any) -> Value:
    return _extreme_and_place(combiner, call, *args, **kwargs)[1]


def _scan(combiner: str, call: Call, x: Value, dim: int, dtype: Any = None) -> Value:
    """PyTorch keeps the running value of floats in float64."""
    wide, loops = DType.F64 if call.dtype.is_float else call.dtype, identity_map(len(x.shape))

    def term(_: BodyBuilder, x: Scalar) -> Scalar:
        return x.cast(call.dtype).cast(wide)

    output = loops, combiner if loops else None
    return call.builder.generic(x.shape, [Operand(x, loops)], [output], term, axes_of(x, dim))[0]


rule("sum")(partial(_reduce, "add"))
rule("prod")(partial(_reduce, "multiply"))
rule("amax max.default")(partial(_reduce, "maximum"))
rule("amin min.default")(partial(_reduce, "minimum"))
rule("any")(partial(_truth, "bitwise_or"))
rule("all")(partial(_truth, "bitwise_and"))
rule("max.dim")(partial(_extreme_and_place, "maximum"))
rule("min.dim")(partial(_extreme_and_place, "minimum"))
rule("argmax")(partial(_place, "maximum"))
rule("argmin")(partial(_place, "minimum"))
rule("cumsum")(partial(_scan, "add"))
rule("cumprod")(partial(_scan, "multiply"))
