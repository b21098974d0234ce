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
    timing: Measurement, result: Result, threshold: float, time_again: Callable[[], float]
) -> Finding | None:
    """Notes the machine's drift. A pace within the margin joins the baseline's."""
    if not (timing.share and timing.reference and (baseline := result.baseline)):
        return None
    paces, finding = [timing.share], None
    if baseline.paces:
        result.drift = timing.reference / statistics.median(baseline.loop_seconds)
        margin = _margin(baseline, threshold)
        verdict = regression.judge(paces, baseline.paces, margin, time_again)
        finding = findings.of_fixed_loop(verdict, result, margin)
        if verdict.slowdown > 1 + margin:
            return finding
    baseline.paces = [*baseline.paces, statistics.median(paces)][-regression.MOST_KEPT :]
    baseline.loop_seconds = [*baseline.loop_seconds, timing.reference][-regression.MOST_KEPT :]
    return finding


def _margin(baseline: Baseline, threshold: float) -> float:
    """A neighbour disturbs the loop less like the winner than it does the reference."""
    return max(threshold, 0.3 if len(baseline.paces) >= 3 else 0.6)
