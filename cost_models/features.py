"""Describes a kernel by named numbers, from its loops over tiles. Nothing is compiled."""

from dataclasses import replace

from fusetune.compiler import pipeline
from fusetune.compiler.ir.loops import Block, Compute, map_computes
from fusetune.compiler.ir.ranges import Ranges
from fusetune.compiler.ir.structured import Program
from fusetune.compiler.ir.work import points
from fusetune.compiler.measurement import Sizes
from fusetune.compiler.pipeline import TiledKernel
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target
from fusetune.compiler.transforms.piecewise import split_pieces
from fusetune.cost_models.survey import Survey, Tasks

# Stored models and plugins look features up by name, so a feature keeps its name and its meaning
# for good. A better one gets a new name. Raise this when features are added.
FEATURE_VERSION = 1

_MOST_CUTS = 16
# Each of these also has a feature `<name>_per_cycle`.
COUNTS = {
    "vectors": "times that a body runs, on a vector or on one point",
    "tail_vectors": "those of them that belong to a tail",
    "arithmetic": "arithmetic instructions, with elementary functions written out",
    "multiplications": "multiplications and FMAs among them",
    "divisions": "divisions and square roots among them",
    "loads": "vector and scalar loads",
    "stores": "vector and scalar stores",
    "masked_loads": "loads under a mask",
    "masked_stores": "stores under a mask",
    "unaligned_loads": "vector loads from rows that are no whole number of vectors apart",
    "unaligned_stores": "such stores",
    "shuffles": "instructions that rearrange whole vectors",
    "lane_moves": "elements that go into a vector, or out of it, one by one",
    "branches": "checks for arguments that the C library has to take",
    "index_work": "addresses that are computed anew for one element",
    "iterations": "register tiles",
    "loop_starts": "times that an innermost loop starts",
    "lane_reductions": "steps that combine the lanes of a vector",
    "spills": "values that find no register",
    "stall_cycles": "cycles that chains of dependent instructions take",
    "copy_cycles": "the part of busy_cycles that packs, pads and fills",
    "tile_visits": "times that some op starts on a tile",
    "written_bytes": "bytes of memory that the kernel writes to",
    **{f"l{n}_bytes": f"bytes that are fetched into L{n}" for n in (1, 2, 3)},
    **{f"l{n}_bursts": f"separate stretches that are fetched into L{n}" for n in (1, 2, 3)},
}
FEATURES = {
    "busy_cycles": "cycles that the busiest unit of the core needs, summed over the ops",
    **COUNTS,
    **{f"{name}_per_cycle": f"{name} ÷ busy_cycles" for name in COUNTS},
    **{f"l{n}_refetching": f"l{n}_bytes ÷ all that the kernel touches" for n in (1, 2)},
    **{f"footprint_over_l{n}": f"all that the kernel touches ÷ the size of L{n}" for n in (2, 3)},
    **{f"tile_over_l{n}": f"what one tile touches ÷ the size of L{n}" for n in (1, 2)},
    "scratch_over_l1": "the scratch memory that the kernel touches ÷ the size of L1",
    "program_over_l2": "the program's arguments and results ÷ the size of L2",
    "streams": "the most stretches of memory that one op reads and writes at once",
    "stages": "ops in the kernel",
    "copies": "packing, padding and other steps that were added",
    "tiles": "tiles of the root",
    "tasks": "pieces of work that the threads share",
    "uneven_tiles": "1 if some tile's size is known only at run time",
    "written_run_lines": "cache lines in a row that a tile of the root writes",
    "recomputation": "points that the ops compute ÷ points that they have",
    "threads": "threads that are busy on average",
    "threaded": "1 if the kernel uses the thread pool",
    "code_size": "about how many instructions the unrolled bodies have",
    "lanes_used": "the heaviest op's vector width ÷ the CPU's",
    "unroll": "the heaviest op's vectors in a row of its register tile",
    "rows": "the heaviest op's rows in its register tile",
    "in_flight": "the heaviest op's vectors in a register tile, on average",
    "register_pressure": "the heaviest op's live values and constants ÷ the CPU's registers",
    "body_work": "the heaviest op's arithmetic instructions for one point",
    "vector_run": "the heaviest op's vectors along its vector loop",
    "inner_trips": "the steps of the heaviest op's innermost loop",
    "inner_stride_lines": "the most cache lines that an address moves in one of those steps",
    "tail_steps": "the heaviest op's steps after the last whole vector of a row",
    "element_bytes": "the size of the heaviest op's widest type",
    "reduces": "1 if the heaviest op has a reduction loop",
    "reduces_lanes": "1 if the heaviest op's vector loop is a reduction",
    "is_product": "1 if the heaviest op reuses two inputs, as a matrix product does",
    "heaviest_share": "the heaviest op's share of busy_cycles",
    "split_reduction": "1 if tiles of a reduction keep results of their own",
    "vector_bytes": "the CPU's vector width",
    "cheap_masks": "1 if the CPU has mask registers",
}


def program_features(
    program: Program, schedule: Schedule, target: Target, sizes: Sizes = ()
) -> list[dict[str, float]]:
    """The features of each kernel in execution order, for a call with these sizes."""
    planned = pipeline.plan(program, schedule, target)
    fused = planned.partition.program
    fused = replace(fused, typical_sizes=sizes) if sizes else fused
    return [kernel_features(kernel, fused, target) for kernel in planned.kernels]


def kernel_features(kernel: TiledKernel, program: Program, target: Target) -> dict[str, float]:
    survey, plan = Survey(program, target, kernel.plan.tile_tail), kernel.plan
    traffic = survey.block(map_computes(kernel.block, _pieces), {}, 1, Tasks())
    found, touched = survey.counts, max(traffic.total.size, 1)
    cycles = max(found["busy_cycles"], 1)
    threads = max(cycles / max(found["elapsed_cycles"], 1), 1)
    # What fits a cache is still there from the last call, unless other kernels have pushed it out.
    in_play = max(touched, _interface_bytes(program))
    for level, (fetched, fits) in enumerate(zip(traffic.fetched, target.caches, strict=True), 1):
        fullness = in_play / fits / (threads if level < 3 else 1)
        size, bursts, _ = fetched.times(min(max(fullness - 0.6, 0), 1))
        found |= {f"l{level}_bytes": size, f"l{level}_bursts": bursts}
        found[f"l{level}_refetching"] = size / touched
        found[f"footprint_over_l{level}"] = touched / fits
        found[f"tile_over_l{level}"] = survey.tile_bytes / fits
    found["written_bytes"] = sum(traffic.touched[each].size for each in survey.written)
    scratch = (each for each in traffic.touched if each.kind in ("private", "shared"))
    found["scratch_over_l1"] = (
        sum(traffic.touched[each].size for each in scratch) / target.caches[0]
    )
    found["program_over_l2"] = in_play / target.caches[1]
    found |= {f"{name}_per_cycle": found[name] / cycles for name in COUNTS}
    found |= survey.heaviest
    found |= {
        "heaviest_share": survey.heaviest_cycles / cycles,
        "stages": len(plan.stages),
        "uneven_tiles": found["uneven_tiles"] and plan.tile_tail == "mask",
        "recomputation": found["points"] / max(sum(points(s.op, program) for s in plan.stages), 1),
        "threads": threads,
        "threaded": plan.parallel_loops > 0,
        "code_size": plan.code_size,
        "split_reduction": plan.split_reduction,
        "vector_bytes": target.vector_bytes,
        "cheap_masks": "avx512f" in target.features,
    }
    return {name: float(found[name]) for name in FEATURES}


def _pieces(compute: Compute, ranges: Ranges) -> Block:
    """Cutting up an op of very many pieces takes as long as compiling it, so it counts as one."""
    cuts = sum(each.op == "nonnegative" for each in compute.op.body.instructions)
    return split_pieces(compute, ranges) if 0 < cuts <= _MOST_CUTS else (compute,)


def _interface_bytes(program: Program) -> int:
    values = {*(argument.value for argument in program.arguments), *program.results}
    return sum(program.estimate(value.size) * value.dtype.itemsize for value in values)
