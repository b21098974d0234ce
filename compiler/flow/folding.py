"""A loop that works element by element becomes one op, whose values stay in registers.

repeat 25: z[i] = z[i] * z[i] + c[i]     →     for each i: z = z * z + c[i], 25 times in order
"""

from dataclasses import replace

from fusetune.compiler.flow.rewriting import Rewriter, whole
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.flow import Repeat, Update
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.ranges import is_nonnegative
from fusetune.compiler.ir.scalar import BodyBuilder, Scalar, relocate, select
from fusetune.compiler.ir.structured import (
    IN_ORDER,
    Generic,
    Node,
    Operand,
    Output,
    Scope,
    identity_map,
    loop,
    may_fail,
    needed_nodes,
)

_STEPS_AT_ONCE = 64  # after which an interrupt is seen
_MOST_SCALAR_STEPS = 1 << 16


def fold_array_loop(repeat: Repeat, rewriter: Rewriter) -> list[Node] | None:
    body, first = repeat.body, ix.variable(repeat.step) * _STEPS_AT_ONCE
    if not (body.parameters and body.parameters[0].shape):
        return None
    count = ix.minimum(repeat.count - first, _STEPS_AT_ONCE)
    yields = tuple(rewriter.value(each.dtype, each.shape) for each in body.parameters)
    if not (op := _folded(repeat, first, count, body.parameters, yields)):
        return None
    rounds = ix.ceil_divide(repeat.count, _STEPS_AT_ONCE)
    return [replace(repeat, count=rounds, body=Scope(body.parameters, (op,), yields))]


def fold_scalar_loop(repeat: Repeat, rewriter: Rewriter) -> list[Node] | None:
    """Alone it is no faster, but the loop around it can then be widened."""
    if rewriter.program.estimate(repeat.count) > _MOST_SCALAR_STEPS:
        return None
    before, repeat, after = _with_element_carried(repeat, rewriter)
    if any(each.shape for each in repeat.initial):
        return None
    is_run = is_nonnegative(repeat.count - 1, rewriter.ranges)
    ends = tuple(n if is_run else rewriter.value(n.dtype, ()) for n in repeat.results)
    count = repeat.count if is_run else ix.maximum(repeat.count, 0)
    if not (op := _folded(repeat, 0, count, repeat.initial, ends)):
        return None

    def unless_empty(body: BodyBuilder, last: Scalar, first: Scalar) -> Scalar:
        return select(body.nonnegative(repeat.count - 1), last, first)

    sides = () if is_run else zip(repeat.results, ends, repeat.initial, strict=True)
    picks = (rewriter.pointwise(r, [*map(whole, pair)], unless_empty) for r, *pair in sides)
    return [*before, op, *picks, *after]


def _folded(
    repeat: Repeat, first: Index, count: Index, start: tuple[Value, ...], ends: tuple[Value, ...]
) -> Generic | None:
    """The op for `count` steps from the step `first` on. There must be one at least."""
    nodes, shapes = repeat.body.nodes, {each.shape for each in start}
    if repeat.stops or len(shapes) != 1:
        return None
    if sum(map(may_fail, needed_nodes(nodes, repeat.body.yields))) < sum(map(may_fail, nodes)):
        return None
    (shape,) = shapes
    identity, step = identity_map(len(shape)), loop(len(shape))
    body, moved, numbers = BodyBuilder(), {repeat.step: first + step}, dict[Operand, int]()

    def outer(operand: Operand) -> int:
        return numbers.setdefault(operand.substitute(moved), len(numbers))

    known: dict[Value, Scalar] = {}
    for number, (parameter, value) in enumerate(zip(repeat.body.parameters, start, strict=True)):
        carried = body.emit("carried", value.dtype, attribute=number)
        initial = body.input(outer(whole(value)), value.dtype)
        known[parameter] = select(body.nonnegative(step - 1), carried, initial)
    for op in nodes:
        if not isinstance(op, Generic) or op.reductions or op.bounds not in (shape, ()):
            return None
        local = [each for each in op.inputs if each.value in known]
        local += [Operand(value, indices) for value, indices, _ in op.outputs]
        if any(each != whole(each.value) for each in local):
            return None
        # Rows that change with the step are better read one after another.
        if any(repeat.step in n.variables and n.variables & op.ranges.keys() for n in op.inputs):
            return None
        sources = [known.get(each.value) or outer(each) for each in op.inputs]
        known.update(
            zip(op.results, body.inline(op.body, relocate(body, moved, sources)), strict=True)
        )
    if not known.keys() >= {*repeat.body.yields}:
        return None
    outputs = tuple(Output(value, identity, IN_ORDER) for value in ends)
    finished = body.finish(known[value] for value in repeat.body.yields)
    return Generic((*shape, count), (len(shape),), (*numbers,), outputs, finished).tidied()


def _with_element_carried(
    repeat: Repeat, rewriter: Rewriter
) -> tuple[list[Node], Repeat, list[Node]]:
    """A loop that only adds to `c[i, j]` carries that number: what is before, it, and after."""
    match repeat.body:
        case Scope((tensor,), (*ops, Update(target, part, window, last)), yields) if (
            (target, last) == (tensor, yields)
            and not part.shape
            and all(repeat.step not in ix.variables(index) for index in window)
            and all(isinstance(op, Generic) for op in ops)
        ):
            first, element, result = (rewriter.value(part.dtype, ()) for _ in range(3))
            swap = {Operand(tensor, window): whole(element)}
            nodes = [replace(op, inputs=(*(swap.get(n, n) for n in op.inputs),)) for op in ops]  # type: ignore[union-attr, type-var]
            if all(tensor not in op.reads for op in nodes):
                body = Scope((element,), (*nodes,), (part,))
                return (
                    [rewriter.pointwise(first, [Operand(repeat.initial[0], window)])],
                    replace(repeat, initial=(first,), body=body, results=(result,)),
                    [Update(repeat.initial[0], result, window, (repeat.results[0],))],
                )
    return [], repeat, []
