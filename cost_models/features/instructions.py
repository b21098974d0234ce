"""Counts the instructions that one op runs, and the cycles that they keep the core busy."""

import math
from collections import defaultdict
from collections.abc import Sequence

from fusetune.compiler.ir.work import body_work, is_contraction, widest_type
from fusetune.compiler.lowering.vectorise.stepping import FEW_STEPS
from fusetune.compiler.target import Target
from fusetune.cost_models.features.accesses import Access
from fusetune.cost_models.features.bodies import profile_of, unshared
from fusetune.cost_models.features.loads import LoadsAndStores
from fusetune.cost_models.features.steps import Walk
from fusetune.cost_models.features.tiles import TiledOp

_WINDOW = 100  # instructions among which a core finds independent work
_NOT_WRITTEN_OUT = 0.3  # the share of the loops of few steps that remain loops


def core_features(
    op: TiledOp, accesses: Sequence[Access], target: Target
) -> defaultdict[str, float]:
    """The counts over all its tiles, and the other features in those that matter most."""
    found = defaultdict[str, float](float)
    censuses = [_Census(Walk(op, tiles, target), accesses, target) for tiles in op.kinds]
    for census, tiles in zip(censuses, op.kinds, strict=True):
        for name, count in census.counts.items():
            found[name] += count * tiles.number
    if not target.has_mask_registers:
        found |= {f"slow_masked_{kind}": found[f"masked_{kind}"] for kind in ("loads", "stores")}
    return found | censuses[0].traits()


class _Census:
    """Of one tile."""

    def __init__(self, walk: Walk, accesses: Sequence[Access], target: Target) -> None:
        self.walk, self.nest, self.op, self.target = walk, walk.nest, walk.op.compute.op, target
        self.profile, own_loads, own_work = profile_of(self.op), 1.0, 1.0
        if (number := self.nest.row_loop) is not None:
            rows = round(walk.steps[number].vectors / walk.steps[number].trips)
            own_loads, own_work = unshared(self.op, number, rows)
        memory = LoadsAndStores(walk, accesses, own_loads)
        self.counts = memory.counts
        self._count_loops()
        self._count_arithmetic(own_work)
        self.in_flight = self.counts["vectors"] / self.counts["iterations"]
        self._beside = min(self.nest.unroll, self.in_flight) * walk.registers
        self._count_registers(memory.turning)
        self._count_cycles()

    def traits(self) -> dict[str, float]:
        op, nest, walk, counts = self.op, self.nest, self.walk, self.counts
        trips = (walk.steps[n].trips for n in reversed(nest.order))
        size = sum(counts[name] for name in ("arithmetic", "loads", "stores", "shuffles"))
        return {
            "lanes_used": nest.lanes / self.target.lanes(widest_type(op)),
            "unroll": nest.unroll,
            "rows": nest.rows,
            "in_flight": self.in_flight,
            "register_pressure": self._pressure,
            "body_work": body_work(op.body),
            "body_latency": self.profile.latency,
            "body_values": self.profile.live,
            "unrolled_size": size / counts["iterations"],
            "vector_run": walk.row.lanes / nest.lanes,
            "inner_trips": next((n for n in trips if n > 1), 1),
            "tail_steps": walk.row.tail,
            "overlaps": nest.tail == "overlap" and walk.row.tail > walk.row.masked,
            "uneven_tiles": any(walk.op.kinds[0].is_dynamic),
            "element_bytes": widest_type(op).itemsize,
            "reduces": bool(op.reductions),
            "recurrence": self.profile.recurrence,
            "reduces_lanes": nest.vector_loop in op.reductions,
            "resumes": walk.op.compute.resumes,
            "is_product": is_contraction(op),
            "is_copy": walk.op.compute.stage is None,
        }

    def _count_loops(self) -> None:
        counts, walk, outer = self.counts, self.walk, 1
        for each in (walk.steps[n] for n in self.nest.order):
            is_loop = each.trips > FEW_STEPS or each.checks
            counts["loop_starts"] += outer * each.loops * (1 if is_loop else _NOT_WRITTEN_OUT)
            counts["size_checks"] += outer * each.checks
            outer *= each.trips
        counts["tile_visits"], counts["iterations"] = 1, outer
        counts["vectors"] = math.prod(each.vectors for each in walk.steps)
        counts["tail_vectors"] = counts["vectors"] * walk.row.tail / walk.row.vectors

    def _count_arithmetic(self, share: float) -> None:
        op, nest, walk = self.op, self.nest, self.walk
        for loops, work in self.profile.work.items():
            times = walk.times(loops) * (walk.registers if nest.vector_loop in loops else 1)
            for kind, count in work.items():
                self.counts[kind] += count * times * share
        if nest.vector_loop in op.reductions:
            results = math.prod(walk.steps[n].vectors for n in op.parallel_loops)
            steps = math.log2(nest.lanes) + min(nest.unroll, walk.row.vectors) / 4
            self.counts["lane_reductions"] = results * self.profile.combiners * steps

    def _count_registers(self, turning: float) -> None:
        counts, profile, registers = self.counts, self.profile, self.target.vector_registers
        sums = self.in_flight * self.walk.registers * profile.combiners
        live = sums + self._beside * (profile.live + turning)
        self._pressure = (live + profile.constants) / registers
        # LLVM reorders a body's instructions to save registers, but a sum needs one throughout.
        counts["spills"] = counts["iterations"] * max(sums + self._beside + 1 - registers, 0)
        counts["crowded_values"] = counts["iterations"] * max(live - registers, 0)
        counts["reloads"] = counts["arithmetic"] * max(1 - 1 / self._pressure, 0)

    def _count_cycles(self) -> None:
        counts, walk, iterations = self.counts, self.walk, self.counts["iterations"]
        # A long body waits for its own chain of instructions, unless others run beside it.
        bodies = counts["vectors"] * walk.registers
        overlap = max(self._beside, _WINDOW / max(counts["arithmetic"] / bodies, 1))
        chains = bodies * self.profile.latency / (overlap + 0.3 * min(self._beside, 4))
        # A reduction waits for its last step, unless it is so short that the next one can begin.
        depth = math.prod(walk.steps[n].trips for n in self.op.reductions)
        exposed = min(depth * (counts["arithmetic"] + counts["loads"]) / iterations / _WINDOW, 1)
        counts["stall_cycles"] = max(chains, iterations * self.profile.recurrence * exposed)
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
