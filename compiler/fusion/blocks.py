"""Copies of ops in which one loop is cut into equal blocks. Each result gains a first axis.

y[i, j] = f(x[i, j])     →     y[b, i, j] = f(x[i, start + b * length + j])
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.structured import Generic, Operand, Output, identity_map, loop, loop_name

_DEEPEST = 32  # producers before one another that are copied


@dataclass
class Blocks:
    start: int
    count: int
    length: int
    producers: Mapping[Value, Generic]  # that are copied along with their readers
    new_value: Callable[[Value, Shape], Value]
    add: Callable[[Generic], None]
    # By a value and the axis of it that is cut, or None for that of a reduction over the loop
    copies: dict[tuple[Value, int | None], Value] = field(default_factory=dict)

    def of(self, reduced: Value, indices: Shape, number: int) -> Operand:
        """Each block's own result of a reduction, where the loop of this number counts blocks."""
        return Operand(self.copies[reduced, None], (loop(number), *indices))

    def split(self, op: Generic, number: int, depth: int = 0) -> None:
        """The loop of this number counts blocks, and a new one after it runs through a block."""
        block, name = loop(number), loop_name(number)
        within = {loop_name(n): loop(n + (n >= number)) for n in range(len(op.bounds))}
        moved = {**within, name: self.start + block * self.length + within[name]}

        def operand(old: Operand) -> Operand:
            cut = [n for n, index in enumerate(old.map or ()) if name in ix.variables(index)]
            if old.map is not None and [old.map[axis] for axis in cut] in ([], [block]):
                axis = next(iter(cut), None)
                self._copy_producer(old.value, axis, depth)
                if copy := self.copies.get((old.value, axis)):
                    return Operand(copy, (block, *(old.substitute(within).map or ())))
            return old.substitute(moved)

        def output(old: Output) -> Output:
            axis = old.map.index(block) if block in old.map else None
            shape = (self.length if n == axis else size for n, size in enumerate(old.value.shape))
            copy = self.copies[old.value, axis] = self.new_value(old.value, (self.count, *shape))
            return Output(copy, (block, *(ix.substitute(n, within) for n in old.map)), old.combiner)

        self.add(
            Generic(
                (*op.bounds[:number], self.count, self.length, *op.bounds[number + 1 :]),
                tuple(n + (n >= number) for n in op.reductions),
                tuple(map(operand, op.inputs)),
                tuple(map(output, op.outputs)),
                op.with_indices(lambda index: ix.substitute(index, moved)).body,
            )
        )

    def _copy_producer(self, value: Value, axis: int | None, depth: int) -> None:
        op = self.producers.get(value)
        if op and axis is not None and (value, axis) not in self.copies and depth < _DEEPEST:
            self.split(op, identity_map(len(op.bounds)).index(op.outputs[0].map[axis]), depth + 1)
