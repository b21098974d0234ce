"""The loops around a register tile: parallel ones outside, reductions inside, with their tails."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, reduce

from fusetune.compiler.backend.math import expand
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.loops import Block, Compute, Loop, When, guarded, map_computes
from fusetune.compiler.ir.ranges import Ranges, Span, is_nonnegative, upper_bound
from fusetune.compiler.ir.scalar import Body, BodyBuilder, Instruction
from fusetune.compiler.ir.structured import Generic, loop, loop_name
from fusetune.compiler.ir.work import is_contraction
from fusetune.compiler.schedule import Tail
from fusetune.compiler.transforms.contraction import factors_of
from fusetune.compiler.transforms.tails import Leg, legs
from fusetune.compiler.transforms.tile_ops import LONGEST_RUN
from fusetune.compiler.transforms.vectorise import memory
from fusetune.compiler.transforms.vectorise.accumulators import Accumulator, add_compensated
from fusetune.compiler.transforms.vectorise.code import Code, Vector
from fusetune.compiler.transforms.vectorise.memory import Lanes, Point

# For each loop that has been entered, the stretches of it that the register tile covers.
Tile = dict[int, tuple[Lanes, ...]]

_LONGEST_PRODUCT_RUN = 256  # terms of a matrix product, as in BLAS
_FEW_STEPS = 4
_SMALL_BODY = 300  # instructions, up to which loops of few steps are written out


def vectorise(block: Block) -> Block:
    numbers = itertools.count()

    def instructions(compute: Compute, ranges: Ranges) -> Block:
        code = Code(ranges, numbers)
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


@lru_cache(maxsize=256)
def _primitive_body(op: Generic) -> tuple[Body, tuple[slice, ...]]:
    """The body in primitives, and which yields make each term: one, or the factors of an FMA."""
    builder = BodyBuilder()
    terms = [
        (output.combiner == "add" and factors_of(value)) or [value]
        for output, value in zip(op.outputs, builder.inline(op.body), strict=True)
    ]
    ends = list(itertools.accumulate(map(len, terms), initial=0))
    body = expand(builder.finish(itertools.chain(*terms)))
    return body, tuple(itertools.starmap(slice, itertools.pairwise(ends)))


class _Vectoriser:
    def __init__(self, compute: Compute, code: Code) -> None:
        assert compute.nest
        self.compute, self.op, self.nest, self.code = compute, compute.op, compute.nest, code
        self.body, self.terms = _primitive_body(self.op)
        self.addresses = [
            indices is not None and view.address(indices)
            for view, (_, indices) in zip(compute.inputs, self.op.inputs, strict=True)
        ]
        self.has_pieces = self.body.uses("nonnegative")
        self.reduces_lanes = self.nest.vector_loop in self.op.reductions
        self.accumulators: dict[tuple[int, tuple[Lanes, ...]], Accumulator] = {}
        self.block_depth = 0
        self.runs = self._runs()

    def parallel_loops(self, tile: Tile) -> None:
        if len(tile) < len(self.op.parallel_loops):
            number = self.nest.order[len(tile)]
            for leg in self._legs(number):
                for stretches in self._steps(number, leg):
                    self.parallel_loops({**tile, number: stretches})
            return
        self.accumulators, self.block_depth = {}, self.code.depth
        self._reduction_loops(tile)
        for points in self._points(tile):
            for point in points:
                self._store_reductions(point)

    def _reduction_loops(self, tile: Tile) -> None:
        if len(tile) == len(self.op.bounds):
            for points in self._points(tile):
                self._run_body(points)
            return
        number = self.nest.order[len(tile)]
        run_loop, run_steps, compensate = self.runs
        for position, leg in enumerate(self._legs(number)):
            is_cut = number == run_loop and not position and not leg.once
            for part in self._cut_into_runs(leg, run_steps, compensate) if is_cut else [leg]:
                for stretches in self._steps(number, part):
                    self._reduction_loops({**tile, number: stretches})
        if number == run_loop and len(tile) > len(self.op.parallel_loops):
            self._end_run(compensate)

    def _runs(self) -> tuple[int | None, int, bool]:
        """Which loop cuts float sums into runs, of how many steps, and whether to compensate."""
        sums = any(out.combiner == "add" and out.value.dtype.is_float for out in self.op.outputs)
        loops = self.nest.order[len(self.op.parallel_loops) :] if sums else ()
        steps = [self._most_steps(number) for number in loops]
        room = _LONGEST_PRODUCT_RUN if is_contraction(self.op) else LONGEST_RUN
        for position in reversed(range(len(loops)) if not self.op.is_ordered else ()):
            if steps[position] > room:
                runs = math.ceil(min(steps[position], 1e18) / room)
                even = room if runs > LONGEST_RUN else math.ceil(steps[position] / runs)
                return loops[position], even, runs * math.prod(steps[:position]) > LONGEST_RUN
            room //= max(int(steps[position]), 1)
        return None, 0, False

    def _most_steps(self, number: int) -> float:
        most = upper_bound(self.compute.box[number].size, self.code.ranges)
        return most if math.isinf(most) else max(math.ceil(most / self.nest.step(number)), 1)

    def _cut_into_runs(self, leg: Leg, steps: int, compensate: bool) -> Iterator[Leg]:
        length = ix.evaluate(leg.size * steps, {})
        header = Loop(self.code.name("run"), leg.start, leg.stop, length, (), size=None)
        with self.code.inside(header) as start:
            self.code.ranges[str(start)] = Span.between(leg.start, leg.stop - 1)
            yield leg._replace(start=start, stop=ix.minimum(start + length, leg.stop))
            self._end_run(compensate)

    def _end_run(self, compensate: bool) -> None:
        for accumulator in self.accumulators.values():
            accumulator.end_run(compensate)

    def _tail(self, number: int) -> Tail:
        tail = "mask" if self.nest.tail == "pad" else self.nest.tail
        adds_twice = self.compute.resumes and number not in self.op.reductions
        tail = "mask" if tail == "overlap" and (adds_twice or self.compute.overwrites) else tail
        return "peel" if tail == "mask" and number != self.nest.vector_loop else tail

    def _legs(self, number: int) -> list[Leg]:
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

    def _steps(self, number: int, leg: Leg) -> Iterator[tuple[Lanes, ...]]:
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
        inner = [self._most_steps(n) for n in self.nest.order[self.nest.order.index(number) + 1 :]]
        size = len(self.body.instructions) * self.nest.unroll * self.nest.rows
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

    def _points(self, tile: Tile) -> Iterator[list[Point]]:
        """The vectors of a register tile, row by row."""
        along = self.nest.vector_loop if self.nest.vector_loop in tile else None
        others = [number for number in tile if number != along]
        for row in itertools.product(*(tile[number] for number in others)):
            loops = {loop_name(n): each.start for n, each in zip(others, row, strict=True)}
            if along is None:
                yield [Point(loops, None, Lanes(0))]
            else:
                name, place = loop_name(along), None
                if (number := self.nest.row_loop) in others:
                    assert number is not None
                    rows = tile[number]
                    place = loop_name(number), rows.index(row[others.index(number)]), len(rows)
                yield [Point({**loops, name: v.start}, name, v, place) for v in tile[along]]

    def _run_body(self, points: Sequence[Point]) -> None:
        """The vectors of a row take turns, so that one's latency hides behind the others."""
        values: list[list[Vector]] = [[] for _ in points]
        for instruction in self.body.instructions:
            for point, known in zip(points, values, strict=True):
                known.append(self._instruction(instruction, known, point))
        for slot, (point, known) in enumerate(zip(points, values, strict=True)):
            yields = [known[position] for position in self.body.yields]
            for number, output in enumerate(self.op.outputs):
                term = yields[self.terms[number]]
                if output.combiner:
                    mask = (
                        memory.new_lanes_mask(self.code, point.lanes)
                        if self.reduces_lanes
                        else None
                    )
                    own = slot if self.reduces_lanes else 0
                    term = [
                        self._accumulator(number, point).add(own, point.lanes.width, term, mask)
                    ]
                if not output.combiner or self._is_scan(number):
                    view = self.compute.outputs[number]
                    memory.store(self.code, view.buffer, view.address(output.map), point, term[0])

    def _instruction(self, instruction: Instruction, known: list[Vector], point: Point) -> Vector:
        code, (op, _, args, attribute) = self.code, instruction
        if op == "input":
            buffer, address = self.compute.inputs[attribute].buffer, self.addresses[attribute]
            value, indices = self.op.inputs[attribute]
            if self.has_pieces and not isinstance(value.size, int):
                # A piece may be empty, and then even its clamped index may point anywhere.
                exists = memory.is_inside(code, indices or (), value.shape, point)
                return memory.load_where(code, buffer, address, point, exists, code.index(0))
            return memory.load(code, buffer, address, point)
        if op == "index":
            return memory.index_value(code, attribute, point)
        if op == "nonnegative":
            sides = [memory.index_value(code, attribute, point), code.constant(0, DType.I64)]
            return code.apply("greater_equal", DType.BOOL, sides)
        if op == "carried":
            return self._accumulator(attribute, point).read(0, point.lanes.width)
        if op == "gather":
            view, shape = self.compute.inputs[attribute], self.op.inputs[attribute].value.shape
            indices = [
                self._table_index(n, size, known) for n, size in zip(args, shape, strict=True)
            ]
            return memory.gather(code, view, shape, indices, point)
        if op == "check":
            memory.check(code, known[args[0]], attribute, point)
            return known[args[1]]
        return code.step(instruction, known)

    def _table_index(self, position: int, size: Index, known: list[Vector]) -> Vector | Index:
        op, _, _, index = self.body.instructions[position]
        ends = (index, size - 1 - index) if op == "index" else (-1,)
        return (
            index if all(is_nonnegative(end, self.op.ranges) for end in ends) else known[position]
        )

    def _accumulator(self, number: int, point: Point) -> Accumulator:
        place = tuple(
            point.lanes if loop_name(n) == point.along else Lanes(point.loops[loop_name(n)])
            for n in self.op.parallel_loops
        )
        if (number, place) not in self.accumulators:
            value, _, combiner = self.op.outputs[number]
            assert combiner
            self.accumulators[number, place] = Accumulator(
                self.code, self.block_depth, combiner, value.dtype, self._is_scan(number)
            )
        return self.accumulators[number, place]

    def _is_scan(self, number: int) -> bool:
        return any(loop(n) in self.op.outputs[number].map for n in self.op.reductions)

    def _store_reductions(self, point: Point) -> None:
        code, compute = self.code, self.compute
        for number, output in enumerate(self.op.outputs):
            if not output.combiner or self._is_scan(number):
                continue
            accumulator = self._accumulator(number, point)
            values = [accumulator.result(self.reduces_lanes)]
            views = [compute.outputs[number], *filter(None, compute.errors[number : number + 1])]
            places = [(view.buffer, view.address(output.map)) for view in views]
            if compute.resumes:
                old = [memory.load(code, *place, point, changes=True) for place in places]
                if len(old) == 2:
                    values = add_compensated(code, old[0], old[1], values[0])
                else:
                    values = [accumulator.combine(old[0], values[0])]
            for place, value in zip(places, values, strict=True):
                memory.store(code, *place, point, value)
