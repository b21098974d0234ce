"""`fusetune collect`."""

from collections import Counter
from dataclasses import replace
from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from fusetune.autotune.words import counted
from fusetune.cli.options import Args, Db, Json, Scheduler, Threads
from fusetune.cli.output import INTERRUPTED, console, print_json
from fusetune.compiler.errors import ArgumentError
from fusetune.db.interrupts import release_locks


class Family(StrEnum):
    RANDOM = "random"
    SPECIAL = "special"


def collect(
    source: Annotated[
        str | None,
        Argument(metavar="[SOURCE]", help="A model, whose kernels are measured instead."),
    ] = None,
    args: Args = None,
    programs: Annotated[
        int,
        Option(
            min=1,
            max=10**6,
            metavar="N",
            help="Programs that the database should hold; of a model, the most new kernels.",
        ),
    ] = 300,
    candidates: Annotated[
        int, Option(min=2, max=200, metavar="N", help="Schedules to measure of each.")
    ] = 48,
    seconds: Annotated[
        float | None, Option(min=0, metavar="S", help="Start no program after this long.")
    ] = None,
    timing: Annotated[
        float, Option(min=0, max=1, metavar="S", help="Time each schedule for about this long.")
    ] = 0.016,
    seed: Annotated[
        int, Option(min=0, max=2**32 - 1, metavar="N", help="Another seed gives other programs.")
    ] = 0,
    family: Annotated[
        Family,
        Option(help="'special' has stencil chains, long rows, time steps and large results."),
    ] = Family.RANDOM,
    vector_bits: Annotated[
        int | None, Option(metavar="N", help="Measure as if the CPU had no wider vectors.")
    ] = None,
    data: Annotated[
        Path | None, Option(metavar="FILE", help="In the end, add the database to this data file.")
    ] = None,
    db: Db = None,
    threads: Threads = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Measure random programs to learn from. Run it again to go on where it stopped."""
    from fusetune.autotune.learning import collecting
    from fusetune.autotune.learning.records import Records, earlier_records
    from fusetune.autotune.measuring.limits import host_figures
    from fusetune.autotune.measuring.machines import narrowed
    from fusetune.autotune.measuring.opening import open_machines
    from fusetune.autotune.sources.arguments import load_workload
    from fusetune.compiler.files import full_path
    from fusetune.db.store import Store

    if vector_bits is not None and scheduler is not None:
        raise ArgumentError("--vector-bits is for this machine, and not for a --scheduler")
    file = data and full_path(data)
    earlier = file and earlier_records(file)
    progress = console(stderr=True)
    statuses, count, interrupted = Counter[str](), 0, False
    with open_machines(scheduler, seconds) as machines, Store.open(db) as store:
        target = machines.targets(threads)[0]
        target = target if vector_bits is None else narrowed(target, vector_bits)
        figures = {target: host_figures()} if file and scheduler is None else {}
        try:
            if source is None:
                batches = collecting.collect(
                    store, target, programs, candidates, seconds, seed, machines, timing, family
                )
            else:
                kernels = collecting.kernels_of(
                    load_workload(source, args), store, target, machines
                )
                jobs = ((each, target) for each in islice(kernels, programs))
                effort = collecting.Effort(candidates, timing)
                batches = collecting.measure_all(store, jobs, effort, seconds, machines)
            for measured in batches:
                statuses.update(each.status for each in measured)
                count += 1
                progress.print(f"{counted(count, 'new program')}, {statuses.total()} measurements")
        except KeyboardInterrupt as interrupt:
            release_locks(interrupt)
            interrupted = True
        if file and earlier:
            stored = Records.of(store)
            (earlier | replace(stored, figures={**stored.figures, **figures})).save(file)
    if as_json:
        facts = {"programs": count, "statuses": statuses, "interrupted": interrupted}
        print_json({**facts, "db": str(store)})
    else:
        failures = "".join(f", {n} {status}" for status, n in statuses.items() if status != "ok")
        print(f"Measured {counted(count, 'new program')} ({statuses['ok']} ok{failures}).")
        print(f"Stored in {store}. `fusetune train` learns from it.")
        if data:
            print(f"Added to {data}, for `fusetune train --data`.")
    if interrupted:
        raise Exit(INTERRUPTED)
