"""A chain of stencils over a volume is cut into kernels of a few steps each.

A tile of a volume has halos across its rows as well as along its sweep. Each step widens them and
keeps more planes, so that a tile which fits a cache would soon be mostly halo.
"""

from collections import defaultdict

from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.structured import Generic
from fusetune.compiler.ir.work import is_large

_MOST_STEPS = 4


def stepped_over(program: Program, op: Generic) -> set[Value]:
    """The large inputs in which it reads neighbours along two axes other than the last."""
    rows = defaultdict[Value, list[Shape]](list)
    for each in op.inputs:
        rows[each.value].append((each.map or ())[:-1])
    return {
        value
        for value, maps in rows.items()
        if sum(len({*axis}) > 1 for axis in zip(*filter(None, maps), strict=True)) > 1
        and is_large(program, value)
    }


def why_too_deep(steps: int) -> str:
    """What speaks against a producer that so many steps follow in a kernel."""
    return "a tile would be mostly halo" if steps >= _MOST_STEPS else ""
