"""Describes a kernel by named numbers, from its loops over tiles. Nothing is compiled."""

import math
from collections import defaultdict
from dataclasses import replace

from fusetune.compiler import pipeline
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.loops import Block, Buffer, Compute, Loop, When
from fusetune.compiler.ir.ranges import Ranges
from fusetune.compiler.ir.structured import Program
from fusetune.compiler.ir.work import body_work, points, widest_type
from fusetune.compiler.measurement import Sizes
from fusetune.compiler.pipeline import TiledKernel
from fusetune.compiler.planning.nests import shapes_of
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target
from fusetune.cost_models.instructions import count_instructions
from fusetune.cost_models.traffic import USABLE, Footprint, Traffic, nest_traffic

# Features may be added freely. Raise this when one of them changes its meaning, or when the
# analytical model changes, since learned models correct its prediction.
FEATURE_VERSION = 1

_COUNTS = {
    "vectors": "times that a body runs, on a vector or on one point",
    "tail_vectors": "those of them that belong to a tail",
    "arithmetic": "arithmetic instructions, with a division as 9 and an elementary function as 22",
    "multiplications": "FMAs of matrix products",
    "divisions": "divisions and square roots",
    "loads": "vector and scalar loads",
    "stores": "vector and scalar stores",
    "masked_loads": "loads under a mask",
    "masked_stores": "stores under a mask",
    "shuffles": "instructions that put strided elements into vectors, or take them out",
    "iterations": "register tiles",
    "loop_starts": "times that an innermost loop starts",
    "lane_reductions": "reductions across the lanes of a vector",
    "spills": "values that find no register",
    "stall_cycles": "cycles that dependent instructions wait for",
    "busy_cycles": "cycles that the busiest unit of the core needs, summed over the ops",
}
_SHARES = ("tail_vectors", "arithmetic", "loads", "stores", "shuffles", "loop_starts")
FEATURES = {
    **_COUNTS,
    **{f"{name}_per_cycle": f"{name} ÷ busy_cycles" for name in _SHARES},
    **{f"l{n}_bytes": f"bytes that are fetched into L{n}" for n in (1, 2, 3)},
    **{f"l{n}_bursts": f"separate stretches that are fetched into L{n}" for n in (1, 2, 3)},
    **{f"l{n}_bytes_per_cycle": f"l{n}_bytes ÷ busy_cycles" for n in (1, 2, 3)},
    **{f"footprint_over_l{n}": f"all that the kernel touches ÷ the size of L{n}" for n in (2, 3)},
    **{f"tile_over_l{n}": f"what one tile touches ÷ the size of L{n}" for n in (1, 2)},
    "streams": "the most arrays that one op reads and writes at once",
    "stages": "ops in the kernel",
    "copies": "packing, padding and other steps that were added",
    "tiles": "tiles of the root",
    "tile_visits": "times that some op starts on a tile",
    "recomputation": "points that the ops compute ÷ points that they have",
    "threads": "threads that are busy on average",
    "threaded": "1 if the kernel uses the thread pool",
    "lanes_used": "the heaviest op's vector width ÷ the CPU's",
    "unroll": "the heaviest op's vectors in a row of its register tile",
    "rows": "the heaviest op's rows in its register tile",
    "body_work": "the heaviest op's arithmetic instructions for one point",
    "vector_run": "the heaviest op's vectors along its vector loop",
    "reduces_lanes": "1 if the heaviest op's vector loop is a reduction",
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
    survey = _Survey(program, target)
    traffic = survey.block(kernel.block, {}, 1, 1)
    counts, plan = survey.counts, kernel.plan
    cycles = max(counts["busy_cycles"], 1)
    threads = cycles / max(counts["elapsed_cycles"], 1)
    found = {name: counts[name] for name in (*_COUNTS, "copies", "tile_visits")}
    found |= {f"{name}_per_cycle": counts[name] / cycles for name in _SHARES}
    # What fits a cache is still there from the last call, unless other kernels have pushed it out.
    in_play = max(traffic.total.size, _interface_bytes(program))
    for level, (fetched, fits) in enumerate(zip(traffic.fetched, target.caches, strict=True), 1):
        fullness = in_play / fits / (threads if level < 3 else 1)
        size, bursts, _ = fetched.times(min(max(fullness - 0.6, 0), 1))
        found |= {f"l{level}_bytes": size, f"l{level}_bursts": bursts}
        found[f"l{level}_bytes_per_cycle"] = size / cycles
    found |= {f"footprint_over_l{n}": traffic.total.size / target.caches[n - 1] for n in (2, 3)}
    found |= {f"tile_over_l{n}": survey.tile_bytes / target.caches[n - 1] for n in (1, 2)}
    found |= survey.heaviest[1]
    found |= {
        "streams": survey.streams,
        "stages": len(plan.stages),
        "tiles": survey.tiles,
        "recomputation": counts["points"] / max(sum(points(s.op, program) for s in plan.stages), 1),
        "threads": max(threads, 1),
        "threaded": plan.parallel_loops > 0,
        "split_reduction": plan.split_reduction,
        "vector_bytes": target.vector_bytes,
        "cheap_masks": "avx512f" in target.features,
    }
    return {name: float(found.get(name, 0)) for name in FEATURES}


def _interface_bytes(program: Program) -> int:
    values = {*(argument.value for argument in program.arguments), *program.results}
    return sum(program.estimate(value.size) * value.dtype.itemsize for value in values)


class _Survey:
    """Walks a kernel's loops and adds up what runs in them."""

    def __init__(self, program: Program, target: Target) -> None:
        self.program, self.target = program, target
        self.capacities = [USABLE * size for size in target.caches]
        self.counts = defaultdict[str, float](float)
        self.values = dict(program.typical_sizes)  # and those of a tile in the middle
        self.moves_with: dict[Buffer, set[str]] = {}
        self.heaviest: tuple[float, dict[str, float]] = (0, {})
        self.streams, self.tiles, self.tile_bytes = 0, 1.0, 0.0

    def block(self, block: Block, ranges: Ranges, visits: float, tasks: float) -> Traffic:
        parts = []
        for statement in block:
            if isinstance(statement, Compute):
                parts.append(self._compute(statement, ranges, visits, tasks))
            elif isinstance(statement, Loop):
                parts.append(self._loop(statement, ranges, visits, tasks))
            elif isinstance(statement, When) and self._holds(statement):
                parts.append(self.block(statement.body, ranges, visits, tasks))
        return Traffic.in_turn(parts, self.capacities)

    def _holds(self, when: When) -> bool:
        return all(ix.evaluate(condition, self.values) >= 0 for condition in when.conditions)

    def _loop(self, loop: Loop, ranges: Ranges, visits: float, tasks: float) -> Traffic:
        extent = ix.evaluate(loop.stop - loop.start, self.values)
        count = math.ceil(extent / loop.step)
        self.values[loop.variable] = max(count - 1, 0) // 2 * loop.step
        if loop.size:
            self.values[loop.size] = min(loop.step, extent)
        # A short last tile counts for its share, unless it is padded to a whole one.
        share = extent / loop.step if count > 1 else count
        inner = self.block(
            loop.body,
            {**ranges, **loop.ranges},
            visits * share,
            tasks * (count if loop.parallel else 1),
        )
        if not any(isinstance(each, Loop) for each in loop.body):
            self.tiles, self.tile_bytes = visits * count, inner.total.size

        def over_all_tiles(buffer: Buffer, each: Footprint) -> Footprint:
            if loop.variable not in self.moves_with[buffer]:
                return each
            whole = ix.evaluate(buffer.size, self.values) * buffer.dtype.itemsize
            grown = each.times(max(min(share, whole / each.size), 1))
            # Neighbouring tiles that are still in the cache make one stretch together.
            return grown._replace(bursts=max(each.bursts, grown.bursts / 2))

        touched = {buffer: over_all_tiles(buffer, each) for buffer, each in inner.touched.items()}
        return inner.repeated(share, touched, self.capacities)

    def _compute(self, compute: Compute, ranges: Ranges, visits: float, tasks: float) -> Traffic:
        op, nest, target = compute.op, compute.nest, self.target
        assert nest
        extents = tuple(max(ix.evaluate(span.size, self.values), 0) for span in compute.box)
        shapes = replace(shapes_of(compute, ranges, self.program), extents=extents)
        once = count_instructions(shapes, nest, compute.resumes, target)
        cycles = once["busy_cycles"] * visits
        added = {
            "elapsed_cycles": cycles * math.ceil(tasks / target.threads) / max(tasks, 1),
            "tile_visits": visits,
            "copies": compute.stage is None,
            "points": math.prod(extents) * visits * (compute.stage is not None),
        }
        for name, count in ({name: n * visits for name, n in once.items()} | added).items():
            self.counts[name] += count
        if cycles > self.heaviest[0]:
            run = 1 if nest.vector_loop is None else shapes.run(nest.vector_loop, nest.row_loop)
            self.heaviest = (
                cycles,
                {
                    "lanes_used": nest.lanes / target.lanes(widest_type(op)),
                    "unroll": nest.unroll,
                    "rows": nest.rows,
                    "body_work": body_work(op.body),
                    "vector_run": run / nest.lanes,
                    "reduces_lanes": nest.vector_loop in op.reductions,
                },
            )

        starts = {name: span.start for name, span in compute.spans.items()}
        buffers = []
        for view, address in compute.accesses:
            buffers.append(view.buffer)
            moving = ix.variables(ix.substitute(address, starts))
            self.moves_with.setdefault(view.buffer, set()).update(moving)
        self.streams = max(self.streams, len({b for b in buffers if b.kind != "private"}))
        accesses = list(dict.fromkeys(zip(buffers, shapes.streams, strict=True)))
        loops = [(number, nest.step(number)) for number in nest.order]
        return nest_traffic(accesses, extents, loops, self.capacities)
