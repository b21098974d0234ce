"""Whether nights raise false alarms, and whether they catch a kernel that is 20% slower.

    python benchmarks/nights.py [--nights 10] [--budget 45s]

After the nights on an unchanged suite come three more, each on a copy of the database. In one, each
function is edited to work on a fifth more rows. In the next, every stored baseline is made a
sixth faster, which is how a kernel looks that has slowed down with no change to its source.
In the last, the times over the fixed loop are halved, as if kernel and reference had both slowed.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

from fusetune.autotune.reporting.summary import stored_nights
from fusetune.db.store import Store

KERNELS = """
import numpy as np

def part(x):
    return x[: len(x) * {sixths} // 6]

def softmax(x):
    e = np.exp(part(x) - part(x).max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)

def gelu(x):
    x = part(x)
    return 0.5 * x * (1 + np.tanh(0.8 * (x + 0.045 * x * x * x)))

def blend(a, b):
    return 0.25 * part(a) + 0.75 * part(b.T)

def blur(x):
    rows = part(x)[:-2] + part(x)[1:-1] + part(x)[2:]
    return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]

def variance(x):
    return part(x).var(0)

def product(a, b):
    return part(a) @ b
"""
ARGUMENTS = {
    "softmax": ["f32[2400,197]"],
    "gelu": ["f32[600,1001]"],
    "blend": ["f32[720,900]", "f32[900,720]"],
    "blur": ["f32[720,1280]"],
    "variance": ["f64[3000,150]"],
    "product": ["f32[360,256]", "f32[256,300]"],
}


def night(label, folder, budget):
    command = [sys.executable, "-m", "fusetune", "nightly", "suite.toml", "--budget", budget]
    start = time.monotonic()
    done = subprocess.run([*command, "--json"], cwd=folder, capture_output=True, text=True)
    seconds, results = time.monotonic() - start, json.loads(done.stdout)["workloads"]
    cells = (
        f"{each['slowdown']:.2f}{' alarm' * (each['status'] == 'regression')}"
        if each["slowdown"]
        else "–"
        for each in results
    )
    print(f"| {label} | {seconds:.1f} | {done.returncode} | {' | '.join(cells)} |", flush=True)


def make_baselines_faster(database, field, factor):
    with Store.open(database) as store:
        last = next(stored_nights(store))
        for each in last.workloads:
            setattr(each.baseline, field, [n / factor for n in getattr(each.baseline, field)])
        last.started += timedelta(seconds=1)
        store.add_night(last.suite, last.started, last.to_json())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nights", type=int, default=10)
    parser.add_argument("--budget", default="45s")
    options = parser.parse_args()
    print(f"| night | seconds | exit status | {' | '.join(ARGUMENTS)} |")
    print("| --- |" + " ---: |" * (2 + len(ARGUMENTS)))
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "unchanged")).mkdir()
        (folder / "kernels.py").write_text(KERNELS.format(sixths=5))
        workloads = (
            f'[[workload]]\nsource = "kernels.py:{name}"\nargs = {json.dumps(args)}\n'
            for name, args in ARGUMENTS.items()
        )
        (folder / "suite.toml").write_text('db = "tuning.db"\n' + "".join(workloads))
        for number in range(options.nights + 1):  # the first one sets the baselines
            night(number, folder, options.budget)
        copies = (shutil.copytree(folder, Path(scratch, n)) for n in ("edited", "slowed", "both"))
        edited, slowed, both = copies
        (edited / "kernels.py").write_text(KERNELS.format(sixths=6))
        night("edited", edited, options.budget)
        make_baselines_faster(slowed / "tuning.db", "shares", 1.2)
        night("slowed", slowed, options.budget)
        make_baselines_faster(both / "tuning.db", "paces", 2)
        night("both slowed", both, options.budget)


if __name__ == "__main__":
    main()
