"""Several steps of a loop over a grid become one chain of ops, which tiles then cut across.

    repeat n: update u[1:-1] with f(u)   →   repeat n % 2: as before
                                             repeat n // 2: v = u, inside f(u); u = v, inside f(v)

Tile and fuse does the rest: each tile goes through all of those steps while it is in the cache.
"""

import operator
from collections import Counter
from dataclasses import replace
from functools import partial, reduce

from fusetune.compiler.flow.rewriting import Rewriter, whole
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.flow import Repeat, Update, renamed
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.inlining import Inliner
from fusetune.compiler.ir.pieces import where_chosen
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.ranges import Span, is_nonnegative, simplify
from fusetune.compiler.ir.scalar import select
from fusetune.compiler.ir.structured import (
    Generic,
    Node,
    Operand,
    Output,
    Scope,
    all_nodes,
    identity_map,
    loop,
    loop_name,
    may_fail,
    needed_nodes,
)

_MOST_NODES = 200  # in a step


def _grid_of(repeat: Repeat) -> Shape | None:
    """The shape of all arrays that a loop carries, if its steps can share their tiles."""
    shapes, nodes = {each.shape for each in repeat.initial} - {()}, repeat.body.nodes
    if repeat.stops or len(shapes) != 1 or len(nodes) > _MOST_NODES:
        return None

    def is_local(node: Node) -> bool:
        if any(not isinstance(value.size, int) or not value.size for value in node.reads):
            return False
        if isinstance(node, Update):
            return _starts(node) is not None
        if not isinstance(node, Generic) or node.reductions or may_fail(node):
            return False
        return len(node.results) == 1 and all(isinstance(bound, int) for bound in node.bounds)

    return shapes.pop() if all(map(is_local, nodes)) else None


def largest_grid(program: Program) -> int:
    """The most bytes that a loop carries whose steps can share their tiles."""
    loops = (node for node in all_nodes(program.nodes) if isinstance(node, Repeat))
    grids = (each.initial for each in loops if _grid_of(each) is not None)
    sizes = (sum(program.estimate(v.size) * v.dtype.itemsize for v in each) for each in grids)
    return max(sizes, default=0)


def joined_name(step: str, steps: int) -> str:
    return f"{step}x{steps}"


def join_steps(repeat: Repeat, rewriter: Rewriter, steps: int) -> list[Node] | None:
    is_short = isinstance(repeat.count, int) and repeat.count < steps
    if is_short or (grid := _grid_of(repeat)) is None:
        return None

    def fresh(values: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(rewriter.value(each.dtype, each.shape) for each in values)

    count = simplify(ix.maximum(repeat.count, 0), rewriter.ranges)
    name = joined_name(repeat.step, steps)
    parameters = now = fresh(repeat.initial)
    step, nodes = _without_updates(repeat.body), list[Node]()
    start = count % steps + ix.variable(name) * steps
    for number in range(steps):
        made = tuple(op.results[0] for op in step)
        names = dict(zip(repeat.body.parameters + made, now + fresh(made), strict=True))
        moved = partial(ix.substitute, values={repeat.step: start + number})
        nodes += (renamed(op, names).with_indices(moved) for op in step)
        now = tuple(names.get(value, value) for value in repeat.body.yields)
    # One op writes all the arrays, so that there is one root whose tiles the others follow.
    yields = tuple(new if old.shape else old for old, new in zip(now, fresh(now), strict=True))
    copies, point = Inliner({}), identity_map(len(grid))
    pairs = [(Output(new, point), old) for old, new in zip(now, yields, strict=True) if old.shape]
    nodes.append(copies.op(grid, (), [(new, copies.element(whole(old))) for new, old in pairs]))
    body = Scope(parameters, needed_nodes(nodes, yields), yields)
    first = replace(repeat, count=count % steps, results=fresh(repeat.results))
    initial = repeat.initial if first.count == 0 else first.results
    rounds = Repeat(name, count // steps, initial, body, repeat.results)
    return [rounds] if first.count == 0 else [first, rounds]


def _starts(update: Update) -> list[tuple[Index, int | None]] | None:
    """For each axis: where the window starts, and the part's axis that runs along it."""
    found: list[tuple[Index, int | None]] = []
    for index in update.window:
        axes = [n for n in range(len(update.part.shape)) if loop_name(n) in ix.variables(index)]
        start = index - loop(axes[0]) if axes else index
        if not isinstance(start, int):
            return None
        found.append((start, axes[0] if axes else None))
    return found


def _without_updates(body: Scope) -> list[Generic]:
    uses = Counter([*body.yields, *(value for node in body.nodes for value in node.reads)])
    own: dict[Value, Generic] = {}
    ops: list[Generic] = []
    for node in body.nodes:
        op = _as_op(node) if isinstance(node, Update) else node
        assert isinstance(op, Generic)
        if isinstance(node, Update) or op.body.uses("nonnegative"):
            op = _with_pieces_computed(op, own)
        elif uses[op.results[0]] == 1:
            own[op.results[0]] = op
        ops.append(op)
    return [op for op in needed_nodes(ops, body.yields) if isinstance(op, Generic)]


def _as_op(update: Update) -> Generic:
    """Outside the window it reads beyond the part."""
    shape, part, body = update.target.shape, update.part, Inliner({})
    ranges = {loop_name(axis): Span(0, size) for axis, size in enumerate(shape)}
    at: list[Index] = [0] * len(part.shape)
    conditions: list[Index] = []
    for axis, (start, along) in enumerate(_starts(update) or ()):
        distance, size = loop(axis) - start, 1 if along is None else part.shape[along]
        conditions += [distance, size - 1 - distance]
        if along is not None:
            at[along] = distance
    element = body.element(Operand(part, tuple(at)))
    if edges := [body.builder.nonnegative(n) for n in conditions if not is_nonnegative(n, ranges)]:
        element = select(reduce(operator.and_, edges), element, body.element(whole(update.target)))
    return body.op(shape, (), [(Output(update.results[0], identity_map(len(shape))), element)])


def _with_pieces_computed(op: Generic, producers: dict[Value, Generic]) -> Generic:
    """A clamp then stands outside each index, and not inside it, which would widen the halo."""

    def clamped(operand: Operand) -> Operand:
        pairs = zip(operand.map or (), operand.value.shape, strict=True)
        inside = (simplify(ix.maximum(ix.minimum(n, size - 1), 0), op.ranges) for n, size in pairs)
        return Operand(operand.value, tuple(inside))

    body = Inliner(producers, clamped)
    (element,) = body.terms(replace(op, inputs=where_chosen(op)), {})
    return body.op(op.bounds, (), [(op.outputs[0], element)])
