"""Runs a program with NumPy."""

import typing
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from fusetune.compiler.errors import CheckError
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.flow import Choice, Define, Invoke, Repeat, Require, Update
from fusetune.compiler.ir.library import after_call
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.sizes import bind_sizes
from fusetune.compiler.ir.structured import Constant, Generic, Node, Reshape, Scope, Weight
from fusetune.compiler.oracle.arithmetic import Arithmetic, Plain, T
from fusetune.compiler.oracle.generic import OpInterpreter
from fusetune.compiler.oracle.grid import Grid


def interpret(program: Program, arrays: Sequence[Array], plain: Plain | None = None) -> list[Array]:
    """A fresh array for each of `program.results`. It changes no argument, and no generator."""
    results = interpret_with(plain or Plain(), program, arrays)
    return [np.array(result, order="C") for result in results]


@np.errstate(all="ignore")
def interpret_with(arithmetic: Arithmetic[T], program: Program, arrays: Sequence[Array]) -> list[T]:
    sizes = bind_sizes(program, arrays)
    whole = Scope(tuple(each.value for each in program.arguments), program.nodes, program.results)
    given = [arithmetic.lift(np.asarray(array)) for array in arrays]
    try:
        return Interpreter(arithmetic).run(whole, given, {}, sizes)
    finally:
        after_call(arrays, has_failed=True)  # which takes back the draws


class Interpreter(typing.Generic[T]):
    def __init__(self, arithmetic: Arithmetic[T]) -> None:
        self.arithmetic = arithmetic

    def run(
        self, scope: Scope, given: Sequence[T], around: Mapping[Value, T], sizes: Mapping[str, int]
    ) -> list[T]:
        """What the scope yields."""
        values = {value: around[value] for value in scope.free}
        values.update(zip(scope.parameters, given, strict=True))
        last_reader = {value: node for node in scope.nodes for value in node.reads}
        yields, sizes = set(scope.yields), dict(sizes)
        for node in scope.nodes:
            values.update(zip(node.results, self.results(node, values, sizes), strict=True))
            for value in set(node.reads) - yields:
                if last_reader[value] is node:
                    del values[value]
        return [values[value] for value in scope.yields]

    def results(self, node: Node, values: Mapping[Value, T], sizes: dict[str, int]) -> list[T]:
        arithmetic, read = self.arithmetic, [values[value] for value in node.reads]
        match node:
            case Constant() | Weight():
                return [arithmetic.lift(node.array)]
            case Reshape():
                reshape = partial(np.reshape, shape=_shape(node.result, sizes))
                return [arithmetic.move(reshape, *read)]
            case Generic():
                return OpInterpreter(node, read, arithmetic).run(sizes)
            case Repeat():
                return self._repeat(node, values, sizes)
            case Choice():
                holds = arithmetic.decide(read[0], "a branch")
                return self.run(node.arms[0 if holds else 1], (), values, sizes)
            case Update():
                return [arithmetic.move(partial(_updated, node, sizes), *read)]
            case Define():
                sizes[node.symbol] = number = arithmetic.decide(read[0], "an index")
                if not 0 <= number <= ix.evaluate(node.most, sizes):
                    raise CheckError(node.message)
            case Require():
                if ix.evaluate(node.condition, sizes) < 0:
                    raise CheckError(node.message)
            case Invoke():
                out = [np.empty(_shape(each, sizes), each.dtype.numpy) for each in node.results]
                return arithmetic.invoke(node, read, out)
        return []

    def _repeat(self, loop: Repeat, values: Mapping[Value, T], sizes: Mapping[str, int]) -> list[T]:
        carried = [values[value] for value in loop.initial]
        for step in range(ix.evaluate(loop.count, sizes)):
            carried = self.run(loop.body, carried, values, {**sizes, loop.step: step})
            if loop.stops and self.arithmetic.decide(carried.pop(), "the end of a loop"):
                break
        return carried


def _shape(value: Value, sizes: Mapping[str, int]) -> list[int]:
    return [max(ix.evaluate(size, sizes), 0) for size in value.shape]


def _updated(node: Update, sizes: Mapping[str, int], target: Array, part: Array) -> Array:
    new, grid = np.array(target), Grid(tuple(map(range, _shape(node.part, sizes))), sizes)
    if 0 not in grid.shape:
        new[grid.positions(node.window, new.shape)] = part
    return new
