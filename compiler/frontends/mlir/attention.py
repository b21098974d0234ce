"""The attention of `tm_tensor` and `iree_linalg_ext`: softmax(scale · Q Kᵀ + mask) V.

IREE's own decomposition gives NaN for a row that is wholly masked, where PyTorch gives zeros.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fusetune.compiler.frontends.mlir import bfloat16
from fusetune.compiler.frontends.mlir.errors import RefusalError
from fusetune.compiler.frontends.mlir.function import Item, Reader, Rule, contents
from fusetune.compiler.frontends.mlir.generic import bounds_of, deliver
from fusetune.compiler.frontends.mlir.syntax import Op
from fusetune.compiler.frontends.mlir.values import Yield
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.scalar import Scalar, apply, select
from fusetune.compiler.ir.structured import identity_map, loop


class _Tensor(NamedTuple):
    value: Value
    loops: Shape  # of the whole attention, one for each dimension


def _attend(
    reader: Reader,
    op: Op,
    tensors: Sequence[_Tensor],
    scale: Scalar,
    modified: Callable[[Scalar], Scalar],
) -> Value:
    """`tensors` are the query, the key, the value, any mask, and the output."""
    query, key, values, *masks, out = tensors
    every = identity_map(len({index for each in tensors for index in each.loops}))
    if not (out.value.dtype.is_float and all(i in every for each in tensors for i in each.loops)):
        raise RefusalError("it must work on floats, and its maps must hold only loops")
    if op.attributes.get("is_causal"):
        raise RefusalError("is_causal is not supported: give the mask as an operand")
    sizes = dict(zip(every, bounds_of(reader, len(every), tensors), strict=True))
    dtype = DType.F64 if query.value.dtype == DType.F64 else DType.F32

    def step(
        loops: Shape, reads: Sequence[_Tensor], body: Callable[..., Scalar], combiner: str = ""
    ) -> _Tensor:
        """An op over these loops, which reduces the others that it reads."""
        own = [*dict.fromkeys([*loops, *(index for each in reads for index in each.loops)])]
        elements = (reader.element(v, tuple(loop(own.index(i)) for i in at)) for v, at in reads)
        scalar = body(*(each.cast(dtype) if each.dtype.is_float else each for each in elements))
        reductions = range(len(loops), len(own))
        made = Yield(scalar, identity_map(len(loops)), combiner if reductions else None)
        return _Tensor(
            reader.generic(tuple(map(sizes.__getitem__, own)), [made], reductions)[0], loops
        )

    def masked(product: Scalar, mask: Scalar | None = None) -> Scalar:
        score = modified(product * scale.cast(dtype)).cast(dtype)
        if mask is None or mask.dtype.is_float:
            return score if mask is None else score + mask
        return select(mask.cast(DType.BOOL), score, -math.inf)

    def narrowed(total: Scalar, weight: Scalar) -> Scalar:
        mean = select(weight.equals(0), 0, total / weight)
        return (
            bfloat16.rounded(mean)
            if op.operands[-1].type.is_bfloat16
            else mean.cast(out.value.dtype)
        )

    rows = tuple(index for index in out.loops if index in (*query.loops, *key.loops))
    pairs = *rows, *(index for index in key.loops if index not in (*query.loops, *rows))
    scores = step(pairs, [step(pairs, [query, key], Scalar.__mul__, "add"), *masks], masked)
    greatest = step(rows, [scores], lambda x: x, "maximum")
    powers = step(
        pairs,
        [scores, greatest],
        lambda x, top: apply("exp", x - select(top.equals(-math.inf), 0, top)),
    )
    weights = step(rows, [powers], lambda x: x, "add")
    return step(
        out.loops, [step(out.loops, [powers, values], Scalar.__mul__, "add"), weights], narrowed
    ).value


def _of_iree(reader: Reader, op: Op, *operands: Any) -> list[Item]:
    maps = (each.results for each in op.attributes["indexing_maps"])
    pairs = zip(operands, maps, strict=True)
    tensors = [_Tensor(contents(item), at) for item, at in pairs if not isinstance(item, Scalar)]

    def modified(score: Scalar) -> Scalar:
        (given,) = op.regions[0][0].arguments
        result: Scalar = reader.run(op, [score.cast(given.type.dtype)])[0]
        return result

    is_plain = len(op.regions[0][0].ops) == 1
    result = _attend(reader, op, tensors, operands[3], (lambda x: x) if is_plain else modified)
    return deliver(operands[-1:], [result])


def _of_torch(reader: Reader, op: Op, *operands: Any) -> list[Item]:
    values = list(map(contents, operands))
    *batch, row, column, depth, key = identity_map(len(values[0].shape) + 2)
    ends = [
        (row, depth),
        (key, depth),
        (key, column),
        *[(row, key)] * (len(values) - 4),
        (row, column),
    ]
    tensors = [_Tensor(value, (*batch, *end)) for value, end in zip(values, ends, strict=True)]
    width = reader.builder.resolve(values[0].shape[-1])
    if (given := op.attributes.get("scale")) is not None or isinstance(width, int):
        number = max(ix.evaluate(width, {}), 1) ** -0.5 if given is None else given
        scale = reader.body.constant(number, DType.F64)
    else:
        scale = 1 / apply("sqrt", reader.body.index(width).cast(DType.F64))
    return deliver(operands[-1:], [_attend(reader, op, tensors, scale, lambda x: x)])


RULES: dict[str, Rule] = {"iree_linalg_ext.attention": _of_iree, "tm_tensor.attention": _of_torch}
