"""Tensors that are put together from pieces.

Each is one all-parallel op that reads every piece through a clamped map and then chooses. A choice
depends on one loop at a time, so a loop can be split where it changes, and the clamps fall away.
A piece that turns out to be empty at run time is never chosen. If the whole tensor under it is
empty, there is nothing to clamp to, and the read means nothing.
"""

import operator
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.builder import ProgramBuilder
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.ranges import Ranges, Span, is_nonnegative, simplify
from fusetune.compiler.ir.scalar import BodyBuilder, Scalar, select
from fusetune.compiler.ir.structured import Generic, Operand, identity_map, loop, loop_name


def concatenate(builder: ProgramBuilder, values: Sequence[Value], axis: int) -> Value:
    """The values, which agree in dtype and in every other dimension, one after another."""
    pieces = [value for value in values if value.shape[axis] != 0] or [values[0]]
    if len(pieces) == 1:
        return pieces[0]
    *starts, length = accumulate((piece.shape[axis] for piece in pieces), operator.add, initial=0)
    shape = replaced(pieces[0].shape, axis, length)
    identity = identity_map(len(shape))
    inputs = [
        _clamped(builder, shape, piece, replaced(identity, axis, loop(axis) - start))
        for piece, start in zip(pieces, starts, strict=True)
    ]

    def choose(body: BodyBuilder, chosen: Scalar, *later: Scalar) -> Scalar:
        for element, start in zip(later, starts[1:], strict=True):
            chosen = select(body.nonnegative(loop(axis) - start), element, chosen)
        return chosen

    return builder.generic(shape, inputs, [(identity, None)], choose)[0]


def pad(
    builder: ProgramBuilder, value: Value, low: Shape, high: Shape, fill: Value | float
) -> Value:
    """`value` with a border of `fill`, which is a number or a tensor of rank 0."""
    shape = tuple(map(ix.total, zip(low, value.shape, high, strict=True)))
    return _overlay(builder, shape, fill, value, low, (1,) * len(shape))


def insert(
    builder: ProgramBuilder, destination: Value, source: Value, starts: Shape, steps: Shape
) -> Value:
    """`destination`, with `source[i]` in place of its element at `starts + steps * i`.

    The two have one rank. A step may be negative if it is a number.
    """
    return _overlay(builder, destination.shape, destination, source, starts, steps)


def where_chosen(op: Generic) -> tuple[Operand, ...]:
    """Its inputs, without the clamps that act only where no select chooses what is made of them."""
    if not op.body.uses("nonnegative"):
        return op.inputs
    return tuple(
        Operand(value, indices and tuple(simplify(index, ranges) for index in indices))
        for (value, indices), ranges in zip(op.inputs, _chosen_ranges(op), strict=True)
    )


def _chosen_ranges(op: Generic) -> list[Ranges]:
    instructions = op.body.instructions

    def conditions(position: int) -> set[Index]:
        name, _, args, attribute = instructions[position]
        if name == "bitwise_and":
            return conditions(args[0]) | conditions(args[1])
        return {attribute} if name == "nonnegative" else set()

    needs: dict[int, set[Index]] = {position: set() for position in op.body.yields}
    found = [op.ranges for _ in op.inputs]
    for position, (name, _, args, attribute) in reversed(list(enumerate(instructions))):
        for place, arg in enumerate(args):
            own = needs[position] | (
                conditions(args[0]) if (name, place) == ("select", 1) else set()
            )
            needs[arg] = needs.get(arg, own) & own
        for condition in needs[position] if name == "input" else ():
            for axis, span in found[attribute].items():
                if isinstance(rest := condition - ix.variable(axis), int):
                    found[attribute][axis] = Span.between(ix.maximum(span.start, -rest), span.last)
                elif isinstance(rest := condition + ix.variable(axis), int):
                    found[attribute][axis] = Span.between(span.start, ix.minimum(span.last, rest))
    return list(found)


def _overlay(
    builder: ProgramBuilder,
    shape: Shape,
    ground: Value | float,
    piece: Value,
    starts: Shape,
    steps: Shape,
) -> Value:
    indices: list[Index] = []
    conditions: list[Index] = []
    for axis, (start, step, size) in enumerate(zip(starts, steps, piece.shape, strict=True)):
        distance = loop(axis) - start
        if isinstance(step, int) and step < 0:
            distance, step = -distance, -step
        indices.append(distance // step)
        conditions += [distance, (size - 1) * step - distance]
        if size != 1:
            conditions.append(-(distance % step))
    ranges = _ranges(builder, shape)
    conditions = [each for each in conditions if not is_nonnegative(builder.resolve(each), ranges)]
    identity = identity_map(len(shape))
    inputs = [] if 0 in piece.shape else [_clamped(builder, shape, piece, tuple(indices))]
    if isinstance(ground, Value):
        inputs.append(Operand(builder.broadcast(ground, shape), identity))

    def choose(body: BodyBuilder, *elements: Scalar) -> Scalar:
        outside = elements[-1] if isinstance(ground, Value) else body.constant(ground, piece.dtype)
        if 0 in piece.shape:
            return outside
        if not conditions:
            return elements[0]
        inside = reduce(operator.and_, map(body.nonnegative, conditions))
        return select(inside, elements[0], outside)

    return builder.generic(shape, inputs, [(identity, None)], choose)[0]


def _ranges(builder: ProgramBuilder, bounds: Shape) -> Ranges:
    return {loop_name(axis): Span(0, builder.resolve(size)) for axis, size in enumerate(bounds)}


def _clamped(builder: ProgramBuilder, bounds: Shape, piece: Value, indices: Shape) -> Operand:
    ranges = _ranges(builder, bounds)

    def clamp(index: Index, size: Index) -> Index:
        index, last = builder.resolve(index), builder.resolve(size) - 1
        if last == 0:
            return 0
        if is_nonnegative(index, ranges) and is_nonnegative(last - index, ranges):
            return index
        return ix.maximum(ix.minimum(index, last), 0)

    inside = tuple(map(clamp, indices, piece.shape))
    cut = (size for size, old, new in zip(piece.shape, indices, inside, strict=True) if old != new)
    if all(is_nonnegative(builder.resolve(size) - 1, {}) for size in cut):
        return Operand(piece, inside)
    # An empty view may start beyond the end of its tensor, so clamp to that instead.
    value, through = builder.through_view(Operand(piece, indices))
    return Operand(value, tuple(map(clamp, through or (), value.shape)))


def replaced(entries: Shape, axis: int, *new: Index) -> Shape:
    """A shape or a map with other entries, or none, in place of one."""
    return (*entries[:axis], *new, *entries[axis + 1 :])
