"""What all runs share: the store, the worker, and at the end a contest of the best."""

import statistics
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from fusetune.autotune.measuring.beside import time_beside
from fusetune.autotune.measuring.worker import Measurer
from fusetune.autotune.ratios import Ratio
from fusetune.autotune.workload import Workload
from fusetune.compiler import pipeline
from fusetune.compiler.errors import FusetuneError
from fusetune.compiler.ir.program import Program
from fusetune.compiler.schedule import UNFUSED, Schedule
from fusetune.compiler.target import Target
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.cost_models.choice import Estimator, choose_schedule
from fusetune.cost_models.protocol import CostModel
from fusetune.db.measurement import Measurement, Role
from fusetune.db.store import Store

_MOST_WINNERS = 50
# A run goes on from the newest measurements alone, as Optuna slows down with each that it is told.
MOST_RECALLED = 500
TRIAL_SECONDS, CONTEST_SECONDS = 0.05, 0.8
_BESIDE_SECONDS, _BESIDE_CALLS = 0.15, 20
_CLEAR_WIN = 0.98  # of the holder's time, in most rounds
_FIRST_TIMEOUT, _LEAST_TIMEOUT, _PATIENCE = 600.0, 10.0, 10  # seconds; seconds; × the first trial

OnTrial = Callable[[Measurement], None]


@dataclass(frozen=True)
class Outcome:
    workload: Workload
    winner: Measurement
    models: Measurement | None  # of the model's choice, in the contest
    unfused_seconds: float | None  # None where that schedule failed
    former_seconds: float | None  # of the stored winner, or else the model's choice
    tuned_seconds: float
    trials: list[Measurement]
    earlier: int  # stored trials that the run went on from
    interrupted: bool

    @property
    def schedule(self) -> Schedule:
        return self.winner.schedule

    @property
    def models_seconds(self) -> float | None:
        return self.models.seconds if self.models else None


class Run(ABC):
    def __init__(self, worker: Measurer, store: Store, model: CostModel) -> None:
        self.worker, self.store, self.workload = worker, store, worker.workload
        self.program, self.target = worker.workload.program, worker.target
        self.name, self.start = uuid.uuid4().hex[:12], time.monotonic()
        self.timeout = _FIRST_TIMEOUT
        self.estimator = Estimator(self.program, self.target, model)
        self.model_choice = choose_schedule(self.estimator)
        self.trials: list[Measurement] = []

    @abstractmethod
    def search(self, trials: int | None, seconds: float | None, on_trial: OnTrial) -> None:
        """With no count of trials, it chooses one."""

    @abstractmethod
    def conclude(self, interrupted: bool) -> Outcome: ...

    @property
    def spent(self) -> float:
        return time.monotonic() - self.start

    def learn_pace(self) -> None:
        """After the first measurement, which shows how long one may take."""
        self.timeout = max(_PATIENCE * self.spent, _LEAST_TIMEOUT)

    def holders(self) -> list[Schedule]:
        """The stored winners. Look them up late, since another run may end meanwhile."""
        best = self.store.best(self.program.hash, self.target, CODEGEN_VERSION)
        stored = stored_winner(self.store, self.workload, self.target), best
        return [each.schedule for each in stored if each and each.role == "winner"]

    def explicit(self, schedule: Schedule) -> Schedule:
        return pipeline.plan(self.program, schedule, self.target).explicit(schedule)

    def measure(self, schedule: Schedule, role: Role) -> Measurement:
        (measurement,) = self.worker.measure([schedule], TRIAL_SECONDS, self.timeout)
        return self.stored(self.program, measurement, role)

    def stored(self, program: Program, measurement: Measurement, role: Role) -> Measurement:
        measurement = replace(measurement, role=role, run=self.name)
        self.store.add(program, measurement)
        return measurement

    def contest(
        self,
        rivals: Iterable[Schedule],
        champion: Schedule | None,
        seconds: float,
        earlier: int,
        interrupted: bool,
    ) -> Outcome:
        """The model's choice is the first of the rivals, unless it is known to fail."""
        sound, champion = (
            [*dict.fromkeys(rivals)] or [self.model_choice],
            champion or self.model_choice,
        )
        contest = self.worker.measure(sound, seconds, self.timeout * len(sound))
        winner = winner_of(contest, champion)

        def role(each: Measurement) -> Role:
            is_model_choice = each.schedule == self.model_choice  # stored as `default`
            return "winner" if each is winner else "default" if is_model_choice else "finalist"

        in_order = sorted(contest, key=lambda each: each is winner)
        self.store.add(self.program, *(replace(e, role=role(e), run=self.name) for e in in_order))
        if winner is None or winner.seconds is None:
            raise FusetuneError(f"no schedule of {self.program.name} works: {contest[0].message}")
        found, over_unfused = {each.schedule: each for each in contest}, self._over_unfused(winner)
        return Outcome(
            self.workload,
            winner,
            found.get(self.model_choice),
            over_unfused and over_unfused.value * winner.seconds,
            found[champion].seconds if champion in found else None,
            winner.seconds,
            self.trials,
            earlier,
            interrupted,
        )

    def _over_unfused(self, winner: Measurement) -> Ratio | None:
        """It is too slow for the contest. The report takes its ratios from this timing too."""
        others = {"unfused": self.explicit(UNFUSED), "default": self.explicit(Schedule())}
        seconds = max(_BESIDE_SECONDS, _BESIDE_CALLS * (winner.seconds or 0))
        found = time_beside(self.worker, winner.schedule, others, seconds, self.timeout)
        checks = (
            [found.winner, found.others["default"]] if len(found.speedups) == len(others) else []
        )
        rows = [
            *(replace(n, role="check") for n in checks),
            replace(found.others["unfused"], role="unfused"),
        ]
        self.store.add(self.program, *(replace(each, run=self.name) for each in rows))
        return found.speedups.get("unfused")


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
