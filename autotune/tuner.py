"""`fusetune.tune`, and the run that a program gets."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fusetune.autotune.compiling import ModelChoice
from fusetune.autotune.measuring.machines import THIS_MACHINE, Machines
from fusetune.autotune.measuring.opening import open_machines
from fusetune.autotune.runs.by_kernel import KernelRun
from fusetune.autotune.runs.in_loops import LoopRun
from fusetune.autotune.runs.run import Outcome
from fusetune.autotune.runs.whole import WholeRun
from fusetune.autotune.workload import Source, Workload, require_weights
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.errors import ArgumentError
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.work import is_network
from fusetune.compiler.runtime.kernel import Kernel
from fusetune.compiler.runtime.origin import TUNED
from fusetune.compiler.target import Target
from fusetune.cost_models.plugins import load_cost_model
from fusetune.cost_models.protocol import CostModel
from fusetune.db.interrupts import release_locks
from fusetune.db.measurement import Measurement
from fusetune.db.store import Store


def tune(
    source: Source,
    *example_args: Any,
    trials: int | None = None,
    seconds: float | None = None,
    db: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    threads: int | None = None,
    cost_model: ModelChoice = None,
    scheduler: str | None = None,
    contract: bool = False,
) -> Kernel:
    """Measure up to `trials` new schedules, for up to `seconds`, and compile the best one.

    `trials` is 64 unless it is given. A network's are candidates for one kernel each, and fill
    the `seconds`. Every measurement is stored in `db`, and a later call goes on from there. With
    the address of a Dask `scheduler`, its workers that have this kind of CPU do the measuring.
    """
    workload, target = Workload.of(source, *example_args, contract=contract), host_target(threads)
    require_weights(workload.program)
    model = load_cost_model(cost_model)
    with Store.open(db) as store, open_machines(scheduler, seconds) as machines:
        outcome = run_tuning(
            workload,
            store,
            target,
            model,
            trials=trials,
            seconds=seconds,
            seed=seed,
            machines=machines,
        )
    if outcome.interrupted:
        raise KeyboardInterrupt
    return Kernel(workload.program, outcome.schedule, target, origin=TUNED)


def run_tuning(
    workload: Workload,
    store: Store,
    target: Target,
    model: CostModel,
    *,
    trials: int | None = None,
    seconds: float | None = None,
    seed: int | None = None,
    machines: Machines = THIS_MACHINE,
    on_trial: Callable[[Measurement], None] = lambda _: None,
) -> Outcome:
    """An interrupt ends the search, and a second one the contest."""
    if (trials or 0) < 0 or not (seconds is None or seconds >= 0):
        raise ArgumentError("trials and seconds must not be negative")
    with machines.worker(workload, target) as worker:
        run = _kind_of_run(workload.program)(worker, store, model, seed)
        try:
            run.search(trials, seconds, on_trial)
            return run.conclude(interrupted=False)
        except KeyboardInterrupt as interrupt:
            release_locks(interrupt)
            with suppress(BaseException):  # whatever else happens, the interrupt must not be lost
                return run.conclude(interrupted=True)
            raise


def _kind_of_run(program: Program) -> type[KernelRun | WholeRun]:
    return LoopRun if program.has_flow else KernelRun if is_network(program) else WholeRun
