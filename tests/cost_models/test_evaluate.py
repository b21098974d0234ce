from itertools import permutations

import numpy as np
import pytest
from scipy.stats import kendalltau

from fusetune.cost_models.evaluate import Scores, kendall_tau, score, top_k


def test_scores_of_a_perfect_a_reversed_and_a_blind_ranking():
    times = np.array([1.0, 2, 4, 5, 8, 10])
    assert score([(times, times * 3)]) == Scores(1, 1, 1)
    assert score([(times, -times)]) == Scores(0.1, 0.5, -1)
    blind = score([(times, np.zeros(6))])
    assert blind.top_1 == pytest.approx(np.mean(1 / times))
    assert blind.top_5 == pytest.approx(5 / 6 + 0.5 / 6)
    assert blind.kendall_tau == 0


def test_each_program_counts_the_same():
    short, long = np.array([1.0, 2]), np.arange(1.0, 50)
    assert score([(short, -short), (long, long)]) == Scores(0.75, 1, 0)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("k", [1, 3, 9])
def test_top_k_is_the_mean_over_every_way_to_break_ties(seed, k):
    measured, predicted = np.random.default_rng(seed).integers(1, [[6], [4]], (2, 5)).astype(float)
    picks = [sorted(order, key=predicted.__getitem__)[:k] for order in permutations(range(5))]
    wanted = np.mean([measured.min() / measured[each].min() for each in picks])
    assert top_k(measured, predicted, k) == pytest.approx(wanted)


@pytest.mark.parametrize("seed", range(8))
def test_kendall_tau_is_scipys(seed):
    measured, noise = np.random.default_rng(seed).integers(0, 9, (2, 40)).astype(float)
    wanted = kendalltau(measured, measured + noise).statistic
    assert kendall_tau(measured, measured + noise) == pytest.approx(wanted)
