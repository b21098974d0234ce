import pickle

import numpy as np
import pytest
from ir.liberal import Liberal, plain_runs, random_case
from ir.sketch import build, matmul, pointwise, take, uniform

from fusetune.compiler.fusion.fma import allow_fma
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.scalar import apply, select
from fusetune.compiler.oracle.interpreter import interpret, interpret_with
from fusetune.compiler.oracle.reference import Reference

floats = pytest.mark.parametrize("dtype", ["f4", "f8"])


def judge(program, *arrays, expected=None):
    reference = Reference.of(program, arrays, expected)
    return lambda result: reference.mismatch([result]) is None


def row_sums(x):
    return build(lambda b, x: b.reduce("add", x, [1]), x)


def stepped(array, ulps):
    return array + ulps * np.spacing(array)


def test_right_kernels_pass_on_random_programs():
    hard = [470, 1774, 2451, 3052, 4365, 13070]  # outcomes that random errors alone miss
    for seed in [*range(80), *hard]:
        program, arrays = random_case(seed)
        results = interpret_with(Liberal(seed), program, arrays)
        assert Reference.of(program, arrays).mismatch(results) is None, seed


def test_messages():
    x = np.arange(6, dtype="f4").reshape(2, 3)
    reference = pickle.loads(pickle.dumps(Reference.of(pointwise(lambda x: x + 1, x), [x])))
    assert reference.mismatch([x + 1]) is None
    assert reference.mismatch([np.where(x == 5, 0, x + 1)]) == (
        "result 0 at [1, 2] is 0.0, but 6.0 is wanted, with an error of at most 0 "
        "(1 of 6 are wrong)"
    )
    assert reference.mismatch([x.T]) == "result 0 is float32[3, 2], but float32[2, 3] is wanted"
    assert reference.mismatch([]) == "the number of results is 0, but 1 is wanted"


@pytest.mark.parametrize(
    "function", [lambda x, y: -x, lambda x, y: x * y, lambda x, y: (x + y) / y - x]
)
def test_exact_operations_allow_no_error(function):
    x, y = uniform(1), uniform(1, seed=1)
    accepts = judge(pointwise(function, x, y), x, y)
    assert [accepts(stepped(function(x, y), n)) for n in (-1, 0, 1)] == [False, True, False]


def test_integers_are_exact():
    x = np.array([2**62, 5])
    accepts = judge(pointwise(lambda x: x * 3, x), x)
    assert accepts(x * 3)
    assert not accepts(x * 3 + [1, 0])


@floats
def test_exp_may_be_4_ulp_off_but_not_100(dtype):
    x = uniform(500, dtype=dtype) * 20
    accepts = judge(pointwise(lambda x: apply("exp", x * 0.5), x), x)
    right = np.exp(x.astype(np.longdouble) / 2).astype(dtype)
    assert accepts(stepped(right, 4)) and accepts(stepped(right, -4))
    assert not accepts(np.append(right[:-1], stepped(right[-1], 100)))


@floats
@pytest.mark.parametrize("low", [-1.5, 0.5])
def test_one_dropped_or_doubled_term_is_caught(dtype, low):
    x = uniform(1, 1000, dtype=dtype, low=low)
    for program in (row_sums(x), build(lambda b, x, w: matmul(b, x, w), x, np.ones_like(x.T))):
        accepts = judge(program, *[x, np.ones_like(x.T)][: len(program.arguments)])
        right = x.sum().reshape(program.results[0].shape)
        assert accepts(right)
        for term in x[abs(x) > 0.02][::10]:
            assert not accepts(right - term) and not accepts(right + term)


@floats
@pytest.mark.parametrize("length", [3, 32, 64, 256, 1000])
def test_sums_of_equal_terms_pass(dtype, length):
    x = np.repeat(uniform(500, 1, dtype=dtype, low=0.7), length, 1)
    ones = np.ones((length, 1), dtype)
    assert judge(row_sums(x), x)(plain_runs(x, 32))
    assert judge(build(matmul, x, ones), x, ones)(plain_runs(x, 256)[:, None])


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_nan_and_infinities_must_match(special):
    x, ones = np.array([[1, special], [1, 1]], "f4"), np.ones((2, 2), "f4")
    for program, arrays in [
        (pointwise(lambda x: x * 2 + apply("tanh", x), x), [x]),
        (row_sums(x), [x]),
        (build(matmul, x, ones), [x, ones]),
    ]:
        accepts, (right,) = judge(program, *arrays), interpret(program, arrays)
        assert accepts(right)
        assert not accepts(np.nan_to_num(right))
        assert not accepts(np.where(np.isfinite(right), right, -right if special == special else 0))
        assert not accepts(np.full_like(right, special))


@pytest.mark.parametrize(
    ("function", "outcomes", "wrong"),
    [
        (lambda e: select(e < 1, e.like(3), 5), [3, 5], 7),
        (lambda e: e.equals(1), [False, True], None),
        (lambda e: apply("floor", e), [0, 1], 2),
        (lambda e: e.cast(DType.I32), [0, 1], -1),
        (lambda e: apply("sqrt", e - 1), [np.nan, 0, 3e-4], 0.1),
        (lambda e: apply("remainder", e, 1), [0, 0.9999999], 2),
    ],
)
def test_uncertain_outcomes_go_either_way(function, outcomes, wrong):
    x = np.array([1e-9, 0.5, 0.5, 0.5, 0.5], "f4")
    program = pointwise(lambda x: function(apply("exp", x)), x)
    accepts, (right,) = judge(program, x), interpret(program, [x])
    assert all(accepts(np.array([each, *right[1:]], right.dtype)) for each in outcomes)
    assert wrong is None or not accepts(np.array([wrong, *right[1:]], right.dtype))
    assert not accepts(np.array([*right[:-1], right[-1] + 1], right.dtype))


def test_an_uncertain_index_may_gather_either_element():
    def function(b, table, x):
        return take(
            b, table, b.elementwise((5,), [x], lambda _, x: apply("exp", x).cast(DType.I64))
        )

    table, x = np.array([10, 20, 30]), np.array([1e-9, 1, 1, 1, 1], "f4")
    accepts = judge(build(function, table, x), table, x)
    assert accepts(table[[0, 2, 2, 2, 2]]) and accepts(table[[1, 2, 2, 2, 2]])
    assert not accepts(table[[1, 1, 2, 2, 2]])


def test_deep_programs_are_still_checked():
    def layers(b, x, w):
        for _ in range(12):
            y = b.elementwise(
                x.shape, [matmul(b, x, w), x], lambda _, y, x: apply("tanh", y / 8) + x
            )
            size = b.reduce("add", y, [1], True, lambda _, y: y * y)
            x = b.elementwise(x.shape, [y, size], lambda _, y, size: y / apply("sqrt", size / 64))
        return x

    arrays = uniform(8, 64), uniform(64, 64)
    program = build(layers, *arrays)
    accepts, (right,) = judge(program, *arrays), interpret_with(Liberal(0), program, arrays)
    wrong_tail = right.copy()
    wrong_tail[-1, -1] += 0.1
    assert accepts(right)
    assert not any(map(accepts, [wrong_tail, right * 1.02, right * np.nan]))

    def signs(b, x, w):
        return b.elementwise(x.shape, [layers(b, x, w)], lambda _, y: y > 0)

    accepts = judge(build(signs, *arrays), *arrays)
    assert accepts(right > 0)
    assert not accepts(right < 0)


def test_a_chaotic_program_is_not_held_to_one_answer():
    def logistic(x):
        for _ in range(60):
            x = (x * -3.9 + 3.9) * x
        return x

    x = uniform(50, low=0.1) / 2
    program = allow_fma(pointwise(logistic, x))
    (contracted,) = interpret_with(Liberal(0), program, [x])
    assert abs(contracted - logistic(x)).max() > 0.5
    assert judge(program, x)(contracted)
    assert not judge(pointwise(logistic, x), x)(contracted)


def test_expected_results_overrule_the_interpreter():
    x = uniform(4, 100)
    accepts = judge(row_sums(x), x, expected=[x.sum(1) + 1])
    assert accepts(stepped(x.sum(1) + 1, 2))
    assert not accepts(x.sum(1))


def test_drift_in_numpy_does_not_count_against_a_kernel():
    x = np.full((20_000, 2), 0.1, "f4")
    program, right = build(lambda b, x: b.reduce("add", x, [0]), x), np.full(2, 2000, "f4")
    assert not judge(program, x)(x.sum(0))
    accepts = judge(program, x, expected=[x.sum(0)])
    assert accepts(right) and accepts(x.sum(0))
    assert not accepts(right + 1)
