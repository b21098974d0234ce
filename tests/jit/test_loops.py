"""Loops and branches that become native code: they must do what Python's do."""

import copy
import math
import pickle
import signal

import numpy as np
import pytest
from agreement import EFFORT
from support.behaviour import no_fallback
from support.draws import Draw
from support.random_loops import LoopCase

import fusetune
from fusetune.compiler import pipeline
from fusetune.compiler.errors import CheckError
from fusetune.compiler.lowering.commands import Copy, ForEach, all_commands

RANDOM = np.random.default_rng(0)
V, W = RANDOM.standard_normal((2, 100))
M = RANDOM.standard_normal((70, 9))
PICKS = RANDOM.integers(0, 9, 100)
NATIVE = {}


def native(*args):
    return lambda function: NATIVE.setdefault(function.__name__, (function, args))[0]


@native(M, M * 2, 7)
def swapped_buffers(now, before, steps):
    for _ in range(steps):
        before[1:-1] = now[2:] + now[:-2] - before[1:-1] / 2
        before[0] = before[1]
        now, before = before, now
    return now, before


@native(M)
def a_few_steps_in_place(grid):
    for _ in range(6):
        grid[1:-1] = (grid[2:] + grid[:-2]) / 2


@native(M, PICKS * 5 - 20)
def rolled_by_data(grid, shifts):
    for shift in shifts:
        grid = np.roll(grid, (shift, 1), axis=(1, 0)) + shift
    return grid


@native(V, 1e-3)
def swapped_until(u, tolerance):
    new, change, count = u.copy(), 1.0, 0
    while change > tolerance:
        new[1:-1] = (u[2:] + u[:-2]) / 2
        change = np.abs(new - u).max()
        u, new = new, u
        count += 1
    return u, count, change


@native(V, W, V + W, 8)
def three_in_turn(a, b, c, steps):
    for _ in range(steps):
        c[:] = a - b / 2
        a, b, c = b, c, a
    return a, c


@native(V, 0.1)
def recurrence(x, release):
    out, level = np.empty_like(x), 0.0
    for i, sample in enumerate(x):
        level = sample if sample > level else level + release * (sample - level)
        out[i] = level
    return out, level, i


@native(-abs(V.astype("f4")))
def a_python_float_stays_one(x):
    best = 0.0
    for each in x:
        if each > best:
            best = each
    return best


@native(V, W)
def jumps(x, y):
    total = 0
    for a, b in zip(reversed(x), y, strict=True):
        if a < 0 or b < -1:
            continue
        total += a * b
        if total > 3:
            break
    else:
        total = -1
    return total


@native(M)
def early_return(a):
    for i in range(len(a)):
        for j in range(a.shape[1]):
            if a[i, j] > 2:
                return i, j
    return None


@native(M[:9] + 9 * np.eye(9), 8)
def triangular(a, _):
    for k in range(len(a) - 1):
        p = k + np.argmax(np.abs(a[k:, k]))
        row = a[p].copy()
        a[p] = a[k]
        a[k] = row
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


@native(np.sort(RANDOM.integers(0, 100, 71)), PICKS, V, W)
def ragged(starts, columns, values, x):
    y, z = np.zeros((2, len(starts) - 1))
    for row in range(len(y)):
        first, last = starts[row], starts[row + 1]
        y[row] = np.sum(values[first:last] * x[columns[first:last]])
        for k in range(first, last):
            z[row] += values[k]
    return y, z


@native(V)
def insertion_sort(a):
    for i in range(1, len(a)):
        j = i
        while j > 0 and a[j - 1] > a[j]:
            a[j], a[j - 1] = a[j - 1], a[j]
            j -= 1


@native(M, M.T.copy())
def three_nested(a, b):
    c = np.zeros((len(a), b.shape[1]))
    for i in range(len(a)):
        for j in range(b.shape[1]):
            for k in range(len(a) - 5):
                c[i, j] += a[k, 1] * b[2, j] - a[i, 0]
    return c


@native(V)
def conditional_writes(x):
    y = np.zeros_like(x)
    for i in range(len(x)):
        if x[i] > 0:
            y[i] = math.sqrt(x[i]) + x[i - 1]
        elif i % 2:
            y[i] = max(x[i], -0.5, x[(i + 1) % len(x)])
    return y


@native(V, 30)
def growing_lists(x, steps):
    times, states, pairs = [0.0], [], []
    for step in range(steps):
        x = x * 0.9 + 1
        times.append(times[-1] + 0.5)
        if step % 3 == 0:
            states.append(x.copy())
            pairs.append((len(times), x.sum()))
    return times, states, pairs


@native(1500)
def a_list_outgrows_its_room(n):
    found, x = [], np.zeros(2)
    while len(found) < n:
        x += 1
        found.append(x[0])
    return found


@native(27, 100)
def pythons_ints(n, most):
    steps = 0
    for _ in range(most):
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += n > 100
    return n, steps


@native(V + 1j * W, 9)
def complex_steps(z, rounds):
    for _ in range(rounds):
        z = z - (z * z - 1) / (2 * z)
    return z


@native(np.random.default_rng(3), M[:9] + 9 * np.eye(9), 6)
def library_calls(rng, a, steps):
    x = np.zeros(9)
    for _ in range(steps):
        x = np.linalg.solve(a, np.sort(x + rng.standard_normal(9)))
        values, _ = np.linalg.eigh(a + a.T)
        x += np.fft.ifft(np.fft.fft(x) * values).real * rng.random()
    return x, rng.integers(1000)


@native(np.asfortranarray(M), 6)
def none_at_first(a, steps):
    before, total = None, 0
    for _ in range(steps):
        a = a * a / 4
        if before is not None:
            total += a - before
        before = a.copy()
    return total


@native(V, W)
def comprehensions(x, y):
    return [sum(x[k] * y[i] for k in range(i)) for i in range(len(x))]


class Filter:
    def __init__(self):
        self.level, self.weights, self.errors, self.count = 0.0, np.zeros(3), [], 0

    def predict(self, x):
        return self.weights[0] + self.weights[1] * x

    def learn(self, x):
        self.level = (self.level + x) / 2
        error = self.level - self.predict(x)
        self.weights[:2] += error / 8
        if error > 0:
            self.count += 1
            self.errors.append(error)


GAINS = [0.5, 0.25, 2.0]


@native(Filter(), V, {"total": 0})
def attributes_and_items(model, x, state):
    own = {"most": 0.0}
    for i in range(len(x)):
        model.learn(x[i] * GAINS[i % 3])
        state["total"] += model.level
        own["most"] = max(own["most"], (1, -1)[i % 2] * model.level)
    return own


@native(np.random.default_rng(5), np.random.RandomState(6), 50)
def single_draws(new, old, steps):
    found = []
    for step in range(steps):
        floats = new.random(), new.normal(1, step), new.uniform(-1, step), new.exponential(2)
        ints = new.integers(step + 1), new.integers(-5, 1 << 40), old.randint(2, step + 3)
        found.append(
            (floats, ints, old.rand(), old.uniform(1, 3), old.randn(), old.randint(1 << 35))
        )
    return found


@native(V, 100)
def returns_what_it_carries(x, most):
    for count in range(most):
        x = (x + 2 / (1 + abs(x))) / 2
        if np.abs(x - 1).max() < 1e-9:
            return x, count
        x[0] = 1
    return x, -1


def assert_same(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(wanted, tuple | list):
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    elif isinstance(wanted, np.random.Generator):
        assert got.bit_generator.state == wanted.bit_generator.state
    elif isinstance(wanted, np.random.RandomState):
        assert_same(*(each.get_state()[1:] for each in (got, wanted)))
    elif isinstance(wanted, dict | Filter):
        assert_same(*([*getattr(each, "__dict__", each).values()] for each in (got, wanted)))
    elif wanted is not None:
        assert np.asarray(got).dtype == np.asarray(wanted).dtype
        assert np.asarray(got).strides == np.asarray(wanted).strides
        np.testing.assert_allclose(got, wanted, rtol=1e-10, atol=1e-12)


def both_ways(function, args, jitted=None):
    """The jitted function, once it has done what the plain one does."""
    jitted, seen = jitted or fusetune.jit(function, cache=False), []
    for each in (jitted, function):
        given = copy.deepcopy(args)
        try:
            with no_fallback():
                result = each(*given)
        except (ArithmeticError, IndexError, NameError, ValueError) as error:
            result = [ord(letter) for letter in repr(error)]
        parts = result if type(result) is tuple else [result]
        same = [[part is arg for arg in given if type(arg) is np.ndarray] for part in parts]
        seen.append((result, given, same))
    assert_same(*seen)
    return jitted


@pytest.mark.parametrize("name", NATIVE)
def test_a_loop_is_native(name):
    function, args = NATIVE[name]
    jitted = both_ways(function, args)
    assert jitted.kernels[0].program.has_flow
    assert "one at a time" not in jitted.explain(*args)


def a_bad_index(x, picks):
    for i in range(len(picks)):
        x[i] += x[picks[i]]


def a_division_by_zero(x, rng, log):
    for i in range(len(x)):
        x[i] = rng.random() + 1 / (80 - i)
        log.append(i)


def a_long_int(x):
    product = 1
    for i in range(len(x)):
        product *= 3
        x[i] = product % 7
    return float(product)


def never_bound(x):
    for i in range(len(x)):
        if x[i] > 9:
            found = i
    return found


def raises(x):
    for i in range(len(x)):
        x[i] = math.log(x[i] + 2)
        if x[i] < 0:
            raise ValueError(i)


def one_array_twice(x, steps):
    y = x[::-1]
    for _ in range(steps):
        last, x = x, x + 1
        last[0] = y[0]
    return x, last


def written_then_rebound(x, other):
    for i in range(len(x)):
        x[i] += 1
        if i > 70:
            x = other
            break


def written_in_a_tuple_then_dropped(x):
    pair = x, 1
    for i in range(len(x)):
        pair[0][i] += 1
        if i > 70:
            pair = None
            break


def an_inner_loop_returns(x, y, limit):
    for step in range(70):
        print(step)
        for i in range(len(x)):
            x[i] += y[i]
            if x[i] > limit:
                return i, x
    return x


def swapped_then_deleted(x, y):
    for i in range(len(x)):
        x[i] += y[i]
        x, y = y, x
        if i > 70:
            del x
            break


@pytest.mark.filterwarnings("ignore::fusetune.PerformanceWarning")
@pytest.mark.parametrize(
    ("function", "args"),
    [
        (a_bad_index, (V, np.arange(50, 120))),
        (a_division_by_zero, (V, np.random.default_rng(1), [])),
        (a_long_int, (V,)),
        (never_bound, (V,)),
        (raises, (V,)),
        (one_array_twice, (V, 9)),
        (written_then_rebound, (V, None)),
        (written_then_rebound, (V, 0.5)),
        (written_in_a_tuple_then_dropped, (V,)),
        (swapped_then_deleted, (V, W)),
        (an_inner_loop_returns, (V, W, 150.0)),
        (an_inner_loop_returns, (V, W, 1e9)),
    ],
)
def test_python_does_what_native_code_cannot(function, args):
    both_ways(function, args)


def test_an_error_leaves_later_calls_native():
    jitted = both_ways(a_bad_index, (V, np.arange(50, 120)))
    both_ways(a_bad_index, (V, np.arange(70)), jitted)
    assert len(jitted._region.root.functions) == 1
    assert "0 steps in Python" in jitted.explain(V, np.arange(70))


def test_one_kernel_serves_any_count_of_steps():
    jitted = None
    for steps in (15, 16, 150, 1501):
        jitted = both_ways(swapped_buffers, (M / 1e300, M / 1e300, steps), jitted)
    assert len(jitted.kernels) == 1


def test_a_loop_that_takes_no_step_gives_its_argument_back():
    def halved(x, limit):
        while x.max() > limit:
            x = x / 2
        return x

    both_ways(halved, (V, 9.0), both_ways(halved, (V, 0.1)))


def commands_of(kernel):
    planned = pipeline.plan(kernel.program, kernel.schedule, kernel.target)
    return list(all_commands(pipeline.lower(planned).call.commands))


def test_independent_steps_run_on_vectors_or_threads():
    def escape_times(c):
        times = np.zeros(c.shape, int)
        for i in range(len(c)):
            for j in range(c.shape[1]):
                z = 0.0
                while abs(z) < 2 and times[i, j] < 50:
                    z = z * z + c[i, j]
                    times[i, j] += 1
        return times

    for function in (three_nested, conditional_writes):
        (kernel,) = both_ways(*NATIVE[function.__name__]).kernels
        assert not any(isinstance(each, ForEach) for each in commands_of(kernel))
    (kernel,) = both_ways(escape_times, (M,), fusetune.jit(escape_times, threads=2)).kernels
    loops = [each.is_parallel for each in commands_of(kernel) if isinstance(each, ForEach)]
    assert loops == [True, False, False]


def test_a_step_copies_no_array():
    for function in (swapped_buffers, triangular, insertion_sort):
        (kernel,) = both_ways(*NATIVE[function.__name__]).kernels
        steps = (each.body for each in commands_of(kernel) if isinstance(each, ForEach))
        copies = [n for body in steps for n in all_commands(body) if isinstance(n, Copy)]
        assert all(each.source.size == 1 for each in copies)


@pytest.mark.parametrize("name", ["recurrence", "swapped_until", "ragged", "jumps"])
def test_compile_takes_loops_too(name):
    function, args = NATIVE[name]
    kernel = pickle.loads(pickle.dumps(fusetune.compile(function, *args)))
    assert kernel.program.has_flow
    got, wanted = (each(*copy.deepcopy(args)) for each in (kernel, function))
    for pair in zip(*(n if type(n) is tuple else [n] for n in (got, wanted)), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-12)


def test_a_branch_on_data_is_compiled_where_python_may_not_run():
    def signed(x):
        if x.sum() > 0:
            return x * 2
        if x[0] > 9:
            raise ValueError("too large")
        return -x

    kernel, strict = fusetune.compile(signed, V), fusetune.jit(signed, strict=True)
    for x in (abs(V), -abs(V)):
        np.testing.assert_array_equal(kernel(x), signed(x))
        both_ways(signed, (x,), strict)
    with pytest.raises(CheckError, match="too large"):
        kernel(np.r_[10.0, -9 * abs(V[1:])])


@pytest.mark.parametrize("rows", [1, 64])
def test_an_interrupt_stops_a_native_loop(rows):
    @fusetune.jit(threads=2)
    def spin(x, limit):
        for i in range(len(x)):
            while x[i] != limit:
                x[i] = x[i] * x[i] % 7 + 1

    spin(np.ones(rows), 1.0)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            spin(np.ones(rows), -1.0)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert len(spin.kernels) == 1


@pytest.mark.parametrize("seed", range(8 * EFFORT))
@pytest.mark.one_in(2)
def test_a_random_loop(seed):
    LoopCase.drawn(Draw.from_seed(seed)).check()
