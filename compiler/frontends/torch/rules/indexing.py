"""Ops that read through tensors of indices."""

from collections.abc import Sequence
from typing import Any

from fusetune.compiler.frontends.torch.rules.elementwise import where
from fusetune.compiler.frontends.torch.table import Call, UnsupportedError, axis_of, rule
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.scalar import BodyBuilder, Scalar, select
from fusetune.compiler.ir.structured import Operand, identity_map

_MASKS = DType.BOOL, DType.U8


def _look_up(
    call: Call, table: Value, point: Sequence[Operand | Index], wraps: bool = False
) -> Value:
    """`point` has, for each axis of the table, a tensor of indices or an expression of loops."""
    inputs = [each for each in point if isinstance(each, Operand)]

    def build(body: BodyBuilder, *elements: Scalar) -> Scalar:
        read = iter(elements)

        def index(entry: Operand | Index, size: Index) -> Scalar:
            if not isinstance(entry, Operand):
                return body.index(entry)
            given = next(read).cast(DType.I64)
            return select(given < 0, given + body.index(size), given) if wraps else given

        indices = map(index, point, table.shape)
        return body.emit("gather", table.dtype, *indices, attribute=len(inputs))

    output = identity_map(len(call.shape)), None
    return call.builder.generic(call.shape, [*inputs, Operand(table, None)], [output], build)[0]


@rule("embedding")
def embedding(call: Call, table: Value, indices: Value, *_: Any) -> Value:
    loops, rank = identity_map(len(call.shape)), len(indices.shape)
    return _look_up(call, table, [Operand(indices, loops[:rank]), *loops[rank:]])


@rule("index_select.default")
def index_select(call: Call, x: Value, dim: int, indices: Value) -> Value:
    axis, loops = axis_of(x, dim), identity_map(len(call.shape))
    chosen = Operand(indices, (loops[axis] if loops else 0,) if indices.shape else ())
    table = call.builder.reshape(x, x.shape or (1,))
    return _look_up(call, table, [*loops[:axis], chosen, *loops[axis + 1 :]])


@rule("gather.default")
def gather(call: Call, x: Value, dim: int, indices: Value, sparse_grad: bool = False) -> Value:
    if 0 in call.shape:
        return call.builder.filled(call.shape, 0, call.dtype)
    axis, loops = axis_of(x, dim), identity_map(len(call.shape))
    table = call.builder.reshape(x, x.shape or (1,))
    return _look_up(call, table, [*loops[:axis], Operand(indices, loops), *loops[axis + 1 :]])


@rule("index.Tensor _unsafe_index")
def index(call: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    given = {axis: each for axis, each in enumerate(indices) if each is not None}
    if any(each.dtype in _MASKS for each in given.values()):
        raise UnsupportedError("it selects by a mask")
    rank = max(len(each.shape) for each in given.values())
    # The axes of the indices stand where the first of them does, unless others are in between.
    first = min(given) if max(given) - min(given) == len(given) - 1 else 0
    loops, shape = identity_map(len(call.shape)), call.shape[first : first + rank]
    others = iter(loops[:first] + loops[first + rank :])
    point = [
        Operand(call.builder.broadcast(given[axis], shape), loops[first : first + rank])
        if axis in given
        else next(others)
        for axis in range(len(x.shape))
    ]
    return _look_up(call, x, point, wraps=True)


@rule("index_put")
def index_put(
    call: Call, x: Value, indices: Sequence[Value | None], new: Value, accumulate: bool = False
) -> Value:
    """Only `x[mask] = number`."""
    *skipped, mask = indices
    if any(skipped) or mask is None or mask.dtype not in _MASKS or new.size != 1 or accumulate:
        raise UnsupportedError("it scatters")
    trailing = len(x.shape) - len(skipped) - len(mask.shape)
    mask = call.builder.reshape(mask, (*mask.shape, *[1] * trailing))
    return where(call, mask, call.builder.reshape(new, ()), x)
