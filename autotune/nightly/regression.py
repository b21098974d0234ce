"""Tells a real slowdown from noise.

Every figure here is a ratio of two kernels that were timed in turn, as the machine's own speed
changes by more than any threshold would allow.
"""

import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

TIMINGS = 5  # of a suspect, each in a fresh process
MOST_KEPT = 15  # ratios, in a baseline
_DISSENTS = 1  # how many of them may look fine


class Verdict(NamedTuple):
    slowdown: float
    is_suspect: bool  # slower by half the threshold
    is_regression: bool


def verdict(ratios: Sequence[float], usual: Sequence[float], threshold: float) -> Verdict:
    """Whether tonight's `ratios` exceed the `usual` ones."""
    middle = statistics.median(usual)
    slowdown = statistics.median(ratios) / middle
    # What good nights have seen twice is no alarm, however far it is from the middle.
    limit = max([middle * (1 + threshold), *sorted(usual)[:-1]])
    is_confirmed = sum(each > limit for each in ratios) >= TIMINGS - _DISSENTS
    return Verdict(slowdown, slowdown > 1 + threshold / 2, is_confirmed)


def judge(
    ratios: list[float], usual: Sequence[float], threshold: float, time_again: Callable[[], float]
) -> Verdict:
    """Adds to `ratios` for as long as they leave a suspicion."""
    while not ratios or (len(ratios) < TIMINGS and verdict(ratios, usual, threshold).is_suspect):
        ratios.append(time_again())
    return verdict(ratios, usual, threshold)
