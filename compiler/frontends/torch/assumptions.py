"""What an exported program takes for granted of its dynamic sizes. Each call has to check that."""

import ast
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

from torch.utils._sympy.printers import PythonPrinter

from fusetune.compiler.frontends.torch.reader import Reader
from fusetune.compiler.frontends.torch.table import UnsupportedError
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Requirement, Value, row_major
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.ranges import image, is_nonnegative

_SIZE = re.compile(r"L((?:\[[^]]+\]|\.\w+)+?)\.(size|stride)\(\)\[(\d+)\]")
# PyTorch traces as if each size were at least this, and then lets smaller ones pass.
_TRACED_FROM = 2


class Assumptions:
    def __init__(self, reader: Reader, arguments: Mapping[str, Value]) -> None:
        self._builder, self._sizes, self._arguments = reader.builder, reader.sizes, arguments

    def require_ranges(self, ranges: Mapping[Any, Any]) -> None:
        for symbol, size in self._sizes.symbols.items():
            if symbol not in ranges:
                continue
            low, high = ranges[symbol].lower, ranges[symbol].upper
            if low > _TRACED_FROM:
                self._builder.require(size - int(low), f"a size must be at least {low}")
            if high.is_Integer:
                self._builder.require(int(high) - size, f"a size must be at most {high}")

    def require_guard(self, code: str) -> None:
        """Such as `L['x'].size()[0] % 2 == 0`."""
        shown = _SIZE.sub(lambda match: f"{_name(match[1])}.{match[2]}({match[3]})", code)
        self._require(_SIZE.sub(self._size, code), shown)

    def require_true(self, condition: Any) -> None:
        if condition is not True:
            text = PythonPrinter().doprint(condition.meta["val"].node.expr)
            ours = {str(symbol): f"({size})" for symbol, size in self._sizes.symbols.items()}
            self._require(re.sub(r"\w+", lambda word: ours.get(word[0], word[0]), text), text)

    def _size(self, match: re.Match[str]) -> str:
        name = _name(match[1])
        value = self._arguments.get(name) or self._arguments.get(name.partition("_")[2])
        if value is None:
            return match[0]
        return f"({(value.shape if match[2] == 'size' else row_major(value.shape))[int(match[3])]})"

    def _require(self, code: str, shown: str) -> None:
        try:
            condition = _holds(ast.parse(code, mode="eval").body)
            self._builder.estimate(condition)  # which fails for a name that is no size
        except (SyntaxError, KeyError):
            raise UnsupportedError(f"cannot check its assumption that {shown}") from None
        self._builder.require(condition, f"the model was exported for {shown}")


def with_reads_checked(program: Program) -> Program:
    """Refuse sizes, such as 0 and 1, at which an op would read outside a tensor."""
    conditions: dict[Index, None] = {}
    for op in program.ops if program.typical_sizes else ():
        shortest = reduce(ix.minimum, op.bounds or (1,))  # if it is 0, the op reads nothing
        for value, indices in op.inputs:
            for index, size in zip(indices or (), value.shape, strict=False):
                if span := image(index, op.ranges):
                    unproved = (
                        c for c in (span.start, size - span.stop) if not is_nonnegative(c, {})
                    )
                    conditions.update((ix.maximum(each, -shortest), None) for each in unproved)
    message = "the model was exported for larger sizes"
    added = (Requirement(each, message) for each in conditions if ix.variables(each))
    return replace(program, requirements=(*program.requirements, *added))


def _name(path: str) -> str:
    return "_".join(re.findall(r"\w+", path)).lower()


def _holds(node: ast.expr) -> Index:
    """An expression that is at least 0 just where the condition is true."""
    match node:
        case ast.Constant(bool(truth)):
            return 0 if truth else -1
        case ast.UnaryOp(ast.Not(), operand):
            return -1 - _holds(operand)
        case ast.BoolOp(op, values):
            return reduce(
                ix.minimum if isinstance(op, ast.And) else ix.maximum, map(_holds, values)
            )
        case ast.Compare(left, ops, others):
            sides = [ix.parse(ast.unparse(each)) for each in (left, *others)]
            return reduce(ix.minimum, map(_compared, ops, sides, sides[1:]))
    raise SyntaxError


def _compared(op: ast.cmpop, left: Index, right: Index) -> Index:
    gap = left - right
    return {
        ast.GtE: gap,
        ast.Gt: gap - 1,
        ast.LtE: -gap,
        ast.Lt: -gap - 1,
        ast.Eq: ix.minimum(gap, -gap),
        ast.NotEq: ix.maximum(gap, -gap) - 1,
    }[type(op)]
