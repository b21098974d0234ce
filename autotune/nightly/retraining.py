"""A night's learning: random programs to learn from, and a new model if it is clearly better."""

from functools import partial

from fusetune.autotune.learning.collecting import collect, missing_programs
from fusetune.autotune.learning.promotion import LEAST_PROGRAMS, TooLittleDataError, challenge
from fusetune.autotune.nightly.budget import COLLECTING, TRAINING
from fusetune.autotune.nightly.clock import left_until, run_until
from fusetune.autotune.nightly.job import Context
from fusetune.autotune.nightly.models import Models
from fusetune.autotune.nightly.suite import Suite
from fusetune.autotune.reporting.summary import ModelChange
from fusetune.autotune.words import counted
from fusetune.compiler.target import Target

_SEED = 1000  # of the random programs; the built-in model knows those of seed 0
_LEAST_SECONDS = 12  # with less, collecting or training would not finish
_TRAINED_PER_SECOND = 40  # measurements
_SECONDS_PER_PROGRAM = 8  # to collect


class Retraining:
    def __init__(self, suite: Suite, target: Target, context: Context, models: Models) -> None:
        """Sets aside only the time that can be used."""
        self.target, self.context, self.models = target, context, models
        settings, store = suite.settings, context.store
        self._wanted, self._why_not = settings.random_programs, ""
        missing = len(missing_programs(store, target, self._wanted, _SEED))
        collecting, training = COLLECTING.of(settings.budget), TRAINING.of(settings.budget)
        programs = max(len(store.programs()), len(suite.entries))
        programs += min(missing, int(collecting / _SECONDS_PER_PROGRAM))
        self._collecting = self._training = 0.0
        if not settings.train:
            self._why_not = "the suite has train = false"
        elif training < _LEAST_SECONDS:
            self._why_not = f"it takes a budget of {_LEAST_SECONDS / TRAINING.share:.0f} s"
        elif programs < LEAST_PROGRAMS:
            self._why_not = f"it takes {LEAST_PROGRAMS} programs, and the night began with fewer"
            self._collecting = (collecting + training) * bool(missing)
        else:
            self._collecting = collecting * (missing > 0 and collecting >= _LEAST_SECONDS)
            self._training = training

    @property
    def seconds(self) -> float:
        return self._collecting + self._training

    def run(self, programs: list[str], deadline: float) -> ModelChange:
        """`programs` are the suite's, which are learned from first."""
        if self._collecting:
            self._collect(deadline - self._training)
        return (
            self._train(programs, deadline)
            if self._training
            else ModelChange(message=self._why_not)
        )

    def _collect(self, deadline: float) -> None:
        context, count = self.context, 0
        programs = collect(
            context.store, self.target, self._wanted, seed=_SEED, machines=context.machines
        )
        while run_until(deadline, lambda: next(programs, None)):
            count += 1
        context.log(f"measured {counted(count, 'random program')} to learn from")

    def _train(self, programs: list[str], deadline: float) -> ModelChange:
        most = int(min(left_until(deadline), TRAINING.most_seconds) * _TRAINED_PER_SECOND)
        where = self.context.store, self.target
        try:
            found = run_until(
                deadline, partial(challenge, *where, self.context.model, programs, most)
            )
        except TooLittleDataError as error:
            return ModelChange(message=str(error))
        if found is None:
            return ModelChange(message="the budget ended first")
        if found.is_better:
            self.models.promote(found.model)
            self.models.publish()
        return ModelChange(
            outcome="promoted" if found.is_better else "rejected",
            message=str(found),
            held_out_programs=len(found.held_out),
            scores={"current": found.current, "new": found.new},
        )
