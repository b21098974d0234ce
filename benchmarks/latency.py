"""Times what a user of the decorator waits for, each figure in fresh processes.

    python benchmarks/latency.py [--repeats 3] [--only A,B]

Python's bytecode is compiled beforehand, as installing does. The cache and the database are
temporary, and the database holds no schedule.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from workloads import SUITE

from fusetune.db.store import Store

WARM_CALL = """
import timeit, numpy as np, fusetune
f, x = fusetune.jit(lambda x, y: x * y + 1), np.ones(8, "f4")
g = fusetune.jit(lambda pair: pair[0] * pair[1] + 1)
class Layer:
    scale = fusetune.jit(lambda self, x: x * self.w * self.rate)
layer = Layer()
layer.w, layer.rate = x, 0.5
{0}
print(min(timeit.repeat("{0}", globals=globals(), number=5000, repeat=20)) / 5000)
"""
IMPORT = """
import time, numpy
start = time.perf_counter()
import fusetune
{}
print(time.perf_counter() - start)
"""
FIRST_CALL = """
import time, numpy, fusetune
from workloads import SUITE
f, args = fusetune.jit(SUITE[{0!r}].function), SUITE[{0!r}].arguments()
start = time.perf_counter()
f(*args)
print(time.perf_counter() - start)
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default=",".join(SUITE))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Store.open(db := f"{folder}/tuning.db").close()
        env = {"FUSETUNE_DB": db, "PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}

        def seconds(script, cache="off", repeats=options.repeats):
            command, here = [sys.executable, "-c", script], Path(__file__).parent
            settings = os.environ | env | {"FUSETUNE_CACHE": cache}
            runs = (
                subprocess.check_output(command, cwd=here, env=settings) for _ in range(repeats)
            )
            return statistics.median(map(float, runs))

        names = options.only.split(",")
        seconds(FIRST_CALL.format(names[0]), repeats=1)
        for call in ["f(x, x)", "f(x, 0.5)", "f(x, y=x)", "g((x, x))", "layer.scale(x)"]:
            print(f"warm call {call:<14}{1e6 * seconds(WARM_CALL.format(call)):8.2f} µs")
        print(f"{'NumPy: x * x + 1':<24}{1e6 * seconds(WARM_CALL.format('x * x + 1')):8.2f} µs")
        for name, then in [("import", ""), ("import and decorate", "fusetune.jit(abs)")]:
            print(f"{name:<24}{1e3 * seconds(IMPORT.format(then)):8.1f} ms")

        print(f"\n{'first call, ms':<24}{'no cache':>8}{'cached':>8}")
        rows = []
        for name in names:
            script, cache = FIRST_CALL.format(name), f"{folder}/{name}"
            seconds(script, cache, repeats=1)
            rows.append((1e3 * seconds(script), 1e3 * seconds(script, cache)))
            print(f"{name:<24}{rows[-1][0]:8.0f}{rows[-1][1]:8.0f}")
        cold, cached = map(statistics.median, zip(*rows, strict=True))
        print(f"{'median':<24}{cold:8.0f}{cached:8.0f}")


if __name__ == "__main__":
    main()
