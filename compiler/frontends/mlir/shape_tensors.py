"""Exporters compute sizes in small tensors. This finds the scalar arithmetic behind an element."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial, reduce

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value, row_major
from fusetune.compiler.ir.builder import ProgramBuilder
from fusetune.compiler.ir.scalar import READS_LOOPS, BodyBuilder, Instruction, Scalar, apply
from fusetune.compiler.ir.structured import (
    Constant,
    Generic,
    Node,
    Operand,
    Reshape,
    flat_index,
    loop_name,
)

LONGEST_SHAPE = 32


class SizeFromArgumentsError(Exception):
    """The function must be read again, with these integer arguments as sizes."""

    def __init__(self, numbers: set[int]) -> None:
        self.numbers = numbers


class ShapeTensors:
    def __init__(
        self, builder: ProgramBuilder, body: BodyBuilder, operands: Sequence[Operand]
    ) -> None:
        self._builder, self._body, self._operands = builder, body, operands
        # The small tensors that need no data but integer arguments: their node, and which.
        self._known: dict[Value, tuple[Node | None, frozenset[int]]] = {}
        self._seen: set[Value] = set()
        self._elements: dict[tuple[Value, Shape], Scalar] = {}

    def add_argument(self, value: Value, number: int) -> None:
        if value.dtype.is_integer and value.size == 1:
            self._known[value] = None, frozenset([number])

    def inlined(self, scalar: Scalar) -> Scalar:
        """The same number, reading no tensor that follows from sizes alone."""

        def rewrite(old: Instruction, _: list[Scalar]) -> Scalar | None:
            if old.op != "input":
                return None
            value, at = self._operand(old.attribute)
            is_fixed = at is not None and all(isinstance(index, int) for index in at)
            if not is_fixed or value not in self._known or self._known[value][1]:
                return None
            return self._element(value, at or ())

        return self._body.inline(self._body.finish([scalar]), rewrite)[0]

    def arguments_behind(self, scalar: Scalar) -> set[int]:
        """The integer arguments that it follows from. None if it needs other data too."""
        instructions = self._body.finish([scalar]).instructions
        read = [self._operand(each.attribute).value for each in instructions if each.op == "input"]
        if any(value not in self._known for value in read):
            return set()
        return {number for value in read for number in self._known[value][1]}

    def _operand(self, number: int) -> Operand:
        """Whether its tensor is known has then been found out."""
        operand = self._builder.through_view(self._operands[number])
        waiting = [operand.value]
        while waiting:
            node = None if waiting[-1] in self._seen else self._builder.producer(waiting[-1])
            if node and _is_small(node):
                if unseen := [value for value in node.reads if value not in self._seen]:
                    waiting += unseen
                    continue
                if all(value in self._known for value in node.reads):
                    arguments = frozenset[int]().union(*(self._known[v][1] for v in node.reads))
                    self._known.update(dict.fromkeys(node.results, (node, arguments)))
            self._seen.add(waiting.pop())
        return operand

    def _element(self, value: Value, at: Shape) -> Scalar:
        if (value, at) not in self._elements:
            self._elements[value, at] = self._computed(value, at)
        return self._elements[value, at]

    def _computed(self, value: Value, at: Shape) -> Scalar:
        node = self._known[value][0]
        if not all(
            0 <= i < n for i, n in zip(map(_number, at), map(_number, value.shape), strict=True)
        ):
            return self._body.constant(0, value.dtype)  # a requirement fails, or it is not chosen
        if isinstance(node, Constant):
            return self._body.constant(node.array[tuple(map(_number, at))].item(), value.dtype)
        if isinstance(node, Reshape):
            flat, shape = flat_index(at, row_major(value.shape)), node.source.shape
            moves = zip(row_major(shape), shape, strict=True)
            return self._element(node.source, tuple(flat // step % size for step, size in moves))
        assert isinstance(node, Generic)
        _, indices, combiner = node.outputs[number := node.results.index(value)]
        fixed = {str(index): position for index, position in zip(indices, at, strict=True)}
        steps = itertools.product(*(range(_number(node.bounds[n])) for n in node.reductions))
        points = (fixed | dict(zip(map(loop_name, node.reductions), s, strict=True)) for s in steps)
        terms = [self._body.inline(node.body, self._at(node, point))[number] for point in points]
        return reduce(partial(apply, combiner or ""), terms)

    def _at(self, op: Generic, point: dict[str, ix.Index]) -> Callable[..., Scalar | None]:
        def rewrite(old: Instruction, _: list[Scalar]) -> Scalar | None:
            if old.op in READS_LOOPS:
                return self._body.emit(
                    old.op, old.dtype, attribute=ix.substitute(old.attribute, point)
                )
            if old.op != "input":
                return None
            value, at = op.inputs[old.attribute].substitute(point)
            return self._element(value, at or ())

        return rewrite


def _is_small(node: Node) -> bool:
    if not isinstance(node, Generic):
        size = node.result.size if isinstance(node, Constant | Reshape) else None
        return isinstance(size, int) and size <= LONGEST_SHAPE
    points = ix.product(node.bounds)
    is_static = isinstance(points, int) and all(
        each.variables <= node.ranges.keys() for each in node.inputs
    )
    is_plain = not (node.is_ordered or node.body.uses("gather", "check"))
    return is_static and is_plain and 0 < _number(points) <= LONGEST_SHAPE


def _number(index: ix.Index) -> int:
    return ix.evaluate(index, {})
