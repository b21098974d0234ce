"""Each scenario takes a decorator, and gives what a person would see. Plain Python is right."""

import collections
import contextlib
import functools
import logging
import signal
import sys
import traceback
import warnings
import weakref
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import scipy.special
import scipy.stats
from agreement import EFFORT
from support.behaviour import assert_alike, module_of, no_fallback, outcome, portrait
from support.draws import Draw
from support.python_fuzz import PythonCase

pytestmark = pytest.mark.filterwarnings("ignore::fusetune.PerformanceWarning")

SCENARIOS = []
scenario = SCENARIOS.append
RATE = 0.1


def ramp(*shape, dtype="f8"):
    return np.arange(1, np.prod(shape or 37) + 1, dtype=dtype).reshape(shape or 37)


@scenario
def globals_and_captured_arrays_change(jit):
    global RATE
    weights = ramp()
    f, seen = jit(lambda x: x * (1 + RATE) - weights), []
    for RATE in (0.1, 0.25, 3, np.float32(2), ramp()):  # noqa: B007
        weights[3] += 1
        seen.append(f(ramp()))
    return seen


@scenario
def helpers_are_redefined(jit):
    names = module_of("def g(x, k=2): return x * k\ndef f(x): return g(x) + abs(x)")
    f, seen = jit(names["f"]), []
    for change in [
        "pass",
        "g.__defaults__ = (3,)",
        "g.__code__ = (lambda x, k: x - k).__code__",
        "g = np.negative",
        "abs = np.square",
        "del g",
    ]:
        exec(change, names)
        seen.append(outcome(f, ramp()))
    return seen


@scenario
def methods_properties_and_classes_change(jit):
    class Line:
        slope = 2.0

        def at(self, x):
            return self.slope * x

    line, f = Line(), jit(lambda model, x: model.at(x) - x)
    seen = [f(line, ramp())]
    for owner, name, value in [
        (Line, "slope", 3.0),
        (line, "slope", 4.0),
        (Line, "slope", property(lambda _: seen.append("read") or 5.0)),
        (Line, "at", lambda _, x: -x),
        (line, "at", np.square),
    ]:
        setattr(owner, name, value)
        seen.append(f(line, ramp()))
    return seen


@scenario
def each_call_draws_anew(jit):
    rng, f = np.random.default_rng(1), jit(lambda x, r: x * r.random(x.shape) + np.random.normal())
    np.random.seed(5)
    return f(ramp(), rng), f(ramp(), rng), rng.random(), np.random.random()


@scenario
def state_and_effects_happen_once(jit):
    class Average:
        def __init__(self):
            self.seen, self.mean = 0, np.zeros(37)

        @jit
        def add(self, x):
            nonlocal calls
            calls += 1
            self.seen += 1
            self.mean = self.mean + (x - self.mean) / self.seen
            peaks.append(self.mean.max())
            print(f"{self.seen}: {peaks[-1]:.2f}")

    average, peaks, calls = Average(), [], 0
    return [outcome(average.add, ramp() * k) for k in range(5)], vars(average), peaks, calls


@scenario
def logs_and_tracebacks_name_the_users_line(jit):
    def f(x):
        y = x * 2 + 1
        log.warning("peak %s", y.max())
        return y[99]

    records, log = [], logging.Logger("example")
    log.addFilter(lambda record: records.append((record.getMessage(), record.lineno)))
    f = jit(f)
    errors = [outcome(f, ramp())[0] for _ in range(2)]
    return records, [traceback.extract_tb(each.__traceback__)[-1][:3] for each in errors]


@scenario
def writes_before_a_raise_stay(jit):
    def f(x, at):
        x *= 2
        x += 1
        x[0] = x[at].max()
        raise KeyError(x[0])

    f, x = jit(f), ramp()
    return [(outcome(f, x, np.array(at)), x.copy()) for at in ([1, 2], [1, 99], [3, 4])]


@scenario
def pythons_values_stay_pythons(jit):
    def f(x, k):
        share = x / len(x) ** 20
        return share * (1.0 / k), type(k), hasattr(k, "dtype"), k is True, f"{k!r}", k * 2**70

    f = jit(f)
    return [outcome(f, ramp(n), k) for n, k in enumerate([2, 3, 4, 5, 0, 0.0, True, np.int8(2)], 9)]


@scenario
def views_and_arguments_come_back_as_they_are(jit):
    def f(x, table):
        y = x * 2 + 1
        return y, y, y[1:], y.T, table, table[::2], np.asarray(table), table.reshape(-1)

    return [
        (args, jit(f)(*args)) for args in [(ramp(3, 4), ramp(4, 4)), (ramp(3, 4).T, ramp(4, 4).T)]
    ]


@scenario
def orders_and_ranks_are_numpys(jit):
    def f(x):
        y = x * 2 + 1
        return y, y.astype(">u2"), np.where(x.max() > 0, 1.0, -1.0), y.max(), y[0, 0, ...]

    arrays = [ramp(3, 4).T, ramp(2, 3, 4).transpose(1, 2, 0), ramp(3, 4)[::-1].astype(">f4")]
    spaced = [ramp(n, 8)[:, ::2] for n in (3, 4, 5)]
    return list(map(jit(f), arrays)), list(map(jit(f), [*spaced, spaced[-1][::-1]]))


@scenario
def errstate_counts_outside_and_inside(jit):
    def inside(x):
        with np.errstate(invalid="raise"):
            return np.sqrt(x - 5) * 2

    f, seen = jit(lambda x: np.sqrt(x - 5) * 2), []
    for mode in ("ignore", "raise", "call", "ignore"):
        with np.errstate(invalid=mode, call=lambda *told: seen.append(told)):
            seen.append((outcome(f, ramp()), outcome(jit(inside), ramp())))
    return seen


@scenario
def branches_guards_and_handlers(jit):
    def f(x, at):
        if np.any(x < 0):
            raise ValueError("negative")
        try:
            picked = x[at] * 2
        except IndexError as error:
            picked = str(error)
        finally:
            x += 1
        return picked, x / x.max() if x.max() > 9 else x

    f = jit(f)
    return [outcome(f, ramp() * k, np.array([0, at])) for k in (1, -1, 0.01, 2) for at in (3, 99)]


@scenario
def other_kinds_of_array_keep_their_rules(jit):
    f, series = jit(lambda x: (x - x.max()) * x), pd.Series(ramp(), range(100, 137), name="t")
    masked = f(np.ma.masked_greater(ramp(), 30))
    others = ramp(dtype="c16"), ramp(dtype="O"), ramp(4, 4).view(np.matrix), ramp()[:0]
    return f(series).to_dict(), masked.mask, masked.filled(0), [outcome(f, x)[0] for x in others]


@scenario
def containers_keep_their_types(jit):
    @dataclass
    class Affine:
        scale: float
        shift: np.ndarray

    def f(pair, affine, rates):
        y = pair.low * affine.scale + affine.shift * rates["death"]
        return type(pair)(y, [pair.high]), Affine(affine.scale * 2, y), {1, 2}, rates

    pair, f = collections.namedtuple("Pair", "low high")(ramp(), None), jit(f)
    return [f(pair, Affine(k, ramp()), collections.defaultdict(float)) for k in (2.0, 3.0)]


@scenario
def overlapping_arguments(jit):
    def f(x, y):
        saved = x.copy()
        x += y
        result = y * x
        x[...] = saved + 1
        return result

    f, seen = jit(f), []
    for views in (lambda a: (a, ramp()), lambda a: (a, a), lambda a: (a, a[::-1])):
        seen += [f(*views(x := ramp())), x]
    return seen


@scenario
def long_loops_and_generators(jit):
    def halves(x):
        for n in range(3):
            print("made", n)
            yield x / 2**n

    def f(x, steps):
        for step in range(steps):
            x = np.maximum(x * 0.5 + step, 1)
            if x[0] > 150:
                break
        else:
            print("ran out")
        return [each + step for each in halves(x)]

    f = jit(f)
    return [outcome(f, ramp(), steps) for steps in (2, 70, 200, 0)]


@scenario
def sequences_of_many_lengths_are_walked_together(jit):
    def f(arrays, shapes):
        return [np.broadcast_to(x * 2, shape) for x, shape in zip(arrays, shapes, strict=False)]

    f = jit(f)
    return [f([ramp(3)] * n, [(np.int64(n), 3)] * (n + 1)) for n in (7, 2, 3, 6, 9)], jit(
        lambda x: [np.sort(x * k) for k in [1, 2] * 4]
    )(ramp())


@scenario
def constant_arrays_are_made_anew_for_each_call(jit):
    def f(x):
        grid = np.asarray(np.eye(3))
        grid[0] = 2
        skew = grid - grid.T
        grid[1] = x * 2 + 1
        return grid, skew, skew[::-1], grid.T

    f = jit(f)
    return f(ramp(3)), f(ramp(3))


@scenario
def numpy_warns_of_slices_with_too_few_numbers(jit):
    holed, seen = ramp(5, 7), []
    holed[:, 2] = np.nan
    for function in [
        lambda x: np.nanmax(x * 2, axis=0) + 1,
        lambda x: (np.nanmin(x * 2, axis=0) + 1)[:2],
        lambda x: np.nanmean(x * 2, axis=0) + 1,
        lambda x: np.nanstd(x * 2, axis=0, ddof=1) + 1,
        lambda x: (x * 2).var(axis=0, ddof=5) + 1,
        lambda x: (x * 2)[5:].mean(axis=0) + 1,
        lambda x: (x * 2).mean(axis=0, where=x > 33) + 1,
    ]:
        f = jit(function)
        for x in (ramp(8, 7), ramp(9, 7), ramp(10, 7), holed, ramp(5, 7)):
            with warnings.catch_warnings(record=True, action="always") as given:
                seen.append(f(x))
            texts = (str(each.message) for each in given if each.category is RuntimeWarning)
            seen.append([text for text in texts if "encountered in" not in text])
    return seen


@scenario
def warnings_name_the_line_that_they_ask_for(jit):
    def helper(x, level):
        warnings.warn("old", DeprecationWarning, stacklevel=level)
        return x * 2

    f = jit(lambda x, level: helper(x * 2 + 1, level) + 1)
    with warnings.catch_warnings(
        record=True, action="always", category=DeprecationWarning
    ) as given:
        f(ramp(), 1), f(ramp(), 2), f(ramp(), 2)
        jit(helper)(ramp(), 2)
    return [(n.filename, n.lineno) for n in given if n.category is DeprecationWarning]


@scenario
def a_numpy_integer_repeats_a_list(jit):
    f = jit(lambda x, items: (x > 1).sum() * items)
    return f(ramp(3), [1.0, 2.0]), f(ramp(3), [0.5] * 20)


@scenario
def large_results_own_their_memory(jit):
    y = jit(lambda x: x * 2 + 1)(ramp(100, 50))
    facts = y.flags.owndata, y.base
    y.resize(6000)
    return facts, y


@scenario
def a_write_of_nothing_new_to_a_read_only_array_raises(jit):
    def f(x):
        try:
            x[0] = x[0]
        except ValueError as error:
            return error
        return x * 2 + 1

    f = jit(f)
    return f(ramp(3, 4)), f(np.broadcast_to(ramp(3, 4), (3, 4)))


@scenario
def a_bad_index_in_a_handler_has_its_context(jit):
    def f(x, at):
        try:
            return {}[0]
        except KeyError:
            return x[at] * 2

    return outcome(jit(f), ramp(), np.array([99]))


@scenario
def what_is_let_go_is_gone(jit):
    def f(x):
        held = np.sort(x * 2)
        watcher = weakref.ref(held)
        del held
        return watcher() is None

    f = jit(f)
    return f(ramp()), f(ramp())


@scenario
def an_interrupt_runs_the_handlers(jit):
    def f(x):
        try:
            y = x * 2 + 1
            signal.raise_signal(signal.SIGINT)
        finally:
            seen.append((y, sys.exc_info()[0]))

    f, seen = jit(f), []
    for _ in range(2):
        with contextlib.suppress(KeyboardInterrupt):
            f(ramp())
    return seen


@scenario
def recursion_wrappers_and_functions_without_source(jit):
    @jit
    def power(x, n):
        return x * power(x, n - 1) if n else x + 0

    others = functools.partial(np.clip, min=3), eval("lambda x: x * 2 + 1"), np.negative
    peeking = lambda x, y=2: sorted(locals())  # noqa: E731
    return power(ramp(3), 2), power(ramp(3), 30), [jit(f)(ramp()) for f in (*others, peeking)]


@scenario
def bad_calls_raise_pythons_errors(jit):
    f = jit(lambda x, /, y=1, *, z=2: x * y + z)
    calls = [
        ((), {}),
        ((1, 2, 3), {}),
        ((1,), {"x": 1}),
        ((ramp(), ramp(3)), {}),
        ((ramp(), "a"), {}),
    ]
    return [outcome(f, *args, **kwargs) for args, kwargs in calls]


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda each: each.__name__)
def test_scenario(jit, scenario):
    with no_fallback():
        assert_alike(portrait(scenario(jit)), portrait(scenario(lambda function: function)))


@pytest.mark.parametrize("seed", range(30 * EFFORT))
@pytest.mark.one_in(2)
def test_a_random_function(seed):
    PythonCase.drawn(Draw.from_seed(seed)).check()


@pytest.mark.parametrize(
    "function",
    [scipy.special.logsumexp, scipy.special.softmax, scipy.stats.zscore, scipy.stats.skew],
    ids=lambda each: each.__name__,
)
def test_a_librarys_function_is_compiled(jit, function):
    f = jit(function)
    with no_fallback():
        for x in (np.sin(ramp(40, 30)), np.cos(ramp(40, 30))):
            np.testing.assert_allclose(f(x, axis=1), function(x, axis=1), 1e-12, 1e-13, strict=True)
    assert f.kernels
