"""What training asks of a model: each kernel's time, and the order of a program's schedules."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fusetune.compiler.lazy import cached_property
from fusetune.cost_models.features.table import Floats
from fusetune.cost_models.network import Singles

_ROBUST = 0.1  # a larger error, as a logarithm, pulls hardly harder than this one
# The machine's speed differs from one program's timing to the next, so a program's mean error
# counts for little beside the differences between its schedules.
_FORGIVEN = 0.95
_ORDER = 0.3  # the weight of the order, beside that of the times
_MEASURED_APART, _PREDICTED_APART = 0.03, 0.1  # logarithms, from which two times clearly differ
# What Python takes to make a call. A timing spreads it over the kernels, but it belongs to none.
_CALL_SECONDS = 2.2e-6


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
        return float(self._weights @ np.log(self._predicted(self.terms * factors) / self.seconds))

    def gradient(self, factors: Singles) -> Singles:
        """Of the loss, by the logarithm of the factor on each term."""
        kernels = self._predicted(terms := self.terms * factors)
        calls = self._by_call(kernels)
        slopes = self._of_times(kernels) / kernels + (self._of_order(calls) / calls)[self.calls]
        return terms * slopes.astype(np.float32)[self.kernels, None]

    def _predicted(self, terms: Singles) -> Floats:
        return np.asarray(np.bincount(self.kernels, terms.sum(axis=1)) + self._overheads)

    def _by_call(self, kernels: Floats) -> Floats:
        return np.asarray(np.bincount(self.calls, kernels), np.float64)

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
    def _order(self) -> Floats:
        times = self._by_call(self.seconds)
        return np.asarray(np.tanh(np.log(times[:, None] / times) / _MEASURED_APART))

    @cached_property
    def _overheads(self) -> Floats:
        calls = self._by_call(self.seconds)[self.calls]
        return np.asarray(min(_CALL_SECONDS, 0.9 * calls.min()) * self.seconds / calls)

    @cached_property
    def _weights(self) -> Floats:
        """A kernel matters as much as its share of a call, and a fast call more than a slow one."""
        calls = self._by_call(self.seconds)[self.calls]
        weights = self.seconds / calls * (calls.min() / calls) ** 0.5
        return np.asarray(weights / weights.sum())
