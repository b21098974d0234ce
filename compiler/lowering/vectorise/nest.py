"""The loops around a register tile: parallel ones outside, reductions inside."""

import itertools
import math
import operator
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.loops import Block, Compute, Loop, Prefetch, guarded, map_computes
from fusetune.compiler.ir.ranges import Ranges, Span, is_nonnegative, simplify
from fusetune.compiler.ir.structured import loop_name
from fusetune.compiler.ir.work import is_contraction
from fusetune.compiler.lowering.tails import Segment
from fusetune.compiler.lowering.tile_ops import LONGEST_RUN
from fusetune.compiler.lowering.vectorise.code import Code, Expand
from fusetune.compiler.lowering.vectorise.memory import Lanes
from fusetune.compiler.lowering.vectorise.register_tile import RegisterTile, Tile
from fusetune.compiler.lowering.vectorise.steps import Stepper
from fusetune.compiler.target import CACHE_LINE

_LONGEST_PRODUCT_RUN = 256  # terms of a matrix product, as in BLAS
_COPIES = 8, 4


def vectorise(block: Block, expand: Expand) -> Block:
    numbers = itertools.count()

    def instructions(compute: Compute, ranges: Ranges) -> Block:
        code = Code(ranges, numbers, expand)
        _Vectoriser(compute, code).parallel_loops({})
        return tuple(code.scopes[0])

    def vectorised(compute: Compute, ranges: Ranges) -> Block:
        """Loads are hoisted out of loops, so a box without points must not get that far."""
        op, box = compute.op, compute.box
        block = guarded([span.size - 1 for span in box], instructions(compute, ranges), ranges)
        reduced = [box[number].size for number in op.reductions]
        if compute.resumes or all(is_nonnegative(size - 1, ranges) for size in reduced):
            return block
        empty = tuple(Span(s.start, 0) if n in op.reductions else s for n, s in enumerate(box))
        needs = [-reduce(ix.minimum, reduced), *(box[n].size - 1 for n in op.parallel_loops)]
        return block + guarded(needs, instructions(replace(compute, box=empty), ranges), ranges)

    return map_computes(block, vectorised)


class _Vectoriser:
    def __init__(self, compute: Compute, code: Code) -> None:
        assert compute.nest
        self.compute, self.op, self.nest, self.code = compute, compute.op, compute.nest, code
        self.registers = RegisterTile(compute, code)
        self.stepper = Stepper(compute, code, len(self.registers.body.instructions))
        self.runs = self._runs()
        self.unrolled, self.copies = self._copies()

    def parallel_loops(self, tile: Tile) -> None:
        if len(tile) < len(self.op.parallel_loops):
            number = self.nest.order[len(tile)]
            for stepper in self._steppers(number, tile):
                for segment in stepper.segments(number):
                    for stretches in stepper.steps(number, segment):
                        self.parallel_loops({**tile, number: stretches})
            return
        self.registers.start()
        self._reduction_loops(tile)
        self.registers.finish(tile)

    def _steppers(self, number: int, tile: Tile) -> list[Stepper]:
        """A row that is streamed first goes up to where a cache line begins."""
        compute = self.compute
        if (
            not compute.streams
            or number != self.nest.vector_loop
            or len(tile) + 1 < len(compute.box)
        ):
            return [self.stepper]
        span, address = compute.box[number], compute.outputs[0].address(self.op.outputs[0].map)
        starts = {loop_name(n): stretches[0].start for n, stretches in tile.items()}
        first = ix.substitute(address, {**starts, loop_name(number): span.start})
        line = CACHE_LINE // min(each.dtype.itemsize for each in self.op.results)
        head = simplify(ix.minimum(-first % line, span.size), self.code.ranges)
        if head == 0 or ix.coefficient(address, loop_name(number)) != 1:
            return [self.stepper]

        def over(part: Span, unroll: int) -> Stepper:
            box = (*compute.box[:number], part, *compute.box[number + 1 :])
            nest = replace(self.nest, unroll=unroll, tail="mask")
            return Stepper(replace(compute, box=box, nest=nest), self.code, self.stepper.body_size)

        rest = Span(span.start + head, span.size - head)
        return [over(Span(span.start, head), 1), over(rest, self.nest.unroll)]

    def _reduction_loops(self, tile: Tile, copy: int = 0) -> None:
        if len(tile) == len(self.op.bounds):
            if not copy:
                self._prefetch(tile)
            self.registers.step(tile)
            return
        number = self.nest.order[len(tile)]
        run_loop, run_steps, compensate = self.runs
        for position, segment in enumerate(self.stepper.segments(number)):
            is_cut = number == run_loop and not position and not segment.once
            for part in (
                self._cut_into_runs(segment, run_steps, compensate) if is_cut else [segment]
            ):
                if number != self.unrolled:
                    for stretches in self.stepper.steps(number, part):
                        self._reduction_loops({**tile, number: stretches}, copy)
                    continue
                header = Loop(self.code.name("i"), part.start, part.stop, self.copies, ())
                with self.code.inside(header) as start:
                    for offset in range(self.copies):
                        self._reduction_loops({**tile, number: (Lanes(start + offset),)}, offset)
        if number == run_loop and len(tile) > len(self.op.parallel_loops):
            self.registers.end_run(compensate)

    def _prefetch(self, tile: Tile) -> None:
        """Each step fetches its share of each stream, in order, whatever the order of the loops."""
        if not self.compute.ahead:
            return
        done: ix.Index = 0  # points
        in_a_step = 1
        for number in self.nest.order:
            span, (first, *_) = self.compute.box[number], tile[number]
            done = done * span.size + (first.start - span.start) * in_a_step
            in_a_step *= sum(each.width for each in tile[number])
        for buffer, start, pace in self.compute.ahead:
            reached, length = done, in_a_step
            if pace:
                moves = (tile[n][0].start - span.start for n, span in enumerate(self.compute.box))
                reached = ix.total(map(operator.mul, moves, pace))
                length = min(filter(None, pace), default=0) * self.copies
            for offset in range(0, length, CACHE_LINE // buffer.dtype.itemsize):
                self.code.append(Prefetch(buffer, start + reached + offset))

    def _copies(self) -> tuple[int | None, int]:
        """In a product that streams a weight: the innermost loop, and its steps to write out.

        Counting and prefetching then take fewer of the slots that a core's two threads share.
        """
        box, (run_loop, run_steps, _) = self.compute.box, self.runs
        loops = [n for n in self.nest.order if n in self.op.reductions and box[n].size != 1]
        if any(each.pace for each in self.compute.ahead) and loops[-1:] not in (
            [],
            [self.nest.vector_loop],
        ):
            lengths = [box[loops[-1]].size, *[run_steps] * (loops[-1] == run_loop)]
            for copies in _COPIES:
                if all(isinstance(length, int) and length % copies == 0 for length in lengths):
                    return loops[-1], copies
        return None, 1

    def _runs(self) -> tuple[int | None, int, bool]:
        """Which loop cuts float sums into runs, of how many steps, and whether to compensate."""
        sums = any(out.combiner == "add" and out.value.dtype.is_float for out in self.op.outputs)
        loops = self.nest.order[len(self.op.parallel_loops) :] if sums else ()
        steps = [self.stepper.most_steps(number) for number in loops]
        room = _LONGEST_PRODUCT_RUN if is_contraction(self.op) else LONGEST_RUN
        for position in reversed(range(len(loops)) if not self.op.is_ordered else ()):
            if steps[position] > room:
                runs = math.ceil(min(steps[position], 1e18) / room)
                even = room if runs > LONGEST_RUN else math.ceil(steps[position] / runs)
                return loops[position], even, runs * math.prod(steps[:position]) > LONGEST_RUN
            room //= max(int(steps[position]), 1)
        return None, 0, False

    def _cut_into_runs(self, segment: Segment, steps: int, compensate: bool) -> Iterator[Segment]:
        length = ix.evaluate(segment.size * steps, {})
        header = Loop(self.code.name("run"), segment.start, segment.stop, length, ())
        with self.code.inside(header) as start:
            self.code.ranges[str(start)] = Span.between(segment.start, segment.stop - 1)
            yield segment._replace(start=start, stop=ix.minimum(start + length, segment.stop))
            self.registers.end_run(compensate)
