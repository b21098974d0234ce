"""Times some settings of one knob against the first, and stores what it measures."""

import math
import statistics
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fusetune.autotune.measuring.worker import Worker
from fusetune.autotune.ratios import Ratio
from fusetune.autotune.workload import Workload
from fusetune.compiler import pipeline
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target
from fusetune.db.measurement import Measurement
from fusetune.db.store import Store

_SECONDS_FOR_EACH, _TIMEOUT = 0.25, 600

Settings = Mapping[str, Mapping[str, Schedule]]  # by knob, and then by value


class Row(NamedTuple):
    value: str
    same_as: str | None  # an earlier value that gives the same code
    kernels: int | None
    seconds: float | None
    speeds: tuple[float, ...]  # over the first value's, in each process. None of them if it failed.
    failure: str = ""

    @property
    def speed(self) -> Ratio | None:
        return Ratio.of_repeats(self.speeds) if self.speeds else None


def compare_settings(
    workload: Workload, target: Target, settings: Settings, store: Store, repeats: int
) -> dict[str, list[Row]]:
    """All take turns. Each repeat is a fresh process, as where the arrays lie changes times too."""
    program, run = workload.program, uuid.uuid4().hex[:12]
    by_code: dict[object, tuple[Schedule, int]] = {}
    explicit: dict[Schedule, tuple[Schedule, int]] = {}
    for schedule in (each for values in settings.values() for each in values.values()):
        planned = pipeline.plan(program, schedule, target)
        full, keys = planned.explicit(schedule), [each.key for each in planned.partition.groups]
        explicit[schedule] = by_code.setdefault((full.kernels, *keys), (full, len(keys)))
    found: dict[Schedule, list[Measurement]] = {each: [] for each, _ in by_code.values()}
    for repeat in range(repeats):
        with Worker(workload, target) as worker:
            timed = worker.measure([*found], _SECONDS_FOR_EACH * len(found), _TIMEOUT * len(found))
        timed = [replace(each, role="repeat" if repeat else "trial", run=run) for each in timed]
        store.add(program, *timed)
        for own, each in zip(found.values(), timed, strict=True):
            own.append(each)

    def rows(values: Mapping[str, Schedule]) -> list[Row]:
        names: dict[Schedule, str] = {}
        made, first = [], found[explicit[next(iter(values.values()))][0]]
        for value, (schedule, kernels) in ((n, explicit[each]) for n, each in values.items()):
            made.append(_row(value, names.get(schedule), kernels, found[schedule], first))
            names.setdefault(schedule, value)
        return made

    return {knob: rows(values) for knob, values in settings.items()}


def together(workloads: Sequence[Sequence[Row]], weights: Sequence[float]) -> list[Row]:
    """The weighted geometric mean of each value, over a suite."""

    def mean(speeds: Sequence[float]) -> float:
        return math.exp(statistics.fmean(map(math.log, speeds), weights))

    rows = []
    for number, own in enumerate(zip(*workloads, strict=True)):
        codes = [[each.same_as or each.value for each in rows_of_one] for rows_of_one in workloads]
        same = next(n for n in range(number + 1) if all(c[n] == c[number] for c in codes))
        speeds = tuple(map(mean, zip(*(each.speeds for each in own), strict=False)))
        earlier = workloads[0][same].value if same < number else None
        rows.append(Row(own[0].value, earlier, None, None, speeds, "" if speeds else "failed"))
    return rows


def _row(
    value: str, same_as: str | None, kernels: int, own: list[Measurement], first: list[Measurement]
) -> Row:
    if failed := next((each for each in own if each.status != "ok"), None):
        return Row(value, same_as, kernels, None, (), f"{failed.status}: {failed.message}")
    seconds = statistics.median(each.seconds or 0 for each in own)
    if any(each.status != "ok" for each in first):
        return Row(value, same_as, kernels, seconds, (), "the first value failed")
    speeds = ((a.share or 1) / (b.share or 1) for a, b in zip(first, own, strict=True))
    return Row(value, same_as, kernels, seconds, tuple(speeds))
