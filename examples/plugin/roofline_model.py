"""A hand-written cost model. Use it with `--cost-model examples/plugin`, or install it."""

from collections.abc import Mapping, Sequence

CYCLES_PER_SECOND = 3e9
L2_BYTES_PER_CYCLE = 12
CYCLES_TO_START_THREADS = 4000


class Roofline:
    """A kernel takes as long as its arithmetic or its memory traffic, whichever is slower."""

    def predict(self, kernels: Sequence[Mapping[str, float]]) -> list[float]:
        return [self._cycles(kernel) / CYCLES_PER_SECOND for kernel in kernels]

    def _cycles(self, kernel: Mapping[str, float]) -> float:
        core = kernel["busy_cycles"] + 20 * kernel["tile_visits"]
        work = max(core, kernel["l2_bytes"] / L2_BYTES_PER_CYCLE)
        return work / kernel["threads"] + CYCLES_TO_START_THREADS * kernel["threaded"]
