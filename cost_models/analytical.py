"""A cost model from first principles: a core's cycles against its caches' bandwidths."""

from collections.abc import Sequence

from fusetune.cost_models.protocol import Features

# Round figures for a current server core. Only their ratios decide anything.
_CYCLES_PER_SECOND = 3e9
_OVERHEAD_CYCLES = {"iterations": 0.1, "loop_starts": 6, "lane_reductions": 12, "tile_visits": 20}
_MASKED_CYCLES = {"masked_loads": 1, "masked_stores": 18}
_BYTES_PER_CYCLE = {"l1_bytes": 28, "l2_bytes": 11, "l3_bytes": 7}
_BURST_CYCLES = {"l1_bursts": 1, "l2_bursts": 12, "l3_bursts": 40}
_STREAMS_PREFETCHED = 12
_CALL_CYCLES, _POOL_CYCLES = 300, 4000


class AnalyticalModel:
    def predict(self, kernels: Sequence[Features]) -> list[float]:
        return [_cycles(kernel) / _CYCLES_PER_SECOND for kernel in kernels]


def _cycles(kernel: Features) -> float:
    overheads = _OVERHEAD_CYCLES | ({} if kernel["cheap_masks"] else _MASKED_CYCLES)
    core = kernel["busy_cycles"] + sum(kernel[name] * cost for name, cost in overheads.items())
    memory = sum(kernel[name] / speed for name, speed in _BYTES_PER_CYCLE.items())
    memory += sum(kernel[name] * cost for name, cost in _BURST_CYCLES.items())
    memory *= max(kernel["streams"] / _STREAMS_PREFETCHED, 1) ** 0.4
    # The two overlap well within one loop, and less where ops take turns on a tile.
    exposed = 0.25 if kernel["stages"] == 1 else 0.5
    work = max(core, memory) + exposed * min(core, memory)
    # Few tiles leave one thread waiting for another that was slow.
    balance = 1 + 0.3 * kernel["threaded"] * kernel["threads"] / max(kernel["tiles"], 1)
    return _CALL_CYCLES + _POOL_CYCLES * kernel["threaded"] + work * balance / kernel["threads"]
