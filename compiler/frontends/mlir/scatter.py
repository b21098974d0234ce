"""Scatter and gather. A scatter is a loop, in which each step updates one window."""

import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from fusetune.compiler.frontends.mlir.carrying import repeated
from fusetune.compiler.frontends.mlir.errors import RefusalError
from fusetune.compiler.frontends.mlir.function import Item, Reader, Rule, contents
from fusetune.compiler.frontends.mlir.generic import deliver
from fusetune.compiler.frontends.mlir.syntax import Op, Origin
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.flow_builder import define, write
from fusetune.compiler.ir.scalar import Scalar, select
from fusetune.compiler.ir.structured import identity_map

_OUTSIDE = "an index of a scatter is out of range"


class _Scatter:
    """The indices are [update, depth], and the updates [update, the dimensions not indexed…]."""

    def __init__(self, reader: Reader, op: Op, updates: Value, indices: Value, old: Value) -> None:
        self.reader, self.op, self.old = reader, op, old
        self.axes: list[int] = op.attributes["dimension_map"]
        self.depth = depth = len(self.axes)
        if sorted(self.axes) != [*range(depth)]:
            raise RefusalError("only the first dimensions can be indexed")
        window = old.shape[depth:]
        batch = 1 if op.name == "tm_tensor.scatter" else len(updates.shape) - len(window)
        self.count = ix.product(updates.shape[:batch])
        fault = "each update must fill all that its indices leave open"
        for sizes in zip(reversed(window), reversed(updates.shape), strict=False):
            reader.equate(*sizes, fault)
        reader.equate(updates.size, self.count * ix.product(window), fault)
        reader.equate(indices.size, self.count * depth)
        self.indices = reader.reshape(indices, (self.count, depth))
        self.updates = reader.reshape(updates, (self.count, *window))

    def result(self) -> Value:
        """StableHLO drops an update whose index is out of range. Elsewhere it is an error."""
        count, drops = self.count, self.reader.origin is Origin.STABLEHLO
        if drops:  # with no place at all, there is none to leave as it is
            count = ix.minimum(count, count * self.old.size)
        result: Value = repeated(self.reader, count, [self.old], partial(self._step, drops))[0]
        return result

    def _step(self, drops: bool, number: ix.Index, carried: list[Value]) -> list[Item]:
        reader, (old,) = self.reader, carried
        given = [
            reader.element(self.indices, (number, self.axes.index(axis))).cast(DType.I64)
            for axis in range(self.depth)
        ]
        pairs = list(zip(given, old.shape, strict=False))
        fits = reduce(operator.and_, ((i >= 0) & (i < reader.body.index(n)) for i, n in pairs))
        place = [
            define(
                reader.builder, reader.stored(select(fits, i, 0) if drops else i), n - 1, _OUTSIDE
            )
            for i, n in pairs
        ]

        def element(at: Shape) -> Scalar:
            before = reader.element(old, (*place, *at))
            new: Scalar = reader.run(
                self.op, [reader.element(self.updates, (number, *at)), before]
            )[0]
            return select(fits, new, before) if drops else new

        part = reader.generate(old.shape[self.depth :], element)
        return [write(reader.builder, old, part, (*place, *identity_map(len(part.shape))))]


def _scatter(reader: Reader, op: Op, *operands: Any) -> list[Item]:
    _refuse_a_mask(operands)
    return deliver(operands[-1:], [_Scatter(reader, op, *map(contents, operands)).result()])


def _gather(reader: Reader, op: Op, *operands: Any) -> list[Item]:
    _refuse_a_mask(operands)
    source, indices, out = map(contents, operands)
    axes = op.attributes["dimension_map"]
    batch = len(out.shape) - len(source.shape) + len(axes)
    for sizes in zip(out.shape[:batch], indices.shape, strict=False):
        reader.equate(*sizes)
    indices = reader.reshape(indices, (*indices.shape[:batch], len(axes)))

    def element(at: Shape) -> Scalar:
        given = (reader.element(indices, (*at[:batch], axes.index(n))) for n in range(len(axes)))
        positions = [each.cast(DType.I64) for each in given]
        return reader.extract(source, [*positions, *map(reader.body.index, at[batch:])])

    return deliver(operands[-1:], [reader.generate(out.shape, element)])


def _refuse_a_mask(operands: Sequence[Item]) -> None:
    if len(operands) != 3:
        raise RefusalError("a mask is not supported")


RULES: dict[str, Rule] = {
    "iree_linalg_ext.gather": _gather,
    "iree_linalg_ext.scatter": _scatter,
    "tm_tensor.scatter": _scatter,
}
