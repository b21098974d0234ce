"""Cuts each of an op's loops into segments, and each step of a segment into vectors."""

import math
from collections.abc import Iterator

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.loops import Compute, Loop, When
from fusetune.compiler.ir.ranges import Span, is_nonnegative, upper_bound
from fusetune.compiler.lowering.tails import Segment, segments
from fusetune.compiler.lowering.vectorise.code import Code
from fusetune.compiler.lowering.vectorise.memory import Lanes
from fusetune.compiler.schedule import Tail

_FEW_STEPS = 4
_SMALL_BODY = 300  # instructions, up to which loops of few steps are written out


class Stepper:
    def __init__(self, compute: Compute, code: Code, body_size: int) -> None:
        assert compute.nest
        self.compute, self.op, self.nest, self.code = compute, compute.op, compute.nest, code
        self.body_size = body_size

    def most_steps(self, number: int) -> float:
        most = upper_bound(self.compute.box[number].size, self.code.ranges)
        return most if math.isinf(most) else max(math.ceil(most / self.nest.step(number)), 1)

    def _tail(self, number: int) -> Tail:
        tail = "mask" if self.nest.tail == "pad" else self.nest.tail
        adds_twice = self.compute.resumes and number not in self.op.reductions
        tail = "mask" if tail == "overlap" and (adds_twice or self.compute.overwrites) else tail
        return "peel" if tail == "mask" and number != self.nest.vector_loop else tail

    def segments(self, number: int) -> list[Segment]:
        span, step, tail = self.compute.box[number], self.nest.step(number), self._tail(number)
        lanes = self.nest.lanes if number == self.nest.vector_loop else 1

        def split(span: Span, step: int, tail: Tail) -> list[Segment]:
            return segments(span, step, tail, self.nest.single_iter, self.code.ranges)

        if lanes == 1 and tail == "continuous":
            return split(span, step, tail)
        found = split(span, step, "peel")
        if not found or not found[-1].once:
            return found
        *found, rest = found
        if lanes == 1 and isinstance(rest.size, int):
            return [*found, rest]
        if lanes == 1:
            may_repeat = tail == "overlap" and number not in self.op.reductions
            if may_repeat and is_nonnegative(span.size - step, self.code.ranges):
                return split(span, step, tail)
            return [*found, Segment(rest.start, rest.stop, 1)]
        if tail in ("mask", "overlap") and isinstance(rest.size, int):
            return [*found, rest]  # one step of fewer vectors, the last of them partial
        # Whole vectors that fill no register tile go one at a time, and then comes the tail.
        if tail == "overlap":
            last = [segment for segment in split(span, lanes, tail) if segment.once]
            return (
                found
                + [
                    segment
                    for segment in split(Span(rest.start, rest.size), lanes, "peel")
                    if not segment.once
                ]
                + last
            )
        found += split(Span(rest.start, rest.size), lanes, tail)
        if tail == "peel" and found[-1].once:
            found[-1] = Segment(found[-1].start, found[-1].stop, 1)
        return found

    def steps(self, number: int, segment: Segment) -> Iterator[tuple[Lanes, ...]]:
        """Enter a segment, and give the stretches of one step, once for each copy of its body."""
        code, length = self.code, segment.stop - segment.start
        header: Loop | When
        if segment.is_certain:
            yield self._stretches(number, segment, segment.start)
            return
        if segment.once:
            header = When(segment.conditions, (), code.name("i"), segment.start)
        else:
            step = ix.evaluate(segment.size, {})
            if isinstance(length, int) and (
                length == step or self._is_tiny(number, length // step)
            ):
                for offset in range(0, length, step):
                    yield self._stretches(number, segment, segment.start + offset)
                return
            header = Loop(code.name("i"), segment.start, segment.stop, step, ())
        with code.inside(header) as start:
            yield self._stretches(number, segment, start)

    def _is_tiny(self, number: int, steps: int) -> bool:
        inner = [self.most_steps(n) for n in self.nest.order[self.nest.order.index(number) + 1 :]]
        size = self.body_size * self.nest.unroll * self.nest.rows
        few = max([steps, *inner]) <= _FEW_STEPS
        return few and size * steps * math.prod(inner) <= _SMALL_BODY

    def _stretches(self, number: int, segment: Segment, start: Index) -> tuple[Lanes, ...]:
        lanes = self.nest.lanes if number == self.nest.vector_loop else 1
        if not isinstance(segment.size, int):
            return (Lanes(start, lanes, segment.size),)
        if segment.size < lanes and self._tail(number) in ("peel", "continuous"):
            lanes = segment.size
        whole, rest = divmod(segment.size, lanes)
        found = [Lanes(start + n * lanes, lanes, lanes, segment.repeated) for n in range(whole)]
        if rest and self._tail(number) == "mask":
            found.append(Lanes(start + whole * lanes, lanes, rest))
        elif rest:
            if not is_nonnegative(self.compute.box[number].size - lanes, self.code.ranges):
                lanes = 1 << rest.bit_length() - 1
                found.append(Lanes(start + whole * lanes, lanes, lanes))
                rest -= lanes
            if rest:
                found.append(Lanes(start + segment.size - lanes, lanes, lanes, lanes - rest))
        return tuple(found)
