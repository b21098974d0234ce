"""Chooses how one op's loops run: which is vectorised, the register tile, and what to pack."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.loops import Block, Compute, Nest, map_computes
from fusetune.compiler.ir.pieces import where_chosen
from fusetune.compiler.ir.products import WeightProduct
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.ranges import Ranges
from fusetune.compiler.ir.regions import largest_size
from fusetune.compiler.ir.structured import Generic, Operand, loop, loop_name
from fusetune.compiler.ir.work import body_work, is_contraction, widest_type
from fusetune.compiler.lazy import cached_property
from fusetune.compiler.schedule import Knobs
from fusetune.compiler.target import CACHE_LINE, Target

# For each loop, how many elements an address moves in one step; None if that varies.
Strides = tuple[int | None, ...]

SMALL_STRIDE = 4  # up to this, loading everything and picking beats loading lane by lane
_WORTH_PACKING = 12  # uses of each element
_MANY_ROWS = 24
_OPEN_ROWS = 840  # stand for any number, as every height of a register tile divides it
_NARROW_ROW = 256  # bytes, up to which packing brings rows no closer together
_CROWDING = 2048  # bytes: rows a multiple of this apart share at most two of L1's 64 sets
_LARGEST_BODY = 6000  # instructions after unrolling, beyond which compiling takes seconds


def transposed_rows(stride: Index, rows: int, lanes: int, dtype: DType) -> int:
    """How many adjacent rows of strided vectors go through memory together; 0 if none do."""
    if 1 < rows == stride and rows <= 2 * SMALL_STRIDE:
        return rows
    if 1 < lanes <= rows and lanes * dtype.itemsize >= CACHE_LINE:
        return lanes  # each line is then loaded once, however few sets of a cache its like share
    side = min(16 // dtype.itemsize, lanes, 1 << rows.bit_length() - 1)  # shuffles stay in 128 bits
    return side if side > 1 else 0


def continuing_loops(
    op: Generic,
    inner: int,
    others: Iterable[int],
    sizes: Sequence[Index],
    slopes: Sequence[Sequence[Index | None]],
) -> list[int]:
    """Those of `others` that carry on where `inner` ends in every address, the nearest first."""
    length, found = sizes[inner], []
    for outer in reversed(list(others)):
        if outer == inner or (outer in op.reductions) != (inner in op.reductions):
            continue
        if all((step := s[inner]) is not None and s[outer] == step * length for s in slopes):
            length *= sizes[outer]
            found.append(outer)
    return found


def strides_of(address: Index, loops: int, program: Program) -> Strides:
    return _strides(address, loops, program.typical_sizes)


@lru_cache(4096)
def _strides(address: Index, loops: int, sizes: tuple[tuple[str, int], ...]) -> Strides:
    slopes = (ix.coefficient(address, loop_name(number)) for number in range(loops))
    moves = (slope if slope is None else ix.substitute(slope, dict(sizes)) for slope in slopes)
    return tuple(move if isinstance(move, int) else None for move in moves)


@dataclass(frozen=True)
class Shapes:
    """What the choice of a nest depends on."""

    op: Generic
    extents: tuple[int, ...]
    inputs: tuple[Strides | None, ...]  # None for a table
    outputs: tuple[Strides, ...]  # none for a tile buffer, which is laid out to suit the nest
    product: WeightProduct | None = None  # its weight is packed to suit the nest too

    @cached_property
    def streams(self) -> list[Strides]:
        packed = self.product and self.product.weight
        inputs = (each for n, each in enumerate(self.inputs) if n != packed)
        return [each for each in inputs if each is not None] + list(self.outputs)

    def reuse(self, strides: Strides) -> int:
        return math.prod(n for n, stride in zip(self.extents, strides, strict=True) if stride == 0)

    def collapsed_into(self, loop: int, unrolled: int | None = None) -> list[int]:
        """The outer loops that just continue `loop` in memory, and so become a part of it."""
        others = (n for n in range(loop) if n != unrolled and not self.product)
        return continuing_loops(self.op, loop, others, self.extents, self.streams)

    def run(self, loop: int, unrolled: int | None = None) -> int:
        return math.prod(self.extents[n] for n in [loop, *self.collapsed_into(loop, unrolled)])

    def shuffles(self, strides: Strides, loop: int, lanes: int, row_loop: int | None) -> float:
        """About how many extra instructions a vector along `loop` takes to load or store."""
        stride = strides[loop]
        if stride in (0, 1, -1):
            return stride == -1
        if stride is not None and row_loop is not None and strides[row_loop] == 1:
            return 3
        is_small = stride is not None and 0 < stride <= SMALL_STRIDE and strides not in self.outputs
        return 1.5 * (stride or 0) if is_small else 1.5 * lanes

    def slides(self, loop: int) -> int:
        """How many inputs read what another will in the next step of `loop`, as in a stencil."""
        return _slides(self.op, loop)

    def vector_loops(self) -> list[int]:
        legal = self.op.parallel_loops if self.op.is_ordered else range(len(self.extents))
        return [loop for loop in legal if self.extents[loop] > 1]

    def row_loops(self, vector_loop: int | None) -> list[int]:
        return [n for n in self.op.parallel_loops if n != vector_loop and self.extents[n] > 1]


@lru_cache(1024)
def _slides(op: Generic, number: int) -> int:
    inputs = op.inputs if op.reductions else where_chosen(op)
    step = {loop_name(number): loop(number) + 1}
    moved = {
        Operand(value, tuple(ix.substitute(index, step) for index in indices))
        for value, indices in inputs
        if indices and any(loop_name(number) in ix.variables(index) for index in indices)
    }
    return len(moved & {*inputs})


def choose_nest(shapes: Shapes, knobs: Knobs, target: Target) -> Nest:
    op, tail = shapes.op, knobs.tail or "overlap"
    lanes = knobs.vector_width or target.lanes(widest_type(op))
    candidates = shapes.vector_loops()
    if not candidates:
        return Nest(_order(shapes, None, knobs), None)
    vector_loop = knobs.vector_loop
    if vector_loop is None or vector_loop not in candidates:
        columns = shapes.product.columns if shapes.product else ()
        wide = [n for n in columns if shapes.extents[n] >= lanes]
        vector_loop = (
            wide[-1]
            if wide
            else min(reversed(candidates), key=lambda n: _vector_cost(shapes, n, lanes))
        )
    run = shapes.run(vector_loop)
    while lanes >= 2 * run or (lanes > run and tail not in ("mask", "pad")):
        lanes //= 2

    row_loop = knobs.row_loop
    if row_loop not in shapes.row_loops(vector_loop):
        row_loop = _row_loop(shapes, vector_loop)
    unroll, rows = _register_tile(shapes, vector_loop, row_loop, lanes, target)
    room = max(_LARGEST_BODY // (body_work(op.body) + len(op.inputs) + 1), 1)
    unroll = min(knobs.unroll or unroll, -(-run // lanes), room)
    if row_loop is None:
        rows = 1
    else:
        rows = min(knobs.rows or rows, shapes.extents[row_loop], max(room // unroll, 1))
    is_down = rows > 1 and row_loop is not None and _walks_down(shapes, vector_loop, row_loop)
    return Nest(
        order=_order(shapes, row_loop if is_down else vector_loop, knobs),
        vector_loop=vector_loop,
        lanes=lanes,
        unroll=unroll,
        row_loop=row_loop if rows > 1 else None,
        rows=rows,
        tail=tail,
        single_iter=bool(knobs.single_iter) and tail == "continuous",
    )


def with_default_nests(block: Block, program: Program, target: Target) -> Block:
    """Choose a nest for each fill, copy and other op that a transform has added."""

    def with_nest(compute: Compute, ranges: Ranges) -> Block:
        if compute.nest:
            return (compute,)
        return (
            replace(
                compute, nest=choose_nest(shapes_of(compute, ranges, program), Knobs(), target)
            ),
        )

    return map_computes(block, with_nest)


def shapes_of(compute: Compute, ranges: Ranges, program: Program) -> Shapes:
    op = compute.op
    sizes = (largest_size(span, n, ranges) for span, n in zip(compute.box, op.bounds, strict=True))
    strides = (strides_of(address, len(op.bounds), program) for _, address in compute.accesses)
    inputs = tuple(None if indices is None else next(strides) for _, indices in op.inputs)
    return Shapes(op, tuple(program.estimate(size) or 1 for size in sizes), inputs, tuple(strides))


def worth_packing(shapes: Shapes, nest: Nest) -> list[bool]:
    """For each input: is it loaded as vectors, often, from places that lie far apart?"""

    def is_worth(strides: Strides | None) -> bool:
        if strides is None or nest.vector_loop is None or strides[nest.vector_loop] == 0:
            return False
        if shapes.reuse(strides) < _WORTH_PACKING:
            return False
        if strides[nest.vector_loop] != 1:
            return True
        spacing = max((abs(strides[n] or 0) for n in shapes.op.reductions), default=0)
        return is_contraction(shapes.op) and spacing * widest_type(shapes.op).itemsize > _NARROW_ROW

    packs = list(map(is_worth, shapes.inputs))
    if shapes.product and nest.vector_loop in shapes.product.columns:
        return [n == shapes.product.weight for n in range(len(packs))]
    return packs


def permutation(wanted: Sequence[int] | None, loops: Sequence[int]) -> tuple[int, ...]:
    """`loops`, with those that `wanted` names first and in its order."""
    first = [loop for loop in wanted or () if loop in loops]
    return (*first, *(loop for loop in loops if loop not in first))


def _vector_cost(shapes: Shapes, loop: int, lanes: int) -> float:
    """About how many instructions each point takes with this loop as the vector loop."""
    op, run = shapes.op, shapes.run(loop)
    contracts = is_contraction(op)
    cost: float = body_work(op.body) + len(op.outputs) - contracts
    row_loop = _row_loop(shapes, loop)
    for strides in shapes.streams:
        reuse, is_output = shapes.reuse(strides), strides in shapes.outputs
        shuffles = shapes.shuffles(strides, loop, lanes, row_loop)
        cost += 0.5 / (reuse if is_output else min(reuse, 4) if contracts else 1)
        cost += shuffles / (reuse if is_output or reuse >= _WORTH_PACKING else 1)
    # Along a batch loop no operand is a broadcast, so a register tile saves few loads.
    inputs = filter(None, shapes.inputs)
    cost += contracts and loop not in op.reductions and all(each[loop] != 0 for each in inputs)
    steps = -(-run // min(lanes, 1 << run.bit_length() - 1))
    if loop in op.reductions:
        others = math.prod(shapes.extents[n] for n in op.reductions) / run
        cost += 8 / (steps * max(others, 1)) + contracts
    return (cost * steps + 1) / run


def _row_loop(shapes: Shapes, vector_loop: int) -> int | None:
    """The loop whose neighbouring rows share the most loads, or make strided ones wide."""

    if shapes.product and vector_loop in shapes.product.columns:
        rows = (n for n in reversed(shapes.product.rows) if shapes.extents[n] > 1)
        return max(rows, key=lambda n: min(shapes.extents[n], _MANY_ROWS), default=None)

    def gain(loop: int) -> int:
        moving = [strides for strides in shapes.streams if strides[vector_loop] != 0]
        shared = sum(strides[loop] == 0 for strides in moving)
        turned = sum(_turns(shapes, strides, vector_loop, loop) for strides in moving)
        slides = 0 if loop in shapes.collapsed_into(vector_loop) else shapes.slides(loop)
        return (shared + slides + 2 * turned) * min(shapes.extents[loop], 4)

    return max(reversed(shapes.row_loops(vector_loop)), key=gain, default=None)


def _turns(shapes: Shapes, strides: Strides, vector_loop: int, row_loop: int) -> bool:
    """Whether an operand is transposed in registers, not packed."""
    is_strided = strides[vector_loop] not in (0, 1, -1, None)
    return is_strided and strides[row_loop] == 1 and shapes.reuse(strides) < _WORTH_PACKING


def _walks_down(shapes: Shapes, vector_loop: int, row_loop: int) -> bool:
    """Whether a transpose goes along the rows of what it turns, as only those crowd the cache.

    Going across such rows asks for line after line of the same few sets.
    """
    itemsize = widest_type(shapes.op).itemsize
    crowded = [
        _turns(shapes, strides, vector_loop, row_loop)
        for strides in shapes.streams
        if any((n := strides[i]) and n * itemsize % _CROWDING == 0 for i in (vector_loop, row_loop))
    ]
    return bool(crowded) and all(crowded) and not shapes.op.reductions


def _register_tile(
    shapes: Shapes, vector_loop: int, row_loop: int | None, lanes: int, target: Target
) -> tuple[int, int]:
    op, vectors = shapes.op, shapes.run(vector_loop) // lanes
    work = body_work(op.body) + len(op.inputs)
    if row_loop is not None and is_contraction(op):
        columns = -(-shapes.run(vector_loop, row_loop) // lanes)
        registers = target.vector_registers - work + 2
        # Panels that are whole cache lines wide share none with their neighbours.
        widths = (2, 4) if shapes.product and columns % 2 == 0 else (1, 2, 3, 4)
        is_open = shapes.product and not isinstance(op.bounds[row_loop], int)
        rows = _OPEN_ROWS if is_open else shapes.extents[row_loop]
        return _product_tile(columns, rows, registers, widths)
    if row_loop is not None and any(
        _turns(shapes, s, vector_loop, row_loop) for s in shapes.streams
    ):
        is_line = (
            lanes * widest_type(op).itemsize >= CACHE_LINE and shapes.extents[row_loop] >= lanes
        )
        return 1, 4 if work > 32 else min(max(lanes * is_line, 8), 16)
    if row_loop is not None and row_loop not in shapes.collapsed_into(vector_loop):
        if 3 * shapes.slides(row_loop) >= len(op.inputs) > 0:
            return 1, 4
        if _shares_loads(shapes, vector_loop, row_loop, work, target):
            return max(min(2, vectors), 1), 4
    if op.reductions and work <= 12:
        return max(min(4, vectors), 1), 1
    # A long body is one chain of dependent instructions, and needs others beside it.
    return (1 if vectors < 8 or work > 256 else 4 if work > 16 and vectors >= 16 else 2), 1


def _shares_loads(shapes: Shapes, along: int, down: int, work: int, target: Target) -> bool:
    """Whether a body is so cheap that its rows would wait for what they all read."""
    op, inputs = shapes.op, zip(shapes.op.reads, shapes.inputs, strict=True)
    shared = {value for value, s in inputs if s and s[down] == 0 and s[along] == 1}
    if op.reductions:
        return along in op.reductions and work <= 4 and bool(shared)
    size = sum(each.size * each.dtype.itemsize for each in shared if isinstance(each.size, int))
    return work <= 16 and size > 2 * target.caches[0]


@lru_cache(256)
def _product_tile(
    vectors: int, rows: int, registers: int, widths: Sequence[int]
) -> tuple[int, int]:
    """The vectors and rows of the register tile that covers this many of each in the least time."""

    def pieces(size: int, step: int) -> list[tuple[int, int]]:
        return [(size // step, step), (size % step > 0, size % step)]

    def cycles(tile: tuple[int, int]) -> float:
        # Two FMAs or loads start in a cycle, and an FMA takes four. Wide panels fill more of L1.
        return (1 + 0.01 * tile[0]) * sum(
            across * down * (max(width * height, width + height, 8) + 0.1 * (width + height) + 0.5)
            for across, width in pieces(vectors, tile[0])
            for down, height in pieces(rows, tile[1])
        )

    tiles = [(u, r) for u in widths for r in range(1, 9) if u * r + u + 1 <= registers]
    return min(tiles, key=cycles, default=(2, 4))


def _order(shapes: Shapes, innermost: int | None, knobs: Knobs) -> tuple[int, ...]:
    def distance(loop: int) -> float:
        if loop == innermost:
            return -1
        return max((abs(strides[loop] or 0) for strides in shapes.streams), default=0)

    op = shapes.op
    parallel = sorted(op.parallel_loops, key=distance, reverse=True)
    if op.is_ordered:
        return permutation(knobs.loop_order, parallel) + op.reductions
    reductions = sorted(op.reductions, key=distance, reverse=True)
    return permutation(knobs.loop_order, parallel) + permutation(knobs.loop_order, reductions)
