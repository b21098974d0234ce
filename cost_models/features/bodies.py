"""What one point of an op's body costs, once its elementary functions are written out."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from fusetune.compiler.backend.math import expand
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.scalar import READS_LOOPS, Body, Instruction
from fusetune.compiler.ir.structured import Generic, loop_name

_MULTIPLICATIONS, _DIVISIONS = (
    ("multiply", "fma"),
    ("divide", "sqrt", "raw_quotient", "raw_remainder"),
)
_FREE = ("input", "constant", "carried", "bitcast", "libm")
_LATENCIES = {"multiply": 3, "fma": 4, "add": 3, "subtract": 3, "cast": 3, "divide": 11, "sqrt": 15}
_GATHER = 12  # instructions


class Profile(NamedTuple):
    # Instructions by kind, under the loops that they depend on: they are lifted out of the others.
    work: dict[frozenset[int], Counter[str]]
    latency: int  # cycles along the longest chain
    constants: int


@lru_cache(512)
def profile_of(op: Generic) -> Profile:
    body, everything = _expanded(op.body), frozenset(range(len(op.bounds)))
    work: dict[frozenset[int], Counter[str]] = {}
    loops: list[frozenset[int]] = []
    ready: list[int] = []
    for each in body.instructions:
        names = op.inputs[each.attribute].variables if each.op == "input" else frozenset()
        names = ix.variables(each.attribute) if each.op in READS_LOOPS else names
        own = (
            everything if each.op == "carried" else {n for n in everything if loop_name(n) in names}
        )
        loops.append(frozenset(own).union(*(loops[n] for n in each.args)))
        is_free = each.op in _FREE or _is_extreme(each, body)
        latency = 0 if is_free else _LATENCIES.get(each.op, 1) if each.dtype.is_float else 1
        ready.append(max((ready[n] for n in each.args), default=0) + latency)
        counts = work.setdefault(loops[-1], Counter())
        counts["arithmetic"] += _GATHER if each.op == "gather" else not is_free
        counts["multiplications"] += each.op in _MULTIPLICATIONS
        counts["branches"] += each.op == "libm"
        counts["divisions"] += each.op in _DIVISIONS
    for position, (value, _, combiner) in zip(body.yields, op.outputs, strict=True):
        term = body.instructions[position]
        if combiner and not (combiner == "add" and term.op == "multiply" and term.attribute):
            keeps_nan = value.dtype.is_float and combiner not in ("add", "multiply")
            work.setdefault(everything, Counter())["arithmetic"] += 3 if keeps_nan else 1
    constants = sum(each.op == "constant" for each in body.instructions)
    return Profile(work, max(ready, default=0), constants)


@lru_cache(512)
def _expanded(body: Body) -> Body:
    return expand(body)


def _is_extreme(instruction: Instruction, body: Body) -> bool:
    """Whether it is a select that makes one min or max instruction with its comparison."""
    if instruction.op != "select":
        return False
    condition, *choices = instruction.args
    return set(body.instructions[condition].args) == set(choices)
