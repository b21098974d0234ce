"""Builds loops, branches and updates, in the simplest form that each allows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir import pieces
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.builder import ProgramBuilder, identity_of
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.flow import Choice, Define, Repeat, Update, renamed
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.regions import may_overlap
from fusetune.compiler.ir.scalar import BodyBuilder, Instruction, Scalar, checked, select
from fusetune.compiler.ir.structured import (
    DEFINED,
    STEP,
    Constant,
    Generic,
    Node,
    Operand,
    Scope,
    identity_map,
    loop,
    loop_name,
    may_fail,
)
from fusetune.compiler.ir.work import body_work

_CHEAP = 9  # work, up to which computing a number that is not needed beats a jump
_MOST_OF_IT = 0.4  # of a tensor


def repeat(
    builder: ProgramBuilder,
    count: Index,
    initial: Sequence[Value],
    step: Callable[..., Sequence[Value]],
    stops: bool = False,
) -> list[Value]:
    """`step` takes the step's number and the carried values, and gives what a Repeat yields."""
    with builder.inside(draft := builder.draft(is_certain=not stops)):
        symbol = builder.local_symbol(STEP, count)
        parameters = tuple(builder.new_value(each.dtype, each.shape) for each in initial)
        yields = tuple(map(builder.dense, step(ix.variable(symbol), *parameters)))
    return close_loop(builder, symbol, count, initial, draft.scope(parameters, yields))


def close_loop(
    builder: ProgramBuilder, step: str, count: Index, initial: Sequence[Value], body: Scope
) -> list[Value]:
    """Adds the loop around a body. A yield beyond the carried values says whether to stop."""
    initial = tuple(map(builder.dense, initial))
    results = tuple(builder.new_value(each.dtype, each.shape) for each in initial)
    stops = len(body.yields) > len(initial)
    builder.append(Repeat(step, count, initial, body, results, stops))

    def simplest(first: Value, parameter: Value, last: Value, result: Value) -> Value:
        if last in (first, parameter):
            return first
        is_fixed = isinstance(builder.producer(last), Constant)
        if is_fixed and known_number(builder, first) == known_number(builder, last) is not None:
            return first
        return last if is_fixed and builder.holds(count - 1) else result

    return list(map(simplest, initial, body.parameters, body.yields, results))


def choose(
    builder: ProgramBuilder,
    condition: Value,
    then: Callable[[], Sequence[Value]],
    otherwise: Callable[[], Sequence[Value]],
) -> list[Value]:
    arms = []
    for arm in (then, otherwise):
        with builder.inside(draft := builder.draft()):
            yields = tuple(map(builder.dense, arm()))
        arms.append(draft.scope((), yields))
    return close_branch(builder, condition, *arms)


def close_branch(
    builder: ProgramBuilder, condition: Value, then: Scope, otherwise: Scope
) -> list[Value]:
    """Adds the branch between two arms. What both do, and what is cheap, goes before it."""
    condition = builder.dense(condition)
    arms = _without_common_start(builder, condition, then, otherwise)
    results: dict[tuple[Value, Value], Value] = {}

    def merged(one: Value, other: Value) -> Value:
        numbers = known_number(builder, one), known_number(builder, other)
        if one == other or numbers[0] == numbers[1] is not None:
            return one
        if one.shape or one not in arms[0].free or other not in arms[1].free:
            return results.setdefault((one, other), builder.new_value(one.dtype, one.shape))
        if one.dtype == DType.BOOL and numbers == (1, 0):
            return condition
        return builder.elementwise((), [condition, one, other], lambda _, *three: select(*three))

    found = list(map(merged, arms[0].yields, arms[1].yields))
    first, second = (arm.yielding(pair[n] for pair in results) for n, arm in enumerate(arms))
    if results or first.nodes or second.nodes:
        builder.append(Choice(condition, (first, second), (*results.values(),)))
    return found


def known_number(builder: ProgramBuilder, value: Value) -> int | None:
    """The bits of a constant that has just one number."""
    node = builder.producer(value)
    is_splat = isinstance(node, Constant) and node.is_splat
    return int.from_bytes(node.data, "little") if is_splat else None  # type: ignore[union-attr]


def define(builder: ProgramBuilder, value: Value, most: Index, message: str) -> Index:
    """An i64 as an index. The call fails unless it is 0 to `most`."""
    value, most = builder.dense(value), builder.resolve(most)

    def defined() -> Index:
        symbol = builder.local_symbol(DEFINED, most + 1)
        builder.append(Define(symbol, value, most, message))
        return ix.variable(symbol)

    return builder.once((Define, value, most), defined)


def update(
    builder: ProgramBuilder, target: Value, part: Value, starts: Shape, steps: Shape
) -> Value:
    """As `pieces.insert`, but in place, unless one op for the whole would fuse or save a pass."""
    stored = builder.whole_of(target)
    order = builder.through_view(Operand(target, identity_map(len(starts)))).map or ()
    if stored != target and {*order} == {*identity_map(len(starts))}:
        axes = [identity_map(len(starts)).index(each) for each in order]
        back = tuple(loop(axes.index(axis)) for axis in range(len(axes)))
        shape, starts, steps = (
            tuple(each[n] for n in axes) for each in (part.shape, starts, steps)
        )
        new = update(builder, stored, builder.view(part, shape, back), starts, steps)
        return builder.view(new, target.shape, order)
    moving = [axis for axis, size in enumerate(part.shape) if size != 1]
    own = tuple(loop(moving.index(n)) if n in moving else 0 for n in range(len(starts)))
    window = tuple(start + step * at for start, step, at in zip(starts, steps, own, strict=True))
    shape = tuple(part.shape[axis] for axis in moving)
    is_fixed = not any(map(builder.is_local, (*starts, *part.shape)))
    is_most = builder.estimate(part.size) >= _MOST_OF_IT * builder.estimate(target.size)
    if is_fixed and is_most and moving and _gains_from_one_op(builder, target, part, window, shape):
        return pieces.insert(builder, target, part, starts, steps)
    return write(builder, target, builder.unviewed(builder.view(part, shape, own)), window)


def write(builder: ProgramBuilder, target: Value, part: Value, window: Shape) -> Value:
    result = builder.new_value(target.dtype, target.shape)
    return builder.append(Update(builder.dense(target), builder.dense(part), window, (result,)))[0]


def speculated(op: Generic, condition: Value, expected: bool) -> Generic:
    """The same op, whose checks count only where a condition is as expected."""
    if not op.body.uses("check"):
        return op
    body = BodyBuilder()

    def guarded(old: Instruction, args: list[Scalar]) -> Scalar | None:
        given = body.input(len(op.inputs), DType.BOOL)
        excused = ~given if expected else given
        return checked(args[0] | excused, args[1], old.attribute) if old.op == "check" else None

    inputs = (*op.inputs, Operand(condition, ()))
    return replace(op, inputs=inputs, body=body.finish(body.inline(op.body, guarded)))


def _without_common_start(
    builder: ProgramBuilder, condition: Value, *arms: Scope
) -> tuple[Scope, ...]:
    """Moves ops out of the arms, round by round, as the next may be alike once those have gone."""
    names: dict[Value, Value] = {}
    rests = [list(arm.nodes) for arm in arms]
    while True:
        ready = [{identity_of(n): n for n in _unbound(rest)} for rest in rests]
        moved = [
            (side, node if key in ready[1 - side] else speculated(node, condition, not side), node)  # type: ignore[arg-type]
            for side in (0, 1)
            for key, node in ready[side].items()
            if (key in ready[1 - side] or _is_cheap(node))
            and (builder.is_in_scope or not may_fail(node))  # a program keeps no idle check
        ]
        if not moved:
            return tuple(
                Scope((), (*rest,), tuple(names.get(value, value) for value in arm.yields))
                for arm, rest in zip(arms, rests, strict=True)
            )
        for side, node, old in moved:
            names.update(zip(node.results, builder.append(node), strict=True))
            rests[side] = [each for each in rests[side] if each is not old]
        rests = [[renamed(node, names) for node in rest] for rest in rests]


def _unbound(nodes: Sequence[Node]) -> Iterator[Node]:
    """Those that need no other, and that no check of indices stands before."""
    made, read = set[Value](), set[Value]()
    for node in nodes:
        if not node.results:
            return
        if made.isdisjoint(node.reads) and not (isinstance(node, Update) and node.target in read):
            yield node
        made.update(node.results)
        read.update(node.reads)


def _is_cheap(node: Node) -> bool:
    is_scalar = isinstance(node, Generic) and not node.bounds and not node.body.uses("gather")
    return is_scalar and body_work(node.body) <= _CHEAP  # type: ignore[union-attr]


def _gains_from_one_op(
    builder: ProgramBuilder, target: Value, part: Value, window: Shape, shape: Shape
) -> bool:
    """Whether the target is yet to be computed, or `part` would need a buffer of its own."""
    here = {value: n for n in builder.nodes if isinstance(n, Generic) for value in n.results}
    if builder.is_view(target) or isinstance(builder.producer(target), Constant):
        return True
    if target in here:
        return not here[target].reductions
    first = builder.through_view(Operand(part, identity_map(len(part.shape))))
    waiting, seen = [(first, part.shape)], set[Value]()
    while waiting:
        (value, indices), bounds = waiting.pop()
        is_same = bounds == part.shape and indices == _with_unit_axes(window, part.shape)
        if value == target and not is_same:
            if may_overlap((indices, bounds), (window, shape), builder.ranges):
                return True
        elif value in here and value not in seen:
            seen.add(value)
            waiting += [(each, here[value].bounds) for each in here[value].inputs]
    return False


def _with_unit_axes(window: Shape, shape: Shape) -> Shape:
    moving = [axis for axis, size in enumerate(shape) if size != 1]
    point = {loop_name(number): loop(axis) for number, axis in enumerate(moving)}
    return tuple(ix.substitute(index, point) for index in window)
