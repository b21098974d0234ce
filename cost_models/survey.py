"""Walks a kernel's tile loops and adds up what runs in them."""

import math
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.loops import Block, Buffer, Compute, Loop, When
from fusetune.compiler.ir.ranges import Ranges
from fusetune.compiler.ir.structured import Program
from fusetune.compiler.ir.work import body_work, is_contraction, widest_type
from fusetune.compiler.planning.nests import Shapes, shapes_of
from fusetune.compiler.schedule import Tail
from fusetune.compiler.target import CACHE_LINE, Target
from fusetune.cost_models.instructions import Census
from fusetune.cost_models.traffic import USABLE, Footprint, Traffic, footprint, nest_traffic


class Tasks(NamedTuple):
    """The tiles of the parallel loops around something."""

    number: int = 1
    whole: float = 1  # their work, in whole tiles
    serial: float = 0  # the share of the work in remainders that run after the others

    def times(self, count: int, whole: float, has_serial_tail: bool) -> "Tasks":
        if has_serial_tail and whole > 1:
            count = int(whole)
            return Tasks(
                self.number * count,
                self.whole * count,
                self.serial + (1 - count / whole) / self.number,
            )
        return Tasks(self.number * count, self.whole * whole, self.serial)

    def longest_share(self, threads: int) -> float:
        """The share of the work that the busiest thread gets."""
        busiest = max(math.ceil(int(self.whole) / threads) / max(self.whole, 1), 1 / threads)
        return self.serial + (1 - self.serial) * busiest


class Survey:
    def __init__(self, program: Program, target: Target, tile_tail: Tail) -> None:
        self.program, self.target = program, target
        self.has_serial_tail = tile_tail not in ("mask", "pad")
        self.capacities = [USABLE * size for size in target.caches]
        self.counts = defaultdict[str, float](float, tiles=1)
        self.values = dict(program.typical_sizes)  # and those of a tile in the middle
        self.moves_with: dict[Buffer, set[str]] = {}
        self.written: set[Buffer] = set()
        self.heaviest: dict[str, float] = {}
        self.heaviest_cycles = self.tile_bytes = 0.0

    def block(self, block: Block, ranges: Ranges, visits: float, tasks: Tasks) -> Traffic:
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

    def _loop(self, loop: Loop, ranges: Ranges, visits: float, tasks: Tasks) -> Traffic:
        extent = ix.evaluate(loop.stop - loop.start, self.values)
        count = math.ceil(extent / loop.step)
        self.values[loop.variable] = max(count - 1, 0) // 2 * loop.step
        if loop.size:
            self.values[loop.size] = min(loop.step, extent)
            self.counts["uneven_tiles"] = 1
        # A short last tile counts for its share, unless it is the only one.
        share = extent / loop.step if count > 1 else count
        inner = self.block(
            loop.body,
            {**ranges, **loop.ranges},
            visits * share,
            tasks.times(count, share, self.has_serial_tail) if loop.parallel else tasks,
        )
        if not any(isinstance(each, Loop) for each in loop.body):
            self.counts["tiles"], self.tile_bytes = visits * count, inner.total.size

        def over_all_tiles(buffer: Buffer, each: Footprint) -> Footprint:
            if loop.variable not in self.moves_with[buffer]:
                return each
            whole = ix.evaluate(buffer.size, self.values) * buffer.dtype.itemsize
            grown = each.times(max(min(share, whole / each.size), 1))
            # Neighbouring tiles that are still in the cache make one stretch together.
            return grown._replace(bursts=max(each.bursts, grown.bursts / 2))

        touched = {buffer: over_all_tiles(buffer, each) for buffer, each in inner.touched.items()}
        return inner.repeated(share, touched, self.capacities)

    def _compute(self, compute: Compute, ranges: Ranges, visits: float, tasks: Tasks) -> Traffic:
        nest, target = compute.nest, self.target
        assert nest
        extents = tuple(max(ix.evaluate(span.size, self.values), 0) for span in compute.box)
        shapes = replace(shapes_of(compute, ranges, self.program), extents=extents)
        census = Census(shapes, nest, compute.resumes, target)
        counts, cycles = self.counts, census.counts["busy_cycles"] * visits
        for name, count in census.counts.items():
            counts[name] += count * visits
        counts["elapsed_cycles"] += cycles * tasks.longest_share(target.threads)
        counts["tile_visits"] += visits
        counts["tasks"] = max(counts["tasks"], tasks.number)
        if compute.stage is None:
            counts["copies"] += 1
            counts["copy_cycles"] += cycles
        else:
            counts["points"] += math.prod(extents) * visits
        if cycles > self.heaviest_cycles:
            self.heaviest_cycles, self.heaviest = cycles, _traits(census)
        if not census.vectors:
            return Traffic.in_turn([], self.capacities)
        self._note_memory(compute, shapes)
        buffers = (view.buffer for view, _ in compute.accesses)
        accesses = list(dict.fromkeys(zip(buffers, shapes.streams, strict=True)))
        loops = [(number, nest.step(number)) for number in nest.order]
        return nest_traffic(accesses, extents, loops, self.capacities)

    def _note_memory(self, compute: Compute, shapes: Shapes) -> None:
        assert compute.nest
        starts = {name: span.start for name, span in compute.spans.items()}
        row_loop, streams = compute.nest.row_loop, dict[object, int]()
        for (view, address), strides in zip(compute.accesses, shapes.streams, strict=True):
            buffer, line = view.buffer, CACHE_LINE // view.buffer.dtype.itemsize
            moving = ix.variables(ix.substitute(address, starts))
            self.moves_with.setdefault(buffer, set()).update(moving)
            is_apart = row_loop is not None and abs(strides[row_loop] or 0) > line
            if buffer.kind != "private":
                place = buffer, round(ix.constant_term(address) / (4 * line))
                streams[place] = compute.nest.rows if is_apart else 1
        self.counts["streams"] = max(self.counts["streams"], sum(streams.values()))
        for view, strides in zip(compute.outputs, shapes.outputs, strict=True):
            self.written.add(view.buffer)
            if view.buffer.kind != "private":
                tile = footprint(view.buffer, strides, shapes.extents)
                self.counts["written_run_lines"] = tile.size / tile.bursts / CACHE_LINE


def _traits(census: Census) -> dict[str, float]:
    shapes, nest, op = census.shapes, census.nest, census.shapes.op
    inner = next((n for n in reversed(nest.order) if census.trips[n] > 1), None)
    steps = [] if inner is None else [abs(strides[inner] or 0) for strides in shapes.streams]
    return {
        "lanes_used": nest.lanes / census.target.lanes(widest_type(op)),
        "unroll": nest.unroll,
        "rows": nest.rows,
        "in_flight": census.in_flight,
        "register_pressure": census.pressure,
        "body_work": body_work(op.body),
        "vector_run": census.run / nest.lanes,
        "inner_trips": census.inner_trips,
        "inner_stride_lines": max(steps, default=0) * widest_type(op).itemsize / CACHE_LINE,
        "reduces": bool(op.reductions),
        "reduces_lanes": nest.vector_loop in op.reductions,
        "is_product": is_contraction(op),
        "tail_steps": census.tail_steps,
        "element_bytes": widest_type(op).itemsize,
    }
