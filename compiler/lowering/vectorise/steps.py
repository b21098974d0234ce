"""Builds the loops and conditions that go through the segments of an op's loops."""

import math
from collections.abc import Iterator

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.loops import Compute, Loop, When
from fusetune.compiler.ir.ranges import upper_bound
from fusetune.compiler.lowering.tails import Segment
from fusetune.compiler.lowering.vectorise.code import Code
from fusetune.compiler.lowering.vectorise.memory import Lanes
from fusetune.compiler.lowering.vectorise.stepping import FEW_STEPS, Stepping

_SMALL_BODY = 300  # instructions, up to which loops of few steps are written out


class Stepper:
    def __init__(self, compute: Compute, code: Code, body_size: int) -> None:
        assert compute.nest
        self.compute, self.op, self.nest, self.code = compute, compute.op, compute.nest, code
        self.body_size = body_size

    def most_steps(self, number: int) -> float:
        most = upper_bound(self.compute.box[number].size, self.code.ranges)
        return most if math.isinf(most) else max(math.ceil(most / self.nest.step(number)), 1)

    def segments(self, number: int) -> list[Segment]:
        stepping = Stepping.of(self.compute, number)
        return stepping.segments(self.compute.box[number], self.code.ranges)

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
        few = max([steps, *inner]) <= FEW_STEPS
        return few and size * steps * math.prod(inner) <= _SMALL_BODY

    def _stretches(self, number: int, segment: Segment, start: Index) -> tuple[Lanes, ...]:
        stepping = Stepping.of(self.compute, number)
        return stepping.stretches(segment, start, self.compute.box[number], self.code.ranges)
