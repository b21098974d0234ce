"""The loop for a program of a few kernels: propose a schedule, measure it, store it, learn."""

from fusetune.autotune.measuring.worker import Measurer
from fusetune.autotune.runs.run import (
    CONTEST_SECONDS,
    MOST_RECALLED,
    TRIAL_SECONDS,
    OnTrial,
    Outcome,
    Run,
)
from fusetune.autotune.search.space import Space
from fusetune.compiler.ir.program import Program
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.cost_models.protocol import CostModel
from fusetune.db.measurement import Measurement, Role
from fusetune.db.store import Store

USUAL_TRIALS = 64
_FINALISTS, _STARTING_WINNERS = 5, 3
_PERHAPS_THE_MACHINE = "crash", "timeout"


class WholeRun(Run):
    def __init__(self, worker: Measurer, store: Store, model: CostModel, seed: int | None) -> None:
        super().__init__(worker, store, model)
        program, target = self.program, self.target
        self.space = Space(
            self.estimator,
            lambda keys: store.measurements_of_kernels(keys, target, CODEGEN_VERSION),
            seed,
        )
        stored = store.measurements(program.hash, target, CODEGEN_VERSION, MOST_RECALLED)
        self.earlier = list(filter(self.workload.was_measured_in, stored))
        # What won on another CPU or under another version is a starting point, and no more.
        winners = store.in_role("winner", program.hash, limit=_STARTING_WINNERS)
        others = map(self.explicit, [Schedule(), *(each.schedule for each in winners)])
        self.starts = [self.model_choice, *others]
        # A search has nothing to vary unless one of them works, so they get another chance.
        self.recalled = [
            each
            for each in self.earlier
            if not (each.status in _PERHAPS_THE_MACHINE and each.schedule in self.starts)
        ]
        self.space.tell(self.recalled)

    def search(self, trials: int | None, seconds: float | None, on_trial: OnTrial) -> None:
        count = USUAL_TRIALS if trials is None else trials
        waiting = list(filter(self.space.claim, self.starts))
        width = self.worker.width

        def progress() -> float:
            share = 0 if seconds is None else self.spent / (seconds or 1e-9)
            return max(len(self.trials) / count if count else 1, share)

        def propose() -> None:
            while len(waiting) < width and (new := self.space.ask(progress())):
                waiting.append(new)

        while progress() < 1:
            propose()
            if not (batch := waiting[: min(width, count - len(self.trials))]):
                return
            del waiting[: len(batch)]
            for each in self.worker.measure_apart(batch, TRIAL_SECONDS, self.timeout, propose):
                self.trials.append(self.stored(self.program, each, "trial"))
                if len(self.trials) == 1:
                    self.learn_pace()
                on_trial(self.trials[-1])
            if leader := self.space.unconfirmed_leader():
                self.measure(leader, "repeat")

    def conclude(self, interrupted: bool) -> Outcome:
        holders = self.holders()
        broken = {each.schedule for each in self.recalled + self.trials if each.status != "ok"}
        # No past failure takes a title. It is tried alone, as a crash would end the whole contest.
        for each in broken.intersection(holders):
            if self.measure(each, "finalist").status == "ok":
                broken.remove(each)
        rivals = [self.model_choice, *holders, *self.space.finalists(_FINALISTS)]
        sound = (each for each in rivals if each not in broken)
        earlier = sum(each.role == "trial" for each in self.earlier)
        champion = next(iter(holders), None)
        return self.contest(sound, champion, CONTEST_SECONDS, earlier, interrupted)

    def stored(self, program: Program, measurement: Measurement, role: Role) -> Measurement:
        measurement = super().stored(program, measurement, role)
        self.space.tell([measurement])
        return measurement
