"""The tuning loop: propose, measure, store, learn; and at the end, a contest of the best."""

import os
import statistics
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from fusetune.autotune.compiling import ModelChoice
from fusetune.autotune.measuring.machines import THIS_MACHINE, Machines
from fusetune.autotune.measuring.opening import open_machines
from fusetune.autotune.measuring.worker import Measurer
from fusetune.autotune.search.space import Space
from fusetune.autotune.workload import Source, Workload
from fusetune.compiler import pipeline
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.errors import ArgumentError, FusetuneError
from fusetune.compiler.runtime.kernel import Kernel
from fusetune.compiler.schedule import UNFUSED, Schedule
from fusetune.compiler.target import Target
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.cost_models.choice import Estimator, choose_fusion, choose_knobs
from fusetune.cost_models.plugins import load_cost_model
from fusetune.cost_models.protocol import CostModel
from fusetune.db.measurement import Measurement, Role
from fusetune.db.store import Store

_FINALISTS, _STARTING_WINNERS = 5, 3
# A run goes on from the newest measurements alone, as Optuna slows down with each that it is told.
_MOST_RECALLED, _MOST_WINNERS = 500, 50
_TRIAL_SECONDS, _CONTEST_SECONDS = 0.05, 0.8
_CLEAR_WIN = 0.98  # of the holder's time, in most rounds
_FIRST_TIMEOUT, _LEAST_TIMEOUT, _PATIENCE = 600.0, 10.0, 10  # seconds; seconds; × the first trial
_PERHAPS_THE_MACHINE = "crash", "timeout"


@dataclass(frozen=True)
class Outcome:
    workload: Workload
    winner: Measurement
    unfused_seconds: float | None  # None where that schedule failed
    models_seconds: float | None  # of the model's choice
    former_seconds: float | None  # of the stored winner, or else the model's choice
    tuned_seconds: float
    trials: list[Measurement]
    earlier: int  # stored trials that the run went on from
    interrupted: bool

    @property
    def schedule(self) -> Schedule:
        return self.winner.schedule


def tune(
    source: Source,
    *example_args: Any,
    trials: int = 64,
    seconds: float | None = None,
    db: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    threads: int | None = None,
    cost_model: ModelChoice = None,
    scheduler: str | None = None,
    contract: bool = False,
) -> Kernel:
    """Measure up to `trials` new schedules, for up to `seconds`, and compile the best one.

    Every measurement is stored in `db`, and a later call goes on from there. With the address of
    a Dask `scheduler`, those of its workers that have this machine's kind of CPU do the measuring.
    """
    workload, target = Workload.of(source, *example_args, contract=contract), host_target(threads)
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
    machines: Machines = THIS_MACHINE,
    on_trial: Callable[[Measurement], None] = lambda _: None,
) -> Outcome:
    """An interrupt ends the search, and a second one the contest."""
    if trials < 0 or not (seconds is None or seconds >= 0):
        raise ArgumentError("trials and seconds must not be negative")
    with machines.worker(workload, target) as worker:
        run = _Run(worker, store, model, seed)
        try:
            run.search(trials, seconds, on_trial)
            return run.conclude(interrupted=False)
        except KeyboardInterrupt:
            with suppress(BaseException):  # whatever else happens, the interrupt must not be lost
                return run.conclude(interrupted=True)
            raise


class _Run:
    def __init__(self, worker: Measurer, store: Store, model: CostModel, seed: int | None) -> None:
        self.worker, self.store, self.workload = worker, store, worker.workload
        self.program, self.target = program, target = worker.workload.program, worker.target
        self.name, self.start = uuid.uuid4().hex[:12], time.monotonic()
        self.timeout = _FIRST_TIMEOUT
        estimator = Estimator(program, target, model)
        self.model_choice = choose_knobs(estimator, *choose_fusion(estimator))
        self.space = Space(
            estimator,
            lambda keys: store.measurements_of_kernels(keys, target, CODEGEN_VERSION),
            seed,
        )
        stored = store.measurements(program.hash, target, CODEGEN_VERSION, _MOST_RECALLED)
        self.earlier = list(filter(self.workload.was_measured_in, stored))
        # What won on another CPU or under another version is a starting point, and no more.
        winners = store.in_role("winner", program.hash, limit=_STARTING_WINNERS)
        others = map(self._explicit, [Schedule(), *(each.schedule for each in winners)])
        self.starts = [self.model_choice, *others]
        # A search has nothing to vary unless one of them works, so they get another chance.
        self.recalled = [
            each
            for each in self.earlier
            if not (each.status in _PERHAPS_THE_MACHINE and each.schedule in self.starts)
        ]
        self.space.tell(self.recalled)
        self.trials: list[Measurement] = []

    def search(
        self, trials: int, seconds: float | None, on_trial: Callable[[Measurement], None]
    ) -> None:
        waiting = list(filter(self.space.claim, self.starts))
        width = self.worker.width

        def progress() -> float:
            spent = time.monotonic() - self.start
            share = 0 if seconds is None else spent / (seconds or 1e-9)
            return max(len(self.trials) / trials if trials else 1, share)

        def propose() -> None:
            while len(waiting) < width and (new := self.space.ask(progress())):
                waiting.append(new)

        while progress() < 1:
            propose()
            if not (batch := waiting[: min(width, trials - len(self.trials))]):
                return
            del waiting[: len(batch)]
            for each in self.worker.measure_apart(batch, _TRIAL_SECONDS, self.timeout, propose):
                self.trials.append(self._learn(each, "trial"))
                if len(self.trials) == 1:
                    self.timeout = max(_PATIENCE * (time.monotonic() - self.start), _LEAST_TIMEOUT)
                on_trial(self.trials[-1])
            if leader := self.space.unconfirmed_leader():
                self._measure(leader, "repeat")

    def conclude(self, interrupted: bool) -> Outcome:
        unfused = self._measure(self._explicit(UNFUSED), "unfused")
        # Looked up only now, since another run may have ended meanwhile.
        best = self.store.best(self.program.hash, self.target, CODEGEN_VERSION)
        stored = stored_winner(self.store, self.workload, self.target), best
        holders = [each.schedule for each in stored if each and each.role == "winner"]
        champion = holders[0] if holders else self.model_choice
        broken = {each.schedule for each in self.recalled + self.trials if each.status != "ok"}
        # No past failure takes a title. It is tried alone, as a crash would end the whole contest.
        for each in broken.intersection(holders):
            if self._measure(each, "finalist").status == "ok":
                broken.remove(each)
        rivals = dict.fromkeys([self.model_choice, *holders, *self.space.finalists(_FINALISTS)])
        sound = [each for each in rivals if each not in broken] or [self.model_choice]
        contest = self.worker.measure(sound, _CONTEST_SECONDS, self.timeout * len(sound))
        winner = winner_of(contest, champion)

        def role(each: Measurement) -> Role:
            is_model_choice = each.schedule == self.model_choice  # stored as `default`
            return "winner" if each is winner else "default" if is_model_choice else "finalist"

        in_order = sorted(contest, key=lambda each: each is winner)
        self.store.add(self.program, *(replace(e, role=role(e), run=self.name) for e in in_order))
        if winner is None or winner.seconds is None:
            raise FusetuneError(f"no schedule of {self.program.name} works: {contest[0].message}")
        times = {each.schedule: each.seconds for each in contest}
        return Outcome(
            self.workload,
            winner,
            unfused.share and winner.reference and unfused.share * winner.reference,
            times.get(self.model_choice),
            times.get(champion),
            winner.seconds,
            self.trials,
            sum(each.role == "trial" for each in self.earlier),
            interrupted,
        )

    def _explicit(self, schedule: Schedule) -> Schedule:
        return pipeline.plan(self.program, schedule, self.target).explicit(schedule)

    def _measure(self, schedule: Schedule, role: Role) -> Measurement:
        return self._learn(self.worker.measure([schedule], _TRIAL_SECONDS, self.timeout)[0], role)

    def _learn(self, measurement: Measurement, role: Role) -> Measurement:
        measurement = replace(measurement, role=role, run=self.name)
        self.store.add(self.program, measurement)
        self.space.tell([measurement])
        return measurement


def stored_winner(store: Store, workload: Workload, target: Target) -> Measurement | None:
    """This version's best, or the newest for these example sizes if that is for others."""
    where = workload.program.hash, target, CODEGEN_VERSION
    best = store.best(*where)
    if not best or (best.role, best.codegen_version) != ("winner", CODEGEN_VERSION):
        return None
    winners = [best, *store.in_role("winner", *where, _MOST_WINNERS)]
    return next(filter(workload.was_measured_in, winners), None)


def winner_of(contest: list[Measurement], champion: Schedule | None = None) -> Measurement | None:
    """The fastest, but the holder of the title unless that is clearly beaten.

    The holder is the model's choice, which comes first, or the `champion` if that is faster at all.
    """
    working = [each for each in contest if each.status == "ok"]
    holders = [each for each in working if each is contest[0] or each.schedule == champion]

    def fastest(measurements: list[Measurement]) -> Measurement | None:
        return min(measurements, key=lambda each: each.seconds or 0, default=None)

    def clearly_beats(rival: Measurement, holder: Measurement) -> bool:
        pairs = zip(rival.timings, holder.timings, strict=True)
        rounds = ([a / b for a, b in zip(r.samples, h.samples, strict=False)] for r, h in pairs)
        return statistics.geometric_mean(map(statistics.median, rounds)) < _CLEAR_WIN

    if holder := fastest(holders):
        working = [holder, *(each for each in working if clearly_beats(each, holder))]
    return fastest(working)
