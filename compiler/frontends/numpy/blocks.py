"""Cuts the leading axes of some tensors into blocks, which a loop takes one after another.

    i = int(x * 10)                          repeat k: i = int(x[2048 * k : 2048 * (k + 1)] * 10)
    repeat k: … i[2048 * k + j] …     →                … i[j] …

What is cheap to compute from tensors in memory is computed block by block, and so stays in a cache.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from fusetune.compiler.frontends.numpy.recording import builder
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value, row_major
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.scalar import BodyBuilder, Scalar, relocate
from fusetune.compiler.ir.structured import (
    Generic,
    Operand,
    identity_map,
    loop,
    loop_name,
    may_fail,
)
from fusetune.compiler.ir.work import body_work

BLOCK = 2048  # elements
_STAYS_IN_A_CACHE = 8 * BLOCK
_MOST_WORK = 40  # for an element, which is spent twice if something else needs the whole tensor


class Blocks:
    def __init__(self, shape: Shape, tensors: Sequence[Value], changing: Value | None) -> None:
        """Each tensor begins with `shape`. The loop overwrites `changing`, and cannot read that."""
        program, self._shape = builder(), shape
        self._here = {id(node) for node in program.nodes}
        self._changing = changing
        self._tensors = [program.copy(n) if _source(n) == changing else n for n in tensors]
        self._are_light = list(map(self._is_light, self._tensors))
        width = max(program.estimate(ix.product(each.shape[len(shape) :])) for each in tensors)
        inner = [max(program.estimate(size) * width, 1) for size in row_major(shape)]
        self._axis = next((a for a, size in enumerate(inner) if size <= BLOCK), len(shape) - 1)
        self._rows = max(BLOCK // inner[self._axis], 1)
        self._in_a_row = ix.ceil_divide(shape[self._axis], self._rows)
        self.count: Index = ix.product(shape[: self._axis]) * self._in_a_row

    def block(self, number: Index) -> tuple[Shape, list[Value]]:
        """The shape that takes the place of the leading one, and those parts of the tensors."""
        axis, program = self._axis, builder()
        size, *later = self._shape[axis:]
        outer, turn = (number // self._in_a_row, number % self._in_a_row) if axis else (0, number)
        leading: list[Index] = []
        for each in reversed(self._shape[:axis]):
            outer, position = outer // each, outer % each
            leading.insert(0, position)
        start = turn * self._rows
        length = ix.maximum(ix.minimum(size - start, self._rows), 0) if self._rows > 1 else 1
        shape = (program.simplified(length), *later)

        def part(tensor: Value, is_light: bool) -> Value:
            sizes = (*shape, *tensor.shape[len(self._shape) :])
            indices = (*leading, start + loop(0), *identity_map(len(sizes))[1:])
            return (self._computed if is_light else program.view)(tensor, sizes, indices)

        return shape, list(map(part, self._tensors, self._are_light))

    def _producer(self, value: Value) -> Generic | None:
        """If it is elementwise, and worth doing without."""
        op = builder().producer(value)
        if not isinstance(op, Generic) or id(op) not in self._here or may_fail(op):
            return None
        is_plain = [each[1:] for each in op.outputs] == [(identity_map(len(op.bounds)), None)]
        size, needed = map(builder().estimate, (value.size, ix.product(self._shape)))
        return op if is_plain and size > max(_STAYS_IN_A_CACHE, needed // 2) else None

    def _is_light(self, tensor: Value) -> bool:
        def costs(value: Value) -> Iterator[int]:
            if op := self._producer(value):
                yield body_work(op.body) + 1
                for each in op.reads:
                    yield from costs(each)
            elif value == self._changing:
                yield _MOST_WORK + 1

        return all(total <= _MOST_WORK for total in accumulate(costs(_source(tensor))))

    def _computed(self, tensor: Value, shape: Shape, indices: Shape) -> Value:
        source, point = builder().through_view(Operand(tensor, indices))
        if not (op := self._producer(source)):
            return builder().view(tensor, shape, indices)
        loops = {loop_name(number): index for number, index in enumerate(point or ())}
        inputs = (each.substitute(loops) for each in op.inputs)

        def build(body: BodyBuilder, *elements: Scalar) -> list[Scalar]:
            return body.inline(op.body, relocate(body, loops, elements))

        values = [self._computed(value, shape, at or ()) for value, at in inputs]
        return builder().elementwise(shape, values, build)


def _source(value: Value) -> Value:
    return builder().through_view(Operand(value, identity_map(len(value.shape)))).value
