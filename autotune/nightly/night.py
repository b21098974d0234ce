"""The steps of a night, and how they share its budget.

load each workload, and time its stored winner again
tune in slices, each for the workload that promises most
hold each winner to its baseline, and to a fixed loop
measure random programs, train a model, and promote it if it is clearly better
write the plugins, the summary and the report
"""

import tempfile
import time
from collections import Counter
from collections.abc import Callable, Container
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from typing import Literal

from fusetune.autotune.measuring.lock import check_lock
from fusetune.autotune.measuring.machines import THIS_MACHINE, ClusterError
from fusetune.autotune.measuring.opening import open_machines
from fusetune.autotune.nightly import budget
from fusetune.autotune.nightly.clock import left_until, run_until
from fusetune.autotune.nightly.job import Context, Job
from fusetune.autotune.nightly.loading import Shelf, load_entry
from fusetune.autotune.nightly.models import Models
from fusetune.autotune.nightly.outputs import REPORT_NAME, VERDICT_FILES
from fusetune.autotune.nightly.retraining import Retraining
from fusetune.autotune.nightly.settings import ConfigurationError
from fusetune.autotune.nightly.suite import Suite
from fusetune.autotune.reporting.git import commit_of
from fusetune.autotune.reporting.html.page import REPORT_FILE, render_report
from fusetune.autotune.reporting.summary import Night, last_results, stored_nights
from fusetune.autotune.words import counted
from fusetune.compiler.errors import FusetuneError, cause_of
from fusetune.compiler.files import OutputKind
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.db.interrupts import release_locks
from fusetune.db.store import Store, StoreError

_ALARMS: tuple[Literal["regression", "failed"], ...] = "regression", "failed"
_SHORTEST_SLICE = 1.0  # seconds


def run_night(
    suite: Suite, start: float, log: Callable[[str], None], accepted: Container[str]
) -> Night:
    """`start` is on the monotonic clock. Tonight's times become the baselines of the `accepted`."""
    settings = suite.settings
    patience = budget.patience(settings.budget)
    with ExitStack() as stack:
        try:
            REPORT_FILE.check(suite.out / REPORT_NAME)
            for name, kind, _ in VERDICT_FILES:
                kind.check(suite.out / name)
            (models := Models(suite.out)).check()
            check_lock()
            store = stack.enter_context(Store.open(suite.db))
            machines = stack.enter_context(open_machines(settings.scheduler))
            suite.out.mkdir(parents=True, exist_ok=True)
            models.publish()
            shelf = Shelf(stack.enter_context(tempfile.TemporaryFile(dir=suite.out)))
            context = Context(
                store, machines, models.current(), shelf, settings.threshold, patience, log
            )
            shift = _Shift(suite, context, models, start, accepted)
        except (FusetuneError, OSError) as error:
            raise ConfigurationError(str(error)) from None
        return shift.run()


class _Shift:
    def __init__(
        self, suite: Suite, context: Context, models: Models, start: float, accepted: Container[str]
    ) -> None:
        self.suite, self.context, self.models, self.start = suite, context, models, start
        self.store, self.log = context.store, context.log
        targets = {n: context.machines.targets(n) for n in {e.threads for e in suite.entries}}
        pairs = [(entry, target) for entry in suite.entries for target in targets[entry.threads]]
        earlier = last_results(
            suite.identity.nights_in(self.store), {(entry.name, target) for entry, target in pairs}
        )
        for each in earlier.values():
            each.baseline = None if each.name in accepted else each.baseline
        why = {True: "--accept starts a new baseline", False: self._why_no_baseline(bool(earlier))}
        self.jobs = [
            Job(
                entry,
                target,
                earlier.get((entry.name, target)),
                why[entry.name in accepted],
                context,
            )
            for entry, target in pairs
        ]
        ((commonest, _),) = Counter(job.target for job in self.jobs).most_common(1)
        self.retraining = Retraining(suite, commonest, context, models)
        self.night = Night(
            suite=suite.name,
            file=str(suite.path),
            is_named=suite.identity.is_named,
            repository=suite.identity.repository,
            commit=commit_of(suite.path.parent),
            fusetune_version=metadata.version("fusetune"),
            started=datetime.now(UTC),
            budget=suite.settings.budget,
            codegen_version=CODEGEN_VERSION,
            workloads=[job.result for job in self.jobs],
        )

    def run(self) -> Night:
        night, end = self.night, self.start + self.night.budget - budget.EXIT_SECONDS
        learning_end = end - budget.OUTPUTS.of(night.budget)
        judging_end = learning_end - self.retraining.seconds
        self.log(f"{counted(len(self.jobs), 'workload')}, {night.budget:.0f} s, into {self.store}")
        try:
            self._load(judging_end)
            self._tune(judging_end)
            # A verdict matters more than a model, so it may take the model's time.
            for job in sorted(self.jobs, key=lambda job: not job.is_suspect):
                _attempt(job.judge, [job], learning_end)
            for job in self.jobs:
                _attempt(job.conclude, [job], learning_end)
            programs = [each.program for each in night.workloads if each.program]
            night.model = self.retraining.run(programs, learning_end)
            self.log(f"model: {night.model.outcome}: {night.model.message}")
            statuses = {each.status for each in night.workloads}
            if statuses == {"skipped"}:
                raise FusetuneError("the budget ended before any workload was done")
            night.status = next((each for each in _ALARMS if each in statuses), "ok")
        except KeyboardInterrupt as interrupt:
            release_locks(interrupt)
            night.status = "interrupted"
        except Exception as error:  # in the morning, there has to be a summary
            night.status, night.message = "error", cause_of(error)
        self._write(end)
        return night

    def _why_no_baseline(self, has_results: bool) -> str:
        suite, why = self.suite, "it has no baseline on this CPU and thread count yet"
        if has_results or next(suite.identity.nights_in(self.store), None):
            return why
        if other := next(stored_nights(self.store, suite.name), None):
            return (
                f"{why}. The nights of {other.file} count as another suite's: if they are this "
                f'one\'s, set name = "{suite.name}"'
            )
        return why

    def _load(self, deadline: float) -> None:
        """Open regressions come first, then those that the last night had no time for."""
        last_start = deadline - left_until(deadline) / 3  # some time is left to tune
        by_entry: dict[str, list[Job]] = {}
        for job in sorted(self.jobs, key=lambda job: (not job.result.alarm, not job.was_skipped)):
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

        def judging_start(*more: Job) -> float:
            return judging_end - sum(job.judging_seconds for job in judged.union(more))

        def tuning_end(*more: Job) -> float:
            concluding = sum(job.closing_seconds for job in self.jobs if job.result.program)
            return judging_start(*more) - concluding

        # Those without a schedule share the time at first, so that a slow one starves no other.
        new = [job for job in self.jobs if job.can_tune and job.schedule is None]
        new.sort(key=lambda job: job.expected_gain)
        while new:
            fair, job = left_until(tuning_end(*new)) / len(new), new.pop()
            seconds = max(fair - job.closing_seconds, _SHORTEST_SLICE)
            deadline = time.monotonic() + 2 * (seconds + job.closing_seconds)
            # A first schedule matters more than the ratios of a report. And what is set aside to
            # judge a suspect is of no use until that has a schedule.
            latest = judging_end if job.is_suspect else judging_start()
            _attempt(partial(job.tune, seconds), [job], min(deadline, latest))
            judged.add(job)
        while willing := [job for job in self.jobs if job.can_tune]:
            job = max(willing, key=lambda job: job.expected_gain)
            seconds = left_until(tuning_end(job)) - job.closing_seconds
            job.can_tune = False  # unless the slice ends well
            if seconds >= _SHORTEST_SLICE:
                _attempt(partial(job.tune, seconds), [job], tuning_end(job))
                judged.add(job)

    def _write(self, deadline: float) -> None:
        """Each output is tried, whatever becomes of the others."""
        night, out = self.night, self.suite.out
        night.seconds = time.monotonic() - self.start

        def report() -> None:
            page = render_report(self.store, self.models.current(), self.suite.identity, deadline)
            REPORT_FILE.write(out / REPORT_NAME, page)

        def write(name: str, kind: OutputKind, text_of: Callable[[Night], str]) -> None:
            kind.write(out / name, text_of(night))

        steps: list[Callable[[], None]] = [
            lambda: self.store.add_night(night.suite, night.started, night.to_json()),
            report,
            *(partial(write, *each) for each in VERDICT_FILES),
        ]
        for step in steps:
            try:
                step()
            except Exception as error:
                night.status, night.message = "error", night.message or cause_of(error)


def _attempt(step: Callable[[], None], jobs: list[Job], deadline: float) -> None:
    """What goes wrong with one workload stops no other, unless the fault is shared."""
    try:
        run_until(deadline, step)
    except (StoreError, ClusterError, OSError):
        raise
    except Exception as error:
        for job in jobs:
            job.fail(cause_of(error))
