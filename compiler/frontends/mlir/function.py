"""Walks a function's ops, and hands each to the rule for its name."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from fusetune.compiler.frontends.mlir.errors import RefusalError, located
from fusetune.compiler.frontends.mlir.syntax import Name, Op, Type
from fusetune.compiler.frontends.mlir.values import Assertion, Values
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.scalar import Scalar
from fusetune.compiler.ir.structured import Interface, Shape, Value
from fusetune.compiler.ir.trees import Static, flat_tuple
from fusetune.compiler.ir.verifier import verify


@dataclass(frozen=True)
class Memref:
    """Memory, as the tensor that it holds now and a way to put another there."""

    shape: Shape
    read: Callable[[], Value]
    write: Callable[[Value], None]

    @staticmethod
    def holding(value: Value) -> Memref:
        versions = [value]
        return Memref(value.shape, lambda: versions[-1], versions.append)


Item: TypeAlias = Scalar | Value | Memref
# Called with the Reader, the Op and an Item for each operand. It gives an Item or a list of them.
Rule: TypeAlias = Callable[..., Item | list[Item]]

_WRITERS = ("memref.store", "memref.copy", "linalg.generic", "linalg.softmax")


def contents(item: Value | Memref) -> Value:
    return item.read() if isinstance(item, Memref) else item


class Reader(Values):
    def __init__(self, rules: Mapping[str, Rule], symbols: Mapping[str, Op]) -> None:
        super().__init__()
        self.symbols = symbols
        self.calls: list[Op] = []
        self._rules = rules
        self._items: dict[Name, Item] = {}

    def program(self, function: Op) -> Program:
        with located(function.place):
            arguments = [self._argument(each.type) for each in function.regions[0][0].arguments]
            memory = {n: each for n, each in enumerate(arguments) if isinstance(each, Memref)}
            before = {number: each.read() for number, each in memory.items()}
            returned = self.run(function, arguments)
            updated = [number for number, each in memory.items() if each.read() != before[number]]
            results = [
                *(self.fill((), r) if isinstance(r, Scalar) else contents(r) for r in returned),
                *(self.reshape(memory[number].read(), before[number].shape) for number in updated),
            ]
            if not results:
                raise RefusalError("it returns nothing, and writes to no argument")
            interface = Interface(
                function.attributes["sym_name"],
                tuple(f"arg{number}" for number in range(len(arguments))),
                flat_tuple(len(arguments)),
                flat_tuple(len(returned))
                if returned[1:]
                else 0
                if returned
                else Static(None, "NoneType"),
            )
            program = self.builder.finish(self._asserted(results), interface, updated)
            verify(program)
            return program

    def run(self, owner: Op, arguments: Sequence[Item], region: int = 0) -> list[Any]:
        """Read one of an op's regions, and give what that yields."""
        block, *others = owner.regions[region]
        *ops, terminator = block.ops
        if others:
            with located(terminator.place):
                raise RefusalError(f"{owner.name} has several blocks, but only one is supported")
        self._items.update(zip(block.arguments, arguments, strict=False))
        outer = self.place
        for op in ops:
            self.place = op.place
            with located(op.place):
                self._read(op)
        self.place = outer
        return [self._items[name] for name in terminator.operands]

    def _read(self, op: Op) -> None:
        if op.name not in self._rules:
            raise RefusalError("this op is not supported")
        dtypes = [name.type.dtype for name in op.results]
        is_shaped = op.name in _WRITERS or any(name.type.kind != "scalar" for name in op.results)
        if is_shaped and not self.scope.is_unconditional:
            raise RefusalError("only scalars can be computed in a body, or under a condition")
        made = self._rules[op.name](self, op, *(self._items[name] for name in op.operands))
        items = made if isinstance(made, list) else [made]
        for name, dtype, item in zip(op.results, dtypes, items, strict=True):
            self._items[name] = item.bitcast(dtype) if isinstance(item, Scalar) else item
            if not isinstance(item, Scalar):
                for size, stated in zip(item.shape, name.type.shape, strict=True):
                    self.equate(size, size if stated is None else stated)

    def _argument(self, given: Type) -> Item:
        def sizes(numbers: Sequence[int | None]) -> Shape:
            return tuple(self.builder.symbol(1) if n is None else n for n in numbers)

        shape, strides = sizes(given.shape), sizes(given.strides) if given.strides else None
        value = self.builder.argument(given.dtype, shape, strides)
        if given.kind == "scalar":
            return self.element(value, ())
        return Memref.holding(value) if given.kind == "memref" else value

    def _asserted(self, results: list[Value]) -> list[Value]:
        """Only what a result needs is computed, so make the results need every assertion."""
        needed = set(results)
        for node in reversed(self.builder.nodes):
            if not needed.isdisjoint(node.results):
                needed.update(node.reads)
        for value in self.asserting:
            if value not in needed:
                axes = range(len(value.shape))
                ran = self.builder.reduce(
                    "bitwise_or", value, axes, term=lambda _, x: x.cast(DType.BOOL)
                )
                always = self.element(ran, ()) | self.body.constant(1, DType.BOOL)
                self.scope.assertions.append(Assertion(always, "an assertion failed"))
        if not (scope := self.scope).assertions:
            return results

        def checked(value: Value) -> Value:
            return self.generate(value.shape, lambda at: scope.checked(self.element(value, at)))

        return list(map(checked, results))
