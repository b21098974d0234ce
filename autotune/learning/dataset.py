"""Stored measurements as a table to learn from, with one row for each timing of a kernel."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import pandas as pd

from fusetune.compiler.backend.host import host_target
from fusetune.compiler.errors import FusetuneError
from fusetune.compiler.measurement import Measurement, Sizes, drift_factors
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.cost_models.features import FEATURES, program_features
from fusetune.cost_models.protocol import Features
from fusetune.db.store import Store

# A case is a program at one example size. A call's seconds are those of all its kernels together.
_LABELS = ["measurement", "program", "case", "schedule", "kernel", "call_seconds", "seconds"]


@dataclass(frozen=True)
class Dataset:
    target: Target
    features: pd.DataFrame
    labels: pd.DataFrame  # row by row with the features
    left_out: dict[str, int]  # measurements, by the reason

    def kernels(self) -> list[Features]:
        return [dict(zip(FEATURES, row, strict=True)) for row in self.features.to_numpy().tolist()]

    def only(self, rows: "pd.Series[bool]") -> "Dataset":
        return replace(self, features=self.features[rows], labels=self.labels[rows])

    def distinct(self) -> "Dataset":
        """One row for each kernel of each schedule, with the median of its timings."""
        times = self.labels.groupby(["case", "schedule", "kernel"])[["call_seconds", "seconds"]]
        labels = self.labels.copy()
        labels[["call_seconds", "seconds"]] = times.transform("median")
        return replace(self, labels=labels).only(times.cumcount() == 0)


def load_dataset(
    store: Store, target: Target | None = None, skip: Callable[[str], bool] = lambda _: False
) -> Dataset:
    """`skip` is asked about each program's hash."""
    stored = [each for each in store.measurements() if not skip(each.program)]
    return dataset_of(store, stored, target or _preferred_target(stored))


def dataset_of(store: Store, stored: Sequence[Measurement], target: Target) -> Dataset:
    left_out = Counter(filter(None, (_objection(each, target) for each in stored)))
    usable = [each for each in stored if not _objection(each, target)]
    program = cache(store.program)

    @cache
    def describe(key: str, schedule: Schedule, sizes: Sizes) -> Sequence[Features]:
        return program_features(program(key), schedule, target, sizes)

    features: list[Features] = []
    labels = []
    for number, (each, drift) in enumerate(zip(usable, drift_factors(usable), strict=True)):
        try:
            cases = [describe(each.program, each.schedule, t.sizes) for t in each.timings]
        except FusetuneError:
            left_out["of programs that cannot be read"] += 1
            continue
        if [*map(len, cases)] != [len(timing.kernels) for timing in each.timings]:
            left_out["that timed other kernels than the compiler makes now"] += 1
            continue
        for timing, kernels in zip(each.timings, cases, strict=True):
            case = f"{each.program} {timing.sizes}"
            call = number, each.program, case, each.schedule.to_json()
            features += kernels
            labels += [
                (*call, position, timing.seconds * drift, seconds * drift)
                for position, (_, seconds) in enumerate(timing.kernels)
            ]
    return Dataset(
        target,
        pd.DataFrame(features, columns=list(FEATURES), dtype=float),
        pd.DataFrame(labels, columns=_LABELS),
        dict(left_out),
    )


def _preferred_target(stored: Sequence[Measurement]) -> Target:
    """This machine; else its CPU with other threads; else the most measured target."""
    host = host_target()
    counts = Counter(each.target for each in stored if not _objection(each, each.target))
    return max(
        counts,
        key=lambda it: (it == host, replace(it, threads=host.threads) == host, counts[it]),
        default=host,
    )


def _objection(measurement: Measurement, target: Target) -> str | None:
    if measurement.status != "ok":
        return "that failed"
    if measurement.codegen_version != CODEGEN_VERSION:
        return "from another version of the code generator"
    return None if measurement.target == target else f"from {measurement.target}"
