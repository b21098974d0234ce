"""A kernel's plan: every knob of it, with a definite and legal value."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache

from fusetune.compiler.fusion.grouping import Group
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value, row_major
from fusetune.compiler.ir.loops import Loop, Nest
from fusetune.compiler.ir.products import weight_product
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.ranges import Span
from fusetune.compiler.ir.regions import Box, largest_size, producer_boxes
from fusetune.compiler.ir.structured import Generic, flat_index, identity_map, loop_name
from fusetune.compiler.ir.work import body_work, is_contraction
from fusetune.compiler.lazy import cached_property
from fusetune.compiler.planning.caching import prefetches, streaming_nest, touched_bytes
from fusetune.compiler.planning.chains import chain_of
from fusetune.compiler.planning.large_products import large_product
from fusetune.compiler.planning.nests import (
    Shapes,
    choose_nest,
    permutation,
    strides_of,
    worth_packing,
)
from fusetune.compiler.planning.strips import choose_strips, rows_of_sweep
from fusetune.compiler.planning.sweeps import Sweep, sweep_of
from fusetune.compiler.planning.tiles import choose_tiles, is_worth_threads
from fusetune.compiler.schedule import Knobs, Schedule, Tail
from fusetune.compiler.target import Target

_TASKS_FOR_EACH_THREAD = 4


@dataclass(frozen=True)
class Stage:
    shapes: Shapes
    nest: Nest
    packs: tuple[bool, ...]
    hoists: tuple[int, ...] | None  # None lifts each copy as far as it gains

    @property
    def op(self) -> Generic:
        return self.shapes.op

    @cached_property
    def knobs(self) -> Knobs:
        nest = self.nest
        return Knobs(
            vector_loop=nest.vector_loop,
            vector_width=nest.lanes,
            unroll=nest.unroll,
            row_loop=nest.row_loop,
            rows=nest.rows,
            loop_order=nest.order,
            tail=nest.tail,
            single_iter=nest.single_iter,
            pack_paddings=self.packs,
            hoist_paddings=self.hoists,
        )


@dataclass(frozen=True)
class KernelPlan:
    group: Group
    stages: tuple[Stage, ...]
    tile_sizes: tuple[int, ...]  # 0 for a loop that stays whole
    tile_order: tuple[int, ...]  # the tiled loops, outermost first
    parallel_loops: int  # how many of them, from the outside, run on threads
    split_reduction: bool
    tile_tail: Tail
    single_iter: bool
    pad_inputs_only: bool
    sweep_rows: int  # 0 without a sweep
    stream_stores: bool
    prefetch: bool

    @property
    def sweep(self) -> Sweep | None:
        return sweep_of(self.group) if self.sweep_rows else None

    @property
    def code_size(self) -> int:
        """About how many instructions the unrolled bodies have, with a copy for each tile tail."""
        copies = {"continuous": 4, "peel": 2, "overlap": 2}.get(self.tile_tail, 1)
        return copies * sum(
            (body_work(each.op.body) + len(each.op.reads + each.op.results))
            * each.nest.unroll
            * each.nest.rows
            for each in self.stages
        )

    @property
    def knobs(self) -> dict[str, Knobs]:
        """The entries of `Schedule.kernels` that give this plan again."""
        tiling = Knobs(
            tile_sizes=self.tile_sizes,
            interchange=self.tile_order,
            parallel=self.parallel_loops > 0,
            split_reduction=self.split_reduction,
            tile_tail=self.tile_tail,
            single_iter=self.single_iter,
            pad_inputs_only=self.pad_inputs_only,
            sweep=self.sweep_rows,
            stream_stores=self.stream_stores,
            prefetch=self.prefetch,
        )
        key = self.group.key
        return {key: tiling, **{f"{key}/{n}": stage.knobs for n, stage in enumerate(self.stages)}}


def plan_kernel(group: Group, schedule: Schedule, program: Program, target: Target) -> KernelPlan:
    root = group.root
    knobs = schedule.overlaid(schedule.kernels.get(group.key))
    extents = [program.estimate(bound) for bound in root.bounds]
    threaded = (
        is_worth_threads(group, program, target) if knobs.parallel is None else knobs.parallel
    )
    rows = rows_of_sweep(group, knobs, program, target)

    @cache
    def whole() -> tuple[Stage, ...]:
        return _plan_stages(group, (0,) * len(extents), rows, knobs, program, target)

    split, first = bool(knobs.split_reduction), knobs.interchange
    if knobs.tile_sizes is None:
        wanted, order, split = _default_tiles(
            group, whole(), rows, threaded, knobs, program, target
        )
        first = order if first is None else first
    else:
        wanted = [*knobs.tile_sizes, *[0 if knobs.tile_sizes else 1] * len(extents)]
    tile_sizes = tuple(
        0
        if (root.is_ordered and n in root.reductions) or (isinstance(bound, int) and size >= bound)
        else size
        for n, (size, bound) in enumerate(zip(wanted, root.bounds, strict=False))
    )
    tiled = [n for n in root.parallel_loops + root.reductions if tile_sizes[n]]
    order = permutation(first, tiled)
    split = split and any(tile_sizes[n] for n in root.reductions)

    parallel_loops, tasks = 0, 1
    for n in order if threaded else ():
        are_enough = tasks >= _TASKS_FOR_EACH_THREAD * target.threads and not group.product
        if are_enough or (n in root.reductions and not split):
            break
        parallel_loops, tasks = parallel_loops + 1, tasks * math.ceil(extents[n] / tile_sizes[n])

    tile_tail = _tile_tail(knobs) if order else "mask"
    if tile_tail == "pad" or any(tile_sizes[n] for n in root.reductions):
        rows = 0
    stages = _plan_stages(group, tile_sizes, rows, knobs, program, target, whole)
    share_of_l3 = touched_bytes(group, program) / target.caches[2]
    if streaming := streaming_nest(stages[-1].shapes, stages[-1].nest, knobs, share_of_l3):
        stages = (*stages[:-1], replace(stages[-1], nest=streaming))
    return KernelPlan(
        group=group,
        stages=stages,
        tile_sizes=tile_sizes,
        tile_order=order,
        parallel_loops=parallel_loops,
        split_reduction=split,
        tile_tail=tile_tail,
        single_iter=bool(knobs.single_iter) and tile_tail == "continuous",
        pad_inputs_only=bool(knobs.pad_inputs_only) and tile_tail == "pad",
        sweep_rows=rows,
        stream_stores=streaming is not None,
        prefetch=bool(order) and prefetches(knobs, share_of_l3),
    )


def tile_loop(number: int, root: Generic, size: int) -> Loop:
    """The loop over the tiles along one of the root's loops, as yet without a body."""
    bound = root.bounds[number]
    divides = size == 1 or bound % size == 0
    return Loop(f"t{number}", 0, bound, size, (), size=None if divides else f"s{number}")


@lru_cache(64)
def tile_boxes(group: Group, tile_sizes: tuple[int, ...]) -> tuple[list[Box], dict[str, Span]]:
    """Each op's box in one tile, and the ranges of the variables that the boxes are made of."""
    ranges: dict[str, Span] = {}
    box = [Span(0, bound) for bound in group.root.bounds]
    for number, size in enumerate(tile_sizes):
        if size:
            tiles = tile_loop(number, group.root, size)
            ranges |= tiles.ranges
            length = ix.variable(tiles.size) if tiles.size else size
            box[number] = Span(ix.variable(tiles.variable), length)
    return producer_boxes(group.ops, tuple(box), ranges), ranges


def tile_strides(sizes: Shape, order: Sequence[int], lanes: int) -> tuple[Shape, ix.Index]:
    """The strides and the size of a tile buffer whose dimensions lie in this order."""
    lengths = [sizes[axis] for axis in order]
    if len(lengths) > 1 and isinstance(row := lengths[-1], int) and row > 2 * lanes:
        row = -(-row // lanes) * lanes
        # Rows that are a large power of two apart would all fall into a few cache sets.
        lengths[-1] = row + 2 * lanes if row % (32 * lanes) == 0 else row
    strides = dict(zip(order, row_major(tuple(lengths)), strict=True))
    return tuple(strides[axis] for axis in range(len(sizes))), ix.product(lengths)


def axis_order(indices: Shape, nest: Nest, as_read: bool = False) -> list[int]:
    """For a tile buffer: the dimension that the nest's vectors run along goes last.

    `as_read` puts the others in the order of the nest's loops.
    """

    def depth(axis: int) -> int:
        names = ix.variables(indices[axis])
        return max((k for k, n in enumerate(nest.order) if loop_name(n) in names), default=-1)

    name = None if nest.vector_loop is None else loop_name(nest.vector_loop)
    last = [axis for axis, index in enumerate(indices) if name in ix.variables(index)][-1:]
    return sorted(range(len(indices)), key=lambda axis: (axis in last, as_read and depth(axis)))


def _tile_tail(knobs: Knobs) -> Tail:
    # Tiles that the compiler chose are large and many, so a last one that is shorter does no harm.
    return knobs.tile_tail or (knobs.tile_sizes is not None and knobs.tail) or "mask"


def _default_tiles(
    group: Group,
    untiled: Sequence[Stage],
    sweep_rows: int,
    threaded: bool,
    knobs: Knobs,
    program: Program,
    target: Target,
) -> tuple[list[int], tuple[int, ...], bool]:
    """Their sizes, the loops that go outermost, and whether they split the reduction."""
    shapes, nests = [stage.shapes for stage in untiled], [stage.nest for stage in untiled]
    sweep, split = sweep_of(group) if sweep_rows else None, bool(knobs.split_reduction)
    if sweep and sweep.warm_up:
        sizes = choose_strips(group, sweep, sweep_rows, nests[-1], threaded, program, target)
        return sizes, (), split
    if chain := chain_of(group, nests, sweep, program, target):
        return chain.tile_sizes(group.root.bounds), chain.batch, split
    if not split and (blocking := large_product(group, shapes[0], nests[0], target)):
        return *blocking, split
    sizes, split = choose_tiles(
        group, shapes, nests, threaded, knobs.split_reduction, program, target
    )
    return sizes, (), split


def _plan_stages(
    group: Group,
    tile_sizes: tuple[int, ...],
    sweep_rows: int,
    knobs: Schedule,
    program: Program,
    target: Target,
    untiled: Callable[[], tuple[Stage, ...]] | None = None,
) -> tuple[Stage, ...]:
    boxes, ranges = tile_boxes(group, tile_sizes)
    layouts: dict[Value, Shape] = {value: s for value, s in program.arguments if s is not None}
    stages, sweep = [], sweep_of(group) if sweep_rows else None
    for number, (op, box) in enumerate(zip(group.ops, boxes, strict=True)):
        sizes = [largest_size(span, n, ranges) for span, n in zip(box, op.bounds, strict=True)]
        if pace := sweep and sweep.paces.get(number):
            sizes[pace.loop] = sweep_rows

        def strides(
            value: Value, indices: Shape, loops: int = len(sizes)
        ) -> tuple[int | None, ...]:
            layout = layouts.get(value) or row_major(value.shape)
            return strides_of(flat_index(indices, layout), loops, program)

        shapes = Shapes(
            op,
            tuple(program.estimate(size) or 1 for size in sizes),
            tuple(None if indices is None else strides(v, indices) for v, indices in op.inputs),
            tuple(strides(each.value, each.map) for each in op.outputs if op is group.root),
            weight_product(op, group.fixed),
        )
        own = knobs.overlaid(knobs.kernels.get(f"{group.key}/{number}"))
        if untiled and knobs.tile_sizes is None and own.vector_loop is None:
            first = untiled()[number].nest  # the tiles suit it
            own = replace(own, vector_loop=first.vector_loop)
            is_panel = shapes.product or first.step(first.vector_loop or 0) in tile_sizes
            if is_panel and is_contraction(op) and own.unroll is own.rows is None:
                own = replace(own, unroll=first.unroll, rows=first.rows)
        nest = choose_nest(shapes, own, target)
        packs = own.pack_paddings
        if packs is None:
            packs = worth_packing(untiled()[number].shapes if untiled else shapes, nest)
        inputs = range(len(op.inputs))
        packs = tuple(n < len(packs) and packs[n] and bool(op.inputs[n].map) for n in inputs)
        hoists = None
        tiled = sum(map(bool, tile_sizes))
        if own.hoist_paddings is not None and tiled and (any(packs) or _tile_tail(knobs) == "pad"):
            hoists = tuple(min([*own.hoist_paddings, *[0] * len(inputs)][n], tiled) for n in inputs)
        stages.append(Stage(shapes, nest, packs, hoists))
        loop_sizes = dict(zip(identity_map(len(sizes)), sizes, strict=True))
        for value, indices, _ in op.outputs:
            tile = tuple(loop_sizes.get(index, 1) for index in indices)
            layouts[value] = tile_strides(tile, axis_order(indices, nest), nest.lanes)[0]
    return tuple(stages)
