"""Which slice of each producer one tile of the root needs, halo included."""

import math
from collections.abc import Sequence

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.ranges import (
    Ranges,
    Span,
    are_apart,
    ends,
    flattened,
    image,
    is_nonnegative,
    simplify,
    union,
    upper_bound,
)
from fusetune.compiler.ir.structured import Generic, Operand, loop, loop_name

Box = tuple[Span, ...]
Access = tuple[Shape | None, Shape]  # a map, and the bounds of its loops

_LONGEST_BOUND = 64  # terms; past that, the whole dimension is simpler


def producer_boxes(ops: Sequence[Generic], root_box: Box, ranges: Ranges) -> list[Box]:
    """A box for each op. The root is the last, and its parallel loops are not empty."""
    boxes = {len(ops) - 1: root_box}
    # Whether a box surely has points. The image of an empty one may lie outside the tensor.
    filled = {len(ops) - 1: _reduces_something(ops[-1], root_box, ranges)}
    for position in reversed(range(len(ops) - 1)):
        op = ops[position]
        needs: dict[Index, list[Span]] = {}
        filled[position] = False
        for later in range(position + 1, len(ops)):
            for operand in ops[later].inputs:
                if operand.value in op.results:
                    written = op.outputs[op.results.index(operand.value)].map
                    region = operand_region(operand, boxes[later], ranges, filled[later])
                    for index, span in zip(written, region, strict=True):
                        needs.setdefault(index, []).append(span)
                    filled[position] |= filled[later] and _surely_reads(operand, ranges)
        boxes[position] = tuple(
            Span(0, bound)
            if number in op.reductions or loop(number) not in needs
            else _hull(needs[loop(number)], bound, ranges)
            for number, bound in enumerate(op.bounds)
        )
        filled[position] &= _reduces_something(op, boxes[position], ranges)
    return [boxes[position] for position in range(len(ops))]


def operand_region(operand: Operand, box: Box, ranges: Ranges, filled: bool = False) -> Box:
    """The part of an operand that `box` reads. It never reaches outside the operand."""
    spans = {loop_name(number): span for number, span in enumerate(box)}

    def along(index: Index | None, size: Index) -> Span:
        span = None if index is None else image(index, spans)
        if index is None or span is None:
            return Span(0, size)
        if ix.as_atom(index) in spans or (filled and _is_inside(index, size, ranges)):
            return span
        first, last = ix.maximum(span.start, 0), ix.minimum(span.last, size - 1)
        return Span.between(simplify(first, ranges), simplify(last, ranges))

    shape = operand.value.shape
    indices: Sequence[Index | None] = operand.map or [None] * len(shape)
    return tuple(map(along, indices, shape))


def reach(access: Access, around: Ranges) -> list[Span]:
    """Along each axis, while the symbols `around` it run too. Nothing is known of a table."""
    indices, bounds = access
    loops = {**around, **{loop_name(n): Span(0, bound) for n, bound in enumerate(bounds)}}
    return [Span.between(*ends(index, loops)) for index in indices or ()]


def may_overlap(one: Access, other: Access, ranges: Ranges) -> bool:
    """Whether two accesses to one tensor may reach the same element."""
    pairs = zip(reach(one, {}), reach(other, {}), strict=False)
    return not any(are_apart(a, b, ranges) for a, b in pairs)


def largest_size(span: Span, whole: Index, ranges: Ranges) -> Index:
    """A bound on the span's size that holds in every tile: a number, if there is one."""
    most = upper_bound(span.size, ranges)
    if math.isinf(most):
        return whole
    return max(min(int(most), whole) if isinstance(whole, int) else int(most), 0)


def _hull(spans: list[Span], bound: Index, ranges: Ranges) -> Span:
    if Span(0, bound) in spans:
        return Span(0, bound)

    def plain(span: Span) -> Span:
        return Span.between(*(simplify(flattened(n, ranges), ranges) for n in (span[0], span.last)))

    hull, *others = dict.fromkeys(map(plain, dict.fromkeys(spans)))
    for other in others:
        if sum(map(ix.length, hull := union(hull, other))) > _LONGEST_BOUND:
            return Span(0, bound)
        hull = plain(hull)
    return hull if sum(map(ix.length, hull)) <= _LONGEST_BOUND else Span(0, bound)


def _reduces_something(op: Generic, box: Box, ranges: Ranges) -> bool:
    return all(is_nonnegative(box[number].size - 1, ranges) for number in op.reductions)


def _surely_reads(operand: Operand, ranges: Ranges) -> bool:
    """Whether a point of the op reads an element. A clamped map or a table may find none."""
    shape = operand.value.shape
    indices: Sequence[Index | None] = operand.map or [None] * len(shape)
    return all(
        _is_inside(index, size, ranges) or is_nonnegative(size - 1, ranges)
        for index, size in zip(indices, shape, strict=True)
    )


def _is_inside(index: Index | None, size: Index, ranges: Ranges) -> bool:
    """Whether an index needs no clamp. A number may be what is left of one, in an empty piece."""
    if isinstance(index, int):
        return is_nonnegative(size - 1 - index, ranges)
    return index is not None and not ix.calls(index)
