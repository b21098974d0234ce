"""A strided box in a tensor, checked to lie inside it, to read or to replace."""

import operator
from collections.abc import Sequence
from functools import reduce

from fusetune.compiler.frontends.mlir.values import Values
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir import pieces
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.flow_builder import update
from fusetune.compiler.ir.scalar import Scalar, apply, select
from fusetune.compiler.ir.structured import loop
from fusetune.compiler.lazy import cached_property

_OUTSIDE = "a slice reaches outside its source"


class Slice:
    """Its offsets and steps may come from data.

    In a loop or a branch, such an offset gets a symbol. Otherwise it is read with `gather`.
    """

    def __init__(
        self,
        values: Values,
        whole: Shape,
        offsets: Sequence[Scalar],
        sizes: Shape,
        steps: Sequence[Scalar],
        kept: Sequence[int],
    ) -> None:
        self._values, self._offsets, self._sizes, self._steps = values, offsets, sizes, steps
        self._kept = list(kept)  # the other dimensions have size one, and are dropped
        self.shape = tuple(sizes[axis] for axis in kept)
        self._strides = tuple(each for each in map(values.index, steps) if each is not None)
        starts = list(map(values.index, offsets))
        if values.is_in_flow and len(self._strides) == len(sizes):
            starts = [self._pinned(a, whole[a]) if n is None else n for a, n in enumerate(starts)]
        self._starts = tuple(each for each in starts if each is not None)
        self._is_affine = len(self._starts) == len(self._strides) == len(sizes)
        for axis, (size, limit) in enumerate(zip(sizes, whole, strict=True)):
            values.require(size, "a size is negative")
            if self._is_affine:
                first, step = self._starts[axis], self._strides[axis]
                last = first + (size - 1) * step
                margins = [first, limit - 1 - first, last, limit - 1 - last]
                # Going forward, the outer two imply the others, which are harder to prove.
                for margin in margins[:: 3 if values.is_in_flow and values.proves(step) else 1]:
                    values.require(values.unless_empty(margin, sizes), _OUTSIDE)
            else:
                self._check_later(offsets[axis], size, steps[axis], limit)

    def read(self, source: Value) -> Value:
        values = self._values
        at = [loop(self._kept.index(a)) if a in self._kept else 0 for a in range(len(self._sizes))]
        if self._is_affine:
            indices = (a + i * n for a, i, n in zip(self._starts, at, self._strides, strict=True))
            return values.view(source, self.shape, tuple(indices))
        moves = zip(self._offsets, map(values.body.index, at), self._steps, strict=True)
        positions = [offset + index * step for offset, index, step in moves]
        return values.generate(self.shape, lambda _: values.extract(source, positions))

    def replace(self, destination: Value, piece: Value) -> Value:
        values = self._values
        for size, given in zip(self.shape, piece.shape, strict=True):
            values.equate(size, given)
        piece = values.view(piece, values.resolved(self._sizes), tuple(map(loop, self._kept)))
        if values.is_in_flow and self._is_affine and all(map(values.moves, self._strides)):
            is_whole = values.resolved(piece.shape) == values.resolved(destination.shape)
            if is_whole and {*self._starts} <= {0} and {*self._strides} <= {1}:
                return piece
            return update(values.builder, destination, piece, self._starts, self._strides)
        if self._is_affine and all(isinstance(step, int) and step for step in self._strides):
            return pieces.insert(values.builder, destination, piece, self._starts, self._strides)
        if 0 in piece.shape:
            return destination
        table = values.never_empty(piece)

        def element(at: Shape) -> Scalar:
            hits, positions = [], []
            for index, offset, size, step in zip(
                at, self._offsets, self._sizes, self._steps, strict=True
            ):
                distance = values.body.index(index) - offset
                count = apply("quotient", distance, step)
                hits.append(
                    (count * step).equals(distance)
                    & (count >= 0)
                    & (count < values.body.index(size))
                )
                positions.append(select(hits[-1], count, 0))
            inside = reduce(operator.and_, hits)
            return select(inside, values.extract(table, positions), values.element(destination, at))

        return values.generate(destination.shape, element)

    def to_source(self, indices: Shape) -> Shape:
        at = dict(zip(self._kept, indices, strict=True))
        return tuple(start + at.get(a, 0) * step for a, (start, step) in enumerate(self._moves))

    def from_source(self, indices: Shape) -> Shape:
        """Where the element is in the slice, if it is in it."""

        def count(distance: ix.Index, step: ix.Index) -> ix.Index:
            if isinstance(step, int):
                return (distance if step > 0 else -distance) // abs(step)
            return distance * step // (step * step)  # a divisor must be positive

        return tuple(count(indices[a] - self._moves[a][0], self._moves[a][1]) for a in self._kept)

    @cached_property
    def _moves(self) -> list[tuple[ix.Index, ix.Index]]:
        """The offset and the step along each axis, with unknowns for those that come from data."""
        if self._is_affine:
            return list(zip(self._starts, self._strides, strict=True))
        values, moves = self._values, []
        for offset, stride in zip(self._offsets, self._steps, strict=True):
            if (start := values.index(offset)) is None:
                start = values.unknown(offset)
            if (step := values.index(stride)) is None:
                up, down = (values.unknown(apply("maximum", s, 0)) for s in (stride, -stride))
                step = up - down
            moves.append((start, step))
        return moves

    def _pinned(self, axis: int, limit: ix.Index) -> ix.Index:
        values, offset, step = self._values, self._offsets[axis], self._strides[axis]
        if (known := values.index(offset)) is not None:  # since an earlier axis
            return known
        if not all(values.proves(size - 1) for size in self._sizes):  # an empty one may be anywhere
            offset = select(values.body.nonnegative(-ix.product(self._sizes)), 0, offset)
        else:
            limit -= 1 + ((self._sizes[axis] - 1) * step if values.proves(step) else 0)
        return values.pinned(offset, limit, f"{values.place}: {_OUTSIDE}")

    def _check_later(self, offset: Scalar, size: ix.Index, step: Scalar, limit: ix.Index) -> None:
        body = self._values.body
        end, last = body.index(limit), offset + body.index(size - 1) * step
        # A step longer than the source could wrap around, and come back inside.
        is_short = (step < end) & (step > -end) | ~body.nonnegative(size - 2)
        fits = (offset >= 0) & (offset < end) & (last >= 0) & (last < end) & is_short
        is_empty = body.nonnegative(-ix.product(self._sizes))
        self._values.scope.check(fits | is_empty, _OUTSIDE)
