"""Ops that show a tensor's elements in another arrangement."""

import operator
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from fusetune.compiler.frontends.torch.table import Call, axes_of, axis_of, rule
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.pieces import replaced
from fusetune.compiler.ir.structured import identity_map, loop


def position(call: Call, index: Index | None, size: Index) -> Index:
    """Counted from the start. PyTorch guards the sign of one that is symbolic."""
    if index is None or call.builder.estimate(index) >= 0:
        return index or 0
    return ix.maximum(index + size, 0)


@rule("alias clone detach lift_fresh lift_fresh_copy _to_copy prims::convert_element_type")
def same(call: Call, x: Value, *_: Any, **options: Any) -> Value:
    return x


@rule("view.default _unsafe_view")
def reshape(call: Call, x: Value, *_: Any) -> Value:
    return call.builder.reshape(x, call.shape)


@rule("unsqueeze")
def unsqueeze(call: Call, x: Value, dim: int) -> Value:
    loops = identity_map(len(call.shape))
    return call.builder.view(x, call.shape, replaced(loops, dim % len(loops)))


@rule("squeeze")
def squeeze(call: Call, x: Value, dim: int | Sequence[int] | None = None) -> Value:
    named = [] if dim == [] else axes_of(x, dim)
    gone = [axis for axis in named if call.builder.estimate(x.shape[axis]) == 1]
    loops = iter(identity_map(len(call.shape)))
    indices = (0 if axis in gone else next(loops) for axis in range(len(x.shape)))
    return call.builder.view(x, call.shape, tuple(indices))


@rule("expand")
def expand(call: Call, x: Value, *_: Any, implicit: bool = False) -> Value:
    return call.builder.broadcast(x, call.shape)


@rule("copy")
def copy(call: Call, _: Value, source: Value, non_blocking: bool = False) -> Value:
    builder = call.builder
    fitted = builder.reshape(source, source.shape[max(len(source.shape) - len(call.shape), 0) :])
    return builder.broadcast(fitted, call.shape)


@rule("permute")
def permute(call: Call, x: Value, dims: Sequence[int]) -> Value:
    return call.builder.permute(x, [axis_of(x, dim) for dim in dims])


@rule("t transpose.int")
def transpose(call: Call, x: Value, one: int = 0, other: int = -1) -> Value:
    swap = {axis_of(x, one): axis_of(x, other), axis_of(x, other): axis_of(x, one)}
    return call.builder.permute(x, [swap.get(axis, axis) for axis in range(len(x.shape))])


@rule("slice.Tensor")
def slice_(
    call: Call, x: Value, dim: int = 0, start: Index | None = None, end: Any = None, step: Index = 1
) -> Value:
    axis = axis_of(x, dim)
    index = position(call, start, x.shape[axis]) + step * loop(axis)
    return call.builder.view(x, call.shape, replaced(identity_map(len(x.shape)), axis, index))


@rule("select.int")
def select(call: Call, x: Value, dim: int, index: Index) -> Value:
    axis, loops = axis_of(x, dim), identity_map(len(call.shape))
    indices = *loops[:axis], position(call, index, x.shape[axis]), *loops[axis:]
    return call.builder.view(x, call.shape, indices)


@rule("split.Tensor split_with_sizes")
def split(call: Call, x: Value, _: Any, dim: int = 0) -> list[Value]:
    starts = accumulate((shape[dim] for shape in call.shapes[:-1]), operator.add, initial=0)
    pieces = zip(call.shapes, starts, strict=True)
    return [slice_(call._replace(shapes=[shape]), x, dim, start) for shape, start in pieces]


@rule("diagonal.default")
def diagonal(call: Call, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    *others, along = identity_map(len(call.shape))
    own = {axis_of(x, dim1): along + max(-offset, 0), axis_of(x, dim2): along + max(offset, 0)}
    indices = (own[axis] if axis in own else others.pop(0) for axis in range(len(x.shape)))
    return call.builder.view(x, call.shape, tuple(indices))


@rule("unfold")
def unfold(call: Call, x: Value, dim: int, size: Index, step: Index) -> Value:
    rank, axis = len(x.shape), axis_of(x, dim)
    indices = replaced(identity_map(rank), axis, step * loop(axis) + loop(rank))
    return call.builder.view(x, call.shape, indices[:rank])


@rule("flip")
def flip(call: Call, x: Value, dims: Sequence[int]) -> Value:
    axes = axes_of(x, dims) if dims else []
    indices = (n - 1 - loop(a) if a in axes else loop(a) for a, n in enumerate(x.shape))
    return call.builder.view(x, call.shape, tuple(indices))


@rule("repeat")
def repeat(call: Call, x: Value, _: Any) -> Value:
    axes = enumerate(x.shape, len(call.shape) - len(x.shape))
    indices = (loop(a) if n == call.shape[a] else ix.modulo(loop(a), n) for a, n in axes)
    return call.builder.view(x, call.shape, tuple(indices))
