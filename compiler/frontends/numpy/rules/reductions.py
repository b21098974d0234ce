"""Reductions and scans."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fusetune.compiler.frontends.numpy.memory import dtype_of
from fusetune.compiler.frontends.numpy.operands import (
    Build,
    OperandReader,
    array,
    cast,
    pointwise,
    warning_if,
)
from fusetune.compiler.frontends.numpy.recording import builder, refuse
from fusetune.compiler.frontends.numpy.rules.ufuncs import (
    instruction,
    name_of_ufunc,
    scalar_function,
)
from fusetune.compiler.frontends.numpy.rules.views import axes_of, fitted, ravel
from fusetune.compiler.frontends.numpy.sizes import require
from fusetune.compiler.frontends.numpy.tables import computes
from fusetune.compiler.frontends.numpy.tracer import Tracer, fresh
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, row_major
from fusetune.compiler.ir.scalar import BodyBuilder, Scalar, apply, select
from fusetune.compiler.ir.structured import (
    COMBINERS,
    IN_ORDER,
    Operand,
    identity_map,
    loop,
    neutral_element,
    reduced_map,
)


def accumulator(dtype: Any) -> np.dtype[Any]:
    """float16 is only for storage: sums are made in float32."""
    return np.dtype(np.float32 if dtype == np.float16 else dtype)


def fold(
    combiner: str,
    term: Build,
    operands: Sequence[Any],
    dtypes: Sequence[Any],
    axes: Sequence[int],
    keepdims: bool,
) -> Tracer:
    """One op, which combines `term` of the operands over some axes of the first."""
    shape = operands[0].dims
    read = OperandReader(operands, dtypes)
    loops = identity_map(len(shape))
    inputs = [Operand(fitted(fresh(value), shape).value, loops) for value in read.values]
    output = reduced_map(len(shape), axes, keepdims), combiner if axes else None
    return fresh(builder().generic(shape, inputs, [output], lambda *e: term(*read(*e)), axes)[0])


def _reduction_type(ufunc: np.ufunc, x: Tracer, dtype: Any) -> np.dtype[Any]:
    wanted = None if dtype is None else np.dtype(dtype)
    given, signature = (None, x.dtype, None), (wanted, None, None)
    return ufunc.resolve_dtypes(given, signature=signature, casting="unsafe", reduction=True)[0]


@computes(np.ufunc.reduce)
def reduce(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tracer:
    x, name = array(a), name_of_ufunc(ufunc)
    axes = () if not x.ndim and axis in (0, -1) else axes_of(axis, x.ndim)
    dtype = _reduction_type(ufunc, x, dtype)
    combiner = instruction(name, dtype_of(dtype))
    wide = dtype_of(accumulator(dtype) if combiner in ("add", "multiply") else dtype)
    if combiner not in COMBINERS:
        if initial is not None or where is not True:
            refuse(f"np.{name}.reduce with initial= or where=", "Apply them to the array first")
        return _reduce_in_order(ufunc, cast(x, dtype), axes, keepdims)
    if ufunc.identity is None and initial is None:
        if where is not True:
            raise ValueError(f"{name} has no identity, so where= needs initial=")
        _require_elements(x, axes, name)

    def term(element: Scalar, mask: Scalar) -> Scalar:
        return select(mask, element.cast(wide), neutral_element(combiner, wide))

    result = fold(combiner, term, [x, where], [dtype, bool], axes, keepdims)
    if initial is None and combiner == "add" and wide.is_float and not axes:
        initial = 0  # which turns -0 into 0
    if initial is not None:
        return pointwise(
            lambda total, first: apply(combiner, first.cast(wide), total).cast(dtype_of(dtype)),
            [result, initial],
            [wide.numpy, dtype],
        )
    return cast(result, dtype)


def _require_elements(x: Tracer, axes: Sequence[int], name: str) -> None:
    message = f"zero-size array to reduction operation {name} which has no identity"
    for axis in axes:
        require(x.dims[axis] - 1, message)


def _flat_position(x: Tracer, axes: Sequence[int]) -> ix.Index:
    strides = row_major(tuple(x.dims[axis] for axis in axes))
    return ix.total(loop(axis) * stride for axis, stride in zip(axes, strides, strict=True))


def _in_order(name: str, x: Tracer, axes: Sequence[int], kept: Shape) -> Tracer:
    """Start from the first element, and take in each of the others with this ufunc."""
    position = _flat_position(x, axes)

    def build(body: BodyBuilder, element: Scalar) -> Scalar:
        so_far = body.emit("carried", element.dtype, attribute=0)
        return select(
            body.nonnegative(position - 1), scalar_function(name, so_far, element), element
        )

    inputs = [Operand(x.value, identity_map(x.ndim))]
    return fresh(builder().generic(x.dims, inputs, [(kept, IN_ORDER)], build, axes)[0])


def _reduce_in_order(ufunc: np.ufunc, x: Tracer, axes: Sequence[int], keepdims: bool) -> Tracer:
    kept = reduced_map(x.ndim, axes, keepdims)
    # A sample gives NumPy's errors, and the identity in this dtype.
    ufunc.reduce(np.ones((1,) * x.ndim, x.dtype), tuple(axes))
    if ufunc.identity is None:
        _require_elements(x, axes, ufunc.__name__)
        return _in_order(ufunc.__name__, x, axes, kept) if axes else x
    result = _in_order(ufunc.__name__, x, axes, kept) if axes else x
    count = ix.product(x.dims[axis] for axis in axes)
    return pointwise(
        lambda total, identity: select(
            total.builder.nonnegative(count - 1),
            scalar_function(ufunc.__name__, identity, total),
            identity,
        ),
        [result, ufunc.identity],
        [x.dtype] * 2,
    )


@computes(np.ufunc.accumulate)
def accumulate(ufunc: np.ufunc, a: Any, axis: int = 0, dtype: Any = None) -> Tracer:
    x, name = array(a), name_of_ufunc(ufunc)
    axis = normalize_axis_index(axis, x.ndim)
    dtype = dtype_of(_reduction_type(ufunc, x, dtype))
    combiner, loops = instruction(name, dtype), identity_map(x.ndim)
    # A sum that starts from 0 would lose the sign of a leading -0.
    if combiner not in COMBINERS or (combiner == "add" and dtype.is_float):
        return _in_order(name, cast(x, dtype.numpy), [axis], loops)
    inputs, outputs = [Operand(x.value, loops)], [(loops, combiner)]
    return fresh(builder().generic(x.dims, inputs, outputs, lambda _, e: e.cast(dtype), [axis])[0])


def _arithmetic(
    ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, **rest: Any
) -> Tracer:
    return reduce(ufunc, a, axis, dtype, **rest)


def _extreme(ufunc: np.ufunc, a: Any, axis: Any = None, **rest: Any) -> Tracer:
    return reduce(ufunc, a, axis, **rest)


def _extreme_without_nan(ufunc: np.ufunc, *args: Any, **kwargs: Any) -> Tracer:
    result = _extreme(ufunc, *args, **kwargs)
    return warning_if(lambda: result.dtype.kind == "f" and np.isnan(result), result)


def _cumulative(ufunc: np.ufunc, a: Any, axis: int | None = None, dtype: Any = None) -> Tracer:
    return accumulate(ufunc, ravel(a) if axis is None or not array(a).ndim else a, axis or 0, dtype)


def _position(combiner: str, a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tracer:
    """The first position of the extreme value, or of a NaN."""
    x = array(a)
    axes = axes_of(None if axis is None or not x.ndim else operator.index(axis), x.ndim)
    position = _flat_position(x, axes)

    def term(element: Scalar, best: Scalar) -> Scalar:
        matches = element.equals(best)
        if element.dtype.is_float:
            matches |= apply("isnan", element)
        return select(matches, element.builder.index(position), np.iinfo(np.int64).max)

    best = reduce(getattr(np, combiner), x, axes, keepdims=True)
    return fold("minimum", term, [x, best], [x.dtype] * 2, axes, keepdims)


computes(np.sum, np.ndarray.sum)(partial(_arithmetic, np.add))
computes(np.prod, np.ndarray.prod)(partial(_arithmetic, np.multiply))
computes(np.max, np.amax, np.ndarray.max)(partial(_extreme, np.maximum))
computes(np.min, np.amin, np.ndarray.min)(partial(_extreme, np.minimum))
computes(np.nanmax)(partial(_extreme_without_nan, np.fmax))
computes(np.nanmin)(partial(_extreme_without_nan, np.fmin))
computes(np.any, np.ndarray.any)(partial(_extreme, np.logical_or))
computes(np.all, np.ndarray.all)(partial(_extreme, np.logical_and))
computes(np.cumsum, np.ndarray.cumsum)(partial(_cumulative, np.add))
computes(np.cumprod, np.ndarray.cumprod)(partial(_cumulative, np.multiply))
computes(np.argmax, np.ndarray.argmax)(partial(_position, "maximum"))
computes(np.argmin, np.ndarray.argmin)(partial(_position, "minimum"))
