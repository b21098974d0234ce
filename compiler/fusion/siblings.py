"""Two ops over the same loops become one op with the results of both.

e[i, j] = exp(x[i, j])
s[i] = sum over j of e[i, j]     →     one pass that stores e and adds it up
"""

from collections.abc import Container, Sequence

from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.scalar import BodyBuilder, Scalar, relocate
from fusetune.compiler.ir.structured import Generic, Operand
from fusetune.compiler.ir.work import is_contraction

# Beyond these, registers and memory streams run out and one loop is slower than two.
_MOST_RESULTS = 8
_MOST_OPERANDS = 24
_SEARCH_WINDOW = 8


def can_merge(first: Generic, second: Generic, in_cache: Container[Value] = ()) -> bool:
    """Whether it is legal, and adds no idle streams from memory. `second` may read `first`."""
    if first.bounds != second.bounds or len(first.outputs + second.outputs) > _MOST_RESULTS:
        return False
    if first.reductions and second.reductions and first.reductions != second.reductions:
        return False
    if any(op.is_ordered or is_contraction(op) for op in (first, second)):
        return False
    passed_on = [operand for operand in second.inputs if operand.value in first.results]
    if not _point_values(first).keys() >= set(passed_on):
        return False
    common = (operand for operand in second.inputs if operand.value in first.reads)
    shares = any(len(operand.variables) == len(first.bounds) for operand in common)
    shares |= all(value in in_cache for value in first.reads + second.reads)
    return bool(passed_on or shares) and len({*first.inputs, *second.inputs}) <= _MOST_OPERANDS


def merge(first: Generic, second: Generic) -> Generic:
    builder = BodyBuilder()
    numbers: dict[Operand, int] = {}

    def place(op: Generic, known: dict[Operand, Scalar]) -> list[Scalar]:
        sources = [known.get(each) or numbers.setdefault(each, len(numbers)) for each in op.inputs]
        return builder.inline(op.body, relocate(builder, {}, sources))

    yields = place(first, {})
    yields += place(second, {each: yields[n] for each, n in _point_values(first).items()})
    reductions = first.reductions or second.reductions
    outputs = first.outputs + second.outputs
    return Generic(first.bounds, reductions, tuple(numbers), outputs, builder.finish(yields))


def merge_stages(stages: Sequence[Generic], root: Generic) -> list[Generic]:
    """Merge among the producers in one kernel, but never do an inlining that was refused."""
    last_reader = {value: n for n, op in enumerate([*stages, root]) for value in op.reads}
    in_tiles = {value for op in stages for value in op.results}
    merged: list[Generic] = []
    for position, op in enumerate(stages):
        for slot in reversed(range(max(len(merged) - _SEARCH_WINDOW, 0), len(merged))):
            earlier = merged[slot]
            outlives = any(last_reader.get(value, 0) > position for value in earlier.results)
            if outlives and can_merge(earlier, op, in_tiles):
                merged[slot] = merge(earlier, op)
                break
            if not set(earlier.results).isdisjoint(op.reads):
                merged.append(op)
                break
        else:
            merged.append(op)
    read: set[Value] = {value for op in [*merged, root] for value in op.reads}
    return [op.keeping([n for n, v in enumerate(op.results) if v in read]) for op in merged]


def _point_values(op: Generic) -> dict[Operand, int]:
    """The operands that would read just what `op` yields at the same point, and which result."""
    outputs = enumerate(op.outputs)
    return {Operand(each.value, each.map): n for n, each in outputs if each.combiner is None}
