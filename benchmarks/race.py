"""Times the suite under NumPy, fusetune and, if they are installed, XLA and Inductor.

    python benchmarks/race.py [--systems numpy,jax,inductor,fusetune] [--trials 64] [--only A,B]

Every system gets all cores, its own array type and a freshly allocated result, which must match
NumPy in float64 before it is timed. Rounds are interleaved, with a pause between systems so that
one's spinning threads do not slow the next.
"""

import argparse
import importlib
import statistics
import tempfile
import time

import numpy as np
from systems import SYSTEMS


def check(got, want):
    got, want = (v if isinstance(v, tuple | list) else (v,) for v in (got, want))
    for g, w in zip(got, want, strict=True):
        np.testing.assert_allclose(np.asarray(g), w, rtol=0, atol=1e-4 * np.abs(w).max())


def median_seconds(call, budget=0.08):
    time.sleep(0.15)
    call()
    times, end = [], time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def race(workload, options):
    """Seconds for a call under each system, and the seconds that the last one took to get ready."""
    args = workload.arguments()
    want = workload.function(*[a.astype("f8") for a in args])
    calls = {}
    for system in options.systems:
        start = time.perf_counter()
        calls[system] = SYSTEMS[system](workload.function, args, options)
        preparing = time.perf_counter() - start
        check(calls[system](), want)
    rounds = [{s: median_seconds(call) for s, call in calls.items()} for _ in range(5)]
    return {s: statistics.median(r[s] for r in rounds) for s in calls}, preparing


def main():
    def names(text):
        return text.split(",")

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--suite", default="workloads", help="module that holds SUITE")
    parser.add_argument("--systems", default=["numpy", "fusetune"], type=names)
    parser.add_argument("--only", type=names, help="programs, or kinds of program")
    parser.add_argument("--trials", type=int, default=64, help="0 compiles without tuning")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    suite = importlib.import_module(options.suite).SUITE
    chosen = {n: w for n, w in suite.items() if not options.only or {n, w.kind} & {*options.only}}
    *peers, subject = options.systems
    print(f"{'µs':22}", *(f"{s:>10}" for s in options.systems), f"{'speed-up':>10}{'tuning s':>10}")
    ratios, waits = [], []
    with tempfile.TemporaryDirectory() as folder:
        options.db = f"{folder}/race.db"
        for name, workload in chosen.items():
            times, preparing = race(workload, options)
            ratios.append(min(times[peer] for peer in peers) / times[subject])
            waits.append(preparing)
            cells = (f"{t * 1e6:10.0f}" for t in times.values())
            print(f"{name:22}", *cells, f"{ratios[-1]:10.2f}{preparing:10.1f}", flush=True)
    print(
        f"Over the best other system: geometric mean {statistics.geometric_mean(ratios):.2f}, "
        f"worst {min(ratios):.2f}. Median tuning time {statistics.median(waits):.1f} s."
    )


if __name__ == "__main__":
    main()
