"""Counts the instructions that one op runs on one tile, from its nest alone."""

import math
from collections import defaultdict

from fusetune.compiler.ir.loops import Nest
from fusetune.compiler.ir.work import body_work, is_contraction, widest_type
from fusetune.compiler.planning.nests import Shapes, Strides
from fusetune.compiler.target import Target

_LATENCY = 4  # cycles of one floating-point instruction
_DIVISIONS = ("divide", "reciprocal", "sqrt")


def count_instructions(
    shapes: Shapes, nest: Nest, resumes: bool, target: Target
) -> defaultdict[str, float]:
    op, along, counts = shapes.op, nest.vector_loop, defaultdict[str, float](float)
    steps: list[float] = list(shapes.extents)  # vectors or single points along each loop
    tail_steps, masked = 0, 0.0
    if along is not None:
        run = shapes.run(along, nest.row_loop)
        for outer in shapes.collapsed_into(along, nest.row_loop):
            steps[outer] = 1
        whole, rest = divmod(run, nest.lanes)
        tail_steps = {"peel": rest, "continuous": rest.bit_count()}.get(nest.tail, rest > 0)
        steps[along] = whole + tail_steps
        is_masked = nest.tail in ("mask", "pad") or (nest.tail == "overlap" and resumes)
        masked = (rest > 0) * is_masked / max(steps[along], 1)
    vectors = math.prod(steps)
    if not vectors:
        return counts
    blocks = [nest.unroll if n == along else nest.step(n) for n in range(len(steps))]
    trips = [math.ceil(count / block) for count, block in zip(steps, blocks, strict=True)]
    registers = max(nest.lanes * widest_type(op).itemsize / target.vector_bytes, 1)

    def accesses(strides: Strides) -> float:
        """A value is fetched once for a register tile, and not again in loops that leave it be."""
        moving = [position for position, n in enumerate(nest.order) if strides[n] != 0]
        around = nest.order[: max(moving, default=-1) + 1]
        return math.prod(trips[n] if strides[n] == 0 else steps[n] for n in around)

    for kind, operands in (("loads", shapes.inputs), ("stores", shapes.outputs)):
        for strides in filter(None, operands):
            stride = 0 if along is None else strides[along]
            number = accesses(strides)
            if kind == "stores":
                number = math.prod(n for n, s in zip(steps, strides, strict=True) if s != 0)
            counts[kind] += number * (1 if stride == 0 else registers)
            counts[f"masked_{kind}"] += number * masked * (stride == 1)
            if along is not None and nest.lanes > 1:
                counts["shuffles"] += number * shapes.shuffles(
                    strides, along, nest.lanes, nest.row_loop
                )

    if nest.row_loop is not None:
        counts["loads"] -= vectors * registers * shapes.slides(nest.row_loop) * (1 - 1 / nest.rows)

    combiners = [out.combiner for out in op.outputs if out.combiner]
    combining = sum(1 if name in ("add", "multiply") else 3 for name in combiners)
    work = body_work(op.body) + combining - is_contraction(op)
    divisions = sum(each.op in _DIVISIONS for each in op.body.instructions)
    tile = math.prod(min(count, block) for count, block in zip(steps, blocks, strict=True))
    results = math.prod(steps[n] for n in op.parallel_loops)
    live = tile * len(combiners) + nest.unroll * (1 + (work > 12)) + 1
    inner = [n for n in nest.order if trips[n] > 4]
    counts["vectors"] = vectors
    counts["tail_vectors"] = vectors * tail_steps / steps[along] if along is not None else 0
    counts["arithmetic"] = vectors * work * registers
    counts["multiplications"] = vectors * registers * is_contraction(op)
    counts["divisions"] = vectors * divisions * registers
    counts["iterations"] = math.prod(trips)
    counts["loop_starts"] = math.prod(trips) / trips[inner[-1]] if inner else 1
    counts["lane_reductions"] = results * len(combiners) * (along in op.reductions)
    counts["spills"] = math.prod(trips) * max(live * registers - target.vector_registers, 0)
    # A reduction waits for its last step; a long body waits for its own chain of instructions.
    counts["stall_cycles"] = math.prod(trips) * max(
        _LATENCY * bool(combiners), min(work, 200) * 0.55 * (tile <= 1 and work > 12)
    )
    counts["busy_cycles"] = max(
        counts["arithmetic"] / 2.6,
        counts["multiplications"] / 2,
        counts["divisions"] * 4.5,
        (counts["loads"] + counts["spills"]) / 2 + counts["shuffles"] * 0.7,
        counts["stores"] + counts["spills"],
        counts["stall_cycles"],
        (counts["arithmetic"] + counts["loads"] + counts["stores"] + 2 * counts["iterations"]) / 5,
    )
    return counts
