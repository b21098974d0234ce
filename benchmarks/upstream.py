"""Upstream MLIR's code under our schedule and under none, beside ours. Prints a Markdown table.

    python benchmarks/upstream.py [--only examples,programs] [--trials 32]

It needs Debian's mlir-22-tools. All run on one thread, and each result is checked.
"""

import argparse
import math
import re
import shutil
import statistics
import subprocess
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import fusetune
from fusetune.autotune.timing import time_in_turn
from fusetune.compiler import pipeline
from fusetune.compiler.backend.linalg import print_mlir
from fusetune.compiler.backend.linalg.syntax import tensor_type
from fusetune.compiler.backend.transform import LOWERING, SCHEDULING, print_transform
from fusetune.compiler.oracle.reference import Reference

ROUNDS = 5  # of several calls each, as the clock counts whole microseconds
MAIN = """
func.func private @read(i32, i64, i64) -> i64
func.func private @write(i32, i64, i64) -> i64
func.func private @rtclock() -> f64
func.func @main() {{
  %read = arith.constant 0 : i32
  %write = arith.constant 1 : i32
  {first}
  %times = memref.alloc() : memref<{rounds}xf64>
  affine.for %round = 0 to {rounds} {{
    %start = func.call @rtclock() : () -> f64
    affine.for %call = 0 to {calls} {{
      {again}
    }}
    %end = func.call @rtclock() : () -> f64
    %seconds = arith.subf %end, %start : f64
    memref.store %seconds, %times[%round] : memref<{rounds}xf64>
  }}
  {last}
  return
}}
"""


def tool(name, text, *flags):
    done = subprocess.run([f"{name}-22", *flags], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def scheduled(program, schedule, target):
    """What `show --emit transform` prints, after `mlir-opt` has applied it."""
    planned = pipeline.plan(program, replace(schedule, dot_products="none"), target)
    plans = [each.plan for each in (*planned.kernels, *planned.setup)]
    text = print_transform(planned.partition.program, plans, planned.partition.outline)
    return tool("mlir-opt", text, *SCHEDULING)


def run_upstream(text, program, arrays, like, calls=1):
    """Under mlir-runner: the results, which are `like` these, and the median seconds of a call."""

    def memref(dtype, shape):
        return tensor_type(dtype, shape).replace("tensor", "memref")

    def moving(function, name, kind, size):
        return [
            f"%{name}.at = memref.extract_aligned_pointer_as_index %{name} : {kind} -> index",
            f"%{name}.address = arith.index_cast %{name}.at : index to i64",
            f"%{name}.size = arith.constant {size} : i64",
            f"func.call @{function}(%{function}, %{name}.address, %{name}.size) "
            ": (i32, i64, i64) -> i64",
        ]

    bufferised = tool("mlir-opt", text, *LOWERING[:2])
    symbol = re.search(r'func\.func (@\w+|@"[^"]*")', bufferised)[1]
    taken = [memref(value.dtype, value.shape) for value, _ in program.arguments]
    given = [memref(value.dtype, value.shape) for value in program.results]
    lines = []
    for n, ((value, _), array) in enumerate(zip(program.arguments, arrays, strict=True)):
        fixed = memref(value.dtype, array.shape)
        lines.append(f"%array{n} = memref.alloc() {{alignment = 64}} : {fixed}")
        lines += moving("read", f"array{n}", fixed, array.nbytes)
        lines.append(f"%argument{n} = memref.cast %array{n} : {fixed} to {taken[n]}")
    call = f"func.call {symbol}({', '.join(f'%argument{n}' for n in range(len(taken)))})"
    call += f" : ({', '.join(taken)}) -> ({', '.join(given)})"
    lines.append(f"{', '.join(f'%result{n}' for n in range(len(given)))} = {call}")
    for n, array in enumerate(like):
        lines += moving("write", f"result{n}", given[n], array.nbytes)
    last = moving("write", "times", f"memref<{ROUNDS}xf64>", 8 * ROUNDS)
    main = MAIN.format(
        first="\n".join(lines), again=call, last="\n".join(last), calls=calls, rounds=ROUNDS
    )
    module = bufferised.rstrip().removesuffix("}") + main + "}"
    library = Path(shutil.which("mlir-opt-22")).resolve().parents[1] / "lib"
    flags = "-O3", "--entry-point-result=void"
    flags += (f"--shared-libs={min(library.glob('libmlir_c_runner_utils.so*'))}",)
    with tempfile.TemporaryDirectory() as folder:
        (code := Path(folder, "main.mlir")).write_text(tool("mlir-opt", module, *LOWERING[2:]))
        (data := Path(folder, "data")).write_bytes(b"".join(each.tobytes() for each in arrays))
        with data.open("rb") as stdin:
            output = subprocess.check_output(["mlir-runner-22", code, *flags], stdin=stdin)
    starts = np.cumsum([0, *(each.nbytes for each in like)])
    results = [
        np.ndarray(n.shape, n.dtype, output, at) for n, at in zip(like, starts, strict=False)
    ]
    return results, statistics.median(np.frombuffer(output, offset=starts[-1])) / calls


def examples():
    for path in sorted(Path(__file__).parents[1].glob("examples/mlir/*.mlir")):
        program, stored = fusetune.load_mlir(path), np.load(path.with_suffix(".npz"))
        yield path.name, program, [stored[f"arg{n}"] for n in range(len(program.arguments))]


def programs():
    from workloads import SUITE

    for name, workload in SUITE.items():
        yield name, fusetune.trace(workload.function, *workload.arguments()), workload.arguments()


def race(cases, trials):
    gains = []
    for name, program, arrays in cases:
        with tempfile.TemporaryDirectory() as folder:
            kernel = fusetune.compile(program, *arrays, threads=1)
            if trials:
                kernel = fusetune.tune(
                    program, *arrays, trials=trials, threads=1, db=f"{folder}/t.db"
                )
        program, reference = kernel.program, Reference.of(program, arrays)
        ours = statistics.median(time_in_turn([partial(kernel.run, arrays)], 0.2)[0])
        times = []
        for text in (print_mlir(program), scheduled(program, kernel.schedule, kernel.target)):
            calls = math.ceil(0.002 / ours)
            results, seconds = run_upstream(text, program, arrays, kernel.run(arrays), calls)
            assert reference.mismatch(results) is None, (name, reference.mismatch(results))
            times.append(seconds)
        gains.append((times[0] / times[1], times[1] / ours))
        print(
            f"| {name} |",
            " | ".join(f"{n * 1e6:.3g}" if n < 1e-4 else f"{n * 1e6:.0f}" for n in (*times, ours)),
            "|",
            flush=True,
        )
    over_none, behind = map(statistics.geometric_mean, zip(*gains, strict=True))
    print(
        f"\nThe schedule gains {over_none:.2f}×, and fusetune is {behind:.2f}× as fast as that.\n"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default=["examples", "programs"], type=lambda t: t.split(","))
    parser.add_argument("--trials", type=int, default=0, help="with none, the model's schedule")
    options = parser.parse_args()
    for part in options.only:
        print("| µs | upstream | with the schedule | fusetune |\n| --- | ---: | ---: | ---: |")
        race({"examples": examples, "programs": programs}[part](), options.trials)
