"""Puts a kernel's features together from those of its tiles, instructions, memory and threads."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fusetune.compiler import pipeline
from fusetune.compiler.ir.structured import Program
from fusetune.compiler.ir.work import body_work, is_contraction, points, widest_type
from fusetune.compiler.measurement import Sizes
from fusetune.compiler.pipeline import TiledKernel
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target
from fusetune.cost_models.features.accesses import Access, accesses_of
from fusetune.cost_models.features.instructions import Census
from fusetune.cost_models.features.names import FEATURES
from fusetune.cost_models.features.table import KernelFeatures
from fusetune.cost_models.features.threads import sharing_of
from fusetune.cost_models.features.tiles import TiledOp, tiled_ops
from fusetune.cost_models.features.traffic import Traffic


def program_features(
    program: Program, schedule: Schedule, target: Target, sizes: Sizes = ()
) -> list[KernelFeatures]:
    """The features of each kernel in execution order, for a call with these sizes."""
    parts = pipeline.partition(program, schedule, target)
    fused = replace(parts.program, typical_sizes=sizes) if sizes else parts.program
    kernels = (pipeline.tile_kernel(parts, group, schedule, target) for group in parts.groups)
    return [kernel_features(kernel, fused, target) for kernel in kernels]


def kernel_features(kernel: TiledKernel, program: Program, target: Target) -> KernelFeatures:
    ops, plan = tiled_ops(kernel, program), kernel.plan
    accesses = list(map(accesses_of, ops))
    sharings = [sharing_of(op.loops, target.threads) for op in ops]
    traffic = Traffic(ops, accesses, target)
    touched = traffic.touched[None].size if ops else 0
    in_play = max(touched, _interface_bytes(program))
    rows = [_of_the_core(*pair, target) for pair in zip(ops, accesses, strict=True)]
    cycles = max(sum(row["busy_cycles"] for row in rows), 1)
    pools = [each.loops[:1] for each in sharings]
    for row, sharing, memory in zip(
        rows, sharings, traffic.features(sharings, in_play), strict=True
    ):
        row |= memory
        row |= {"threads": sharing.threads, "tasks": sharing.tasks}
        row["pool_starts"] = sharing.pool_starts / pools.count(sharing.loops[:1])
        row["busy_share"] = row["busy_cycles"] / cycles
    computed = sum(op.points for op in ops if op.compute.stage is not None)
    rows = rows or [defaultdict(float, threads=1)]  # a kernel of no points is still called
    whole = {
        "calls": 1 / len(rows),
        "stages": len(plan.stages),
        "recomputation": computed / max(sum(points(s.op, program) for s in plan.stages), 1),
        "threaded": any(each.pool_starts for each in sharings),
        "code_size": plan.code_size,
        "split_reduction": plan.split_reduction,
        "kernel_cycles": cycles,
        "bytes_per_cycle": touched / cycles,
        "footprint_over_l2": touched / target.caches[1],
        "footprint_over_l3": touched / target.caches[2],
        "program_over_l2": in_play / target.caches[1],
        "vector_bytes": target.vector_bytes,
        "cheap_masks": target.has_mask_registers,
    }
    table = [[*map((row | whole).__getitem__, FEATURES)] for row in rows]
    return KernelFeatures(np.array(table, np.float64))


def _of_the_core(
    op: TiledOp, accesses: Sequence[Access], target: Target
) -> defaultdict[str, float]:
    found, censuses = defaultdict[str, float](float), []
    for tiles in op.kinds:
        censuses.append(census := Census(op, accesses, tiles, target))
        for name, count in census.counts.items():
            found[name] += count * tiles.number
    census, generic = censuses[0], op.compute.op
    nest, trips = census.nest, (census.steps[n].trips for n in reversed(census.nest.order))
    return found | {
        "lanes_used": nest.lanes / target.lanes(widest_type(generic)),
        "unroll": nest.unroll,
        "rows": nest.rows,
        "in_flight": census.in_flight,
        "register_pressure": census.pressure,
        "body_work": body_work(generic.body),
        "body_latency": census.profile.latency,
        "vector_run": census.row.lanes / nest.lanes,
        "inner_trips": next((n for n in trips if n > 1), 1),
        "tail_steps": census.row.tail,
        "overlaps": nest.tail == "overlap" and census.row.tail > census.row.masked,
        "uneven_tiles": any(op.kinds[0].is_dynamic),
        "element_bytes": widest_type(generic).itemsize,
        "reduces": bool(generic.reductions),
        "reduces_lanes": nest.vector_loop in generic.reductions,
        "resumes": op.compute.resumes,
        "is_product": is_contraction(generic),
        "is_copy": op.compute.stage is None,
    }


def _interface_bytes(program: Program) -> int:
    values = {*(argument.value for argument in program.arguments), *program.results}
    return sum(program.estimate(value.size) * value.dtype.itemsize for value in values)
