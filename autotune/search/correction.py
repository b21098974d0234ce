"""Learns, within one tuning run, how a model errs on one kernel."""

from collections.abc import Sequence

import numpy as np

from fusetune.cost_models.features import FEATURES
from fusetune.cost_models.features.table import Floats
from fusetune.cost_models.protocol import Features

# Standard deviations of log(measured / predicted): of a kernel, between schedules, and of timing.
_COMMON, _OWN, _NOISE = 1.0, 0.2, 0.05
_REACH = 24.0  # the distance at which two schedules have little to do with each other
_MOST_REMEMBERED = 64  # a larger system would wake BLAS threads, which spin while a kernel is timed


class Correction:
    """A Gaussian process: schedules with like features have like errors."""

    def __init__(self) -> None:
        self._places = _places([])
        self._errors = np.empty(0)

    def add(self, kernel: Features, predicted: float, measured: float) -> None:
        error = np.log(max(measured, 1e-9) / max(predicted, 1e-9))
        self._places = np.vstack([self._places, _places([kernel])])[-_MOST_REMEMBERED:]
        self._errors = np.append(self._errors, error)[-_MOST_REMEMBERED:]

    def expected(self, kernels: Sequence[Features]) -> tuple[Floats, Floats]:
        """For each, the logarithm of the factor to apply, and its standard deviation."""
        known, asked = self._places, _places(kernels)
        among = _covariance(known, known) + _NOISE**2 * np.eye(len(known))
        between = _covariance(asked, known)
        weights = np.linalg.solve(among, between.T).T
        variance = _COMMON**2 + _OWN**2 - (weights * between).sum(axis=1)
        return (weights * self._errors).sum(axis=1), np.sqrt(np.maximum(variance, 0))


def _places(kernels: Sequence[Features]) -> Floats:
    rows = [[kernel[name] for name in FEATURES] for kernel in kernels]
    return np.log(np.array(rows, np.float64).reshape(-1, len(FEATURES)) + 0.05)


def _covariance(some: Floats, others: Floats) -> Floats:
    distances = np.minimum(np.abs(some[:, None] - others[None]), 1).sum(axis=-1)
    return np.asarray(_COMMON**2 + _OWN**2 * np.exp(-distances / _REACH))
