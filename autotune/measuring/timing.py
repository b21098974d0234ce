"""Times calls on a machine whose speed changes from moment to moment."""

import math
import time
from collections.abc import Callable, Sequence

_SLICE_SECONDS = 0.0015
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 40
_HOPELESS = 2.0  # times what is to be beaten


def time_in_turn(
    calls: Sequence[Callable[[], object]], budget: float, to_beat: float = math.inf
) -> list[list[float]]:
    """For each call, its seconds in each round. A round gives every call one short slice of time.

    Samples of one round are taken so close together that their ratios hold even when the machine
    slows down. Timing ends early if the first call ÷ the last is hopelessly above `to_beat`.
    """
    firsts = [min(_sample(call, 1), _sample(call, 1)) for call in calls]
    counts = [max(int(_SLICE_SECONDS / first), 1) for first in firsts]
    samples: list[list[float]] = [[] for _ in calls]
    end = time.perf_counter() + budget
    for done in range(1, _MOST_ROUNDS + 1):
        for call, count, found in zip(calls, counts, samples, strict=True):
            if count > 1:
                call()  # brings back what the call before it has pushed out of the caches
            found.append(_sample(call, count))
        is_hopeless = min(firsts[0], *samples[0]) > _HOPELESS * to_beat * max(samples[-1])
        if is_hopeless or (done >= _FEWEST_ROUNDS and time.perf_counter() > end):
            break
    return samples


def _sample(call: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count
