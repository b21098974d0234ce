"""A tensor that is written slice by slice.

A loop that fills `out[i]` and reads `out[i - 1]` would copy all of `out` in every round. So slabs
along one axis are kept aside, where reads can find them, and are joined when the whole is needed.
"""

from bisect import bisect_right

from fusetune.compiler.frontends.numpy.recording import builder, current
from fusetune.compiler.ir import pieces
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.flow_builder import update
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.pieces import replaced
from fusetune.compiler.ir.ranges import Span, image
from fusetune.compiler.ir.structured import identity_map, loop, loop_name


def own_copy(value: Value) -> Value:
    """A view that outlived an update in place would need a copy of all that it lies in."""
    is_part = builder().has_flow and builder().is_view(value) and builder().whole_of(value) == value
    return builder().copy(value) if is_part else value


class SliceWrites:
    def __init__(self, ground: Value) -> None:
        self.shape = ground.shape
        self._ground = ground
        self._axis = 0
        self._slabs: list[tuple[int, int, Value]] = []  # start, stop, contents; sorted and disjoint

    def whole(self) -> Value:
        slabs, self._slabs = self._slabs, []
        ground, rank = self._ground, len(self._ground.shape)
        if len(slabs) == 1:
            starts = replaced((0,) * rank, self._axis, slabs[0][0])
            self._ground = pieces.insert(builder(), ground, slabs[0][2], starts, (1,) * rank)
        elif slabs:
            parts, end = [], 0
            for start, stop, slab in slabs:
                parts += [self._gap(end, start), slab]
                end = stop
            parts.append(self._gap(end, ground.shape[self._axis]))
            self._ground = pieces.concatenate(builder(), parts, self._axis)
        return self._ground

    def view(self, shape: Shape, indices: Shape) -> Value:
        spans = {loop_name(axis): Span(0, size) for axis, size in enumerate(shape)}
        reach = image(indices[self._axis], spans) if self._slabs and 0 not in shape else None
        if reach and isinstance(reach.start, int) and isinstance(reach.size, int):
            met = self._slabs[self._meeting(reach.start, reach.start + reach.size)]
            if not met:
                return builder().view(self._ground, shape, indices)
            start, stop, slab = met[0]
            if start <= reach.start and reach.start + reach.size <= stop:
                inside = replaced(indices, self._axis, indices[self._axis] - start)
                return builder().view(slab, shape, inside)
        return builder().view(self.whole(), shape, indices)

    def insert(self, part: Value, starts: Shape, steps: Shape) -> None:
        sizes = enumerate(zip(part.shape, self._ground.shape, steps, strict=True))
        cut = [axis for axis, (a, b, step) in sizes if builder().resolve(a - b) != 0 or step != 1]
        if not cut:
            self._ground, self._slabs = own_copy(part), []
            return
        if builder().has_flow:
            self._ground = update(builder(), self.whole(), part, starts, steps)
            return
        axis = cut[0]
        start, size = starts[axis], part.shape[axis]
        if cut[1:] or steps[axis] != 1 or not (isinstance(start, int) and isinstance(size, int)):
            self._ground = pieces.insert(builder(), self.whole(), part, starts, steps)
            return
        met = self._slabs[self._meeting(start, start + size)]
        if axis != self._axis or (met and (met[0][0] < start or met[-1][1] > start + size)):
            self.whole()
        self._axis = axis
        current().unjoined.append(self)
        self._slabs[self._meeting(start, start + size)] = [(start, start + size, part)]

    def _meeting(self, start: int, stop: int) -> slice:
        """Where the slabs are that reach into this range."""
        first = bisect_right(self._slabs, start, key=lambda slab: slab[1])
        return slice(first, bisect_right(self._slabs, stop - 1, key=lambda slab: slab[0]))

    def _gap(self, start: int, stop: Index) -> Value:
        shape, axis = self._ground.shape, self._axis
        indices = replaced(identity_map(len(shape)), axis, loop(axis) + start)
        return builder().view(self._ground, replaced(shape, axis, stop - start), indices)
