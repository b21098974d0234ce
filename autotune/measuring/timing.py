"""Times calls on a machine whose speed changes from moment to moment."""

import math
import time
from collections.abc import Callable, Sequence

# A neighbour on the same core changes the speed within milliseconds, so many short slices agree
# far better from one timing to the next than a few long ones.
_SLICE_SECONDS = 0.0002
# Untimed calls bring back what the last slice pushed out of the caches, and wake the threads.
_WARM_UP_SECONDS, _LONGEST_WARMED = 0.0001, 0.00075
_FEWEST_ROUNDS, _MOST_SECONDS = 3, 0.06  # the latter in all the slices of one call
_HOPELESS = 2.0  # times what is to be beaten


def time_in_turn(
    calls: Sequence[Callable[[], object]],
    budget: float,
    to_beat: float = math.inf,
    slice_seconds: float = _SLICE_SECONDS,
) -> list[list[float]]:
    """For each call, its seconds in each round. A round gives every call one short slice of time.

    Samples of one round are taken so close together that their ratios hold even when the machine
    slows down. Timing ends early if the first call ÷ the last is hopelessly above `to_beat`.
    """
    firsts = [min(_sample(call, 1), _sample(call, 1)) for call in calls]
    samples: list[list[float]] = [[] for _ in calls]
    end = time.perf_counter() + budget
    for done in range(1, round(_MOST_SECONDS / slice_seconds) + 1):
        for call, first, found in zip(calls, firsts, samples, strict=True):
            if first < _LONGEST_WARMED:
                _sample(call, max(int(_WARM_UP_SECONDS / first), 1))
            found.append(_sample(call, max(int(slice_seconds / first), 1)))
        is_hopeless = min(firsts[0], *samples[0]) > _HOPELESS * to_beat * max(samples[-1])
        if is_hopeless or (done >= _FEWEST_ROUNDS and time.perf_counter() > end):
            break
    return samples


def _sample(call: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count
