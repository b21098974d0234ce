"""Times a suite under fusetune and its peers, in one run, and prints a Markdown table.

    python benchmarks/race.py [--suite held_out] [--systems NumPy,tuned] [--only A,B] [--chart FILE]

Every system gets all cores, its own array type and a freshly allocated result, which must match
NumPy in float64 before it is timed. Rounds are interleaved, with a pause between systems so that
one's spinning threads do not slow the next.
"""

import argparse
import importlib
import statistics
import sys
import time

import numpy as np
from systems import OURS, PEERS, InexpressibleError

import fusetune
from fusetune.autotune.measuring.roofline import Roofline
from fusetune.autotune.timing import time_in_turn
from fusetune.compiler.backend.host import host_target

SYSTEMS = PEERS | OURS
RIVALS = "NumPy", "XLA", "Inductor"  # the speed-up is over these, which run every program
ROUNDS = 5


def check(got, want):
    got, want = (v if isinstance(v, tuple | list) else (v,) for v in (got, want))
    for g, w in zip(got, want, strict=True):
        np.testing.assert_allclose(np.asarray(g), w, rtol=0, atol=1e-4 * np.abs(w).max())


def median_seconds(call, budget=0.08, pause=0.15):
    time.sleep(pause)
    call()
    times, end = [], time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def interleaved(calls):
    rounds = [{name: median_seconds(call) for name, call in calls.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(each[name] for each in rounds) for name in calls}


def race(workload, options):
    """For each system that can run the program: seconds for a call and to get ready; and pairs."""
    args = workload.arguments()
    want = workload.function(*[a.astype("f8") for a in args])
    calls, waits = {}, {}
    for system in options.systems:
        start = time.perf_counter()
        try:
            call = SYSTEMS[system](workload.function, args, options)
            waits[system] = time.perf_counter() - start
            check(call(), want)
            calls[system] = call
        except InexpressibleError:
            pass
        except AssertionError:
            if system in (*OURS, *RIVALS):
                raise
            print(f"{system} gets {workload.function.__name__} wrong", file=sys.stderr)
    return interleaved(calls), waits, paired({s: calls[s] for s in calls if s in OURS})


def paired(calls):
    """Each one's speed over the last one's. Ours share their threads, so they need no pauses."""
    rounds = np.hstack([time_in_turn(list(calls.values()), 0.3) for _ in range(ROUNDS)])
    return dict(zip(calls, np.median(rounds[-1] / rounds, axis=1), strict=True))


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def draw(ratios, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 0.8 + 0.25 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    names = sorted(ratios, key=ratios.get)
    axes.bar_label(axes.barh(names, [ratios[name] for name in names]), fmt="%.2f×", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="speed over the fastest of NumPy, XLA and Inductor")
    axes.margins(x=0.1, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    def names(text):
        return text.split(",")

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--suite", default="workloads", help="the module that holds SUITE")
    parser.add_argument("--systems", default=list(SYSTEMS), type=names, help="ours comes last")
    parser.add_argument("--only", type=names, help="programs, or kinds of program")
    parser.add_argument("--trials", type=int, default=64)
    parser.add_argument("--chart", help="an image file to draw the speed-ups in")
    options = parser.parse_args()
    suite = importlib.import_module(options.suite).SUITE
    subject, roofline = options.systems[-1], Roofline.measure(host_target(), 0.5)
    print(roofline, end="\n\n")
    print_row("µs", *options.systems, "speed-up", "roofline", "tuning")
    print_row("---", *["---:"] * (len(options.systems) + 3))
    ratios, tuning = {}, []
    others = {system: {} for system in options.systems[:-1] if system in OURS}
    for name, workload in suite.items():
        if options.only and not {name, workload.kind} & {*options.only}:
            continue
        times, waits, speeds = race(workload, options)
        ratios[name] = min(times[s] for s in times if s in RIVALS) / times[subject]
        tuning.append(waits[subject])
        for system, shares in others.items():
            shares[name] = speeds[system]
        least = roofline.least_seconds(fusetune.trace(workload.function, *workload.arguments()))
        cells = (f"{times[s] * 1e6:.0f}" if s in times else "–" for s in options.systems)
        figures = f"{ratios[name]:.2f}×", f"{least / times[subject]:.0%}", f"{tuning[-1]:.0f} s"
        print_row(name, *cells, *figures)
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios.values())
    print(f"\nSpeed-up: geometric mean {mean:.2f}×, worst {worst:.2f}×.")
    print(f"Median tuning time: {statistics.median(tuning):.1f} s.")
    for system, shares in others.items():
        mean, order = statistics.geometric_mean(shares.values()), sorted(shares, key=shares.get)
        each = ", ".join(f"{name} {shares[name]:.2f}" for name in order)
        print(f"Speed of {system} over {subject}, in pairs: geometric mean {mean:.2f}× ({each}).")
    if options.chart:
        draw(ratios, options.chart)


if __name__ == "__main__":
    main()
