"""`fusetune tune`."""

import math
import os
import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.table import Column, Table
from rich.text import Text
from typer import Exit, Option

from fusetune.autotune.words import counted, duration, factor
from fusetune.cli import options
from fusetune.cli.output import INTERRUPTED, console, print_json
from fusetune.cli.tune_recording import tune_recording
from fusetune.compiler.errors import ArgumentError

if TYPE_CHECKING:
    from fusetune.autotune.reporting.costliest import KernelCost
    from fusetune.autotune.runs.run import Outcome

_MOST_KERNELS = 10


def tune(
    source: options.SourceName,
    args: options.Args = None,
    contract: options.Contract = False,
    trials: Annotated[
        int | None,
        Option(
            min=0,
            metavar="N",
            help="New schedules to measure: 64, or with layers or loops as fill --seconds.",
        ),
    ] = None,
    seconds: Annotated[
        float | None, Option(min=0, metavar="S", help="Start no trial after this long.")
    ] = None,
    seed: Annotated[
        int | None, Option(min=0, max=2**32 - 1, metavar="N", help="Seeds the search.")
    ] = None,
    db: options.Db = None,
    threads: options.Threads = None,
    cost_model: options.CostModelChoice = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Search for the fastest schedule. Run it again to go on from what is stored.

    SOURCE may also be the folder that FUSETUNE_RECORD has filled.
    """
    if os.path.isdir(folder := os.path.expanduser(source)):
        if args or contract:
            raise ArgumentError("a recorded run has its own arguments: drop --arg and --contract")
        tune_recording(
            Path(folder), trials, seconds, seed, db, threads, cost_model, scheduler, as_json
        )
        return
    start = time.monotonic()
    from fusetune.autotune.measuring.opening import open_machines
    from fusetune.autotune.reporting.costliest import costliest_kernels
    from fusetune.autotune.reporting.describing import describe, of_steps
    from fusetune.autotune.runs.whole import USUAL_TRIALS
    from fusetune.autotune.sources.arguments import load_workload
    from fusetune.autotune.tuner import run_tuning
    from fusetune.cli.progress import TrialProgress
    from fusetune.compiler.ir.work import is_network
    from fusetune.cost_models.plugins import load_cost_model
    from fusetune.db.store import Store

    model, workload = load_cost_model(cost_model), load_workload(source, args, contract=contract)
    program = workload.program
    if not (by_kernel := is_network(program) or program.has_flow):
        trials = USUAL_TRIALS if trials is None else trials
    elif seconds is not None:  # a model takes a while to load
        seconds = max(seconds - (time.monotonic() - start), 0)
    with open_machines(scheduler, seconds) as machines:
        target = machines.targets(threads)[0]
        with Store.open(db) as store, TrialProgress(program.name, trials, by_kernel) as progress:
            outcome = run_tuning(
                workload,
                store,
                target,
                model,
                trials=trials,
                seconds=seconds,
                seed=seed,
                machines=machines,
                on_trial=progress.advance,
            )
    times = _times(outcome, scheduler is None)
    costs = costliest_kernels(program, outcome.models, outcome.winner)
    has_table = by_kernel and not program.has_flow
    words = [_census(costs)] if has_table else describe(program, outcome.schedule, target)
    statuses = Counter[str](trial.status for trial in outcome.trials)
    if as_json:
        print_json({
            "name": program.name,
            "program": program.hash,
            "target": asdict(target),
            "seconds": {name.lower(): each for name, each in times.items()},
            "steps": workload.steps,
            "schedule": outcome.schedule.to_dict(),
            "description": words,
            "kernels": [each._asdict() for each in costs],
            "trials": len(outcome.trials),
            "statuses": statuses,
            "earlier_trials": outcome.earlier,
            "interrupted": outcome.interrupted,
            "db": str(store),
        })  # fmt: skip
    else:
        print(f"{program.name} on {target}{of_steps(outcome.winner)}")
        console().print(_table({n: t for n, t in times.items() if t or not by_kernel}))
        if has_table:
            console().print(_kernel_table(costs))
        print(*words, f"{_tally(outcome, statuses)} Stored in {store}.", sep="\n")
    if outcome.interrupted:
        raise Exit(INTERRUPTED)


def _times(outcome: "Outcome", is_local: bool) -> dict[str, float | None]:
    from fusetune.autotune.measuring.lock import machine_lock
    from fusetune.autotune.sources.arguments import numpy_seconds

    with machine_lock():
        own = numpy_seconds(outcome.workload) if is_local else None
    times = {
        "NumPy": own,
        "unfused": outcome.unfused_seconds,
        "default": outcome.models_seconds,
        "tuned": outcome.tuned_seconds,
    }
    return {name: each if each and math.isfinite(each) else None for name, each in times.items()}


def _table(times: dict[str, float | None]) -> Table:
    table = Table("", Column("time", justify="right"), Column("speed-up", justify="right"))
    baseline = next(filter(None, times.values()))
    for name, seconds in times.items():
        cells = (duration(seconds), factor(baseline / seconds)) if seconds else ("none", "")
        label = "model's default" if name == "default" else name
        table.add_row(label, *cells, style="bold" if name == "tuned" else None)
    return table


def _census(costs: list["KernelCost"]) -> str:
    kernels = counted(sum(each.runs for each in costs), "kernel")
    return f"The network has {kernels}, of which {len(costs)} are distinct."


def _kernel_table(costs: list["KernelCost"]) -> Table:
    figures = (
        Column(name, justify="right", no_wrap=True) for name in ("runs", "before", "after", "share")
    )
    table = Table(Column("costliest kernels", overflow="fold"), *figures, box=None)
    total = sum(each.after for each in costs)
    for _, layers, runs, before, after in costs[:_MOST_KERNELS]:
        times = duration(before) if before else "", duration(after)
        table.add_row(Text(layers), str(runs), *times, f"{after / total:.0%}")
    return table


def _tally(outcome: "Outcome", statuses: Counter[str]) -> str:
    failures = ", ".join(f"{n} {status}" for status, n in statuses.items() if status != "ok")
    return (
        f"{'Interrupted after' if outcome.interrupted else 'Ran'} "
        + counted(len(outcome.trials), "trial")
        + (f" ({failures})" if failures else "")
        + (f", going on from {outcome.earlier} earlier." if outcome.earlier else ".")
    )
