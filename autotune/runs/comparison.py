"""Times some settings of one knob against the first, and stores what it measures."""

import math
import statistics
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fusetune.autotune.measuring.bench import FEWEST_KEPT
from fusetune.autotune.measuring.worker import Worker
from fusetune.autotune.ratios import Ratio
from fusetune.autotune.workload import Workload
from fusetune.compiler import pipeline
from fusetune.compiler.runtime.cache import DiskCache
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target
from fusetune.db.measurement import Measurement, Role
from fusetune.db.store import Store

_SECONDS_FOR_EACH, _TIMEOUT = 0.25, 600

Settings = Mapping[str, Mapping[str, Schedule]]  # by knob, and then by value
_Pair = tuple[Measurement, Measurement]  # of the first value and of another, in turn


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
    """Each repeat is a fresh process, as where the arrays lie changes times too."""
    program, run = workload.program, uuid.uuid4().hex[:12]
    by_code: dict[object, tuple[Schedule, int]] = {}
    explicit: dict[Schedule, tuple[Schedule, int]] = {}
    for schedule in (each for values in settings.values() for each in values.values()):
        planned = pipeline.plan(program, schedule, target)
        full, keys = planned.explicit(schedule), [each.key for each in planned.partition.groups]
        explicit[schedule] = by_code.setdefault((full.kernels, *keys), (full, len(keys)))
    codes = {knob: [explicit[n][0] for n in values.values()] for knob, values in settings.items()}
    pairs, seen = defaultdict[tuple[str, Schedule], list[_Pair]](list), set[Schedule]()
    with tempfile.TemporaryDirectory() as folder, Worker(workload, target) as worker:
        worker.cache = DiskCache(Path(folder))
        for _ in range(repeats):
            for knob, heat in ((n, each) for n, own in codes.items() for each in _heats(own)):
                timed = worker.measure(heat, _SECONDS_FOR_EACH * len(heat), _TIMEOUT * len(heat))
                for schedule, each in zip(heat, timed, strict=True):
                    role: Role = "repeat" if schedule in seen else "trial"
                    store.add(program, replace(each, role=role, run=run))
                    seen.add(schedule)
                    pairs[knob, schedule].append((timed[0], each))
            worker.stop()

    def rows(knob: str) -> Iterator[Row]:
        names: dict[Schedule, str] = {}
        for value, (schedule, kernels) in ((n, explicit[s]) for n, s in settings[knob].items()):
            yield _row(value, names.get(schedule), kernels, pairs[knob, schedule][-repeats:])
            names.setdefault(schedule, value)

    return {knob: [*rows(knob)] for knob in settings}


def _heats(schedules: Sequence[Schedule]) -> list[list[Schedule]]:
    """The first takes turns with a few others at a time, as each holds a copy of the weights."""
    first, *others = dict.fromkeys(schedules)
    size = FEWEST_KEPT - 1
    return [[first, *others[n : n + size]] for n in range(0, len(others) or 1, size)]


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


def _row(value: str, same_as: str | None, kernels: int, pairs: list[_Pair]) -> Row:
    if failed := next((own for _, own in pairs if own.status != "ok"), None):
        return Row(value, same_as, kernels, None, (), f"{failed.status}: {failed.message}")
    seconds = statistics.median(own.seconds or 0 for _, own in pairs)
    if any(first.status != "ok" for first, _ in pairs):
        return Row(value, same_as, kernels, seconds, (), "the first value failed")
    speeds = ((first.share or 1) / (own.share or 1) for first, own in pairs)
    return Row(value, same_as, kernels, seconds, tuple(speeds))
