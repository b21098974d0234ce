"""An op's body, written out for each vector of a register tile."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from fusetune.compiler.fusion.fma import factors_of
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.loops import Compute
from fusetune.compiler.ir.ranges import is_nonnegative
from fusetune.compiler.ir.scalar import Body, BodyBuilder, Instruction, Scalar
from fusetune.compiler.ir.structured import Generic, loop, loop_name
from fusetune.compiler.ir.words import DOTS, JOINS
from fusetune.compiler.lowering.vectorise import memory
from fusetune.compiler.lowering.vectorise.accumulators import Accumulator, add_compensated
from fusetune.compiler.lowering.vectorise.code import Code, Expand, Vector
from fusetune.compiler.lowering.vectorise.memory import Lanes, Point

# For each loop that has been entered, the stretches of it that the register tile covers.
Tile = dict[int, tuple[Lanes, ...]]


@lru_cache(maxsize=256)
def _primitive_body(
    op: Generic, expand: Expand, whole_words: frozenset[tuple[int, ...]]
) -> tuple[Body, tuple[slice, ...]]:
    """The body in primitives, and which yields make each term: one, or the factors of a product."""
    builder = BodyBuilder()

    def loaded(old: Instruction, args: list[Scalar]) -> Scalar | None:
        is_whole = old.op in JOINS.values() and old.args in whole_words
        first = args[0].instruction.attribute if is_whole else None
        return builder.emit("words", old.dtype, attribute=first) if is_whole else None

    def factors(value: Scalar) -> list[Scalar]:
        return value.args if value.instruction.op in DOTS else factors_of(value)

    terms = [
        (output.combiner == "add" and factors(value)) or [value]
        for output, value in zip(op.outputs, builder.inline(op.body, loaded), strict=True)
    ]
    ends = list(itertools.accumulate(map(len, terms), initial=0))
    body = expand(builder.finish(itertools.chain(*terms)))
    return body, tuple(itertools.starmap(slice, itertools.pairwise(ends)))


class RegisterTile:
    def __init__(self, compute: Compute, code: Code) -> None:
        assert compute.nest
        self.compute, self.op, self.nest, self.code = compute, compute.op, compute.nest, code
        self.addresses = [
            indices is not None and view.address(indices)
            for view, (_, indices) in zip(compute.inputs, self.op.inputs, strict=True)
        ]
        self.body, self.terms = _primitive_body(self.op, code.expand, self._whole_words())
        yielded = (self.op.body.instructions[position].op for position in self.op.body.yields)
        self.products = [name if name in DOTS else "fma" for name in yielded]
        self.has_pieces = self.body.uses("nonnegative")
        self.reduces_lanes = self.nest.vector_loop in self.op.reductions
        self.accumulators: dict[tuple[int, tuple[Lanes, ...]], Accumulator] = {}
        self.block_depth = 0

    def start(self) -> None:
        """New accumulators, which live in the loop that is now being built."""
        self.accumulators, self.block_depth = {}, self.code.depth

    def step(self, tile: Tile) -> None:
        for points in self._points(tile):
            self._run_body(points)

    def end_run(self, compensate: bool) -> None:
        for accumulator in self.accumulators.values():
            accumulator.end_run(compensate)

    def finish(self, tile: Tile) -> None:
        rider = self.compute.epilogue and RegisterTile(self.compute.epilogue, self.code)
        for points in self._points(tile):
            if rider:
                sums = [self._accumulator(0, point).result(False) for point in points]
                rider._run_body(points, {rider.op.reads.index(self.op.results[0]): sums})
            else:
                for point in points:
                    self._store_reductions(point)

    def _whole_words(self) -> frozenset[tuple[int, ...]]:
        """The arguments of each join that lie in memory as a vector of its words does."""
        body, along = self.op.body, self.nest.vector_loop
        if along is None or body.uses("nonnegative"):
            return frozenset()

        def is_whole(parts: Sequence[Instruction]) -> bool:
            if any(each.op != "input" for each in parts):
                return False
            places = {
                (self.compute.inputs[each.attribute].buffer, self.addresses[each.attribute] - n)
                for n, each in enumerate(parts)
            }
            slope = ix.coefficient(self.addresses[parts[0].attribute], loop_name(along))
            return len(places) == 1 and slope == len(parts)

        joins = (each.args for each in body.instructions if each.op in JOINS.values())
        return frozenset(args for args in joins if is_whole([body.instructions[n] for n in args]))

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

    def _run_body(self, points: Sequence[Point], given: Mapping[int, list[Vector]] = {}) -> None:
        """The vectors of a row take turns, so that one's latency hides behind the others.

        `given` has the inputs that are in registers already.
        """
        values: list[list[Vector]] = [[] for _ in points]
        for instruction in self.body.instructions:
            held = given.get(instruction.attribute) if instruction.op == "input" else None
            for slot, (point, known) in enumerate(zip(points, values, strict=True)):
                known.append(held[slot] if held else self._instruction(instruction, known, point))
        if self.compute.streams:
            outputs = zip(self.compute.outputs, self.op.outputs, self.body.yields, strict=True)
            for view, output, position in outputs:
                row = [known[position] for known in values]
                memory.stream(self.code, view.buffer, view.address(output.map), points, row)
            return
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
                    sums, product = self._accumulator(number, point), self.products[number]
                    term = [sums.add(own, point.lanes.width, term, product, mask)]
                if not output.combiner or self._is_scan(number):
                    view = self.compute.outputs[number]
                    place = view.buffer, view.address(output.map)
                    memory.store(self.code, *place, point, term[0])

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
        if op == "words":
            buffer = self.compute.inputs[attribute].buffer
            return memory.load_words(code, buffer, self.addresses[attribute], point)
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
