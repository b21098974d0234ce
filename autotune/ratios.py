"""Ratios of times, each with the interval that holds the true one 95 times in 100."""

import math
import statistics
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from fusetune.autotune.words import factor
from fusetune.db.measurement import Measurement

_LEAST_FOR_A_MEDIAN = 6
_STUDENT = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776}  # by degrees of freedom


def mean_and_reach(values: Sequence[float]) -> tuple[float, float]:
    """Of two or more that are independent. Student's interval reaches so far each way."""
    freedom = len(values) - 1
    quantile = _STUDENT.get(freedom) or 1.96 + 2.37 / freedom + 2.82 / freedom**2 + 3 / freedom**3
    return statistics.fmean(values), quantile * statistics.stdev(values) / math.sqrt(len(values))


class Ratio(NamedTuple):
    value: float
    low: float
    high: float

    @staticmethod
    def of_repeats(ratios: Sequence[float]) -> "Ratio":
        """Their geometric mean."""
        mean, reach = mean_and_reach(list(map(math.log, ratios)))
        return Ratio(math.exp(mean), math.exp(mean - reach), math.exp(mean + reach))

    @staticmethod
    def of_rounds(ratios: Sequence[float]) -> "Ratio":
        """Their median, as a disturbance spoils single rounds. Its interval is the sign test's."""
        if (count := len(ratios)) < _LEAST_FOR_A_MEDIAN:
            return Ratio.of_repeats(ratios)
        chances = accumulate(math.comb(count, below) / 2**count for below in range(count))
        outside, ordered = sum(each <= 0.025 for each in chances) - 1, sorted(ratios)
        return Ratio(statistics.median(ordered), ordered[outside], ordered[~outside])

    @staticmethod
    def between(one: Measurement, other: Measurement) -> "Ratio":
        """The time of one over that of the other, which were timed in turn."""
        pairs = zip(one.timings, other.timings, strict=True)
        examples = ([a / b for a, b in zip(x.samples, y.samples, strict=True)] for x, y in pairs)
        return Ratio.of_rounds([*map(statistics.geometric_mean, zip(*examples, strict=False))])

    @property
    def is_clear(self) -> bool:
        """Whether it differs from 1."""
        return not self.low <= 1 <= self.high

    @property
    def interval(self) -> str:
        return f"{self.low:.2f} to {self.high:.2f}"

    def __str__(self) -> str:
        return f"{factor(self.value)} ({self.interval})"
