"""PyTorch's symbolic sizes, as index expressions."""

from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

import torch

from fusetune.compiler.frontends.torch.table import UnsupportedError
from fusetune.compiler.frontends.torch.tensors import typical
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape
from fusetune.compiler.ir.builder import ProgramBuilder
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.ranges import is_nonnegative


class Source(NamedTuple):
    """Where a call finds the value of a symbol."""

    node: Any
    axis: int | None  # None if the node is that number itself
    typical: int


def symbol_sources(inputs: Iterable[Any]) -> dict[Any, Source]:
    """For each of PyTorch's symbols that is never negative, as ours are."""
    sources: dict[Any, Source] = {}
    for node in inputs:
        value = node.meta.get("val")
        is_tensor = isinstance(value, torch.Tensor) and not value.is_nested
        for axis, size in enumerate(value.shape) if is_tensor else [(None, value)]:
            if isinstance(size, torch.SymInt) and size.node.hint is not None:
                symbol = size.node.expr
                if symbol.is_Symbol and size.node.shape_env.bound_sympy(symbol).lower >= 0:
                    sources.setdefault(symbol, Source(node, axis, typical(size)))
    return sources


class Sizes:
    def __init__(self, builder: ProgramBuilder, sources: dict[Any, Source]) -> None:
        self._builder, self._sources = builder, sources
        self.symbols: dict[Any, Index] = {}

    def shape(self, tensor: Any) -> Shape:
        return tuple(n if isinstance(n, int) else self.index(n.node.expr) for n in tensor.shape)

    def number(self, number: Any) -> Index | float:
        expression = number.node.expr
        if isinstance(number, torch.SymInt):
            return self.index(expression)
        if expression.free_symbols:
            raise UnsupportedError(f"{expression} is known only at run time")
        return float(expression) if isinstance(number, torch.SymFloat) else bool(expression)

    def index(self, expression: Any) -> Index:
        if expression.is_Integer:
            return int(expression)
        if expression in self._sources:
            if expression not in self.symbols:
                self.symbols[expression] = self._builder.symbol(self._sources[expression].typical)
            return self.symbols[expression]
        match type(expression).__name__, list(map(self.index, expression.args)):
            case "Add", terms:
                return ix.total(terms)
            case "Mul", factors:
                return ix.product(factors)
            case "Pow" | "PowByNatural", [base, int(exponent)] if exponent >= 0:
                return ix.product([base] * exponent)
            case "FloorDiv" | "CleanDiv", [left, right] if is_nonnegative(right, {}):
                return ix.floor_divide(left, right)
            case "Mod" | "PythonMod", [left, right] if is_nonnegative(right, {}):
                return ix.modulo(left, right)
            case "Max" | "Min" as name, sides:
                return reduce(ix.FUNCTIONS[name.lower()], sides)
        raise UnsupportedError(f"{expression} is no size that follows from those of the inputs")
