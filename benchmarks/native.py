"""Each of the 18 programs as a native library, against its kernel. Prints a Markdown table.

    python benchmarks/native.py [--target native]

All are called from Python, in turn. `C function` is the library's own, through ctypes, with the
same room for its results each time.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
from workloads import SUITE

import fusetune
from fusetune.autotune.timing import time_in_turn

LOADING = """
import sys, time, numpy
start = time.perf_counter()
import fusetune
fusetune.load(sys.argv[1])
print(time.perf_counter() - start)
assert "llvmlite" not in sys.modules
"""


def c_call(loaded, arrays, results):
    words = [arrays[n].item() if plain else arrays[n].ctypes.data for n, plain in loaded._passed]
    return partial(loaded._run, *words, *(each.ctypes.data for each in results), 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--target", default="native")
    target, ratios, loads = parser.parse_args().target, [], []
    installed = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # as pip leaves a package
    for name, workload in SUITE.items():
        args = workload.arguments()
        kernel = fusetune.compile(workload.function, *args)
        with tempfile.TemporaryDirectory() as folder:
            kernel.save(folder, targets=target, shared=True)
            command = [sys.executable, "-c", LOADING, folder]
            loads.append(float(subprocess.check_output(command, env=installed)))
            loaded = fusetune.load(folder)
        np.testing.assert_array_equal(kernel(*args), loaded(*args))
        results = kernel.run(arrays := [*map(np.asarray, args)])
        calls = partial(kernel, *args), c_call(loaded, arrays, results), partial(loaded, *args)
        rounds = [[np.median(time_in_turn([call], 0.02)) for call in calls] for _ in range(15)]
        ratios.append(np.median([np.divide(own, others) for own, *others in rounds], 0))
        cells = (f"{each:.2f}" for each in ratios[-1])
        print(f"| {name} | {np.median(rounds, 0)[0] * 1e6:.0f} µs |", " | ".join(cells), "|")
    for way, own in zip(("C function", "fusetune.load"), np.transpose(ratios), strict=True):
        print(f"{way}: {statistics.geometric_mean(own):.2f}, worst {min(own):.2f}.")
    print(f"Importing fusetune and loading: {statistics.median(loads) * 1e3:.1f} ms.")


if __name__ == "__main__":
    main()
