"""Times the five tails over short and ragged rows, and prints a Markdown table.

    python benchmarks/tails.py [--lengths 3,13,37,197] [--elements 16384] [--rounds 15]

Kernels run on one thread, with one vector a step along the rows. `pad` copies tiles of
rows that are rounded up to whole vectors. Rounds are interleaved, and each result must match
NumPy before it is timed.
"""

import argparse
import math
import statistics
import timeit

import numpy as np

import fusetune
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.schedule import TAILS

ROWS_IN_A_PADDED_TILE = 32
CALLS_IN_A_ROUND = 20


def scale_rows(x, scale):
    """The broadcast keeps the rows from running together as one long loop."""
    return np.maximum(x * scale, 0)


def sum_rows(x, scale):
    return x.sum(axis=1)


def compiled(function, rows, length, tail, lanes):
    tiles = 0, 0
    if tail == "pad":
        tiles = ROWS_IN_A_PADDED_TILE, math.ceil(length / lanes) * lanes
        length = f"?={length}"  # a loop that is known to be shorter than its tile is left whole
    schedule = fusetune.Schedule(
        tail=tail, tile_sizes=tiles, vector_loop=1, vector_width=lanes, unroll=1, rows=1
    )
    specs = fusetune.spec(f"f32[{rows},{length}]"), fusetune.spec(f"f32[{length}]")
    return fusetune.compile(function, *specs, schedule=schedule, threads=1)


def microseconds(function, length, lanes, options):
    """The median time of a call under each tail."""
    rng, rows = np.random.default_rng(0), max(options.elements // length, 1)
    args = [rng.uniform(0.5, 1.5, shape).astype("f4") for shape in [(rows, length), length]]
    timers = []
    for tail in TAILS:
        kernel = compiled(function, rows, length, tail, lanes)
        np.testing.assert_allclose(kernel(*args), function(*args), rtol=1e-5)
        timers.append(timeit.Timer(lambda kernel=kernel: kernel(*args)))
    rounds = [[each.timeit(CALLS_IN_A_ROUND) for each in timers] for _ in range(options.rounds)]
    return [statistics.median(each) / CALLS_IN_A_ROUND * 1e6 for each in zip(*rounds, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--lengths", default="3,13,37,197", help="of a row")
    parser.add_argument("--elements", type=int, default=16384, help="in all the rows together")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    target = host_target(1)
    lanes = target.vector_bytes // 4
    print(f"µs for {options.elements:,} `f32` in vectors of {lanes}, on {target}.\n")
    print("| op | row length |", " | ".join(f"`{tail}`" for tail in TAILS), "|")
    print("| --- |" + " ---: |" * (len(TAILS) + 1))
    for name, function in {"elementwise": scale_rows, "row sum": sum_rows}.items():
        for length in map(int, options.lengths.split(",")):
            times = microseconds(function, length, lanes, options)
            cells = (f"**{t:.1f}**" if t == min(times) else f"{t:.1f}" for t in times)
            print(f"| {name} | {length} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
