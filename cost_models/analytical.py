"""A cost model from first principles: the cycles that instructions and cache traffic add up to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fusetune.cost_models.protocol import Features

# Cycles for one of each feature: round figures, from a fit to random programs on a Zen 3.
_CORE = {
    "busy_cycles": 0.35,
    "arithmetic": 0.45,
    "stores": 1.5,
    "shuffles": 0.9,
    "lane_moves": 0.6,
    "index_work": 0.5,
    "spills": 2,
    "unaligned_loads": 0.2,
    "unaligned_stores": 0.2,
    "stall_cycles": 0.1,
    "iterations": 0.8,
    "loop_starts": 0.5,
    "lane_reductions": 0.5,
    "tile_visits": 10,
}
_WITHOUT_MASK_REGISTERS = {"masked_loads": 2.0, "masked_stores": 11}
_MEMORY = {
    "l1_bytes": 0.01,
    "l2_bytes": 0.01,
    "l3_bytes": 0.16,
    "written_bytes": 0.045,
    "l1_bursts": 0.7,
    "l2_bursts": 3,
    "l3_bursts": 100,
}


@dataclass(frozen=True)
class AnalyticalModel:
    """A learned model stores the figures that it corrects, so changing them here breaks none."""

    core: Mapping[str, float] = field(default_factory=_CORE.copy)
    without_mask_registers: Mapping[str, float] = field(
        default_factory=_WITHOUT_MASK_REGISTERS.copy
    )
    memory: Mapping[str, float] = field(default_factory=_MEMORY.copy)
    streams_prefetched: float = 4
    call_cycles: float = 1000
    pool_cycles: float = 11_000
    cycles_per_second: float = 3e9

    def predict(self, kernels: Sequence[Features]) -> list[float]:
        return [self._cycles(kernel) / self.cycles_per_second for kernel in kernels]

    def _cycles(self, kernel: Features) -> float:
        def total(costs: Mapping[str, float]) -> float:
            return sum(kernel[name] * cost for name, cost in costs.items())

        core = total(self.core) + (1 - kernel["cheap_masks"]) * total(self.without_mask_registers)
        memory = total(self.memory) * max(kernel["streams"] / self.streams_prefetched, 1) ** 0.3
        # Few tasks leave one thread waiting for another that was slow.
        balance = 1 + 0.2 * kernel["threaded"] * kernel["threads"] / max(kernel["tasks"], 1)
        start = self.call_cycles + self.pool_cycles * kernel["threaded"]
        return float(start + (core + memory) * balance / kernel["threads"])
