"""Each rewrite that changes the algorithm, beside its peers. Prints Markdown tables.

    python benchmarks/rewrites.py [--only attention,windows,steps,products] [--trials 64]

Our kernels are untuned, unless a column says otherwise.
"""

import argparse
import functools
import statistics
import time

import numpy as np
from growth import scratch_kib
from race import check, interleaved, print_row
from systems import tuned
from workloads import SUITE, Workload, attention

import fusetune
from fusetune.compiler.backend.host import host_target

STEPS = 100


def five_blurs(x):
    for _ in range(5):
        rows = (x[:-2] + x[1:-1] + x[2:]) * (1 / 3)
        x = (rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]) * (1 / 3)
    return x


def plate(u):
    for _ in range(STEPS):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] = 0.2 * (u[1:-1, 1:-1] + around)


def block(u):
    for _ in range(STEPS):
        around = (
            u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1]
            + u[1:-1, :-2, 1:-1] + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2]
        )  # fmt: skip
        u[1:-1, 1:-1, 1:-1] = 0.4 * u[1:-1, 1:-1, 1:-1] + 0.1 * around


BLURS = Workload("stencil", five_blurs, ((1536, 2560),), "f4", False)


def in_rounds(calls, rounds=3):
    """For calls that take long. The pause lets another library's threads fall asleep."""

    def seconds(call):
        time.sleep(0.15)
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    times = [{name: seconds(call) for name, call in calls.items()} for _ in range(rounds)]
    return {name: statistics.median(each[name] for each in times) for name in calls}


def header(*cells):
    print()
    print_row(*cells)
    print_row("---", *["---:"] * (len(cells) - 1))


def race_attention(_):
    import torch

    header("ms", "PyTorch", "whole rows", "fusetune", "speed-up", "scratch")
    for heads, length in (4, 4096), (1, 16384):
        args = Workload("", attention, ((heads, length, 64),) * 3, "f4", False).arguments()
        tensors = [torch.from_numpy(each)[None] for each in args]
        ours = fusetune.compile(attention, *args)
        whole = fusetune.compile(attention, *args, schedule=fusetune.Schedule())
        peer = functools.partial(torch.nn.functional.scaled_dot_product_attention, *tensors)
        check([ours(*args), whole(*args)], [peer()[0].numpy()] * 2)
        calls = [peer, functools.partial(whole, *args), functools.partial(ours, *args)]
        times = list(in_rounds(dict(enumerate(calls)), 5).values())
        figures = f"{times[0] / times[2]:.2f}×", f"{scratch_kib(ours) / 1024:.1f} MiB"
        print_row(f"{heads} × {length:,}", *(f"{each * 1e3:.0f}" for each in times), *figures)


def race_windows(options):
    from halide_peer import AUTOSCHEDULERS, on_halide

    header("µs", *AUTOSCHEDULERS, "no sweep", "fusetune", "tuned", "speed-up")
    for workload in SUITE["harris_corners"], BLURS:
        function, args, threads = workload.function, workload.arguments(), host_target().threads
        calls = {name: on_halide(function, args, name, threads) for name in AUTOSCHEDULERS}
        for name, schedule in ("no sweep", fusetune.Schedule(recompute=4, sweep=0)), ("ours", None):
            kernel = fusetune.compile(function, *args, schedule=schedule)
            calls[name] = functools.partial(kernel, *args)
        calls["tuned"] = tuned(function, args, options)
        for call in calls.values():
            check(call(), function(*args))
        times = interleaved(calls)
        gain = min(map(times.get, AUTOSCHEDULERS)) / times["tuned"]
        print_row(function.__name__, *(f"{n * 1e6:.0f}" for n in times.values()), f"{gain:.2f}×")


def race_steps(_):
    """Without time tiles, the best of the schedules that differ in how they treat the caches."""
    header("s", "grid", "best without", "fusetune", "steps at once", "speed-up")
    for function, rank in (plate, 2), (block, 3):
        side = round((10 * host_target().caches[2] / 8) ** (1 / rank))
        grid = np.random.default_rng(0).random((side,) * rank)
        program = fusetune.trace(function, grid)
        others = [
            fusetune.Schedule(stream_stores=streams, tile_sizes=tiles)
            for streams in (False, True)
            for tiles in (None, *[(side // 8, 16)] * (rank == 3))
        ]
        kernels = [fusetune.compile(program, schedule=each) for each in (*others, None)]
        results = [grid.copy(), grid.copy()]
        for kernel, result in zip((kernels[0], kernels[-1]), results, strict=True):
            kernel(result)
        np.testing.assert_array_equal(*results)
        calls = {number: functools.partial(each, grid) for number, each in enumerate(kernels)}
        *without, ours = in_rounds(calls, 2).values()
        cells = f"{min(without):.2f}", f"{ours:.2f}", str(kernels[-1].schedule.steps_at_once)
        shape = " × ".join([f"{side:,}"] * rank)
        print_row(function.__name__, shape, *cells, f"{min(without) / ours:.2f}×")


def race_products(_):
    import torch

    header("GFLOP/s", "OpenBLAS", "MKL", "fusetune", "speed-up")
    for dtype, side in ((each, side) for each in ("f4", "f8") for side in (2000, 3000, 4000)):
        args = Workload("", np.matmul, ((side, side),) * 2, dtype, False).arguments()
        kernel = fusetune.compile(np.matmul, *args)
        check(kernel(*args), np.matmul(*args))
        sides = (np.matmul, args), (torch.matmul, map(torch.from_numpy, args)), (kernel, args)
        calls = {n: functools.partial(call, *given) for n, (call, given) in enumerate(sides)}
        rates = [2e-9 * side**3 / each for each in in_rounds(calls, 11).values()]
        name = f"f{8 * args[0].itemsize}, {side:,}"
        print_row(name, *(f"{each:.0f}" for each in rates), f"{rates[2] / max(rates[:2]):.2f}×")


RACES = {
    "attention": race_attention,
    "windows": race_windows,
    "steps": race_steps,
    "products": race_products,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default=list(RACES), type=lambda text: text.split(","))
    parser.add_argument("--trials", type=int, default=64)
    options = parser.parse_args()
    for name in options.only:
        RACES[name](options)
