"""Counts the instructions that one op runs on one tile, from its nest alone."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from fusetune.compiler.ir.work import widest_type
from fusetune.compiler.planning.nests import SMALL_STRIDE, transposed_rows
from fusetune.compiler.target import CACHE_LINE, Target
from fusetune.cost_models.features.accesses import Access
from fusetune.cost_models.features.bodies import profile_of
from fusetune.cost_models.features.steps import Steps, steps_of
from fusetune.cost_models.features.tiles import TiledOp, Tiles

_LATENCY = 4  # cycles of one step of a reduction
_WINDOW = 100  # instructions among which a core finds independent work
_WRITTEN_OUT = 4  # an inner loop of so few steps is no loop


class Census:
    def __init__(
        self, op: TiledOp, accesses: Sequence[Access], tiles: Tiles, target: Target
    ) -> None:
        nest = op.nest
        self.compute, self.nest, self.target = op.compute, nest, target
        self.shapes = shapes = replace(op.shapes, extents=tiles.extents)
        self.profile = profile_of(shapes.op)
        sizes, is_dynamic, along = [*tiles.extents], [*tiles.is_dynamic], nest.vector_loop
        # The compiler cannot see that rows of an unknown length follow one another.
        if along is not None and not is_dynamic[along]:
            for outer in shapes.collapsed_into(along, nest.row_loop):
                sizes[along], sizes[outer] = sizes[along] * sizes[outer], 1
                is_dynamic[along], is_dynamic[outer] = is_dynamic[along] or is_dynamic[outer], False
        self.steps = [
            steps_of(op.compute, n, *each)
            for n, each in enumerate(zip(sizes, is_dynamic, strict=True))
        ]
        self.row = Steps(1, 1, 1) if along is None else self.steps[along]
        self.registers = max(nest.lanes * widest_type(shapes.op).itemsize / target.vector_bytes, 1)
        self.counts = defaultdict[str, float](float, tile_visits=1)
        self._count_loops()
        self._count_accesses(accesses)
        self._count_arithmetic()

    @property
    def in_flight(self) -> float:
        return self.counts["vectors"] / self.counts["iterations"]

    def _times(self, loops: Collection[int]) -> float:
        """A value is made once for a register tile, and not again in loops that leave it be."""
        order, steps = self.nest.order, self.steps
        around = order[: max((order.index(n) for n in loops), default=-1) + 1]
        return math.prod(steps[n].vectors if n in loops else steps[n].trips for n in around)

    def _count_loops(self) -> None:
        counts, outer = self.counts, 1
        for each in (self.steps[n] for n in self.nest.order):
            counts["loop_starts"] += (
                outer * each.loops * (each.trips > _WRITTEN_OUT or each.checks > 0 or 0.3)
            )
            counts["size_checks"] += outer * each.checks
            outer *= each.trips
        counts["iterations"] = outer
        counts["vectors"] = math.prod(each.vectors for each in self.steps)
        counts["tail_vectors"] = counts["vectors"] * self.row.tail / self.row.vectors

    def _count_accesses(self, accesses: Sequence[Access]) -> None:
        shapes, nest, counts = self.shapes, self.nest, self.counts
        shared = 0 if nest.row_loop is None else shapes.slides(nest.row_loop) * (1 - 1 / nest.rows)
        for access in accesses:
            moving = [n for n, stride in enumerate(access.strides) if stride != 0]
            if access.is_written:
                times = math.prod(self.steps[n].vectors for n in moving)
                self._access("stores", access, times)
                self._access("loads", access, times * self.compute.resumes)
            else:
                times_read = self._times(moving) * (1 - shared / len(shapes.op.inputs))
                self._access("loads", access, times_read)
        for kind in ("loads", "stores") * (not self.target.has_mask_registers):
            counts[f"slow_masked_{kind}"] = counts[f"masked_{kind}"]

    def _access(self, kind: str, access: Access, times: float) -> None:
        counts, nest, row, strides = self.counts, self.nest, self.row, access.strides
        lanes = row.lanes / row.vectors
        stride = 0 if nest.vector_loop is None or nest.lanes == 1 else strides[nest.vector_loop]
        masked = row.masked / row.vectors
        if stride in (0, 1) or (stride == -1 and not masked):
            counts[kind] += times * (self.registers if stride else 1)
            counts["shuffles"] += times * (stride == -1)
            counts[f"masked_{kind}"] += times * masked * bool(stride)
            counts[f"split_{kind}"] += times * self._split_share(access) * bool(stride)
            return
        # The shares of the vectors that are transposed with their neighbours, or picked from rows.
        together = picked = 0.0
        whole = 1 - (masked or row.tail / row.vectors * (nest.tail == "peel"))
        if stride and nest.row_loop is not None and strides[nest.row_loop] == 1:
            down = self.steps[nest.row_loop]
            for count, rows in down.blocks:
                if count and (
                    side := transposed_rows(stride, rows, nest.lanes, access.buffer.dtype)
                ):
                    together += (share := whole * count * (rows - rows % side) / down.vectors)
                    pieces = self.registers if stride == side else max(lanes / side, 1)
                    moves = side - 1 if stride == side else math.log2(side) + pieces - 1
                    counts[kind] += times * share * pieces
                    counts["shuffles"] += times * share * moves
        if kind == "loads" and stride and 0 < stride <= min(SMALL_STRIDE, nest.lanes):
            picked = max(whole - together, 0)
            counts[kind] += times * picked * stride * self.registers
            counts["shuffles"] += times * picked * (stride - 1) * self.registers
        alone = times * max(1 - together - picked, 0) * lanes
        counts[kind] += alone
        counts[f"lane_{kind}"] += alone
        counts["index_work"] += alone * (stride is None) + times * masked * lanes * (row.checks > 0)

    def _split_share(self, access: Access) -> float:
        """Of an access's vectors, those that span two cache lines."""
        nest, row, width = self.nest, self.row, access.buffer.dtype.itemsize
        rows = (
            stride or 0
            for n, stride in enumerate(access.strides)
            if n != nest.vector_loop and self.steps[n].vectors > 1
        )
        aligned = math.gcd(nest.lanes, access.alignment, *rows)
        moved_back = (nest.tail == "overlap") * (row.tail - row.masked) / row.vectors
        narrow = (nest.tail == "peel") * row.tail / row.vectors
        spare = (1 - moved_back - narrow) * (nest.lanes - aligned) + moved_back * (nest.lanes - 1)
        return min(max(spare, 0) * width / CACHE_LINE, 1)

    def _count_arithmetic(self) -> None:
        op, nest, counts, target = self.shapes.op, self.nest, self.counts, self.target
        iterations, vectors = counts["iterations"], counts["vectors"]
        for loops, work in self.profile.work.items():
            times = self._times(loops) * (self.registers if nest.vector_loop in loops else 1)
            for kind, count in work.items():
                counts[kind] += count * times
        combiners = sum(bool(output.combiner) for output in op.outputs)
        length = counts["arithmetic"] / vectors / self.registers
        beside = min(nest.unroll, self.in_flight) * self.registers
        live = self.in_flight * self.registers * combiners + beside * (1 + (length > 12)) + 1
        self.pressure = (live + self.profile.constants) / target.vector_registers
        counts["spills"] = iterations * max(live - target.vector_registers, 0)
        if nest.vector_loop in op.reductions:
            results = math.prod(self.steps[n].vectors for n in op.parallel_loops)
            steps = math.log2(nest.lanes) + min(nest.unroll, self.row.vectors) / 4
            counts["lane_reductions"] = results * combiners * steps
        # A reduction waits for its last step; a long body waits for its own chain of instructions.
        overlap = max(beside, _WINDOW / max(length, 1)) + 0.3 * min(beside, 4)
        chains = vectors * self.registers * self.profile.latency / overlap
        depth = math.prod(self.steps[n].trips for n in op.reductions)
        hidden = min(depth * (counts["arithmetic"] + counts["loads"]) / iterations / _WINDOW, 1)
        counts["stall_cycles"] = max(iterations * _LATENCY * bool(combiners) * hidden, chains)
        moves = counts["shuffles"] + counts["lane_loads"] + counts["lane_stores"]
        computing = counts["arithmetic"] + moves + 2 * counts["lane_reductions"]
        counts["busy_cycles"] = max(
            computing / 3,
            counts["multiplications"] / 2,
            counts["divisions"] * 4.5,
            (counts["loads"] + counts["split_loads"] + counts["spills"]) / 2,
            counts["stores"] + counts["split_stores"] + counts["spills"],
            counts["stall_cycles"],
            (computing + counts["loads"] + counts["stores"] + 2 * iterations) / 5,
        )
