"""The second half of tile and fuse: a kernel's ops become loops over the root's tiles.

                                          for t0 in range(0, n, 8):
    m[i] = max over j of x[i, j]    →       tile[0:8] = max over j of x[t0:t0+8, j]
    y[i, j] = x[i, j] - m[i]                y[t0:t0+8, :] = x[t0:t0+8, :] - tile[0:8]

A producer stands outside the inner tile loops that its slice does not depend on.
"""

from collections.abc import Mapping
from dataclasses import replace

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.loops import Block, Buffer, Compute, Loop, Statement, View, guarded
from fusetune.compiler.ir.ranges import Ranges, Span
from fusetune.compiler.ir.regions import Box, largest_size
from fusetune.compiler.ir.structured import neutral_element
from fusetune.compiler.lowering.sweeping import swept
from fusetune.compiler.lowering.tile_ops import (
    LONGEST_RUN,
    fill,
    output_region,
    reduce_leading,
    tile_view,
)
from fusetune.compiler.planning.kernels import KernelPlan, axis_order, tile_boxes, tile_loop


def tile_and_fuse(plan: KernelPlan, memory: Mapping[Value, View]) -> Block:
    root, sweep = plan.group.root, plan.sweep
    loops = [tile_loop(number, root, plan.tile_sizes[number]) for number in plan.tile_order]
    boxes, ranges = tile_boxes(plan.group, plan.tile_sizes)
    levels: list[list[Statement]] = [[] for _ in range(len(loops) + 1)]
    level_of: dict[Value, int] = {}
    views: dict[Value, View] = {}

    for number, (stage, box) in enumerate(zip(plan.stages, boxes, strict=True)):
        op = stage.op
        inputs = tuple(views.get(value) or memory[value] for value in op.reads)
        level = max([depth_of(box, loops), *(level_of.get(value, 0) for value in op.reads)])
        is_innermost = op is root or (sweep and number in sweep.paces)
        level = len(loops) if is_innermost else level and max(level, plan.parallel_loops)
        for output in op.outputs if op is not root else ():
            region = output_region(output, box)
            sizes = tuple(map(largest_size, region, output.value.shape, [ranges] * len(region)))
            order = axis_order(output.map, stage.nest)
            name, dtype = f"tile{output.value.id}", output.value.dtype
            ring = None
            if window := sweep and sweep.windows.get(output.value):
                ring = window.axis, window.spare + plan.sweep_rows
            views[output.value] = tile_view(
                name, dtype, region, sizes, order, stage.nest.lanes, level, ring
            )
            level_of[output.value] = level
        outputs = tuple(memory[v] if op is root else views[v] for v in op.results)
        streams = op is root and plan.stream_stores
        levels[level].append(
            Compute(op, box, inputs, outputs, stage.nest, streams=streams, stage=number)
        )

    after: Block = ()
    compute = levels[-1].pop()
    assert isinstance(compute, Compute)
    if plan.split_reduction:
        compute, after = _keep_partial_results(compute, plan)
    elif reduced := [depth for depth, n in enumerate(plan.tile_order) if n in root.reductions]:
        compute, start = _accumulate_in_place(compute, plan, reduced[0], ranges)
        levels[reduced[0]] += start
    levels[-1].append(compute)
    if sweep:
        stages = [each for each in levels[-1] if isinstance(each, Compute)]
        levels[-1] = swept(stages, sweep, plan.sweep_rows, ranges)

    block: Block = tuple(levels[-1])
    for depth in reversed(range(len(loops))):
        inner = replace(loops[depth], body=block, parallel=depth < plan.parallel_loops)
        block = (*levels[depth], inner)
    return guarded([root.bounds[n] - 1 for n in root.parallel_loops], block + after, {})


def depth_of(box: Box, loops: list[Loop]) -> int:
    """How many of the loops must stand around something that uses `box`."""
    names = {name for span in box for part in span for name in ix.variables(part)}
    used = (depth for depth, each in enumerate(loops, 1) if names & {each.variable, each.size})
    return max(used, default=0)


def _accumulate_in_place(
    compute: Compute, plan: KernelPlan, depth: int, ranges: Ranges
) -> tuple[Compute, list[Statement]]:
    """Each tile of the reduction adds to the result, which is set to neutral beforehand."""
    root, outer = compute.op, plan.tile_order[:depth]
    box = tuple(
        compute.box[n] if n in outer else Span(0, size) for n, size in enumerate(root.bounds)
    )
    count = ix.product(_tile_counts(plan))
    start: list[Statement] = []
    errors: list[View | None] = []
    for output, view in zip(root.outputs, compute.outputs, strict=True):
        value, region = output.value, output_region(output, box)
        errors.append(None)
        if output.combiner:
            start.append(fill(view, value, region, neutral_element(output.combiner, value.dtype)))
        is_long = not isinstance(count, int) or count > LONGEST_RUN
        if output.combiner == "add" and value.dtype.is_float and is_long:
            sizes = tuple(map(largest_size, region, value.shape, [ranges] * len(region)))
            error = tile_view(
                f"error{value.id}", value.dtype, region, sizes, range(len(sizes)), 1, depth
            )
            errors[-1] = error
            start.append(fill(error, value, region, 0))
    return replace(compute, resumes=True, errors=tuple(errors)), start


def _keep_partial_results(compute: Compute, plan: KernelPlan) -> tuple[Compute, Block]:
    """Each tile of the reduction writes a result of its own, and a last step combines them."""
    root = compute.op
    number: ix.Index = 0
    tiled = [n for n in root.reductions if plan.tile_sizes[n]]
    for n, count in zip(tiled, _tile_counts(plan), strict=True):
        number = number * count + compute.box[n].start // plan.tile_sizes[n]
    count = ix.product(_tile_counts(plan))
    outputs, after = list(compute.outputs), []
    for position, (value, _, combiner) in enumerate(root.outputs):
        if combiner:
            buffer = Buffer(f"partial{value.id}", value.dtype, count * value.size, "shared")
            outputs[position] = View.dense(buffer, value.shape)._replace(offset=number * value.size)
            partial = View.dense(buffer, (count, *value.shape))
            after.append(reduce_leading(combiner, partial, count, compute.outputs[position], value))
    return replace(compute, outputs=tuple(outputs)), tuple(after)


def _tile_counts(plan: KernelPlan) -> list[ix.Index]:
    root, sizes = plan.group.root, plan.tile_sizes
    return [ix.ceil_divide(root.bounds[n], sizes[n]) for n in root.reductions if sizes[n]]
