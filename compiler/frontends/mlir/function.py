"""Walks a function's ops, and hands each to the rule for its name."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from fusetune.compiler.frontends.mlir.errors import RefusalError, located
from fusetune.compiler.frontends.mlir.memory import Memref
from fusetune.compiler.frontends.mlir.syntax import BUFFER_VIEW, Module, Name, Op, Type
from fusetune.compiler.frontends.mlir.values import Values
from fusetune.compiler.frontends.specs import DEFAULT_EXAMPLE
from fusetune.compiler.ir import forms
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Interface, Shape, Value
from fusetune.compiler.ir.dtypes import Array, DType
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.scalar import Scalar
from fusetune.compiler.ir.trees import Static, flat_tuple
from fusetune.compiler.ir.verifier import verify

Item: TypeAlias = Scalar | Value | Memref
# Called with the Reader, the Op and an Item for each operand. It gives an Item or a list of them.
Rule: TypeAlias = Callable[..., Item | list[Item]]
_ONLY_SCALARS = "only scalars can be computed in a body, and no memory can be written there"


def contents(item: Value | Memref) -> Value:
    return item.read() if isinstance(item, Memref) else item


def _form(given: Type, is_size: bool) -> str:
    """A buffer view is left only of an argument that nothing reads."""
    if given.element == BUFFER_VIEW:
        return forms.UNUSED
    return forms.SIZE if is_size else forms.BFLOAT16 if given.is_bfloat16 else ""


class Reader(Values):
    def __init__(self, rules: Mapping[str, Rule], module: Module) -> None:
        super().__init__(module.origin)
        self.symbols = module.symbols
        self.initializers: list[Op] = []  # that have run
        self.globals: dict[str, Item] = {}  # that those have set
        self.calls: list[Op] = []
        self.buffers: dict[Name, Memref] = {}  # of the tensors that `to_tensor` has made
        self.items: dict[Name, Item] = {}
        self.point: Shape = ()  # of the `linalg.generic` that is being read as loops
        self._rules = rules

    def program(self, function: Op, weights: Sequence[Array], sizes: Collection[int]) -> Program:
        """`weights` are its last arguments, and those numbered in `sizes` decide a size."""
        with located(function.place):
            names, ops = function.regions[0][0]
            types = [each.type for each in names[: len(names) - len(weights)]]
            given = {n: _form(each, n in sizes) for n, each in enumerate(types)}
            arguments = [self._argument(each, n, given[n]) for n, each in enumerate(types)]
            memory = {n: each for n, each in enumerate(arguments) if isinstance(each, Memref)}
            before = {number: each.read() for number, each in memory.items()}
            returned = self.run(function, [*arguments, *map(self.builder.weight, weights)])
            updated = [number for number, each in memory.items() if each.read() != before[number]]
            results = [
                *(self.fill((), r) if isinstance(r, Scalar) else contents(r) for r in returned),
                *(self.reshape(memory[number].read(), before[number].shape) for number in updated),
            ]
            if not results:
                raise RefusalError("it returns nothing, and writes to no argument")
            if any(self.builder.is_local(size) for each in results for size in each.shape):
                raise RefusalError("the size of a result comes from data")
            seen = [*(each.type for each in ops[-1].operands), *(types[n] for n in updated)]
            interface = Interface(
                function.attributes["sym_name"],
                tuple(f"arg{number}" for number in range(len(arguments))),
                flat_tuple(len(arguments)),
                flat_tuple(len(returned))
                if returned[1:]
                else 0
                if returned
                else Static(None, "NoneType"),
                argument_forms=tuple(each for each in given.items() if each[1]),
                result_forms=tuple(
                    (n, forms.BFLOAT16) for n, t in enumerate(seen) if t.is_bfloat16
                ),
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
        self.items.update(zip(block.arguments, arguments, strict=False))
        self.run_ops(ops)
        return [self.items[name] for name in terminator.operands]

    def run_ops(self, ops: Sequence[Op]) -> None:
        outer = self.place
        for op in ops:
            self.place = op.place
            if self.scope.bounds is None:
                self.builder.line = op.line
            if op.layer and self.scope.bounds is None:
                self.builder.layer = op.layer
            with located(op.place):
                self._read(op)
            if self.is_in_flow:
                self.settle_assertions()
        self.place = outer

    def expect_statement(self) -> None:
        if not self.scope.is_unconditional:
            raise RefusalError("a loop can stand in the body of a Linalg op, but of no other")

    def _read(self, op: Op) -> None:
        if op.name not in self._rules:
            raise RefusalError("this op is not supported")
        dtypes = [name.type.dtype for name in op.results]
        if self.scope.bounds is not None and any(n.type.kind != "scalar" for n in op.results):
            raise RefusalError(_ONLY_SCALARS)
        made = self._rules[op.name](self, op, *(self._operand(op, name) for name in op.operands))
        items = made if isinstance(made, list) else [made]
        for name, dtype, item in zip(op.results, dtypes, items, strict=True):
            self.items[name] = item.bitcast(dtype) if isinstance(item, Scalar) else item
            if not isinstance(item, Scalar):
                for size, stated in zip(item.shape, name.type.shape, strict=True):
                    self.equate(size, size if stated is None else stated)
                self.counts.add(ix.product(item.shape))

    def _operand(self, op: Op, name: Name) -> Item:
        item = self.items[name]
        if isinstance(item, Scalar):
            return self.symbolic(item)
        if name not in op.written or self.scope.is_unconditional or not isinstance(item, Memref):
            return item

        def refuse(_: Value) -> None:
            raise RefusalError(_ONLY_SCALARS)

        return replace(item, write=refuse)

    def _argument(self, given: Type, number: int, form: str) -> Item:
        if form == forms.UNUSED:
            return self.builder.argument(DType.BOOL, ())
        if form == forms.SIZE:
            self.builder.argument(DType.BOOL, (size := self.builder.symbol(DEFAULT_EXAMPLE), 0))
            self.require(
                int(np.iinfo(given.dtype.numpy).max) - size if given.dtype.bits < 32 else 0,
                "a size does not fit its type",
            )
            scalar = self.body.index(size).cast(given.dtype)
            return scalar if given.kind == "scalar" else self.fill((1,) * len(given.shape), scalar)

        def sizes(numbers: Sequence[int | None]) -> Shape:
            return tuple(self.builder.symbol(DEFAULT_EXAMPLE) if n is None else n for n in numbers)

        shape, strides = sizes(given.shape), sizes(given.strides) if given.strides else None
        value = self.builder.argument(given.dtype, shape, strides)
        self.counts.add(value.size)
        if given.kind != "memref":
            self.shapes.add_argument(value, number)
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
                self.scope.check(always, "an assertion failed")
        if self.builder.has_flow:
            self.settle_assertions()
        if not (scope := self.scope).assertions:
            return results

        def checked(value: Value) -> Value:
            return self.generate(value.shape, lambda at: scope.checked(self.element(value, at)))

        return list(map(checked, results))
