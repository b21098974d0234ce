"""Times calls on a machine whose speed changes from moment to moment."""

import math
import random
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np


class Slices(NamedTuple):
    """In seconds."""

    timed: float
    warm_up: float  # untimed calls wake the threads, and bring back what has left the caches
    longest_warmed: float  # a longer call needs none


# A neighbour on the same core changes the speed within milliseconds, so many short slices agree
# far better from one timing to the next than a few long ones.
SHORT_SLICES = Slices(0.0002, 0.0001, 0.00075)
# For calls with threads and memory of their own. One's threads fall asleep while another runs.
LONG_SLICES = Slices(0.002, 0.004, 0.03)
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 300
_HOPELESS = 2.0  # times what is to be beaten
_ROUNDS_TO_TELL, _CLEARLY_BEHIND = 8, 1.08  # in all of those rounds but one


def time_in_turn(
    calls: Sequence[Callable[[], object]],
    budget: float,
    to_beat: float = math.inf,
    slices: Slices = SHORT_SLICES,
) -> list[list[float]]:
    """For each call, its seconds in each round. A round gives every call one short slice of time.

    Samples of one round are taken so close together that their ratios hold even when the machine
    slows down. Timing ends early if the first call ÷ the last is hopelessly above `to_beat`.
    """
    firsts = [min(_sample(call, 1), _sample(call, 1)) for call in calls]
    samples: list[list[float]] = [[] for _ in calls]
    turns, chance = list(zip(calls, firsts, samples, strict=True)), random.Random(0)
    end = time.perf_counter() + budget
    for done in range(1, _MOST_ROUNDS + 1):
        chance.shuffle(turns)  # a call is up to a tenth slower after one that let the threads sleep
        for call, first, found in turns:
            if first < slices.longest_warmed:
                _sample(call, max(int(slices.warm_up / first), 1))
            found.append(_sample(call, max(int(slices.timed / first), 1)))
        is_hopeless = min(firsts[0], *samples[0]) > _HOPELESS * to_beat * max(samples[-1])
        if done == _ROUNDS_TO_TELL:
            ratios = (one / last for one, last in zip(samples[0], samples[-1], strict=True))
            is_hopeless |= sorted(ratios)[1] > _CLEARLY_BEHIND * to_beat
        if is_hopeless or (done >= _FEWEST_ROUNDS and time.perf_counter() > end):
            break
    return samples


def shares_of_last(samples: Sequence[Sequence[float]]) -> list[float]:
    """Each call's time ÷ the last one's, from the samples of `time_in_turn`.

    All calls together show how fast the machine was in a round, far better than any one does.
    """
    times = np.log(samples)
    slowness = np.median(times - np.median(times, axis=1, keepdims=True), axis=0)
    steady = np.median(times - slowness, axis=1)
    return list(np.exp(steady - steady[-1]).tolist())


def _sample(call: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count
