"""The steps of a night, and how they share its budget.

load each workload, and time its stored winner again
tune in slices, each for the workload that promises most
hold each winner to its baseline
measure random programs, train a model, and promote it if it is no worse
write the plugins, the summary and the report
"""

import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from typing import Literal

from fusetune.autotune.learning.collecting import collect, missing_programs
from fusetune.autotune.learning.promotion import LEAST_PROGRAMS, TooLittleDataError, challenge
from fusetune.autotune.measuring.lock import check_lock
from fusetune.autotune.measuring.machines import THIS_MACHINE, ClusterError, open_machines
from fusetune.autotune.nightly.clock import left_until, run_until
from fusetune.autotune.nightly.job import Context, Job
from fusetune.autotune.nightly.junit import junit
from fusetune.autotune.nightly.loading import Shelf, load_entry
from fusetune.autotune.nightly.models import Models
from fusetune.autotune.nightly.report.page import render_report
from fusetune.autotune.nightly.suite import ConfigurationError, Suite
from fusetune.autotune.nightly.summary import ModelChange, Night, last_results
from fusetune.autotune.words import counted
from fusetune.compiler.errors import FusetuneError
from fusetune.compiler.files import write_text
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.db.store import Store, StoreError

_RANDOM_SEED = 1000  # of the programs; the built-in model knows those of seed 0
# Shares of the budget, and the most seconds.
_OUTPUTS, _COLLECTING, _TRAINING = (0.05, 30), (0.1, 1800), (0.15, 600)
_LEAST_LEARNING_SECONDS = 12  # with less, collecting or training would not finish
_TRAINED_PER_SECOND = 40  # measurements
_PATIENCE, _LEAST_PATIENCE = (0.1, 600), 10  # with one step of one workload
_ALARMS: tuple[Literal["regression", "failed"], ...] = "regression", "failed"
_SHORTEST_SLICE, _EXIT_SECONDS = 1.0, 1.0


def run_night(suite: Suite, start: float, log: Callable[[str], None], accept: bool) -> Night:
    """`start` is on the monotonic clock. With `accept`, tonight's times become the baselines."""
    settings = suite.settings
    patience = max(_seconds(_PATIENCE, settings.budget), min(settings.budget / 2, _LEAST_PATIENCE))
    with ExitStack() as stack:
        try:
            check_lock()
            store = stack.enter_context(Store.open(suite.db))
            machines = stack.enter_context(open_machines(settings.scheduler))
            suite.out.mkdir(parents=True, exist_ok=True)
            (models := Models(suite.out)).publish()
            shelf = Shelf(stack.enter_context(tempfile.TemporaryFile(dir=suite.out)))
            context = Context(
                store, machines, models.current(), shelf, settings.threshold, patience, log
            )
            shift = _Shift(suite, context, models, start, accept)
        except (FusetuneError, OSError) as error:
            raise ConfigurationError(str(error)) from None
        return shift.run()


class _Shift:
    def __init__(
        self, suite: Suite, context: Context, models: Models, start: float, accept: bool
    ) -> None:
        self.suite, self.context, self.models, self.start = suite, context, models, start
        self.store, self.log, self.budget = context.store, context.log, suite.settings.budget
        targets = {n: context.machines.targets(n) for n in {e.threads for e in suite.entries}}
        earlier = last_results(self.store, suite.name, {t for own in targets.values() for t in own})
        for each in earlier.values() if accept else ():
            each.baseline = None
        self.jobs = [
            Job(entry, target, earlier.get((entry.name, target)), context)
            for entry in suite.entries
            for target in targets[entry.threads]
        ]
        self.target = Counter(job.target for job in self.jobs).most_common(1)[0][0]
        self.night = Night(
            suite=suite.name,
            file=str(suite.path),
            started=datetime.now(UTC),
            budget=self.budget,
            codegen_version=CODEGEN_VERSION,
            workloads=[job.result for job in self.jobs],
        )

    def run(self) -> Night:
        night, end = self.night, self.start + self.budget - _EXIT_SECONDS
        learning_end = end - _seconds(_OUTPUTS, self.budget)
        collecting, training = self._learning_seconds()
        judging_end = learning_end - collecting - training
        self.log(f"{counted(len(self.jobs), 'workload')}, {self.budget:.0f} s, into {self.store}")
        try:
            self._load(judging_end)
            self._tune(judging_end)
            # A verdict matters more than a model, so it may take the model's time.
            for job in sorted(self.jobs, key=lambda job: not job.is_suspect):
                _attempt(job.judge, [job], learning_end)
            if collecting:
                self._collect(learning_end - training)
            night.model = self._train(learning_end) if training else night.model
            self.log(f"model: {night.model.outcome}: {night.model.message}")
            statuses = {each.status for each in night.workloads}
            if statuses == {"skipped"}:
                raise FusetuneError("the budget ended before any workload was done")
            night.status = next((each for each in _ALARMS if each in statuses), "ok")
        except KeyboardInterrupt:
            night.status = "interrupted"
        except Exception as error:  # in the morning, there has to be a summary
            night.status, night.message = "error", _cause(error)
        self._write(end)
        return night

    def _learning_seconds(self) -> tuple[float, float]:
        """What is set aside for random programs, and for training."""
        settings, change = self.suite.settings, self.night.model
        collecting, training = (_seconds(each, self.budget) for each in (_COLLECTING, _TRAINING))
        missing = missing_programs(self.store, self.target, settings.random_programs, _RANDOM_SEED)
        collecting *= bool(missing) and collecting >= _LEAST_LEARNING_SECONDS
        if not settings.train:
            change.message = "the suite has train = false"
        elif training < _LEAST_LEARNING_SECONDS:
            change.message = f"it takes a budget of {_LEAST_LEARNING_SECONDS / _TRAINING[0]:.0f} s"
        elif max(len(self.store.programs()), len(self.jobs)) < LEAST_PROGRAMS:
            change.message = f"it takes {LEAST_PROGRAMS} programs, which later nights may have"
            return (collecting + training) * bool(missing), 0
        else:
            return collecting, training
        return 0, 0

    def _load(self, deadline: float) -> None:
        """Those that the last night had no time for come first. Some time is left to tune."""
        last_start = deadline - left_until(deadline) / 3
        by_entry: dict[str, list[Job]] = {}
        for job in sorted(self.jobs, key=lambda job: not job.was_skipped):
            by_entry.setdefault(job.entry.name, []).append(job)

        def start(jobs: list[Job]) -> None:
            workload, seconds = load_entry(
                jobs[0].entry, self.suite.path.parent, self.context.patience
            )
            self.context.shelf[jobs[0].entry.name] = workload
            for job in jobs:
                job.start(seconds if self.context.machines is THIS_MACHINE else None)

        for jobs in by_entry.values():
            if left_until(last_start) > 0:
                _attempt(partial(start, jobs), jobs, deadline)

    def _tune(self, judging_end: float) -> None:
        judged = {job for job in self.jobs if job.is_suspect and job.can_tune}

        def tuning_end(*more: Job) -> float:
            return judging_end - sum(job.judging_seconds for job in judged.union(more))

        # Those without a schedule share the time at first, so that a slow one starves no other.
        new = [job for job in self.jobs if job.can_tune and job.schedule is None]
        new.sort(key=lambda job: job.expected_gain)
        while new:
            fair, job = left_until(tuning_end(*new)) / len(new), new.pop()
            seconds = max(fair - job.closing_seconds, _SHORTEST_SLICE)
            patience = time.monotonic() + 2 * (seconds + job.closing_seconds)
            _attempt(partial(job.tune, seconds), [job], min(patience, tuning_end()))
            judged.add(job)
        while willing := [job for job in self.jobs if job.can_tune]:
            job = max(willing, key=lambda job: job.expected_gain)
            seconds = left_until(tuning_end(job)) - job.closing_seconds
            job.can_tune = False  # unless the slice ends well
            if seconds >= _SHORTEST_SLICE:
                _attempt(partial(job.tune, seconds), [job], tuning_end(job))
                judged.add(job)

    def _collect(self, deadline: float) -> None:
        wanted, count = self.suite.settings.random_programs, 0
        programs = collect(
            self.store, self.target, wanted, seed=_RANDOM_SEED, machines=self.context.machines
        )
        while run_until(deadline, lambda: next(programs, None)):
            count += 1
        self.log(f"measured {counted(count, 'random program')} to learn from")

    def _train(self, deadline: float) -> ModelChange:
        own = [job.result.program for job in self.jobs if job.result.program]
        most = int(min(left_until(deadline), _TRAINING[1]) * _TRAINED_PER_SECOND)
        try:
            found = run_until(
                deadline,
                partial(challenge, self.store, self.target, self.models.current(), own, most),
            )
        except TooLittleDataError as error:
            return ModelChange(message=str(error))
        if found is None:
            return ModelChange(message="the budget ended first")
        if found.is_no_worse:
            self.models.promote(found.model)
            self.models.publish()
        return ModelChange(
            outcome="promoted" if found.is_no_worse else "rejected",
            message=(
                f"on {len(found.held_out)} held-out programs, top-1 {found.new.top_1:.3f} against "
                f"{found.current.top_1:.3f}, and Kendall τ {found.new.kendall_tau:.3f} against "
                f"{found.current.kendall_tau:.3f}"
                + f"; it is unsure of {found.unsure} of them"
                * bool(found.unsure)
            ),
            held_out_programs=len(found.held_out),
            scores={"current": found.current, "new": found.new},
        )

    def _write(self, deadline: float) -> None:
        """Each output is tried, whatever becomes of the others."""
        night, out = self.night, self.suite.out
        night.seconds = time.monotonic() - self.start

        def report() -> str:
            return render_report(self.store, self.models.current(), night.suite, deadline)

        steps: list[Callable[[], None]] = [
            lambda: self.store.add_night(night.suite, night.started, night.to_json()),
            lambda: write_text(out / "report.html", report()),
            lambda: write_text(out / "summary.json", night.to_json(2)),
            lambda: write_text(out / "junit.xml", junit(night)),
        ]
        for step in steps:
            try:
                step()
            except Exception as error:
                night.status, night.message = "error", night.message or _cause(error)


def _seconds(share_and_most: tuple[float, float], budget: float) -> float:
    return min(share_and_most[0] * budget, share_and_most[1])


def _attempt(step: Callable[[], None], jobs: list[Job], deadline: float) -> None:
    """What goes wrong with one workload stops no other, unless the fault is shared."""
    try:
        run_until(deadline, step)
    except (StoreError, ClusterError, OSError):
        raise
    except Exception as error:
        for job in jobs:
            job.fail(_cause(error))


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, FusetuneError) else f"{type(error).__name__}: {error}"
