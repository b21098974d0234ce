import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fusetune

X = np.arange(240, dtype="f4").reshape(20, 12)


def compiles(jit, function, calls):
    f = jit(function)
    for args in calls * 2:
        got, wanted = f(*args), function(*args)
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        assert_allclose(got, wanted, rtol=1e-6)
    return len(f.kernels)


def test_only_a_float_that_steers_is_fixed(jit):
    calls = [(X, gain, p) for gain in (0.5, 1.5, 2.5) for p in (0.0, 0.25)]
    assert compiles(jit, lambda x, gain, p: x * gain if p > 0 else x - gain, calls) == 2


def test_arrays_that_differ_in_one_respect_are_told_apart(jit):
    square = X[:12].copy()
    alike = [square, square.T, square.view("i4"), square.view(">f4"), square[None], square[:6]]
    calls = [(X[:12], each) for each in [*alike, 2, 2.0, np.float64(2), True]]
    compiles(jit, lambda x, y: x.sum() + y, calls)


def test_an_unpickled_array_takes_the_same_way(jit):
    f = jit(lambda x: x + 1)
    for _ in range(3):
        assert_array_equal(f(pickle.loads(pickle.dumps(X))), X + 1)
    assert len(f.kernels) == 1


def test_more_arguments_than_a_fingerprint_holds(jit):
    arrays = [np.full((1,) * 30, n, "f4") for n in range(20)]
    assert compiles(jit, lambda *xs: sum(xs), [arrays, [*arrays[:-1], np.ones(2)]]) == 2


def test_fixed_values_are_told_apart(jit):
    f = jit(lambda x, v: np.copysign(x, v) if v == v else x * 2)
    found = [f(np.ones(1), v).item() for v in (0.0, -0.0, np.nan, float("nan"), 0.0)]
    assert (found, len(f.kernels)) == ([1, -1, 2, 2, 1], 2)
    assert compiles(jit, lambda x, v: x + v, [(X > 9, v) for v in (1, True, 1.0)]) == 3


def test_a_step_counter_becomes_a_run_time_value(jit):
    calls = [(X, step, 1) for step in [*range(1, 30), 2**40]]
    assert compiles(jit, lambda x, t, axis: x.sum(axis) / (1 - 0.9**t), calls) == 3


def test_an_int_may_decide_a_shape_or_pass_64_bits(jit):
    assert compiles(jit, lambda x, n: x[:n] + 1, [(X, n) for n in range(5)]) == 5
    calls = [(X, seed) for seed in range(5)]
    assert compiles(jit, lambda x, seed: x + seed * 6364136223846793005 % 1000, calls) == 3


def test_a_changing_dimension_turns_dynamic(jit):
    calls = [(X[:n], X[:n, :1].copy()) for n in [*range(2, 20), 1, 0]]
    assert compiles(jit, lambda x, y: (x - y).sum(1) / max(x.shape[1], 1), calls) == 4


def test_the_dynamic_program_is_that_of_a_spec(jit):
    f = jit(lambda x: x - x.max(1, keepdims=True))
    for n in (2, 3, 4):
        f(X[:n])
    assert f.kernels[-1].program.hash == fusetune.trace(f, fusetune.spec("f32[?,12]")).hash


@pytest.mark.parametrize("layout", [np.asfortranarray, lambda x: x[::-1, ::2], np.transpose])
def test_strided_arrays_turn_dynamic(jit, layout):
    calls = [(layout(X[:n]),) for n in range(2, 12)]
    assert compiles(jit, lambda x: x.flatten() * x.sum(), calls) == 3


def test_a_dimension_may_steer(jit):
    calls = [(X[:n],) for n in range(2, 7)]
    assert compiles(jit, lambda x: x + 1 if len(x) > 4 else x - 1, calls) == 4


def test_sizes_that_fail_a_check_get_their_own_program(jit):
    f = jit(lambda x, y: x[1:] + y)
    for n, m in [(4, 3), (5, 4), (6, 5), (2, 7)]:
        assert_array_equal(f(X[:n], X[:m]), X[1:n] + X[:m])
    with pytest.raises(ValueError, match="broadcast"):
        f(X[:9], X[:3])


def test_a_guard_holds_the_condition_and_not_the_value(jit):
    def f(y, s):
        if len(y) < 3 or s <= 0:
            raise ValueError
        return y / s + 1

    assert compiles(jit, f, [(X[:n], n / 7) for n in range(3, 20)]) == 3


def test_a_long_list_is_data(jit):
    calls = [(X.ravel(), list(np.linspace(0, k, X.size).tolist())) for k in (1, 2)]
    assert compiles(jit, lambda x, weights: x * weights + 1, calls) == 1


def test_sizes_that_move_far_get_a_schedule_of_their_own(jit):
    f = jit(lambda x: x * 2 + 1)
    for n in (2, 3, 4, 5, 100_000, 120_000, 6):
        assert f(np.ones(n)).tolist() == [3] * n
    assert [dict(each.program.typical_sizes) for each in f.kernels[2:]] == [
        {"n0": 4},
        {"n0": 100_000},
    ]


def test_endless_kinds_of_call_warn_and_run_plain(jit, monkeypatch):
    monkeypatch.setattr("fusetune.autotune.jit.regions.MOST_ALTERNATIVES", 3)
    f = jit(lambda x: x * 2 + 1)
    with pytest.warns(fusetune.PerformanceWarning, match="too many kinds of call") as caught:
        assert [f(np.ones((1,) * rank)).item() for rank in range(1, 9)] == [3] * 8
    assert [each.filename for each in caught] == [__file__]
    assert len(f.kernels) == 3
