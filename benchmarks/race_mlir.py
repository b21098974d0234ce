"""Times the Linalg files in examples/mlir under fusetune and IREE, and prints a Markdown table.

    python benchmarks/race_mlir.py [--trials 64]

The files are small, so these times are mostly those of making a call.
"""

import argparse
import functools
import tempfile
from pathlib import Path

import numpy as np
from race import check, interleaved, print_row

import fusetune

FLAGS = [
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O3",
    "--iree-input-demote-f64-to-f32=0",
]


def on_iree(path, name, args, driver):
    import iree.compiler
    import iree.runtime

    code = iree.compiler.compile_file(str(path), target_backends=["llvm-cpu"], extra_args=FLAGS)
    config = iree.runtime.Config(driver)
    module = iree.runtime.load_vm_module(
        iree.runtime.VmModule.copy_buffer(config.vm_instance, code), config
    )
    return functools.partial(
        module[name], *(iree.runtime.asdevicearray(config.device, a) for a in args)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=64)
    options = parser.parse_args()
    print_row("µs", "IREE, one thread", "IREE, all threads", "tuned")
    print_row("---", *["---:"] * 3)
    for path in sorted(Path(__file__).parent.parent.glob("examples/mlir/*.mlir")):
        stored, program = np.load(path.with_suffix(".npz")), fusetune.load_mlir(path)
        args = [stored[f"arg{number}"] for number in range(len(program.arguments))]
        calls = {
            each: on_iree(path, program.name, args, each) for each in ("local-sync", "local-task")
        }
        with tempfile.TemporaryDirectory() as folder:
            kernel = fusetune.tune(program, *args, trials=options.trials, db=f"{folder}/race.db")
        calls["tuned"] = functools.partial(kernel, *args)
        for call in calls.values():
            check(call(), stored["result0"])
        print_row(path.stem, *(f"{seconds * 1e6:.1f}" for seconds in interleaved(calls).values()))


if __name__ == "__main__":
    main()
