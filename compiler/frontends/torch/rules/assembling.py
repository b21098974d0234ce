"""Ops that make a tensor from nothing, or from pieces."""

from collections.abc import Sequence
from typing import Any

from fusetune.compiler.frontends.torch.rules.elementwise import scalar
from fusetune.compiler.frontends.torch.rules.views import position
from fusetune.compiler.frontends.torch.table import Call, axis_of, rule
from fusetune.compiler.ir import pieces
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.pieces import replaced
from fusetune.compiler.ir.scalar import BodyBuilder, Scalar
from fusetune.compiler.ir.structured import loop


@rule("scalar_tensor")
def filled(call: Call, number: Any, **options: Any) -> Value:
    return call.builder.elementwise(call.shape, [], lambda body: scalar(body, number, call.dtype))


@rule("full.default full_like fill.Scalar")
def full(call: Call, _: Any, number: Any, **options: Any) -> Value:
    return filled(call, number)


@rule("empty.memory_format empty_like empty_permuted empty_strided new_empty new_empty_strided")
def empty(call: Call, *_: Any, **options: Any) -> Value:
    return filled(call, 0)


@rule("arange.start arange.start_step")
def arange(call: Call, start: Any, end: Any, step: Any = 1, **options: Any) -> Value:
    exact = DType.F64 if call.dtype.is_float else DType.I64

    def build(body: BodyBuilder) -> Scalar:
        if not isinstance(start, float) and not isinstance(step, float):
            return body.index(start + step * loop(0)).cast(call.dtype)
        steps = scalar(body, step, exact) * body.index(loop(0)).cast(exact)
        return (scalar(body, start, exact) + steps).cast(call.dtype)

    return call.builder.elementwise(call.shape, [], build)


@rule("arange.default")
def arange_from_zero(call: Call, end: Any, **options: Any) -> Value:
    return arange(call, 0, end)


@rule("prims::iota")
def iota(call: Call, length: Index, *, start: Index, step: Index, **options: Any) -> Value:
    return arange(call, start, None, step)


@rule("cat.default")
def concatenate(call: Call, tensors: Sequence[Value], dim: int = 0) -> Value:
    if 0 in call.shape:
        return filled(call, 0)
    # An empty vector may stand among tensors of any rank.
    kept = [call.builder.cast(x, call.dtype) for x in tensors if x.shape != (0,)]
    return pieces.concatenate(call.builder, kept, dim % len(call.shape))


@rule("constant_pad_nd")
def pad(call: Call, x: Value, widths: Sequence[Index], value: Any = 0) -> Value:
    pairs = [*widths, *[0] * (2 * len(x.shape) - len(widths))]
    fill = filled(call._replace(shapes=[()]), value)
    return pieces.pad(call.builder, x, tuple(pairs[-2::-2]), tuple(pairs[::-2]), fill)


@rule("slice_scatter")
def slice_scatter(
    call: Call,
    x: Value,
    source: Value,
    dim: int = 0,
    start: Index | None = None,
    end: Any = None,
    step: Index = 1,
) -> Value:
    axis, rank = axis_of(x, dim), len(x.shape)
    starts = replaced((0,) * rank, axis, position(call, start, x.shape[axis]))
    source = call.builder.cast(source, x.dtype)
    return pieces.insert(call.builder, x, source, starts, replaced((1,) * rank, axis, step))


@rule("select_scatter")
def select_scatter(call: Call, x: Value, source: Value, dim: int, index: Index) -> Value:
    shape = replaced(x.shape, axis_of(x, dim), 1)
    return slice_scatter(call, x, call.builder.reshape(source, shape), dim, index)
