"""Holds a winner to the fixed loop. Its *pace* is its time over that loop's.

What slows a kernel and its reference alike is drift only if it slows that loop too.
"""

import math
import statistics
from collections.abc import Callable

from fusetune.autotune.nightly import findings, regression
from fusetune.autotune.nightly.findings import Finding
from fusetune.autotune.reporting.summary import Baseline, Result
from fusetune.db.measurement import Measurement


def is_usual(timing: Measurement, baseline: Baseline, threshold: float) -> bool:
    paces = [timing.share or math.inf]
    return not regression.verdict(paces, baseline.paces, _margin(baseline, threshold)).is_suspect


def judge(
    timing: Measurement,
    finding: Finding,
    result: Result,
    threshold: float,
    time_again: Callable[[], float],
) -> Finding:
    """Amends the `finding`, and notes the drift. A pace within the margin joins the baseline's."""
    if not (timing.share and timing.reference and (baseline := result.baseline)):
        return finding
    result.drift = timing.reference / statistics.median(baseline.loop_seconds)
    paces, margin = [timing.share], _margin(baseline, threshold)
    verdict = regression.judge(paces, baseline.paces, margin, time_again)
    if verdict.slowdown <= 1 + margin:
        note(timing, baseline, statistics.median(paces))
    return findings.of_fixed_loop(verdict, finding, result, margin)


def note(timing: Measurement, baseline: Baseline, pace: float | None = None) -> None:
    if timing.share and timing.reference:
        baseline.paces = [*baseline.paces, pace or timing.share][-regression.MOST_KEPT :]
        baseline.loop_seconds = [*baseline.loop_seconds, timing.reference][-regression.MOST_KEPT :]


def _margin(baseline: Baseline, threshold: float) -> float:
    """A neighbour disturbs the loop less like the winner than it does the reference."""
    return max(threshold, 0.3 if len(baseline.paces) >= 3 else 0.6)
