"""Each of the 18 programs as a native library, against its kernel. Prints a Markdown table.

    python benchmarks/native.py [--target native]

Both are called from Python, in turn, with a pause for the other's threads to go to sleep.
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


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--target", default="native")
    target, ratios, loads = parser.parse_args().target, {}, []
    installed = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # as pip leaves a package
    for name, workload in SUITE.items():
        args = workload.arguments()
        kernel = fusetune.compile(workload.function, *args)
        with tempfile.TemporaryDirectory() as folder:
            kernel.save(folder, targets=target, shared=True)
            command = [sys.executable, "-c", LOADING, folder]
            loads.append(float(subprocess.check_output(command, env=installed)))
            calls = [partial(each, *args) for each in (kernel, fusetune.load(folder))]
        np.testing.assert_array_equal(*(call() for call in calls))
        rounds = [[np.median(time_in_turn([call], 0.02)) for call in calls] for _ in range(9)]
        ratios[name] = statistics.median(one / other for one, other in rounds)
        print(
            f"| {name} | {np.median(rounds, 0)[0] * 1e6:.0f} µs | {ratios[name]:.2f} |", flush=True
        )
    print(f"\nSpeed over the kernel's: {statistics.geometric_mean(ratios.values()):.2f}.")
    print(f"Importing fusetune and loading: {statistics.median(loads) * 1e3:.1f} ms.")


if __name__ == "__main__":
    main()
