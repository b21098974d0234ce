"""`fusetune run`."""

import statistics
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from fusetune.autotune.words import duration
from fusetune.cli import options
from fusetune.cli.knobs import with_knob_flags
from fusetune.cli.output import print_json
from fusetune.compiler.errors import ArgumentError
from fusetune.compiler.schedule import Schedule

if TYPE_CHECKING:
    from fusetune.compiler.ir.dtypes import Array
    from fusetune.compiler.ir.program import Program
    from fusetune.compiler.target import Target

_TIMING_SECONDS = 0.1


@with_knob_flags
def run(
    source: options.SourceName,
    files: Annotated[
        list[str] | None, Argument(metavar="FILE", help="Short for --input FILE for each.")
    ] = None,
    args: options.Args = None,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="A .npy, .npz or .safetensors file for the results."),
    ] = None,
    contract: options.Contract = False,
    schedule: options.ScheduleFile = None,
    best: options.UseBest = False,
    db: options.Db = None,
    lockfile: options.Lockfile = None,
    threads: options.Threads = None,
    cost_model: options.CostModelChoice = None,
    as_json: options.Json = False,
    *,
    knobs: dict[str, Any],
) -> None:
    """Run and time a program, on files or on random data.

    The flags after --json are the knobs of a schedule. With none, the cost model chooses.
    """
    from fusetune.autotune.measuring.lock import machine_lock
    from fusetune.autotune.sources.arguments import file_in, load_example
    from fusetune.autotune.sources.arrays import check_destination, write_arrays
    from fusetune.autotune.timing import time_in_turn
    from fusetune.cli.scheduling import pick_schedule
    from fusetune.compiler.backend.host import host_target
    from fusetune.compiler.ir.forms import BFLOAT16, as_seen
    from fusetune.compiler.runtime.kernel import Kernel

    if files and args:
        raise ArgumentError("give the files with --input too, so that the order is clear")
    texts = files or args or []
    program, arrays = load_example(source, texts, contract=contract)
    target = host_target(threads)
    if out:
        inputs = [*filter(None, map(file_in, texts))]
        has_bfloat16 = BFLOAT16 in dict(program.interface.result_forms).values()
        check_destination(out, len(program.results), has_bfloat16, inputs)
    chosen, origin = pick_schedule(
        program,
        target,
        knobs,
        file=schedule,
        best=best,
        db=db,
        lockfile=lockfile,
        cost_model=cost_model,
    )
    _require_memory(program, chosen, target, arrays)
    kernel = Kernel(program, chosen, target)
    results = dict(zip(_result_names(program), as_seen(program, kernel.run(arrays)), strict=True))
    if out:
        write_arrays(out, results)
    shapes = {n: {"dtype": str(a.dtype), "shape": a.shape} for n, a in results.items()}
    lines = _described(results, with_values=not out)
    del results  # there may be no room for them beside those of the timed calls
    with machine_lock():
        seconds = statistics.median(time_in_turn([lambda: kernel.run(arrays)], _TIMING_SECONDS)[0])

    if as_json:
        facts = {
            "seconds": seconds,
            "schedule": chosen.to_dict(),
            "origin": origin.kind,
            "out": out and str(out),
        }
        print_json({"name": program.name, "results": shapes, **facts})
        return
    for line in lines:
        print(line)
    print(f"{program.name} takes {duration(seconds)} on {target}." + f" Wrote {out}." * bool(out))


def _require_memory(
    program: "Program", schedule: Schedule, target: "Target", arrays: list["Array"]
) -> None:
    """For the results, and for those temporaries that the schedule does not fuse away."""
    from fusetune.compiler import pipeline
    from fusetune.compiler.ir.index import evaluate
    from fusetune.compiler.ir.sizes import bind_sizes
    from fusetune.compiler.oracle.memory import bytes_of, require_memory

    sizes = {**bind_sizes(program, arrays), "threads": target.threads}
    scratch = pipeline.lower(pipeline.plan(program, schedule, target)).call.scratch_bytes
    needed = bytes_of(program.results, sizes) + evaluate(scratch, sizes)
    require_memory("a call", program, sizes, needed)


def _described(results: dict[str, "Array"], with_values: bool) -> list[str]:
    import numpy as np

    lines = []
    for name, array in results.items():
        lines.append(f"{name}: {array.dtype}{list(array.shape)}")
        if with_values:
            lines.append(np.array2string(array, threshold=100, edgeitems=2))
    return lines


def _result_names(program: "Program") -> list[str]:
    """What the function returns, and then the arguments that it writes to."""
    returned = range(len(program.results) - len(program.updated))
    return [*(f"result{n}" for n in returned), *(f"arg{n}" for n in program.updated)]
