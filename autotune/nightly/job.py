"""One workload on one kind of CPU, through a night: timed again, tuned in slices, and judged."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from fusetune.autotune.measuring.bench import Yardstick
from fusetune.autotune.measuring.beside import time_beside
from fusetune.autotune.measuring.fixed_loop import FIXED_LOOP
from fusetune.autotune.measuring.machines import Machines
from fusetune.autotune.nightly import findings, pace, regression, resized
from fusetune.autotune.nightly.findings import Finding
from fusetune.autotune.nightly.loading import Shelf
from fusetune.autotune.nightly.settings import Entry
from fusetune.autotune.reporting.summary import Baseline, Result
from fusetune.autotune.runs.run import stored_winner
from fusetune.autotune.tuner import run_tuning
from fusetune.autotune.words import counted, duration
from fusetune.autotune.workload import Workload
from fusetune.compiler.errors import FusetuneError
from fusetune.compiler.ir.program import Program
from fusetune.compiler.schedule import UNFUSED, Schedule
from fusetune.compiler.target import Target
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.cost_models.learned import LearnedModel
from fusetune.db.measurement import Measurement
from fusetune.db.store import Store

_TIMING_SECONDS, _MARGIN = 0.3, 1.2
_FIRST_SHARES = 3  # that a baseline starts with
_FEWEST_TRIALS, _MOST_TRIALS = 32, 256  # in a slice
# Gains fall off with the trials so far: the first 16 bring some 10%, and the next 48 as much again.
_HEADROOM, _HEAD_START = 0.1, 16
_USUAL_TRIAL_SECONDS, _USUAL_TIMING_SECONDS = 0.25, 0.9


@dataclass(frozen=True)
class Context:
    """What the jobs of a night share."""

    store: Store
    machines: Machines
    model: LearnedModel
    shelf: Shelf
    threshold: float
    patience: float  # the seconds that loading a workload, or timing its winner, may take
    log: Callable[[str], None]


class Job:
    def __init__(
        self,
        entry: Entry,
        target: Target,
        earlier: Result | None,
        why_no_baseline: str,
        context: Context,
    ) -> None:
        self.entry, self.target, self.context = entry, target, context
        carried = {"baseline", "seconds_per_trial", "gain_per_trial"} if earlier else ()
        self.result = Result(
            name=entry.name,
            source=entry.source,
            target=target,
            **{name: getattr(earlier, name) for name in carried},
        )
        self._why_no_baseline = why_no_baseline
        self._skip("the budget left no time for it")
        self.was_skipped = not earlier or earlier.status == "skipped"
        self.schedule: Schedule | None = None  # the best one
        self._paced: Measurement | None = None  # beside the fixed loop, as the night began
        self._has_slow_pace = False
        self._first: Schedule | None = None  # that the night began with
        self.can_tune = False
        self._clearance: regression.Verdict | None = None  # of the stored winner
        self._shares: list[float] = []  # tonight's, of that schedule
        self._timing_seconds, self._trials, self._inputs = _USUAL_TIMING_SECONDS, 0, ""
        self._sizes: list[dict[str, int]] = []

    @property
    def expected_gain(self) -> float:
        """Of the suite's weighted geometric mean, for each second of tuning, as a logarithm."""
        gain = _HEADROOM / (self._trials + _HEAD_START) + self.result.gain_per_trial / 2
        return self.entry.weight * gain / (self.result.seconds_per_trial or _USUAL_TRIAL_SECONDS)

    @property
    def closing_seconds(self) -> float:
        """What a slice takes beside its trials, and what `conclude` takes."""
        return 2 * self._timing_seconds

    @property
    def judging_seconds(self) -> float:
        """What `judge` is likely to take, if it is tuned once more."""
        timings = regression.TIMINGS if self.is_suspect else _FIRST_SHARES
        return self._timing_seconds * timings * (2 if self._has_other_inputs else 1)

    @property
    def is_suspect(self) -> bool:
        """A stored winner that began the night well clears it, and so any that has beaten it.

        A disturbance then has to last from the night's start to its end to raise a false alarm.
        """
        return self.result.baseline is not None and (not self._clearance or self._has_slow_pace)

    @property
    def is_edited(self) -> bool:
        """Whether it computes something else than its baseline does."""
        baseline = self.result.baseline
        return baseline is not None and self.result.program not in (None, baseline.program)

    @property
    def _has_other_inputs(self) -> bool:
        """Than its baseline, whose kernel then needs timings of its own."""
        baseline = self.result.baseline
        return baseline is not None and baseline.inputs != self._inputs

    def start(self, numpy_seconds: float | None) -> None:
        """Times the stored winner again."""
        context = self.context
        workload, store = context.shelf[self.entry.name], context.store
        result, program = self.result, workload.program
        result.program, result.numpy_seconds = program.hash, numpy_seconds
        self._inputs = f"{program.signature} {workload.sizes}"
        self._sizes, old = workload.sizes, result.baseline
        self._trials = len(store.trial_shares(program.hash, self.target, CODEGEN_VERSION))
        self.can_tune = True
        if not (winner := stored_winner(store, workload, self.target)):
            self._log("nothing is stored for it on this CPU and version")
        elif (timing := self._time(winner.schedule)).seconds and timing.share:
            self._adopt(timing)
            self._first = timing.schedule
            self._shares.append(timing.share)
            if old and self._has_same_reference(old):
                first = regression.verdict(self._shares, old.shares, context.threshold)
                self._clearance = None if first.is_suspect else first
            if old and old.paces and not self._has_other_inputs:
                self._paced = self._time(winner.schedule, FIXED_LOOP)
                self._has_slow_pace = not pace.is_usual(self._paced, old, context.threshold)
            self._log(f"the stored winner takes {duration(timing.seconds)}")
        else:
            self._log(f"the stored winner fails ({timing.status}: {timing.message})")

    def tune(self, seconds: float) -> None:
        """One slice."""
        context, result, start = self.context, self.result, time.monotonic()
        trials = min(max(self._trials, _FEWEST_TRIALS), _MOST_TRIALS)

        def count(trial: Measurement) -> None:
            if not (result.trials or self._shares):  # a timing takes about as long as a first trial
                self._timing_seconds = max(self._timing_seconds, time.monotonic() - start)
            result.trials, self._trials = result.trials + 1, self._trials + 1
            if trial.seconds is None:
                self._log(f"a candidate failed ({trial.status}: {trial.message})")

        outcome = run_tuning(
            context.shelf[self.entry.name],
            context.store,
            self.target,
            context.model,
            trials=trials,
            seconds=seconds,
            machines=context.machines,
            on_trial=count,
        )
        done, spent = len(outcome.trials), time.monotonic() - start
        gain = (outcome.former_seconds or outcome.tuned_seconds) / outcome.tuned_seconds
        self._first = self._first or (outcome.models.schedule if outcome.models else None)
        result.gain_per_trial = max(math.log(gain), 0) / max(done, _FEWEST_TRIALS)
        result.seconds_per_trial = spent / done if done else result.seconds_per_trial
        self.can_tune = done == trials or spent >= seconds  # or no schedule is left to try
        if outcome.schedule != self.schedule:
            self._adopt(outcome.winner)
        self._log(f"{counted(done, 'trial')}, {duration(outcome.tuned_seconds)}")
        if outcome.interrupted:
            raise KeyboardInterrupt

    def judge(self) -> None:
        """Holds the best schedule to the baseline, which moves on unless that finds a fault."""
        result, old = self.result, self.result.baseline
        if self.schedule is None or result.program is None:
            return
        finding = self._compare(old) if old else findings.not_compared(self._why_no_baseline, None)
        has_paces = old is not None and bool(old.paces) and not self._has_other_inputs
        if has_paces and (finding.alarm is None or finding.alarm.is_shared):
            finding = self._hold_to_fixed_loop(finding)
        finding.enter_in(result)
        if result.message:
            self._log(f"{'REGRESSION: ' * (result.status == 'regression')}{result.message}")
        if finding.holds_baseline:
            return
        schedule, shares = json.loads(self.schedule.to_json()), self._shares.copy()
        if old and self._has_same_reference(old) and old.schedule == schedule:
            shares = old.shares + shares
        while True:  # the baseline is whole at each step, as the time may run out
            result.baseline = Baseline(
                program=result.program,
                schedule=schedule,
                codegen_version=CODEGEN_VERSION,
                inputs=self._inputs,
                sizes=self._sizes,
                shares=shares[-regression.MOST_KEPT :] or [1 / (result.speedup or 1)],
                paces=old.paces if old and has_paces else [],
                loop_seconds=old.loop_seconds if old and has_paces else [],
            )
            if len(shares) >= _FIRST_SHARES:
                return
            shares.append(self._time_again())

    def conclude(self) -> None:
        """Takes the ratios that are reported from one timing, and a new baseline's first pace."""
        context, result = self.context, self.result
        if self.schedule is None:
            return
        workload = context.shelf[self.entry.name]
        others = {"speedup": Schedule(), "over_unfused": UNFUSED}
        if self._first and self._first != self.schedule:
            others["gain"] = self._first
        with context.machines.worker(workload, self.target) as worker:
            found = time_beside(worker, self.schedule, others, _TIMING_SECONDS, context.patience)
        for name, ratio in found.speedups.items():
            result.note(name, ratio)
        if (baseline := result.baseline) and not (baseline.paces or self._has_other_inputs):
            pace.note(self._time(self.schedule, FIXED_LOOP), baseline)

    def fail(self, message: str) -> None:
        self.result.status, self.result.message = "failed", message
        self.schedule, self.can_tune = None, False
        self._log(f"FAILED: {message}")

    def _has_same_reference(self, baseline: Baseline) -> bool:
        """Whether its shares and the baseline's are of the same kernel's time."""
        theirs = baseline.program, baseline.inputs, baseline.codegen_version
        return theirs == (self.result.program, self._inputs, CODEGEN_VERSION)

    def _compare(self, baseline: Baseline) -> Finding:
        context, threshold = self.context, self.context.threshold
        if self._has_other_inputs:
            workload = context.shelf[self.entry.name]
            program, schedule = self._kernel_of(baseline)

            def old_seconds(old: Workload) -> float | None:
                with context.machines.worker(old, self.target) as worker:
                    return worker.measure([schedule], _TIMING_SECONDS, context.patience)[0].seconds

            def new_seconds() -> float:
                self._time_again()
                return self.result.seconds or math.inf

            rough = resized.judge(program, baseline.sizes, workload, old_seconds, new_seconds)
            return findings.of_other_inputs(rough, self.result)
        if self.is_edited:
            former = self._kernel_of(baseline)
            verdict = regression.judge([], [1], threshold, lambda: self._time_again(former))
        elif baseline.codegen_version != CODEGEN_VERSION:
            return findings.of_another_version(baseline)
        elif self._clearance:
            verdict = self._clearance
        else:
            verdict = regression.judge(self._shares, baseline.shares, threshold, self._time_again)
        return findings.of_comparison(verdict, self.result, threshold, self.is_edited)

    def _hold_to_fixed_loop(self, finding: Finding) -> Finding:
        assert self.schedule
        timing = self._paced
        if timing is None or (self._has_slow_pace and timing.schedule != self.schedule):
            timing = self._time(self.schedule, FIXED_LOOP)
        again = partial(self._time_again, FIXED_LOOP)
        return pace.judge(timing, finding, self.result, self.context.threshold, again)

    def _kernel_of(self, baseline: Baseline) -> tuple[Program, Schedule]:
        schedule = Schedule.from_json(json.dumps(baseline.schedule))
        return self.context.store.program(baseline.program), schedule

    def _time_again(self, yardstick: Yardstick | None = None) -> float:
        assert self.schedule
        timing = self._time(self.schedule, yardstick)
        if timing.share is None:
            raise FusetuneError(f"its best schedule fails ({timing.status}: {timing.message})")
        if not yardstick:
            self._note(timing)
        return timing.share

    def _adopt(self, timing: Measurement) -> None:
        self.schedule, self._shares = timing.schedule, []
        self._skip("the night ended before it was held to its baseline")
        self._note(timing)

    def _skip(self, why: str) -> None:
        """This stands unless it is judged later."""
        findings.not_compared(why, self.result.alarm, "skipped").enter_in(self.result)

    def _note(self, timing: Measurement) -> None:
        self.result.seconds, self.result.speedup = timing.seconds, timing.share and 1 / timing.share

    def _time(self, schedule: Schedule, yardstick: Yardstick | None = None) -> Measurement:
        """In a fresh process, since where the arrays lie in memory changes times too."""
        workload, start = self.context.shelf[self.entry.name], time.monotonic()
        with self.context.machines.worker(workload, self.target, yardstick) as worker:
            (timing,) = worker.measure([schedule], _TIMING_SECONDS, self.context.patience)
        stored = replace(timing, role="check", reference=None if yardstick else timing.reference)
        self.context.store.add(workload.program, stored)
        self._timing_seconds = _MARGIN * (time.monotonic() - start)
        return timing

    def _log(self, text: str) -> None:
        self.context.log(f"{self.entry.name}: {text}")
