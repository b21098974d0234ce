"""Assertions, conditions and calls."""

from dataclasses import replace

from fusetune.compiler.frontends.mlir.errors import RefusalError
from fusetune.compiler.frontends.mlir.function import Item, Reader, Rule
from fusetune.compiler.frontends.mlir.syntax import Op
from fusetune.compiler.ir.scalar import Scalar, select
from fusetune.compiler.ir.structured import Value


def _assert(reader: Reader, op: Op, condition: Scalar) -> list[Item]:
    """One about sizes is checked before the call starts, and any other as it runs."""
    message, scope = op.attributes["msg"], reader.scope
    name, parts = condition.instruction.op, condition.args
    truth = reader.index(scope.implied(condition))
    if truth is None or not scope.is_unconditional:
        if truth != 1:
            scope.check(condition, message)
    elif name == "bitwise_and":
        for part in parts:
            _assert(reader, op, part)
    elif name == "equal" and parts[0].dtype.is_integer:
        reader.equate(reader.size(parts[0]), reader.size(parts[1]), message)
    else:
        reader.require(truth - 1, message)
    return []


def _if(reader: Reader, op: Op, condition: Scalar) -> list[Item]:
    """Both sides are computed. In the one that is not taken, no write or check of data counts."""
    if condition.constant is not None:
        region = 0 if condition.constant else 1
        return reader.run(op, [], region) if op.regions[region] else []

    def side(region: int, taken: Scalar) -> list[Item]:
        outer = reader.scope
        with reader.within(replace(outer, guard=outer.guard & taken if outer.guard else taken)):
            return reader.run(op, [], region) if op.regions[region] else []

    def chosen(one: Item, other: Item) -> Item:
        if isinstance(one, Scalar) and isinstance(other, Scalar):
            return select(condition, one, other)
        if isinstance(one, Value) and isinstance(other, Value):
            return reader.choose(condition, one, other)
        raise RefusalError("it can yield scalars and tensors, but no memref")

    return list(map(chosen, side(0, condition), side(1, ~condition)))


def _call(reader: Reader, op: Op, *arguments: Item) -> list[Item]:
    name = op.attributes["callee"]
    callee = reader.symbols[name]
    if not callee.regions[0]:
        raise RefusalError(f"{name} is declared, but not defined")
    if callee in reader.calls:
        raise RefusalError(f"{name} calls itself")
    reader.calls.append(callee)
    results = reader.run(callee, arguments)
    reader.calls.pop()
    return results


RULES: dict[str, Rule] = {"cf.assert": _assert, "scf.if": _if, "func.call": _call}
