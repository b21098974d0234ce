"""Puts `jit` round other people's functions, and compares the answers and the times.

    python benchmarks/libraries.py large    # nine functions, on large arrays
    python benchmarks/libraries.py docs     # each function of some modules, on its first example

A function of `docs` is timed on its example, and again with the example's arrays repeated.
"""

import argparse
import contextlib
import copy
import doctest
import importlib
import io
import logging
import signal
import statistics
import time
import types
import warnings
from unittest import mock

import numpy as np

import fusetune

MODULES = """scipy.stats scipy.special scipy.integrate scipy.spatial.distance scipy.cluster.vq
    skimage.color skimage.exposure skimage.util sklearn.metrics sklearn.metrics.pairwise
    sklearn.preprocessing sklearn.utils.extmath""".split()
ENLARGED = 200_000  # elements


def large_calls():
    import pvlib
    from scipy import integrate, special, stats
    from skimage import color
    from sklearn.metrics import pairwise

    rng = np.random.default_rng(0)
    x = rng.normal(size=(1001, 503))
    return {
        "scipy.special.logsumexp": (special.logsumexp, (x,), {"axis": 1}),
        "scipy.special.softmax": (special.softmax, (x,), {"axis": 1}),
        "scipy.stats.zscore": (stats.zscore, (x,), {}),
        "scipy.stats.skew": (stats.skew, (x,), {}),
        "scipy.stats.norm.logpdf": (stats.norm.logpdf, (x, 0.5, 2.0), {}),
        "scipy.integrate.simpson": (integrate.simpson, (x,), {"x": np.sort(rng.random(503))}),
        "skimage.color.rgb2lab": (color.rgb2lab, (rng.random((401, 403, 3)),), {}),
        "sklearn.metrics.pairwise.rbf_kernel": (pairwise.rbf_kernel, (x[:, :20].copy(),), {}),
        "pvlib.irradiance.aoi": (
            pvlib.irradiance.aoi,
            (30, 180, *rng.random((2, 500_009)) * 90),
            {},
        ),
    }


class Stop(BaseException):
    pass


@contextlib.contextmanager
def within(seconds):
    def stop(*_):
        raise Stop

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        with contextlib.suppress(Stop, Exception), contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def first_example(module, name):
    """The arguments of the first call in its docstring, or None."""
    function, found, names = getattr(module, name), [], {"np": np}

    def note(*args, **kwargs):
        found.append((args, kwargs))
        raise Stop

    with mock.patch.object(module, name, note), within(1):
        for example in doctest.DocTestParser().get_examples(function.__doc__ or ""):
            if not any(
                word in example.source for word in ("plt", "fetch", "scipy import datasets")
            ):
                exec(example.source, names)
    return found[0] if found else None


def as_array(value):
    with contextlib.suppress(ValueError, TypeError):
        if type(value) in (list, np.ndarray) and np.asarray(value).dtype.kind in "biuf":
            return np.asarray(value) if np.ndim(value) and np.size(value) else None
    return None


def enlarged(args, kwargs):
    """Arrays that are as long as the first are repeated along their first axis."""
    first = next(a for a in map(as_array, (*args, *kwargs.values())) if a is not None)

    def grown(value):
        if (array := as_array(value)) is None or len(array) != len(first):
            return value
        rows = min(ENLARGED // array[0].size, ENLARGED if first.ndim == 1 else 2000)
        return np.concatenate([array] * max(rows // len(array), 1))

    return tuple(map(grown, args)), {name: grown(each) for name, each in kwargs.items()}


def seen(function, args, kwargs):
    args, kwargs = copy.deepcopy((args, kwargs))
    return function(*args, **kwargs), [each for each in args if type(each) is np.ndarray]


def assert_same(got, wanted):
    assert type(got) is type(wanted), f"a {type(got).__name__} for a {type(wanted).__name__}"
    if isinstance(wanted, np.ndarray | np.generic | float) and np.result_type(wanted).kind in "fc":
        largest = np.abs(wanted).max(initial=1, where=np.isfinite(wanted))
        tolerance = np.finfo(np.result_type(wanted)).eps ** 0.75
        np.testing.assert_allclose(got, wanted, 0, tolerance * largest, strict=True)
    elif isinstance(wanted, tuple | list):
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    elif isinstance(wanted, dict):
        assert_same(list(got.items()), list(wanted.items()))
    elif hasattr(wanted, "__dict__") and not isinstance(wanted, np.ndarray):
        assert_same(*({k: v for k, v in vars(n).items() if k[0] != "_"} for n in (got, wanted)))
    else:
        np.testing.assert_array_equal(got, wanted, strict=True)


def compare(function, args, kwargs, seconds):
    """Kernels, first and plain seconds, and speed-up. None if plain calls fail or disagree."""
    is_steady = False
    with within(1):
        assert_same(wanted := seen(function, args, kwargs), seen(function, args, kwargs))
        is_steady = True
    if not is_steady:
        return None
    jitted, start = fusetune.jit(function, cache=False), time.perf_counter()
    assert_same(seen(jitted, args, kwargs), wanted)
    first = time.perf_counter() - start
    for _ in range(4):
        assert_same(seen(jitted, args, kwargs), wanted)
    times, end = {function: [], jitted: []}, time.perf_counter() + seconds
    while len(times[jitted]) < 3 or time.perf_counter() < end:
        for each, taken in times.items():
            start = time.perf_counter()
            each(*args, **kwargs)
            taken.append(time.perf_counter() - start)
    plain, ours = map(statistics.median, times.values())
    return len(jitted.kernels), first, plain, plain / ours


def is_touchy(function, args, kwargs):
    """Whether the plain function fails the comparison too, if its inputs move by one ULP."""
    moved = [a if as_array(a) is None else np.nextafter(a, np.inf) for a in args]
    try:
        assert_same(seen(function, moved, kwargs), seen(function, args, kwargs))
    except AssertionError as error:
        return "tolerance" in str(error)
    return False


def documented_calls(modules):
    for module in map(importlib.import_module, modules):
        for name in sorted(getattr(module, "__all__", vars(module))):
            function = getattr(module, name)
            if isinstance(function, types.FunctionType) and (call := first_example(module, name)):
                given = [*call[0], *call[1].values()]
                if any(as_array(each) is not None for each in given):
                    yield f"{module.__name__}.{name}", function, call


def row(name, found):
    kernels, first, plain, gain = found
    print(f"| {name} | {kernels} | {first:.1f} | {1e3 * plain:.2f} | {gain:.2f}× |", flush=True)


def summary(title, rows):
    gains = sorted(each[-1] for each in rows)
    compiled = [each[-1] for each in rows if each[0]] or [np.nan]
    print(
        f"{title}: {len(rows)} right, {sum(bool(each[0]) for each in rows)} with kernels.",
        f"Speed-up {statistics.geometric_mean(gains):.2f}× ({gains[0]:.2f}× to {gains[-1]:.2f}×),",
        f"with kernels {statistics.geometric_mean(compiled):.2f}×.",
        f"First call at most {max(each[1] for each in rows):.1f} s.",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suite", choices=["large", "docs"])
    parser.add_argument("--only", default="", help="a part of the functions' names")
    parser.add_argument("--modules", type=lambda text: text.split(","), default=MODULES)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.basicConfig()
    print("| function | kernels | first call, s | plain, ms | speed-up |")
    print("| --- | ---: | ---: | ---: | ---: |")
    if options.suite == "large":
        for name, call in large_calls().items():
            if options.only in name:
                row(name, compare(*call, seconds=1))
        return 0
    rows, wrong, done = {"example": [], "enlarged": []}, 0, set()
    for name, function, call in documented_calls(options.modules):
        if options.only in name and function not in done:
            done.add(function)
            for size, given in zip(rows, (call, enlarged(*call)), strict=True):
                try:
                    if found := compare(function, *given, seconds=0.05):
                        rows[size].append(found)
                        row(f"{name}, {size}", found)
                except Exception as error:
                    if type(error) is AssertionError and is_touchy(function, *given):
                        print(f"Not compared, as the last bit of its input shows: {name}, {size}")
                        continue
                    wrong += 1
                    print(f"WRONG: {name}, {size}: {' '.join(repr(error).split())[:300]}")
    for size, found in rows.items():
        if found:
            summary(size, found)
    print(f"{wrong} wrong")
    return wrong > 0


if __name__ == "__main__":
    raise SystemExit(main())
