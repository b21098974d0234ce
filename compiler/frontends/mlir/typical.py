"""Sizes to plan and to measure with, for a file that says only `?`."""

from collections.abc import Mapping
from dataclasses import replace

from fusetune.compiler.frontends.specs import DEFAULT_EXAMPLE
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import row_major
from fusetune.compiler.ir.flow import typical_points
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.program import Program

_MOST_ELEMENTS = 1 << 22
_MOST_POINTS = 1 << 28


def with_default_sizes(program: Program) -> Program:
    """One size for every `?`, halved until a call is quick, then moved to where it is allowed."""
    if not program.typical_sizes:
        return program
    names, size = dict(program.typical_sizes), DEFAULT_EXAMPLE
    while size > 4 and _is_large(program, dict.fromkeys(names, size)):
        size //= 2
    conditions = [each.condition for each in program.requirements]
    conditions += [n - 1 for value, _ in program.arguments for n in value.shape if ix.variables(n)]
    conditions += [n - 1 for value in program.results for n in value.shape if ix.variables(n)]
    sizes = _allowed(conditions, len(program.requirements), dict.fromkeys(names, size))
    for value, strides in program.arguments:
        for stride, dense in zip(strides or (), row_major(value.shape), strict=False):
            if name := ix.as_atom(stride):
                sizes[name] = ix.evaluate(dense, sizes)
    return replace(program, typical_sizes=tuple(sizes.items()))


def _is_large(program: Program, sizes: Mapping[str, int]) -> bool:
    sized = replace(program, typical_sizes=tuple(sizes.items()))
    elements = max(
        (sized.estimate(v.size) for v in sized.values if ix.variables(v.size)), default=0
    )
    points = typical_points(sized.nodes, sized, 0)
    return elements > _MOST_ELEMENTS or points > _MOST_POINTS


def _allowed(conditions: list[Index], required: int, sizes: dict[str, int]) -> dict[str, int]:
    """Change one size at a time, as little as will do, while that mends a condition.

    The first conditions are required. The others only keep tensors from being empty.
    """

    def faults(tried: Mapping[str, int]) -> list[Index]:
        return [each for each in conditions if ix.evaluate(each, tried) < 0]

    def badness(tried: Mapping[str, int]) -> tuple[int, int]:
        failed = [ix.evaluate(each, tried) < 0 for each in conditions]
        return sum(failed[:required]), sum(failed)

    while broken := faults(sizes):
        # The size that mends a condition is small, or near this one, or near a number in it.
        trials = []
        for name in sorted(frozenset().union(*map(ix.variables, broken))):
            now = sizes[name]
            near = {now, *(n for each in broken for n in _numbers(each))}
            options = (
                {n + step for n in near for step in range(-8, 9)}
                | {now // n * n or n for n in near if n}
                | {2 * now, now // 2}
            )
            trials += [
                sizes | {name: n}
                for n in sorted(options, key=lambda n: (abs(n - now), n))
                if 0 < n <= _MOST_ELEMENTS
            ]
        best = min(trials, key=badness, default=sizes)
        if badness(best) >= badness(sizes):
            break
        sizes = best
    return sizes


def _numbers(index: Index) -> set[int]:
    sides = (side for call in ix.calls(index) for side in (call.left, call.right))
    factors = {abs(factor) for _, factor in ix.terms(index)}
    return {a // b for a in factors for b in factors}.union(factors, *map(_numbers, sides))
