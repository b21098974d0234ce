"""What NumPy's bits cost: each program without and with `contract=True`, timed in pairs.

python benchmarks/fma.py
"""

import statistics
from functools import partial

import numpy as np
from workloads import SUITE

import fusetune
from fusetune.autotune.timing import time_in_turn


def main():
    ratios = {}
    for name, workload in SUITE.items():
        args = workload.arguments()
        kernels = [fusetune.compile(workload.function, *args, contract=on) for on in (False, True)]
        calls = [partial(kernel, *args) for kernel in kernels]
        exact, contracted = np.hstack([time_in_turn(calls, 0.3) for _ in range(3)])
        ratios[name] = np.median(exact / contracted)
        print(f"{name:22}{ratios[name]:.3f}", flush=True)
    print(f"{'geometric mean':22}{statistics.geometric_mean(ratios.values()):.3f}")


if __name__ == "__main__":
    main()
