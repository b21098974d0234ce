"""How well predictions rank the schedules of a program."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Times: TypeAlias = NDArray[np.float64]  # one for each schedule of one program
HeldOut: TypeAlias = Literal["programs", "schedules"]


@dataclass(frozen=True)
class Scores:
    """Means over programs. 1 is perfect."""

    top_1: float
    top_5: float
    kendall_tau: float


@dataclass(frozen=True)
class Evaluation:
    """Scores on data that the model did not see."""

    held_out: HeldOut
    folds: int
    programs: int
    schedules: int
    scores: Mapping[str, Scores]  # by the name of the way to choose


def score(rankings: Iterable[tuple[Times, Times]]) -> Scores:
    """From the measured and the predicted times of each program. Equal predictions are a guess."""
    each = [(top_k(*pair, 1), top_k(*pair, 5), kendall_tau(*pair)) for pair in rankings]
    return Scores(*np.mean(each, axis=0).tolist())


def top_k(measured: Times, predicted: Times, k: int) -> float:
    """The best time ÷ the best among the `k` predicted fastest, with ties drawn at random."""
    k = min(k, len(measured))
    speeds = measured.min() / measured
    last = np.sort(predicted)[k - 1]
    certain, tied = speeds[predicted < last], np.sort(speeds[predicted == last])
    drawn = k - len(certain)
    # A tied schedule is the fastest of a draw when all the others come from those below it.
    draws = math.comb(len(tied), drawn)
    chances = [math.comb(slower, drawn - 1) / draws for slower in range(len(tied))]
    return float(np.dot(chances, np.maximum(tied, certain.max(initial=0))))


def kendall_tau(measured: Times, predicted: Times) -> float:
    """Kendall's τ-b, or 0 if either side puts nothing in order."""
    both = np.stack([measured, predicted])
    products = np.zeros((2, 2))
    for first in range(len(measured)):
        orders = np.sign(both[:, first + 1 :] - both[:, first, None])
        products += orders @ orders.T
    return float(products[0, 1] / (math.sqrt(products[0, 0] * products[1, 1]) or 1))
