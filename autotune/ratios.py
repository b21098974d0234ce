"""Ratios of times, each with the interval that holds the true one 95 times in 100."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from fusetune.autotune.words import factor

_STUDENT = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776}  # by degrees of freedom


class Ratio(NamedTuple):
    value: float
    low: float
    high: float

    @staticmethod
    def of_repeats(ratios: Sequence[float]) -> "Ratio":
        """The geometric mean of two or more that are independent, by Student's t."""
        logs, freedom = list(map(math.log, ratios)), len(ratios) - 1
        quantile = (
            _STUDENT.get(freedom) or 1.96 + 2.37 / freedom + 2.82 / freedom**2 + 3 / freedom**3
        )
        mean, reach = (
            statistics.mean(logs),
            quantile * statistics.stdev(logs) / math.sqrt(len(logs)),
        )
        return Ratio(math.exp(mean), math.exp(mean - reach), math.exp(mean + reach))

    @property
    def is_clear(self) -> bool:
        """Whether it differs from 1."""
        return not self.low <= 1 <= self.high

    @property
    def interval(self) -> str:
        return f"{self.low:.2f} to {self.high:.2f}"

    def __str__(self) -> str:
        return f"{factor(self.value)} ({self.interval})"
