"""The tuning loop: propose, measure, store, learn; and at the end, a contest of the best."""

import os
import statistics
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from fusetune.autotune.compiling import ModelChoice
from fusetune.autotune.space import Space
from fusetune.autotune.worker import Worker
from fusetune.autotune.workload import Source, Workload
from fusetune.compiler import pipeline
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.errors import ArgumentError, FusetuneError
from fusetune.compiler.kernel import Kernel
from fusetune.compiler.measurement import Measurement, Role
from fusetune.compiler.pipeline import CODEGEN_VERSION
from fusetune.compiler.schedule import UNFUSED, Schedule
from fusetune.compiler.target import Target
from fusetune.cost_models.choice import Estimator, choose_fusion, choose_knobs
from fusetune.cost_models.plugins import load_cost_model
from fusetune.cost_models.protocol import CostModel
from fusetune.db.store import Store

_FINALISTS = 5
_TRIAL_SECONDS, _CONTEST_SECONDS = 0.05, 0.8
_CLEAR_WIN = 0.98  # of the default's time, in most rounds
_FIRST_TIMEOUT, _LEAST_TIMEOUT, _PATIENCE = 600.0, 10.0, 10  # seconds; seconds; × the first trial


@dataclass(frozen=True)
class Outcome:
    workload: Workload
    schedule: Schedule
    unfused_seconds: float | None  # None where that schedule failed
    default_seconds: float | None
    tuned_seconds: float
    trials: list[Measurement]
    earlier: int  # stored trials that the run went on from
    interrupted: bool

    @cached_property
    def numpy_seconds(self) -> float | None:
        return self.workload.numpy_seconds()


def tune(
    source: Source,
    *example_args: Any,
    trials: int = 64,
    seconds: float | None = None,
    db: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    threads: int | None = None,
    cost_model: ModelChoice = None,
) -> Kernel:
    """Measure up to `trials` new schedules, for up to `seconds`, and compile the best one.

    Every measurement is stored in `db`, and a later call goes on from there.
    """
    workload, target = Workload.of(source, *example_args), host_target(threads)
    model = load_cost_model(cost_model)
    with Store.open(db) as store:
        outcome = run_tuning(
            workload, store, target, model, trials=trials, seconds=seconds, seed=seed
        )
    if outcome.interrupted:
        raise KeyboardInterrupt
    return Kernel(workload.program, outcome.schedule, target)


def run_tuning(
    workload: Workload,
    store: Store,
    target: Target,
    model: CostModel,
    *,
    trials: int = 64,
    seconds: float | None = None,
    seed: int | None = None,
    on_trial: Callable[[Measurement], None] = lambda _: None,
) -> Outcome:
    if trials < 0 or not (seconds is None or seconds >= 0):
        raise ArgumentError("trials and seconds must not be negative")
    program, run, start = workload.program, uuid.uuid4().hex[:12], time.monotonic()
    estimator = Estimator(program, target, model)
    default = choose_knobs(estimator, *choose_fusion(estimator))
    space = Space(
        estimator,
        lambda keys: store.measurements_of_kernels(keys, target, CODEGEN_VERSION),
        seed,
    )
    earlier = list(
        filter(workload.was_measured_in, store.measurements(program.hash, target, CODEGEN_VERSION))
    )
    space.tell(earlier)
    plain = pipeline.plan(program, Schedule(), target).explicit(Schedule())
    waiting = [each for each in (default, plain) if space.claim(each)]
    measured: list[Measurement] = []
    timeout, interrupted = _FIRST_TIMEOUT, False

    def record(measurement: Measurement, role: Role) -> Measurement:
        measurement = replace(measurement, role=role, run=run)
        store.add(program, measurement)
        return measurement

    def measure(
        schedule: Schedule, role: Role, meanwhile: Callable[[], None] = lambda: None
    ) -> Measurement:
        (measurement,) = worker.measure([schedule], _TRIAL_SECONDS, timeout, meanwhile)
        space.tell([measurement])
        return record(measurement, role)

    def progress() -> float:
        spent = (time.monotonic() - start) / (seconds or 1e-9) if seconds is not None else 0
        return max(len(measured) / trials if trials else 1, spent)

    def look_ahead() -> None:
        if not waiting and measured and (schedule := space.ask(progress())):
            waiting.append(schedule)

    with Worker(program, target, workload.examples) as worker:
        try:
            while progress() < 1:
                if not (schedule := waiting.pop(0) if waiting else space.ask(progress())):
                    break
                measured.append(measure(schedule, "trial", look_ahead))
                if len(measured) == 1:
                    timeout = max(_PATIENCE * (time.monotonic() - start), _LEAST_TIMEOUT)
                on_trial(measured[-1])
                if leader := space.unconfirmed_leader():
                    measure(leader, "repeat")
        except KeyboardInterrupt:
            interrupted = True

        unfused = pipeline.plan(program, UNFUSED, target).explicit(UNFUSED)
        baseline = measure(unfused, "unfused")
        champions = [each.schedule for each in earlier if each.role == "winner"][-1:]
        broken = {each.schedule for each in earlier + measured if each.status != "ok"}
        rivals = dict.fromkeys([default, *champions, *space.finalists(_FINALISTS)])
        sound = [each for each in rivals if each not in broken] or [default]
        contest = worker.measure(sound, _CONTEST_SECONDS, timeout * len(sound))

    winner = winner_of(contest)
    for each in sorted(contest, key=lambda each: each is winner):
        loser: Role = "default" if each.schedule == default else "finalist"
        record(each, "winner" if each is winner else loser)
    if winner is None or winner.seconds is None:
        raise FusetuneError(f"no schedule of {program.name} works: {contest[0].message}")
    drift = (winner.reference or 1) / (baseline.reference or 1)
    return Outcome(
        workload,
        winner.schedule,
        baseline.seconds and baseline.seconds * drift,
        contest[0].seconds if contest[0].schedule == default else None,
        winner.seconds,
        measured,
        sum(each.role == "trial" for each in earlier),
        interrupted,
    )


def winner_of(contest: list[Measurement]) -> Measurement | None:
    """The fastest, but the default, which comes first, unless it is clearly beaten."""
    default = contest[0]

    def ratio(rival: Measurement) -> float:
        pairs = zip(rival.timings, default.timings, strict=True)
        rounds = ([a / b for a, b in zip(r.samples, d.samples, strict=False)] for r, d in pairs)
        return statistics.geometric_mean(map(statistics.median, rounds))

    working = [each for each in contest if each.status == "ok"]
    if default.status == "ok":
        limit = default.seconds or 0
        working = [r for r in working if ratio(r) < _CLEAR_WIN and (r.seconds or 0) < limit] or [
            default
        ]
    return min(working, key=lambda each: each.seconds or 0, default=None)
