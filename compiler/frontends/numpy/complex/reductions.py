"""Sums, products, spreads and norms."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fusetune.compiler.frontends.numpy.complex.arithmetic import Pair, choose, divide, product
from fusetune.compiler.frontends.numpy.complex.partwise import by_parts
from fusetune.compiler.frontends.numpy.complex.values import (
    DTYPES,
    Complex,
    computes,
    fold,
    operand,
    pointwise,
)
from fusetune.compiler.frontends.numpy.operands import array, dims, warning_if
from fusetune.compiler.frontends.numpy.recording import current, refuse
from fusetune.compiler.frontends.numpy.rules import statistics
from fusetune.compiler.frontends.numpy.rules.views import axes_of, fitted, size
from fusetune.compiler.frontends.numpy.sizes import index_of
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape
from fusetune.compiler.ir.scalar import Scalar
from fusetune.compiler.ir.structured import IN_ORDER, identity_map, loop, reduced_map


def _typed(a: Any, dtype: Any) -> tuple[Any, np.dtype[Any]]:
    """The array, and the complex dtype that it is reduced in."""
    z = operand(a)
    if not dims(z) or (dtype := np.dtype(z.dtype if dtype is None else dtype)) not in DTYPES:
        refuse("a reduction of a complex scalar, or to real numbers", "Take .real, or leave it out")
    return z, dtype


@computes(np.sum, np.ndarray.sum)
def total(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Any:
    z, dtype = _typed(a, dtype)
    if not (axes := axes_of(axis, z.ndim)) or array(where).dtype != bool:
        refuse("a complex sum over no axis, or where something is not boolean", "Leave that out")

    def term(element: Pair, mask: Scalar) -> Pair:
        return choose(mask, element, element.like(0, 0))

    operands = z, where if where is True else fitted(array(where), z.dims)
    return fold("add", term, operands, [dtype, bool], axes, reduced_map(z.ndim, axes, keepdims))


@computes(np.mean, np.ndarray.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    sums, count = total(a, axis, dtype, keepdims=keepdims), size(operand(a), axis)
    real, imag = pointwise(divide, [sums, count], [sums.dtype] * 2).parts
    is_filled = current().is_positive(index_of(count))
    return Complex([warning_if(lambda: not is_filled and count <= 0, real), imag])


def _running_product(z: Any, dtype: Any, axes: tuple[int, ...], kept: Shape, is_scan: bool) -> Any:
    """NumPy starts a scan from the first element, and a reduction from 1."""

    def step(element: Pair) -> Pair:
        body, part = element.re.builder, element.re.dtype
        so_far = Pair(*(body.emit("carried", part, attribute=number) for number in (0, 1)))
        has_begun = body.nonnegative(ix.total(map(loop, axes)) - 1)
        result = product(choose(has_begun, so_far, element.like(1, 0)), element)
        return choose(has_begun, result, element) if is_scan else result

    return fold(IN_ORDER, step, [z], [dtype], axes, kept)


@computes(np.prod, np.ndarray.prod)
def prod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    z, dtype = _typed(a, dtype)
    if not (axes := axes_of(axis, z.ndim)):
        refuse("a complex product over no axis", "Leave it out")
    result = _running_product(z, dtype, axes, reduced_map(z.ndim, axes, keepdims), is_scan=False)
    count = index_of(size(z, axes))

    def or_one(w: Pair) -> Pair:
        return choose(w.re.builder.nonnegative(count - 1), w, w.like(1, 0))

    return result if current().is_positive(count) else pointwise(or_one, [result], [dtype])


@computes(np.cumprod, np.ndarray.cumprod)
def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    z, dtype = _typed(a, dtype)
    z = z.flatten() if axis is None else z
    axes = (normalize_axis_index(axis or 0, z.ndim),)
    return _running_product(z, dtype, axes, identity_map(z.ndim), is_scan=True)


def _by_ufunc(
    rules: dict[Any, Any],
    ufunc: np.ufunc,
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    **options: Any,
) -> Any:
    if ufunc not in rules:
        refuse(f"a reduction of complex values with np.{ufunc.__name__}", "Reduce their parts")
    return rules[ufunc](a, axis, dtype, **options)


_SCANS = {np.add: partial(by_parts, np.cumsum, ["a"]), np.multiply: cumprod}
computes(np.ufunc.reduce)(partial(_by_ufunc, {np.add: total, np.multiply: prod}))
computes(np.ufunc.accumulate)(partial(_by_ufunc, _SCANS))


@computes(np.var, np.ndarray.var)
def var(
    a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False, where: Any = True
) -> Any:
    z, _ = _typed(a, None)
    real, imag = (
        statistics.var(x, axis, ddof=ddof, keepdims=keepdims, where=where) for x in z.parts
    )
    return np.add(real, imag)


@computes(np.std, np.ndarray.std)
def std(
    a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False, where: Any = True
) -> Any:
    return np.sqrt(var(a, axis, ddof=ddof, keepdims=keepdims, where=where))


def _length(z: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    kept = reduced_map(z.ndim, axes, keepdims)
    return np.sqrt(fold("add", lambda w: w.re * w.re + w.im * w.im, [z], [z.dtype], axes, kept))


@computes(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    z, _ = _typed(x, None)
    axes = axes_of(axis, z.ndim)
    if (ord, len(axes)) in ((None, 1), (None, 2), (2, 1), ("fro", 2)) or ord is axis is None:
        return _length(z, axes, keepdims)
    return statistics.norm(abs(z), ord, axis, keepdims)


@computes(np.linalg.vector_norm)
def vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    z, _ = _typed(x, None)
    if ord == 2 and (axes := axes_of(axis, z.ndim)):
        return _length(z, axes, keepdims)
    return statistics.vector_norm(abs(z), axis=axis, keepdims=keepdims, ord=ord)
