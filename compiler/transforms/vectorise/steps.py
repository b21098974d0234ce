"""Cuts each of an op's loops into legs, and each step of a leg into vectors."""

import math
from collections.abc import Iterator

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.loops import Compute, Loop, When
from fusetune.compiler.ir.ranges import Span, is_nonnegative, upper_bound
from fusetune.compiler.schedule import Tail
from fusetune.compiler.transforms.tails import Leg, legs
from fusetune.compiler.transforms.vectorise.code import Code
from fusetune.compiler.transforms.vectorise.memory import Lanes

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

    def legs(self, number: int) -> list[Leg]:
        span, step, tail = self.compute.box[number], self.nest.step(number), self._tail(number)
        lanes = self.nest.lanes if number == self.nest.vector_loop else 1

        def split(span: Span, step: int, tail: Tail) -> list[Leg]:
            return legs(span, step, tail, self.nest.single_iter, self.code.ranges)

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
            return [*found, Leg(rest.start, rest.stop, 1)]
        if tail in ("mask", "overlap") and isinstance(rest.size, int):
            return [*found, rest]  # one step of fewer vectors, the last of them partial
        # Whole vectors that fill no register tile go one at a time, and then comes the tail.
        if tail == "overlap":
            last = [leg for leg in split(span, lanes, tail) if leg.once]
            return (
                found
                + [leg for leg in split(Span(rest.start, rest.size), lanes, "peel") if not leg.once]
                + last
            )
        found += split(Span(rest.start, rest.size), lanes, tail)
        if tail == "peel" and found[-1].once:
            found[-1] = Leg(found[-1].start, found[-1].stop, 1)
        return found

    def steps(self, number: int, leg: Leg) -> Iterator[tuple[Lanes, ...]]:
        """Enter a leg, and give the stretches of one step, once for each copy of its body."""
        code, length = self.code, leg.stop - leg.start
        header: Loop | When
        if leg.is_certain:
            yield self._stretches(number, leg, leg.start)
            return
        if leg.once:
            header = When(leg.conditions, (), code.name("i"), leg.start)
        else:
            step = ix.evaluate(leg.size, {})
            if isinstance(length, int) and (
                length == step or self._is_tiny(number, length // step)
            ):
                for offset in range(0, length, step):
                    yield self._stretches(number, leg, leg.start + offset)
                return
            header = Loop(code.name("i"), leg.start, leg.stop, step, ())
        with code.inside(header) as start:
            yield self._stretches(number, leg, start)

    def _is_tiny(self, number: int, steps: int) -> bool:
        inner = [self.most_steps(n) for n in self.nest.order[self.nest.order.index(number) + 1 :]]
        size = self.body_size * self.nest.unroll * self.nest.rows
        few = max([steps, *inner]) <= _FEW_STEPS
        return few and size * steps * math.prod(inner) <= _SMALL_BODY

    def _stretches(self, number: int, leg: Leg, start: Index) -> tuple[Lanes, ...]:
        lanes = self.nest.lanes if number == self.nest.vector_loop else 1
        if not isinstance(leg.size, int):
            return (Lanes(start, lanes, leg.size),)
        if leg.size < lanes and self._tail(number) in ("peel", "continuous"):
            lanes = leg.size
        whole, rest = divmod(leg.size, lanes)
        found = [Lanes(start + n * lanes, lanes, lanes, leg.repeated) for n in range(whole)]
        if rest and self._tail(number) == "mask":
            found.append(Lanes(start + whole * lanes, lanes, rest))
        elif rest:
            if not is_nonnegative(self.compute.box[number].size - lanes, self.code.ranges):
                lanes = 1 << rest.bit_length() - 1
                found.append(Lanes(start + whole * lanes, lanes, lanes))
                rest -= lanes
            if rest:
                found.append(Lanes(start + leg.size - lanes, lanes, lanes, lanes - rest))
        return tuple(found)
