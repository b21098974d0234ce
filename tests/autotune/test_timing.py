import numpy as np
import pytest

from fusetune.autotune import timing


def test_shares_hold_when_the_machine_changes_speed_and_the_yardstick_is_disturbed():
    slowness = np.random.default_rng(0).uniform(1, 2, 21)
    samples = np.outer([3, 1, 4, 6, 2], slowness)
    samples[-1, :5] *= 3
    samples[0, 5:11] /= 3
    assert timing.shares_of_last(samples.tolist()) == pytest.approx([1.5, 0.5, 2, 3, 1])


def test_of_two_calls_the_share_is_the_median_ratio():
    samples = np.random.default_rng(0).uniform(1, 2, (2, 21))
    wanted = np.median(samples[0] / samples[1])
    assert timing.shares_of_last(samples.tolist()) == pytest.approx([wanted, 1])


def test_a_call_that_slows_the_next_one_harms_none_in_particular(monkeypatch):
    now, last = [0.0], [None]

    def call(number):
        now[0] += 0.002 if last[0] == 0 else 0.001
        last[0] = number

    monkeypatch.setattr(timing.time, "perf_counter", lambda: now[0])
    samples = timing.time_in_turn([lambda n=n: call(n) for n in range(6)], 0.3)
    assert np.median(samples, axis=1) == pytest.approx([0.001] * 6)
