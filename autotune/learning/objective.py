"""What training asks of a model: each kernel's time, and the order of a program's schedules."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fusetune.cost_models.features.table import Floats
from fusetune.cost_models.network import Singles

_ROBUST = 0.1  # a larger error, as a logarithm, pulls hardly harder than this one
# The machine's speed differs from one program's timing to the next, so a program's mean error
# counts for little beside the differences between its schedules.
_FORGIVEN = 0.9
_ORDER = 0.3  # the weight of the order, beside that of the times
_MEASURED_APART, _PREDICTED_APART = 0.03, 0.1  # logarithms, from which two times clearly differ
_TOP = 0.0
_CALL = 0.0


@dataclass(frozen=True)
class Case:
    """Schedules of one program at one size."""

    inputs: Singles  # for each op
    terms: Singles  # for each op, the analytical model's seconds by their cause
    kernels: NDArray[np.intp]  # the number of each op's kernel
    calls: NDArray[np.intp]  # the number of each kernel's schedule
    seconds: Floats  # that were measured for each kernel

    def error(self, factors: Singles) -> float:
        """The mean of log(predicted / measured), given a factor on each term."""
        kernels = np.bincount(self.kernels, (self.terms * factors).sum(axis=1))
        return float(self._weights @ np.log(kernels / self.seconds))

    def gradient(self, factors: Singles) -> Singles:
        """Of the loss, by the logarithm of the factor on each term."""
        terms = self.terms * factors
        kernels = (
            np.bincount(self.kernels, terms.sum(axis=1))
            + _CALL * self.seconds / self._call_seconds[self.calls]
        )
        calls = np.bincount(self.calls, kernels)
        slopes = self._of_times(kernels) / kernels + (self._of_order(calls) / calls)[self.calls]
        return terms * slopes.astype(np.float32)[self.kernels, None]

    def _of_times(self, predicted: Floats) -> Floats:
        errors = np.log(predicted / self.seconds)
        errors -= _FORGIVEN * self._weights @ errors
        pulls = self._weights * errors / np.hypot(errors, _ROBUST)
        return np.asarray(pulls - _FORGIVEN * self._weights * pulls.sum())

    def _of_order(self, predicted: Floats) -> Floats:
        """The loss is Kendall's τ, negated, with tanh in the place of the sign."""
        order = np.tanh(np.log(predicted[:, None] / predicted) / _PREDICTED_APART)
        pulls = (self._order * (1 - order**2)).sum(axis=1) / _PREDICTED_APART
        return np.asarray(-2 * _ORDER * pulls / len(predicted) ** 2)

    @cached_property
    def _call_seconds(self) -> Floats:
        return np.bincount(self.calls, self.seconds).astype(np.float64)

    @cached_property
    def _order(self) -> Floats:
        times = self._call_seconds
        w = (times.min() / times) ** _TOP
        w /= w.mean()
        return np.tanh(np.log(times[:, None] / times) / _MEASURED_APART) * w * w[:, None]

    @cached_property
    def _weights(self) -> Floats:
        """A kernel matters as much as its share of a call, and a fast call more than a slow one."""
        calls = self._call_seconds[self.calls]
        weights = self.seconds / calls * (calls.min() / calls) ** 0.5
        return np.asarray(weights / weights.sum())
