"""Times a call."""

import math
import time
from collections.abc import Callable

_FEWEST_SAMPLES, _MOST_SAMPLES = 3, 24


def time_calls(
    call: Callable[[], object], budget: float, hopeless: float = math.inf
) -> list[float]:
    """Seconds for each call, from about `budget` seconds of them.

    A call that takes longer than `hopeless` twice running gets no more.
    """

    def sample(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        return (time.perf_counter() - start) / calls

    first = min(sample(1), sample(1))  # these also warm the caches and wake the threads
    if first > hopeless:
        return [first]
    calls = max(int(budget / _MOST_SAMPLES / first), 1)
    samples: list[float] = []
    while len(samples) < _FEWEST_SAMPLES or (
        len(samples) < _MOST_SAMPLES and sum(samples) * calls < budget
    ):
        samples.append(sample(calls))
    return samples
