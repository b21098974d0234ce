"""A program with its loops cut short, so that a trial costs the same for any count of steps."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fusetune.compiler import pipeline
from fusetune.compiler.flow.time_tiles import largest_grid
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Argument, Value
from fusetune.compiler.ir.dtypes import Array, DType
from fusetune.compiler.ir.flow import Invoke, Repeat, rebuilt
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.structured import (
    ANY_LENGTH,
    DEFINED,
    Barrier,
    Generic,
    Node,
    Scope,
    all_nodes,
)
from fusetune.compiler.ir.work import body_work, points

CHECKED_STEPS = 3
_STEPS_ON_A_GRID, _LARGE_GRID = 20, 1 << 20  # bytes, from which several steps may share tiles
_LIMIT = "nsteps"
_NEVER_CUT = 8  # steps, if they are fixed. LLVM may unroll such a loop.
# In simple instructions: of the steps that are timed, of any op, and of a library's call.
_TIMED_WORK, _LEAST_WORK, _CALL_WORK, _WORK_FOR_AN_ELEMENT = 1 << 27, 16, 1 << 16, 64
_OUTWEIGHS = 8  # how many times the steps are to take as long as what runs once


def shortened(program: Program) -> Program:
    """It has one more argument, from `with_limit`, and under any schedule the same kernels.

    So loops are cut only after they have been rewritten, and cut into stretches.
    """
    outline = pipeline.outline_of(program) if program.has_flow else None
    whole = outline.program if outline else program
    number = max(whole.next_id, outline.flat.next_id if outline else 0)
    whole = replace(
        whole,
        arguments=(*whole.arguments, Argument(Value(number, DType.BOOL, (ix.variable(_LIMIT), 0)))),
        typical_sizes=(*whole.typical_sizes, (_LIMIT, ANY_LENGTH)),
    )
    counts = _counts(whole)
    short = replace(whole, nodes=_cut(Scope((), whole.nodes, ()), counts).nodes)
    if outline:
        cut = replace(outline, program=whole, scope=_cut(outline.scope, counts))
        vars(short)["outlines"] = {1: cut}
    return short


def with_limit(arrays: Sequence[Array], steps: int | None) -> list[Array]:
    """The arguments under which each loop of a shortened program runs at most so many steps."""
    return [*arrays, np.empty((steps or ANY_LENGTH, 0), bool)]


def timed_steps(program: Program) -> int | None:
    """Enough for some milliseconds of work, by a count that is the same in every process.

    None if the whole run is no longer.
    """
    whole = pipeline.outline_of(program).program
    steps = _STEPS_ON_A_GRID if largest_grid(whole) > _LARGE_GRID else CHECKED_STEPS + 1
    nodes = _cut(Scope((), whole.nodes, ()), _counts(whole)).nodes

    def work(limit: int) -> int:
        return _work(nodes, whole, limit)

    enough = work(0) + max(_TIMED_WORK, _OUTWEIGHS * work(0))
    while work(steps) < work(ANY_LENGTH):
        if work(2 * steps) > enough:
            return steps
        steps *= 2
    return None


def _counts(program: Program) -> dict[str, Index]:
    """Of each loop that is cut, by its step. A folded one runs many steps in one round."""

    def steps_at_once(loop: Repeat) -> int:
        match loop.body.nodes:
            case [Generic(is_ordered=True) as op]:
                steps = ix.product(op.bounds[number] for number in op.reductions)
                return max(program.estimate(ix.substitute(steps, {loop.step: 0})), 1)
        return 1

    return {
        loop.step: ix.minimum(loop.count, ix.ceil_divide(ix.variable(_LIMIT), steps_at_once(loop)))
        for loop in all_nodes(program.nodes)
        if isinstance(loop, Repeat) and (steps_at_once(loop) > 1 or not _is_short(loop.count))
    }


def _is_short(count: Index) -> bool:
    return isinstance(count, int) and count <= _NEVER_CUT


def _cut(scope: Scope, counts: Mapping[str, Index]) -> Scope:
    def cut(node: Node) -> Node:
        if isinstance(node, Repeat):
            node = replace(node, count=counts.get(node.step, node.count))
        has_scopes = isinstance(node, Barrier) and node.scopes
        return rebuilt(node, scope=lambda inner: _cut(inner, counts)) if has_scopes else node

    return replace(scope, nodes=tuple(map(cut, scope.nodes)))


def _work(nodes: Sequence[Node], program: Program, limit: int) -> int:
    def work(node: Node) -> int:
        if isinstance(node, Generic):
            return points(node, program) * (body_work(node.body) + 1)
        if isinstance(node, Invoke):
            elements = sum(program.estimate(each.size) for each in node.inputs + node.results)
            return _CALL_WORK + _WORK_FOR_AN_ELEMENT * elements
        scopes = node.scopes if isinstance(node, Barrier) else ()
        once = max((_work(each.nodes, program, limit) for each in scopes), default=0)
        if not isinstance(node, Repeat):
            return once
        is_open = any(name.startswith(DEFINED) for name in ix.variables(node.count))
        count = limit if is_open else program.estimate(ix.substitute(node.count, {_LIMIT: limit}))
        return once * max(count, 0)

    return sum(max(work(node), _LEAST_WORK) for node in nodes)
