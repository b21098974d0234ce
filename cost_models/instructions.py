"""Counts the instructions that one op runs on one tile, from its nest alone."""

import math
from collections import defaultdict
from collections.abc import Collection

from fusetune.compiler.ir.loops import Nest
from fusetune.compiler.ir.work import widest_type
from fusetune.compiler.planning.nests import SMALL_STRIDE, Shapes, Strides, transposed_rows
from fusetune.compiler.target import Target
from fusetune.cost_models.bodies import profile_of

_LATENCY = 4  # cycles of one step of a reduction
_WINDOW = 100  # instructions among which a core finds independent work


class Census:
    def __init__(self, shapes: Shapes, nest: Nest, resumes: bool, target: Target) -> None:
        self.shapes, self.nest, self.target = shapes, nest, target
        self.counts = defaultdict[str, float](float)
        self.steps: list[float] = list(shapes.extents)  # vectors or single points along each loop
        self.run, tail_steps, self.masked = 1, 0, 0.0
        along, steps = nest.vector_loop, self.steps
        if along is not None:
            self.run = shapes.run(along, nest.row_loop)
            for outer in shapes.collapsed_into(along, nest.row_loop):
                steps[outer] = 1
            whole, rest = divmod(self.run, nest.lanes)
            tail_steps = {"peel": rest, "continuous": rest.bit_count()}.get(nest.tail, rest > 0)
            steps[along] = whole + tail_steps
            is_masked = nest.tail in ("mask", "pad") or (nest.tail == "overlap" and resumes)
            self.masked = (rest > 0) * is_masked / max(steps[along], 1)
        self.vectors = math.prod(steps)
        blocks = [nest.unroll if n == along else nest.step(n) for n in range(len(steps))]
        self.trips = [math.ceil(count / block) for count, block in zip(steps, blocks, strict=True)]
        if along is not None and nest.tail in ("peel", "continuous"):
            self.trips[along] = math.ceil((steps[along] - tail_steps) / nest.unroll) + tail_steps
        self.tail_steps = tail_steps
        self.in_flight = self.vectors / max(math.prod(self.trips), 1)
        self.registers = max(nest.lanes * widest_type(shapes.op).itemsize / target.vector_bytes, 1)
        self.inner_trips = next((self.trips[n] for n in nest.order[::-1] if self.trips[n] > 4), 1)
        self.pressure = 0.0
        if self.vectors:
            tail_share = 0 if along is None else tail_steps / steps[along]
            self.counts["tail_vectors"] = self.vectors * tail_share
            self._count_accesses(resumes)
            self._count_arithmetic()

    def _times(self, loops: Collection[int]) -> float:
        """A value is made once for a register tile, and not again in loops that leave it be."""
        order = self.nest.order
        around = order[: max((order.index(n) for n in loops), default=-1) + 1]
        return math.prod(self.steps[n] if n in loops else self.trips[n] for n in around)

    def _count_accesses(self, resumes: bool) -> None:
        shapes, nest, op = self.shapes, self.nest, self.shapes.op
        shared = 0 if nest.row_loop is None else shapes.slides(nest.row_loop) * (1 - 1 / nest.rows)
        for strides in filter(None, shapes.inputs):
            times = self._times([n for n, stride in enumerate(strides) if stride != 0])
            self._access("loads", strides, times * (1 - shared / len(op.inputs)))
        for strides in shapes.outputs:
            times = math.prod(n for n, s in zip(self.steps, strides, strict=True) if s != 0)
            for kind in ("stores", "loads")[: 1 + (resumes and 0 in strides)]:
                self._access(kind, strides, times)

    def _access(self, kind: str, strides: Strides, times: float) -> None:
        counts, nest, lanes = self.counts, self.nest, self.nest.lanes
        stride = 0 if nest.vector_loop is None or lanes == 1 else strides[nest.vector_loop]
        beside = stride and nest.row_loop is not None and strides[nest.row_loop] == 1
        side = (
            stride
            and beside
            and transposed_rows(stride, nest.rows, lanes, widest_type(self.shapes.op))
        )
        if stride in (0, 1, -1):
            counts[kind] += times * (self.registers if stride else 1)
            counts["shuffles"] += times * (stride == -1)
            counts[f"masked_{kind}"] += times * self.masked * (stride == 1)
            moving = (s for s, n in zip(strides, self.steps, strict=True) if n > 1 and s != stride)
            counts[f"unaligned_{kind}"] += times * bool(
                stride and any(s and s % lanes for s in moving)
            )
            return
        together = (nest.rows - nest.rows % side) / nest.rows if side else 0
        if side:
            counts[kind] += times * together * (self.registers if stride == side else lanes / side)
            moves = 1.5 * side if stride == side else math.log2(side) + lanes / side - 1
            counts["shuffles"] += times * together * moves
        if kind == "loads" and stride and 0 < stride <= min(SMALL_STRIDE, lanes):
            counts[kind] += times * (1 - together) * stride * self.registers
            counts["shuffles"] += times * (1 - together) * 1.5 * stride * self.registers
        else:
            counts[kind] += times * (1 - together) * lanes
            counts["lane_moves"] += times * (1 - together) * lanes
            counts["index_work"] += times * lanes * (stride is None)

    def _count_arithmetic(self) -> None:
        op, nest, counts, target = self.shapes.op, self.nest, self.counts, self.target
        profile, iterations = profile_of(op), math.prod(self.trips)
        for loops, work in profile.work.items():
            times = self._times(loops) * (self.registers if nest.vector_loop in loops else 1)
            for kind, count in work.items():
                counts[kind] += count * times
        combiners = sum(bool(output.combiner) for output in op.outputs)
        results = math.prod(self.steps[n] for n in op.parallel_loops)
        length = counts["arithmetic"] / self.vectors / self.registers
        live = self.in_flight * combiners + nest.unroll * (1 + (length > 12)) + 1
        self.pressure = (live * self.registers + profile.constants) / target.vector_registers
        counts["vectors"], counts["iterations"] = self.vectors, iterations
        counts["loop_starts"] = iterations / self.inner_trips
        if nest.vector_loop in op.reductions:
            steps = math.log2(nest.lanes) + min(nest.unroll, self.steps[nest.vector_loop]) / 4
            counts["lane_reductions"] = results * combiners * steps
        counts["spills"] = iterations * max(live * self.registers - target.vector_registers, 0)
        # A reduction waits for its last step; a long body waits for its own chain of instructions.
        beside = min(nest.unroll, self.in_flight) * self.registers
        overlap = max(beside, _WINDOW / max(length, 1)) + 0.3 * min(beside, 4)
        chains = self.vectors * self.registers * profile.latency / overlap
        counts["stall_cycles"] = max(iterations * _LATENCY * bool(combiners), chains)
        moves = counts["shuffles"] + counts["lane_moves"]
        counts["busy_cycles"] = max(
            (counts["arithmetic"] + moves) / 3,
            counts["multiplications"] / 2,
            counts["divisions"] * 4.5,
            (counts["loads"] + counts["spills"]) / 2,
            counts["stores"] + counts["spills"],
            counts["stall_cycles"],
            (counts["arithmetic"] + moves + counts["loads"] + counts["stores"] + 2 * iterations)
            / 5,
        )
