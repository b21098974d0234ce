"""What a tuned schedule gives on neighbouring sizes and threads. Prints a Markdown table.

    python benchmarks/neighbours.py [--only A,B] [--trials 64]

Each program is tuned once. Each neighbour is then tuned for itself, and timed in turn with what
the lookup gives it and with the cost model's choice.
"""

import argparse
import functools
import statistics
import tempfile
from pathlib import Path

from growth import grown
from race import paired, print_row
from workloads import SUITE

import fusetune
from fusetune.autotune.shipping.carrying import winner_of
from fusetune.autotune.shipping.lockfile import lockfile_text

PROGRAMS = "softmax,residual_layernorm,harris_corners,transposed_blend,matmul"
NEIGHBOURS = {"0.8 of the rows": (0.8, None), "1.5 times the rows": (1.5, None), "1 thread": (1, 1)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default=PROGRAMS)
    parser.add_argument("--trials", type=int, default=64)
    options, shares = parser.parse_args(), []
    print_row("carried over (untuned), of tuned speed", *NEIGHBOURS)
    print_row("---", *["---:"] * len(NEIGHBOURS))
    for name in options.only.split(","):
        function, cells = SUITE[name].function, []
        with tempfile.TemporaryDirectory() as folder:
            tune = functools.partial(fusetune.tune, function, trials=options.trials, seed=0)
            home = tune(*SUITE[name].arguments(), db=f"{folder}/home.db")
            winner = winner_of(home.program, home.schedule, home.target)
            (file := Path(folder, "schedules.lock")).write_text(lockfile_text([winner]))
            for number, (factor, threads) in enumerate(NEIGHBOURS.values()):
                args = grown(SUITE[name], factor).arguments()
                kernels = {
                    "carried": fusetune.compile(function, *args, threads=threads, lockfile=file),
                    "untuned": fusetune.compile(function, *args, threads=threads),
                    "tuned": tune(*args, threads=threads, db=f"{folder}/{number}.db"),
                }
                speeds = paired({n: functools.partial(each, *args) for n, each in kernels.items()})
                shares.append((speeds["carried"], speeds["untuned"]))
                refused = "" if kernels["carried"].origin.is_tuned else ", refused"
                cells.append("{:.2f} ({:.2f}){}".format(*shares[-1], refused))
        print_row(name, *cells)
    carried, chosen = map(statistics.geometric_mean, zip(*shares, strict=True))
    print(f"\nCarried over: {carried:.3f}, worst {min(shares)[0]:.2f}. Untuned: {chosen:.3f}.")


if __name__ == "__main__":
    main()
