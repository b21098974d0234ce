"""Cuts one of an op's loops into segments, and each step of a segment into vectors.

It builds no code, so that a cost model can ask it too.
"""

from typing import NamedTuple

from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.loops import Compute
from fusetune.compiler.ir.ranges import Ranges, Span, is_nonnegative
from fusetune.compiler.lowering.tails import Segment, segments
from fusetune.compiler.lowering.vectorise.memory import Lanes
from fusetune.compiler.schedule import Tail

FEW_STEPS = 4  # up to which a loop with a small body is written out


class Stepping(NamedTuple):
    step: int
    lanes: int
    tail: Tail
    single_iter: bool
    is_reduction: bool

    @staticmethod
    def of(compute: Compute, number: int) -> "Stepping":
        assert compute.nest
        nest, is_reduction = compute.nest, number in compute.op.reductions
        tail = "mask" if nest.tail == "pad" else nest.tail
        stores_once = compute.overwrites or compute.streams
        if tail == "overlap" and (stores_once or (compute.resumes and not is_reduction)):
            tail = "mask"
        lanes = nest.lanes if number == nest.vector_loop else 1
        tail = "peel" if tail == "mask" and number != nest.vector_loop else tail
        return Stepping(nest.step(number), lanes, tail, nest.single_iter, is_reduction)

    def segments(self, span: Span, ranges: Ranges) -> list[Segment]:
        step, lanes, tail, single_iter, is_reduction = self

        def split(span: Span, step: int, tail: Tail) -> list[Segment]:
            return segments(span, step, tail, single_iter, ranges)

        if lanes == 1 and tail == "continuous":
            return split(span, step, tail)
        found = split(span, step, "peel")
        if not found or not found[-1].once:
            return found
        *found, rest = found
        if lanes == 1 and isinstance(rest.size, int):
            return [*found, rest]
        if lanes == 1:
            if tail != "overlap" or is_reduction:
                return [*found, Segment(rest.start, rest.stop, 1)]
            if is_nonnegative(span.size - step, ranges):
                return split(span, step, tail)
            # A range that is shorter than one step has nothing to overlap, and goes one by one.
            whole = [each for each in split(span, step, tail) if each.size == step]
            return [*whole, Segment(span.start, rest.stop - 2 * (rest.start - span.start), 1)]
        if tail in ("mask", "overlap") and isinstance(rest.size, int):
            return [*found, rest]  # one step of fewer vectors, the last of them partial
        # Whole vectors that fill no register tile go one at a time, and then comes the tail.
        left = Span(rest.start, rest.size)
        if tail == "overlap":
            whole = [each for each in split(left, lanes, "peel") if not each.once]
            return found + whole + [each for each in split(span, lanes, tail) if each.once]
        found += split(left, lanes, tail)
        if tail == "peel" and found[-1].once:
            found[-1] = Segment(found[-1].start, found[-1].stop, 1)
        return found

    def stretches(
        self, segment: Segment, start: Index, span: Span, ranges: Ranges
    ) -> tuple[Lanes, ...]:
        """The vectors of the step from `start` on, in a segment of `span`."""
        lanes, size = self.lanes, segment.size
        if not isinstance(size, int):
            return (Lanes(start, lanes, size),)
        if size < lanes and self.tail in ("peel", "continuous"):
            lanes = size
        whole, rest = divmod(size, lanes)
        found = [Lanes(start + n * lanes, lanes, lanes, segment.repeated) for n in range(whole)]
        if rest and self.tail == "mask":
            found.append(Lanes(start + whole * lanes, lanes, rest))
        elif rest:
            if not is_nonnegative(span.size - lanes, ranges):
                lanes = 1 << rest.bit_length() - 1
                found.append(Lanes(start + whole * lanes, lanes, lanes))
                rest -= lanes
            if rest:
                found.append(Lanes(start + size - lanes, lanes, lanes, lanes - rest))
        return tuple(found)
