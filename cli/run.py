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

if TYPE_CHECKING:
    from fusetune.compiler.ir.program import Program

_TIMING_SECONDS = 0.1


@with_knob_flags
def run(
    source: options.SourceName,
    files: Annotated[
        list[str] | None, Argument(metavar="FILE", help="Short for --input FILE for each.")
    ] = None,
    args: options.Args = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A .npy or .npz file for the results.")
    ] = None,
    schedule: options.ScheduleFile = None,
    best: options.UseBest = False,
    db: options.Db = None,
    threads: options.Threads = None,
    cost_model: options.CostModelChoice = None,
    as_json: options.Json = False,
    *,
    knobs: dict[str, Any],
) -> None:
    """Run and time a program, on files or on random data.

    The flags after --json are the knobs of a schedule. With none, the cost model chooses.
    """
    import numpy as np

    from fusetune.autotune.measuring.lock import machine_lock
    from fusetune.autotune.sources.arguments import file_in, load_workload
    from fusetune.autotune.sources.arrays import check_destination, write_arrays
    from fusetune.autotune.timing import time_in_turn
    from fusetune.cli.scheduling import pick_schedule
    from fusetune.compiler.backend.host import host_target
    from fusetune.compiler.runtime.kernel import Kernel

    if files and args:
        raise ArgumentError("give the files with --input too, so that the order is clear")
    texts = files or args or []
    workload, target = load_workload(source, texts), host_target(threads)
    program, arrays = workload.program, workload.examples[0]
    if out:
        check_destination(out, len(program.results), [*filter(None, map(file_in, texts))])
    chosen = pick_schedule(
        program, target, knobs, file=schedule, best=best, db=db, cost_model=cost_model
    )
    kernel = Kernel(program, chosen, target)
    results = dict(zip(_result_names(program), kernel.run(arrays), strict=True))
    if out:
        write_arrays(out, results)
    with machine_lock():
        seconds = statistics.median(time_in_turn([lambda: kernel.run(arrays)], _TIMING_SECONDS)[0])

    if as_json:
        shapes = {n: {"dtype": str(a.dtype), "shape": a.shape} for n, a in results.items()}
        facts = {"seconds": seconds, "schedule": chosen.to_dict(), "out": out and str(out)}
        print_json({"name": program.name, "results": shapes, **facts})
        return
    for name, array in results.items():
        print(f"{name}: {array.dtype}{list(array.shape)}")
        if not out:
            print(np.array2string(array, threshold=100, edgeitems=2))
    print(f"{program.name} takes {duration(seconds)} on {target}." + f" Wrote {out}." * bool(out))


def _result_names(program: "Program") -> list[str]:
    """What the function returns, and then the arguments that it writes to."""
    returned = range(len(program.results) - len(program.updated))
    return [*(f"result{n}" for n in returned), *(f"arg{n}" for n in program.updated)]
