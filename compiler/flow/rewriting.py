"""What the rewrites of loops share: the walk from the innermost loop outwards, and new values."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.flow import Repeat, rebuilt
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.scalar import BodyBuilder, Scalar
from fusetune.compiler.ir.structured import Barrier, Generic, Node, Operand, Output, identity_map


class Rewriter:
    def __init__(self, program: Program) -> None:
        self.program, self.ranges = program, program.local_symbols
        self._ids = itertools.count(program.next_id)

    def value(self, dtype: DType, shape: Shape) -> Value:
        return Value(next(self._ids), dtype, shape)

    def pointwise(
        self,
        result: Value,
        inputs: Sequence[Operand],
        build: Callable[..., Scalar] = lambda _, element: element,
    ) -> Generic:
        """By default a copy."""
        body = BodyBuilder()
        element = build(body, *(body.input(n, each.value.dtype) for n, each in enumerate(inputs)))
        output = Output(result, identity_map(len(result.shape)))
        return Generic(result.shape, (), tuple(inputs), (output,), body.finish([element]))


def whole(value: Value) -> Operand:
    return Operand(value, identity_map(len(value.shape)))


def rewrite_loops(
    program: Program, rewrite: Callable[[Repeat, Rewriter], Sequence[Node] | None]
) -> Program:
    """`rewrite` gives the nodes that take a loop's place, or None."""
    rewriter = Rewriter(program)

    def rewritten(nodes: Iterable[Node]) -> tuple[Node, ...]:
        found: list[Node] = []
        for node in nodes:
            if isinstance(node, Barrier) and node.scopes:
                node = rebuilt(node, scope=lambda old: replace(old, nodes=rewritten(old.nodes)))
            found += (isinstance(node, Repeat) and rewrite(node, rewriter)) or [node]
        return tuple(found)

    return replace(program, nodes=rewritten(program.nodes))
