"""Views, writes and plain arrays."""

import numpy as np
import pytest
from agreement import LAYOUTS, check, examples, function_of, generators, laid_out
from hypothesis import given

from fusetune.autotune.tracing import trace
from fusetune.compiler.errors import CheckError, TraceError
from fusetune.compiler.oracle.interpreter import interpret


def numbers(*shape):
    return np.arange(1.0, np.prod(shape) + 1).reshape(shape)


def random_key(rng, shape):
    def entry(size):
        if size and rng.random() < 0.3:
            return int(rng.integers(-size, size))
        ends = (None if rng.random() < 0.5 else int(rng.integers(-5, 6)) for _ in range(2))
        return slice(*ends, int(rng.choice([1, 1, 1, -1, 2, -3])))

    key = [entry(size) if rng.random() < 0.6 else slice(None) for size in shape]
    if rng.random() < 0.2:
        key.insert(rng.integers(len(key) + 1), None)
    return (*key, ...)


def random_program(seed):
    def function(x):
        rng, arrays = np.random.default_rng(seed), [x]
        for step in range(10):
            a = arrays[rng.integers(len(arrays))]
            match rng.integers(9):
                case 0 | 1:
                    arrays.append(a[random_key(rng, a.shape)])
                case 2:
                    arrays.append(a.transpose(rng.permutation(a.ndim)))
                case 3:
                    arrays.append(a.reshape([-1, a.shape[::-1], (1, a.size)][rng.integers(3)]))
                case 4:
                    arrays.append([np.ravel, np.copy, np.atleast_1d][rng.integers(3)](a))
                case 5:
                    a += np.flip(a)
                case 6:
                    a[random_key(rng, a.shape)] = step
                case 7:
                    key = random_key(rng, a.shape)
                    a[key] = np.flip(a[key]) - x.sum()
                case 8:
                    a[a > 20] = -step
        return arrays

    return function


@examples(200)
@given(rng=generators)
def test_random_views_and_writes_agree_or_are_refused(rng):
    layout = LAYOUTS[rng.integers(4)] if rng.random() < 0.5 else "C"
    x = laid_out(numbers(3, 4, 2), layout)
    try:
        assert check(random_program(rng.integers(2**32)), x)
    except TraceError as error:
        assert "may or may not share" in str(error)


@pytest.mark.parametrize(
    "source",
    [
        "y = x.reshape(-1); y[::5] = 0; y",
        "y = x.T.reshape(-1); y[::5] = 0; y",
        "y = x[:, :2].reshape(2, 2, 2); y += 1; y",
        "y = x.copy() * 2; z = y.reshape(2, -1).T; z[1] = 0; y, z",
        "y = (x.T * 2).reshape(-1); y += 1; y",
        "y = x[0, 0]; x[0, 0] = x[1, 1]; x[1, 1] = y; 0",
        "x[0], x[1] = x[1], x[0]; 0",
        "y = z = x.sum(); z += 1; y, z",
        "y = x.sum(()); z = np.concatenate([x]); y += 1; z += 2; y, z",
        "y = x.astype(float, copy=False); z = x.astype(float); y += 1; z",
        "np.multiply(x[1:], 2, out=x[:-1]); np.matmul(x[:3], x[1:], out=x[:3]); x",
        "y, z = np.split(x, 2); y *= z; np.einsum('ij->ji', x)[0] = 7; x, x",
        "x[[0, 1]] = x[[1, 0]]; y = x[[2]]; y += 1; y",
    ],
)
@pytest.mark.parametrize("layout", ["C", "F"])
def test_sharing_follows_numpy(source, layout):
    assert check(function_of(source), laid_out(numbers(4, 3), layout))


@pytest.mark.parametrize(
    "source",
    [
        "y = np.zeros(x.shape); y[1:-1] = x[2:] - x[:-2]; y",
        "y = z = np.zeros(3); y += x[0]; y += x[1]; z * 2",
        "y = np.ones((4, 3)); z = y[1]; y[:, 0] = x[:, 1]; z += 1; y, z",
        "y = np.empty(12).reshape(4, 3); np.add(x, 1, out=y); y",
        "y = np.eye(4) * 2; y[0, 0] = 3; z = np.linalg.inv(y); y[1, :3] = x[0]; y @ z",
        "y = np.zeros((4, 3), order='F'); y.reshape(-1)[0] = 1; y.T.reshape(-1)[1] = x[0, 0]; y",
        "y = np.arange(4); z = np.asarray(x) if y.sum() == 6 else None; z[y[::-1]] * y.max()",
        "y = np.array([[x[0, 0], 1], [2, x[1, 1]]], dtype=np.float32); y @ y",
        "y = np.zeros((4, 3), dtype=float); y[np.arange(4), x.argmax(1)] -= 1; y",
        "y = np.zeros(3); z = y.view('i8'); y[0] = x[0, 0]; y, np.asarray(x)",
        "np.arange(50)[x.astype(int)], np.take(np.arange(50), x.astype(int))",
    ],
)
def test_plain_arrays_receive_traced_values(source):
    assert check(function_of(source), numbers(4, 3))


def recurrence(x):
    out = np.zeros_like(x)
    for i in range(len(x)):
        out[i] = 0.5 * out[i - 1] + x[i]
    return out


def test_filling_row_by_row_takes_linear_work():
    x = numbers(30, 5)
    assert check(recurrence, x)
    assert sum(np.prod(op.bounds) for op in trace(recurrence, x).ops) == 3 * x.size


def test_only_written_arguments_are_updated():
    program = trace(function_of("y[0] = 1; x + z"), numbers(2), numbers(2), numbers(2))
    assert program.updated == (1,)


@pytest.mark.parametrize("source", ["x[y]", "x[y[0]] = 1; x", "x[np.arange(2), y] = 1; x"])
@pytest.mark.parametrize("position", [3, -4])
def test_an_index_out_of_range_fails_the_call(source, position):
    args = [numbers(3, 3), np.array([position, 0])]
    program = trace(function_of(source), *args)
    with pytest.raises(CheckError):
        interpret(program, args)
