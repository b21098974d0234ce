"""What a night says of a workload. Only evidence closes a regression, never a lack of it."""

from typing import NamedTuple

from fusetune.autotune.nightly.regression import Verdict
from fusetune.autotune.nightly.resized import RoughVerdict
from fusetune.autotune.reporting.summary import Alarm, Baseline, Result, Status
from fusetune.autotune.words import factor


class Finding(NamedTuple):
    status: Status
    message: str = ""
    slowdown: float | None = None  # None if it was not compared
    alarm: Alarm | None = None
    is_doubtful: bool = False

    @property
    def holds_baseline(self) -> bool:
        """If the baseline followed these, a fault or a row of small edits would pass unseen."""
        return self.is_doubtful or self.alarm is not None

    def enter_in(self, result: Result) -> None:
        result.status, result.message = self.status, self.message
        result.slowdown, result.compared = self.slowdown, self.slowdown is not None
        if result.baseline:
            result.baseline.alarm = self.alarm


def not_compared(why: str, alarm: Alarm | None, status: Status = "ok") -> Finding:
    if alarm is None:
        return Finding(status, f"not compared: {why}")
    message = (
        f"not compared: {why}; it was {alarm.slowdown - 1:.0%} slower when last compared, "
        "which stands until a comparison or --accept clears it"
    )
    return Finding("regression", message, alarm=alarm)


def of_comparison(verdict: Verdict, result: Result, threshold: float, is_edited: bool) -> Finding:
    slowdown, is_slower = verdict.slowdown, verdict.slowdown > 1 + threshold
    against = "before its source changed" if is_edited else "on earlier nights"
    words = f"{slowdown - 1:.0%} slower than {against}"
    if verdict.is_regression or (is_slower and result.alarm):
        return Finding("regression", words, slowdown, _alarm(result, slowdown))
    if is_slower or (is_edited and verdict.is_suspect):
        return Finding("ok", f"perhaps {words}", slowdown, is_doubtful=True)
    return Finding("ok", "", slowdown)


def of_fixed_loop(verdict: Verdict, finding: Finding, result: Result, threshold: float) -> Finding:
    """What becomes of a `finding` that blames nothing on the kernel alone."""
    slowdown, is_open = verdict.slowdown, result.alarm and result.alarm.is_shared
    if verdict.is_regression or (is_open and slowdown > 1 + threshold):
        words = f"{slowdown - 1:.0%} slower than on earlier nights, beside a fixed loop that is not"
        alarm = Alarm(program=result.program or "", slowdown=slowdown, is_shared=True)
        return Finding("regression", f"{words}: this is no drift of the machine", slowdown, alarm)
    return Finding("ok", "", slowdown) if finding.alarm else finding


def of_other_inputs(verdict: RoughVerdict | None, result: Result) -> Finding:
    why, alarm = "its inputs have other types or sizes than its baseline's", result.alarm
    if verdict is None:
        return not_compared(why, alarm)
    words = f"it takes about {factor(verdict.ratio)} as long as before"
    if verdict.is_regression:
        words += ", far more than the change of its inputs explains"
        return Finding("regression", words, verdict.ratio, _alarm(result, verdict.least_slowdown))
    is_mended = alarm and verdict.most_slowdown < alarm.slowdown
    return not_compared(f"{why}, and {words}", None if is_mended else alarm)


def of_another_version(baseline: Baseline) -> Finding:
    """For the baseline's own program. So an edit that raised an alarm has been undone."""
    alarm = baseline.alarm
    is_open = alarm and alarm.program == baseline.program
    why = "its baseline was timed under another version of the code generator"
    return not_compared(why, alarm if is_open else None)


def _alarm(result: Result, slowdown: float) -> Alarm:
    return Alarm(program=result.program or "", slowdown=slowdown)
