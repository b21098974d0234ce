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
from support.loop_programs import (
    NATIVE,
    Filter,
    M,
    V,
    W,
    conditional_writes,
    insertion_sort,
    swapped_buffers,
    three_nested,
    triangular,
)
from support.random_loops import LoopCase

import fusetune
from fusetune.compiler import pipeline
from fusetune.compiler.errors import CheckError
from fusetune.compiler.lowering.commands import Copy, ForEach, all_commands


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
