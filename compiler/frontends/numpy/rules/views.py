"""Functions that show the same elements in another arrangement, and questions about shapes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from fusetune.compiler.frontends.numpy.memory import Step, is_contiguous
from fusetune.compiler.frontends.numpy.operands import array, dims, weak_type
from fusetune.compiler.frontends.numpy.recording import builder, refuse
from fusetune.compiler.frontends.numpy.sizes import (
    at_least_zero,
    broadcast_shapes,
    equate,
    public,
    require,
    shape_of,
)
from fusetune.compiler.frontends.numpy.tables import arranges
from fusetune.compiler.frontends.numpy.tracer import Kind, Traced, Tracer, fresh
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, row_major
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.pieces import replaced
from fusetune.compiler.ir.structured import identity_map, loop


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    return tuple(range(rank)) if axis is None else normalize_axis_tuple(axis, rank)


@arranges(np.shape, np.ndarray.shape)
def shape(a: Any) -> tuple[Any, ...]:
    return tuple(map(public, dims(a)))


@arranges(np.ndim, np.ndarray.ndim)
def ndim(a: Any) -> int:
    return len(dims(a))


@arranges(np.size, np.ndarray.size)
def size(a: Any, axis: Any = None) -> Any:
    return public(ix.product(dims(a)[each] for each in axes_of(axis, ndim(a))))


@arranges(len)
def length(a: Any) -> Any:
    if not dims(a):
        raise TypeError("len() of unsized object")
    return public(dims(a)[0])


@arranges(np.result_type)
def promoted(*arrays_and_dtypes: Any) -> Any:
    def sample(item: Any) -> Any:
        return (weak_type(item) or item.dtype.type)(0)

    return np.result_type(*(sample(x) if isinstance(x, Traced) else x for x in arrays_and_dtypes))


arranges(np.ndarray.device)(lambda a: "cpu")
arranges(np.ndarray.itemsize)(lambda a: a.dtype.itemsize)
arranges(np.ndarray.nbytes)(lambda a: a.size * a.dtype.itemsize)
arranges(np.iscomplexobj)(lambda x: False)
arranges(np.isrealobj)(lambda x: True)
arranges(np.real, np.ndarray.real, np.ndarray.conj, np.ndarray.conjugate)(lambda val: val)


@arranges(np.transpose)
def transpose(a: Any, axes: Any = None) -> Tracer:
    x = array(a)
    order = range(x.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, x.ndim)
    if len(order) != x.ndim:
        raise ValueError("axes don't match array")
    indices = tuple(loop(order.index(axis)) for axis in range(x.ndim))
    return x.window(tuple(x.dims[axis] for axis in order), indices) if order else a


@arranges(np.ndarray.transpose, np.ndarray.T)
def transpose_method(a: Tracer, *axes: Any) -> Tracer:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@arranges(np.swapaxes, np.ndarray.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Tracer:
    order = list(range(ndim(a)))
    one, other = (normalize_axis_index(axis, len(order)) for axis in (axis1, axis2))
    order[one], order[other] = other, one
    return transpose(a, order)


@arranges(np.matrix_transpose, np.linalg.matrix_transpose, np.ndarray.mT)
def matrix_transpose(x: Any) -> Tracer:
    return swapaxes(x, -1, -2)


@arranges(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Tracer:
    rank = ndim(a)
    moved = dict(zip(axes_of(destination, rank), axes_of(source, rank), strict=True))
    rest = (axis for axis in range(rank) if axis not in moved.values())
    return transpose(a, [moved[axis] if axis in moved else next(rest) for axis in range(rank)])


@arranges(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Tracer:
    x = array(a)
    rank = x.ndim + np.size(axis)
    kept = [each for each in range(rank) if each not in axes_of(axis, rank)]
    sizes = dict(zip(kept, x.dims, strict=True))
    return x.window(tuple(sizes.get(each, 1) for each in range(rank)), tuple(map(loop, kept)))


@arranges(np.squeeze, np.ndarray.squeeze)
def squeeze(a: Any, axis: Any = None) -> Tracer:
    x = array(a)
    if axis is None:
        if not all(isinstance(n, int) for n in x.dims):
            refuse("squeeze over dynamic dimensions", "Name the axes to drop")
        axis = [each for each, n in enumerate(x.dims) if n == 1]
    dropped = axes_of(axis, x.ndim)
    for each in dropped:
        equate(x.dims[each], 1, "cannot squeeze out an axis whose size is not one")
    kept = [each for each in range(x.ndim) if each not in dropped]
    indices = tuple(loop(kept.index(each)) if each in kept else 0 for each in range(x.ndim))
    return x.window(tuple(x.dims[each] for each in kept), indices) if x.ndim else a


@arranges(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    axes = axes_of(axis, ndim(m))
    return array(m)[tuple(slice(None, None, -1 if a in axes else 1) for a in range(ndim(m)))]


arranges(np.flipud)(lambda m: flip(m, 0))
arranges(np.fliplr)(lambda m: flip(m, 1))


@arranges(np.rot90)
def rot90(m: Any, k: int = 1, axes: Sequence[int] = (0, 1)) -> Any:
    for _ in range(k % 4):
        m = swapaxes(flip(m, axes[1]), *axes)
    return m[...]


@arranges(np.broadcast_to)
def broadcast_to(array_: Any, /, shape: Any, subok: bool = False) -> Tracer:
    x, sizes = array(array_), shape_of(shape)
    message = f"cannot broadcast shape {x.dims} to {sizes}"
    missing = len(sizes) - x.ndim
    if missing < 0:
        raise ValueError(message)
    for each in sizes:
        require(each, "negative dimensions are not allowed")
    for have, want in zip(x.dims, sizes[missing:], strict=True):
        if have != 1:
            equate(have, want, message)
    indices = tuple(0 if n == 1 != sizes[a] else loop(a) for a, n in enumerate(x.dims, missing))
    return x.window(sizes, indices, is_writeable=False)


def fitted(x: Tracer, sizes: Shape) -> Tracer:
    return x if x.dims == sizes else broadcast_to(x, sizes)


@arranges(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Tracer, ...]:
    sizes = broadcast_shapes(map(dims, args))
    return tuple(fitted(array(each), sizes) for each in args)


def _at_least(rank: int, *arrays: Any) -> Any:
    def raised(x: Tracer) -> Tracer:
        while x.ndim < rank:
            x = expand_dims(x, -1 if x.ndim == 2 else 0)
        return x

    results = tuple(raised(array(each)) for each in arrays)
    return results[0] if len(results) == 1 else results


arranges(np.atleast_1d)(lambda *arys: _at_least(1, *arys))
arranges(np.atleast_2d)(lambda *arys: _at_least(2, *arys))
arranges(np.atleast_3d)(lambda *arys: _at_least(3, *arys))


@arranges(np.diagonal, np.ndarray.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tracer:
    x = moveaxis(a, (axis1, axis2), (-2, -1))
    row, column, last = max(-offset, 0), max(offset, 0), loop(x.ndim - 2)
    count = at_least_zero(ix.minimum(x.dims[-2] - row, x.dims[-1] - column))
    indices = (*identity_map(x.ndim - 2), last + row, last + column)
    return x.window((*x.dims[:-2], count), indices, is_writeable=False)


@arranges(sliding_window_view)
def sliding_windows(x: Any, window_shape: Any, axis: Any = None) -> Any:
    x, widths = array(x), shape_of(window_shape)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    sizes, indices = list(x.dims), list(identity_map(x.ndim))
    for number, (each, width) in enumerate(zip(axes, widths, strict=True), x.ndim):
        require(width, "window_shape cannot contain negative values")
        require(sizes[each] - width, "window shape cannot be larger than input array shape")
        sizes[each] -= width - 1
        indices[each] += loop(number)
    return x.window((*sizes, *widths), tuple(indices), is_writeable=False)


@arranges(np.reshape)
def reshape(a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Tracer:
    x = array(a)
    sizes = _completed(shape_of(shape), ix.product(x.dims))
    if _is_fortran(x, order):
        return transpose(reshape(transpose(x), sizes[::-1], copy=copy))
    strides = _strides_after_reshape(x, sizes)
    if strides is not None and not copy:
        steps = x.steps[:-1] if x.steps and x.steps[-1].indices is None else x.steps
        return Tracer(x.storage, (*steps, Step(sizes, None, strides)), Kind.ARRAY, x.is_writeable)
    value = builder().reshape(x.value, sizes)
    if copy or (_has_static_layout(x, sizes) and copy is None):
        return fresh(value, is_row_major=True)
    if _has_static_layout(x, sizes):
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return Tracer(x.storage.twin(value))


@arranges(np.ndarray.reshape)
def reshape_method(a: Tracer, *shape: Any, order: str = "C", copy: bool | None = None) -> Tracer:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order, copy=copy)


@arranges(np.ravel, np.ndarray.ravel)
def ravel(a: Any, order: str = "C") -> Tracer:
    x = array(a)
    if _is_fortran(x, order):
        return ravel(transpose(x))
    if is_contiguous(x.dims, x.layout):
        return reshape(x, -1)
    return flatten(x) if _has_static_layout(x, ()) else Tracer(x.storage.twin(flatten(x).value))


@arranges(np.ndarray.flatten)
def flatten(a: Tracer, order: str = "C") -> Tracer:
    return reshape(a, -1, order, copy=True)


def _is_fortran(x: Tracer, order: str) -> bool:
    if order not in ("C", "F") and not (order in ("A", "K") and is_contiguous(x.dims, x.layout)):
        refuse(f"order={order!r} for an array that is not C-contiguous", "Use order 'C' or 'F'")
    return order == "F"


def _completed(sizes: Shape, count: Index) -> Shape:
    """The shape with its -1 worked out."""
    message = f"cannot reshape array of size {count} into shape {sizes}"
    unknown = [axis for axis, n in enumerate(sizes) if isinstance(n, int) and n < 0]
    if unknown:
        rest = ix.product(replaced(sizes, unknown[0]))
        if len(unknown) > 1:
            raise ValueError(message)
        require(rest - 1, message)
        sizes = replaced(sizes, unknown[0], count // rest)
    for each in sizes:
        require(each, message)
    equate(ix.product(sizes), count, message)
    return tuple(map(builder().resolve, sizes))


def _has_static_layout(x: Tracer, sizes: Shape) -> bool:
    return x.layout is not None and all(isinstance(n, int) for n in (*x.dims, *x.layout, *sizes))


def _strides_after_reshape(x: Tracer, sizes: Shape) -> Shape | None:
    """The strides of the reshaped array, if it is certain to be a view."""
    if is_contiguous(x.dims, x.layout):
        return row_major(sizes)
    if not _has_static_layout(x, sizes):
        return None
    static: Any = x.dims, x.layout, sizes
    try:  # NumPy decides, on an array whose elements are never read
        return as_strided(np.empty(1, np.int8), *static[:2]).reshape(static[2], copy=False).strides
    except ValueError:
        return None
