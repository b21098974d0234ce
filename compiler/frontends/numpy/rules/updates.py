"""A write through index values: a loop of updates, one for each index and in their order.

Many updates of a small target that commute are dealt to partial results, block by block. Those are
independent, so they run on threads, and their number does not depend on that of the threads.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from fusetune.compiler.frontends.numpy.blocks import BLOCK, Blocks
from fusetune.compiler.frontends.numpy.recording import builder, current, refuse
from fusetune.compiler.frontends.numpy.rules.limits import leave_unless
from fusetune.compiler.frontends.numpy.tracer import Tracer
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.flow_builder import define, repeat, write
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.scalar import BodyBuilder, Scalar, apply, select
from fusetune.compiler.ir.structured import (
    IN_ORDER,
    Operand,
    identity_map,
    loop,
    loop_name,
    neutral_element,
)

OUT_OF_BOUNDS = "an index of a scatter is out of bounds"

_FEWEST_PARTS, _MOST_PARTS = 8, 64
# Updates that a partial result must take: for each of its elements, and at least.
_PER_ELEMENT, _PER_PART = 4, 2 * BLOCK


class Updates(NamedTuple):
    """For each point of `shape`: a position along each of `axes`, and values for the other axes."""

    shape: Shape
    axes: Sequence[int]
    tensors: Sequence[Value]  # whose shapes begin with `shape`
    # Makes the positions, and last the values, of the same part of each tensor.
    prepare: Callable[..., Sequence[Value]] = lambda *parts: parts
    wraps: bool = True  # whether a negative position counts from the end
    combine: Callable[[Scalar, Scalar], Scalar] = lambda old, value: value
    combiner: str | None = None  # that joins partial results, if there may be any


def scatter(target: Tracer, updates: Updates) -> None:
    if not target.is_writeable:
        raise ValueError("assignment destination is read-only")
    if 0 in updates.shape:
        return
    if 0 in target.dims:
        refuse("a write through index arrays into an empty array", "Leave it out")
    size = ix.product(target.dims)
    rest = (n for axis, n in enumerate(target.dims) if axis not in updates.axes)
    work = ix.product((*updates.shape, *rest))
    if not builder().is_in_scope:
        room = _affordable(target, work, updates) - ix.product(target.storage.shape)
        leave_unless(builder().resolve(room), "a write to a few elements of an array")
    share = _PER_ELEMENT * builder().estimate(size) + _PER_PART
    parts = min(builder().estimate(work) // share, _MOST_PARTS) if updates.combiner else 0
    if parts >= _FEWEST_PARTS and (isinstance(size, int) or builder().holds(work - parts * size)):
        _scatter_in_parts(target, updates, parts)
    else:
        _scatter_in_place(target, updates)


def wrapped(position: Scalar, size: Index) -> Scalar:
    wide = position.cast(DType.I64)
    if position.dtype in (DType.U8, DType.U16, DType.U32):
        return wide
    return select(wide < 0, wide + wide.builder.index(size), wide)


def filled(shape: Shape, number: float, dtype: DType) -> Value:
    return builder().elementwise(shape, [], lambda body: body.constant(number, dtype))


def _affordable(target: Tracer, work: Index, updates: Updates) -> Index:
    """The size of the target, up to which a kernel is no slower than NumPy."""
    if not current().is_visible(target.storage):
        return 32 * work + BLOCK  # NumPy never touches the rest of its zeros
    # A kernel that may fail works on a copy. NumPy's `at` is quick only on a vector.
    return (4 * work if updates.combiner and target.ndim > 1 else work // 2) - BLOCK


def _scatter_in_place(target: Tracer, updates: Updates) -> None:
    """The loop carries the tensor that the target is a view of, in the order that it is stored."""
    program, base, window = builder(), target, identity_map(target.ndim)
    if target.steps and (indices := target.steps[-1].indices) is not None:
        base, window = Tracer(target.storage, target.steps[:-1]), indices
    value = base.value
    stored, order = program.whole_of(value), identity_map(base.ndim)
    if stored != value:
        window, order = (program.through_view(Operand(value, n)).map or () for n in (window, order))
    blocks = Blocks(updates.shape, updates.tensors, stored)
    new = _in_turn(stored, window, target.dims, updates, blocks)
    base.assign(program.view(new, value.shape, order))


def _scatter_in_parts(target: Tracer, updates: Updates, parts: int) -> None:
    program, shape, old, combiner = builder(), target.dims, target.value, str(updates.combiner)
    blocks, loops = Blocks(updates.shape, updates.tensors, None), identity_map(target.ndim)
    # Only -0 leaves the sign of a zero as it is.
    is_float_sum = combiner == "add" and old.dtype.is_float
    neutral = -0.0 if is_float_sum else neutral_element(combiner, old.dtype)

    def part(number: Index, all_parts: Value) -> list[Value]:
        empty = filled(shape, neutral, old.dtype)
        own = _in_turn(empty, loops, shape, updates, blocks, number, parts)
        return [write(program, all_parts, own, (number, *loops))]

    def joined(body: BodyBuilder, first: Scalar, element: Scalar) -> Scalar:
        so_far = body.emit("carried", old.dtype, attribute=0)
        return apply(combiner, select(body.nonnegative(last - 1), so_far, first), element)

    (results,) = repeat(program, parts, [filled((parts, *shape), 0, old.dtype)], part)
    last = loop(target.ndim)
    inputs = [Operand(old, loops), Operand(results, (last, *loops))]
    bounds, outputs = (*shape, parts), [(loops, IN_ORDER)]
    target.assign(program.generic(bounds, inputs, outputs, joined, [target.ndim])[0])


def _in_turn(
    table: Value,
    window: Shape,
    sizes: Shape,
    updates: Updates,
    blocks: Blocks,
    first: Index = 0,
    stride: int = 1,
) -> Value:
    """`table` after some of the blocks. `window` shows it as the target, which has these sizes."""

    def block(turn: Index, table: Value) -> Value:
        shape, tensors = blocks.block(first + turn * stride)
        return _for_each(shape, table, partial(update, updates.prepare(*tensors)))

    def update(tensors: Sequence[Value], point: Shape, table: Value) -> Value:
        *positions, values = tensors
        at = {
            axis: position(n, point, axis) for axis, n in zip(updates.axes, positions, strict=True)
        }
        rest = [axis for axis in range(len(sizes)) if axis not in at]
        moving = [axis for axis in rest if sizes[axis] != 1]
        at |= {axis: loop(moving.index(axis)) if axis in moving else 0 for axis in rest}
        place = tuple(ix.substitute(n, {loop_name(a): i for a, i in at.items()}) for n in window)
        inputs = [Operand(table, place), Operand(values, (*point, *map(at.__getitem__, rest)))]
        shape, outputs = tuple(sizes[axis] for axis in moving), [(identity_map(len(moving)), None)]
        (part,) = builder().generic(shape, inputs, outputs, lambda _, *two: updates.combine(*two))
        return write(builder(), table, part, place)

    def position(positions: Value, point: Shape, axis: int) -> Index:
        def build(_: BodyBuilder, number: Scalar) -> Scalar:
            return wrapped(number, sizes[axis]) if updates.wraps else number.cast(DType.I64)

        number = builder().elementwise((), [builder().view(positions, (), point)], build)
        return define(builder(), number, sizes[axis] - 1, OUT_OF_BOUNDS)

    turns = ix.ceil_divide(blocks.count - first, stride)
    return _for_each((turns,), table, lambda point, table: block(point[0], table))


def _for_each(
    shape: Shape, table: Value, step: Callable[[Shape, Value], Value], point: Shape = ()
) -> Value:
    if not shape:
        return step(point, table)

    def inner(number: Index, table: Value) -> list[Value]:
        return [_for_each(shape[1:], table, step, (*point, number))]

    return (inner(0, table) if shape[0] == 1 else repeat(builder(), shape[0], [table], inner))[0]
