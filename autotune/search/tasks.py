"""What to measure next in a network: its distinct kernels are tasks, which share one budget.

A task is checked and timed alone, so a trial builds one kernel, and serves all of its twins. The
next trial goes where the most time may still be won. A fusion is judged by the tasks that it adds
and removes.
"""

import math
import random
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fusetune.autotune.search.kernel_space import Entries, KernelSpace
from fusetune.compiler import pipeline
from fusetune.compiler.errors import FusetuneError
from fusetune.compiler.fusion.grouping import Group
from fusetune.compiler.fusion.isolation import ISOLATED, isolate
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.work import is_contraction, points
from fusetune.compiler.lazy import cached_property
from fusetune.compiler.oracle.samples import sample_arguments
from fusetune.compiler.pipeline import Partition
from fusetune.compiler.planning.options import (
    Choices,
    edges_in,
    fusion_choices,
    fusion_schedule,
)
from fusetune.compiler.schedule import FrozenMap, Schedule
from fusetune.cost_models.choice import Estimator, fusion_moves
from fusetune.db.measurement import Measurement

_LEAST_HEADROOM = 0.04  # of a kernel that runs as fast as the fastest product
_LEAST_SHARE = 0.02  # of the time, that a change of fusion must touch
_PATIENCE = 6  # trials without a gain, after which a task's chances have halved
_CLEAR_GAIN, _CLEAR_FUSION_GAIN = 0.98, 0.95
_FUSION_DOUBT = 1.3  # how much slower the model may expect a fusion to be that is still tried
_FEWEST_POINTS = 1 << 10
_CONFIRMED = 2  # measurements

Lookup = Callable[[Program], Sequence[Measurement]]


def is_slight(parts: Partition, group: Group) -> bool:
    """Whether it is a part of a loop's own code, and so brief that alone a call would hide it."""
    size = sum(points(op, parts.program) for op in group.ops)
    return parts.outline is not None and size <= _FEWEST_POINTS


def has_data(parts: Partition, alone: Program) -> bool:
    """Alone, a kernel lacks the barriers that kept its indices in range."""
    try:
        if parts.outline:
            sample_arguments(alone)
    except FusetuneError:
        return False
    return True


class Task:
    def __init__(
        self, estimator: Estimator, parts: Partition, group: Group, chance: random.Random
    ) -> None:
        self.key, self.program = group.key, isolate(parts.program, group)
        self.products = sum(points(op, parts.program) for op in group.ops if is_contraction(op))
        self.default = FrozenMap(estimator.default(parts, group).plan.knobs)
        self.is_slight, self._parts = is_slight(parts, group), parts
        self.idle = 0  # trials since the last gain
        self._space = KernelSpace(estimator, parts, group, chance)
        self._target = estimator.target
        self._shares: dict[Entries, list[float]] = {}  # of the default's time
        self._references: list[float] = []
        self._asked: set[Entries] = set()
        self._is_spent = False

    @cached_property
    def stands_alone(self) -> bool:
        """Whether its program gives just this kernel again, and can be run."""
        groups = pipeline.partition(self.program, ISOLATED, self._target).groups
        return [each.key for each in groups] == [self.key] and has_data(self._parts, self.program)

    @property
    def is_open(self) -> bool:
        """Whether it has more to try. If its default fails alone, so would any other."""
        has_failed = math.inf in self._shares.get(self.default, ())
        is_over = self._is_spent or has_failed or self.is_slight
        return not is_over and self.stands_alone

    @property
    def is_measured(self) -> bool:
        return self.default in self._shares

    @property
    def seconds(self) -> float:
        """Of its best knobs; infinite if none are known to work."""
        if not self._references:
            return 0 if self.is_slight else math.inf
        return self._share(self.ranked()[0]) * statistics.median(self._references)

    def ranked(self) -> list[Entries]:
        """The knobs that are clearly faster than the default, the best first, and then that."""
        clear = (each for each in self._shares if self._share(each) < _CLEAR_GAIN)
        return [*sorted(clear, key=self._share), self.default]

    def ask(self) -> Schedule | None:
        knobs = self._space.ask(1) if self.default in self._asked else self.default
        if knobs in self._asked:
            self._is_spent = True
            return None
        self._asked.add(knobs)
        return replace(ISOLATED, kernels=knobs)

    def unconfirmed_leader(self) -> Schedule | None:
        leader = self.ranked()[0]
        is_sure = leader == self.default or len(self._shares[leader]) >= _CONFIRMED
        return None if is_sure else replace(ISOLATED, kernels=leader)

    def tell(self, measurement: Measurement) -> None:
        knobs, before = FrozenMap(measurement.schedule.kernels), self._share(self.ranked()[0])
        self._asked.add(knobs)
        self._shares.setdefault(knobs, []).append(measurement.share or math.inf)
        self._references += filter(None, [measurement.reference])
        drift = self._references[0] / measurement.reference if measurement.reference else 1
        self._space.tell(measurement, drift)
        self.idle = 0 if self._share(self.ranked()[0]) < _CLEAR_GAIN * before else self.idle + 1

    def _share(self, knobs: Entries) -> float:
        """The worst that was seen, so that a lucky moment wins nothing."""
        return 1 if knobs == self.default else max(self._shares[knobs])


class Fusion(NamedTuple):
    choices: Choices
    parts: Partition
    tasks: Counter[Task]  # how often each runs

    def schedule(self, knobs: Callable[[Task], Entries]) -> Schedule:
        kernels = {key: entry for task in self.tasks for key, entry in knobs(task).items()}
        return replace(fusion_schedule(self.choices), kernels=kernels)


class Tasks:
    def __init__(
        self, estimator: Estimator, start: Schedule, stored: Lookup, seed: int | None
    ) -> None:
        """`stored` gives what earlier runs have measured of a task's program."""
        self._estimator, self._stored, self._random = estimator, stored, random.Random(seed)
        self._options = estimator.fusion_options()
        self._tasks: dict[str, Task] = {}
        self._in_place: Mapping[str, float] = {}
        self.earlier = 0  # trials
        self.fusion = self._fusion(fusion_choices(start, self._options))

    def weigh(self, whole: Measurement) -> None:
        """Takes each kernel's time, with its twins', from a run of the whole or from the model."""
        self._in_place = whole.kernel_totals or predicted_totals(self._estimator, self.fusion.parts)

    def costliest(self) -> list[Task]:
        return sorted(self.fusion.tasks, key=self._seconds, reverse=True)

    def next_task(self) -> Task | None:
        """That with the most time beyond what its products need, unless it has long stalled."""
        times = {task: self._seconds(task) for task in self.fusion.tasks}
        rates = (
            task.products * self.fusion.tasks[task] / (times[task] or math.inf) for task in times
        )
        fastest = max(rates, default=0) or math.inf

        def hope(task: Task) -> float:
            needed = task.products * self.fusion.tasks[task] / fastest
            return max(times[task] - needed, _LEAST_HEADROOM * times[task]) / (
                _PATIENCE + task.idle
            )

        return next((t for t in sorted(times, key=hope, reverse=True) if t.is_open), None)

    def other_fusions(self, has_time: Callable[[], bool]) -> Iterator[Fusion]:
        """Single changes to the current one. Those that touch the most time come first."""
        shares = {name: self._share_touched_by(name) for name in self._options}
        moves = fusion_moves(self._options, self.fusion.choices)
        weighed = sorted(((shares[min(each)], each) for each in moves), key=lambda pair: -pair[0])
        seen = {frozenset(self.fusion.tasks)}
        for move in (each for share, each in weighed if share >= _LEAST_SHARE):
            if not has_time():
                return
            other = self._fusion(self.fusion.choices | move)
            if (kernels := frozenset(other.tasks)) not in seen:
                seen.add(kernels)
                yield other

    def is_promising(self, other: Fusion) -> bool:
        """Whether the model does not rule it out."""
        added, removed = (
            sum(
                self._estimator.default(one.parts, g).seconds * one.parts.runs(g)
                for g in one.parts.groups
                if self._tasks[g.key] not in rest.tasks
            )
            for one, rest in ((other, self.fusion), (self.fusion, other))
        )
        return added < _FUSION_DOUBT * removed

    def touched_by(self, other: Fusion) -> list[Task]:
        changed = *(other.tasks - self.fusion.tasks), *(self.fusion.tasks - other.tasks)
        return [each for each in changed if not each.is_slight]

    def offer(self, other: Fusion) -> None:
        """It takes over if the kernels that it adds are faster than those that it removes."""
        added, removed = (
            sum(task.seconds * count for task, count in (one.tasks - rest.tasks).items())
            for one, rest in ((other, self.fusion), (self.fusion, other))
        )
        if added < _CLEAR_FUSION_GAIN * removed < math.inf:
            self.fusion = other

    def _share_touched_by(self, option: str) -> float:
        """Of the network's time: that of the kernels at both ends of its edges, or else all."""
        if not (ids := {int(each) for each in edges_in(option)}):
            return 1
        parts = self.fusion.parts
        ids |= {each.consumer for each in parts.decisions if each.producer in ids}
        keys = {group.key for group in parts.groups if any(op.id in ids for op in group.ops)}
        return sum(self._in_place.get(key, 0) for key in keys) / (sum(self._in_place.values()) or 1)

    def _seconds(self, task: Task) -> float:
        alone = task.seconds * self.fusion.tasks[task]
        return alone if alone < math.inf else self._in_place.get(task.key, 0)

    def _fusion(self, choices: Choices) -> Fusion:
        parts = self._estimator.partition(fusion_schedule(choices))
        for group in (each for each in parts.groups if each.key not in self._tasks):
            task = self._tasks[group.key] = Task(self._estimator, parts, group, self._random)
            for each in self._stored(task.program):
                task.tell(each)
                self.earlier += each.role == "trial"
        runs = Counter[Task]()
        for group in parts.groups:
            runs[self._tasks[group.key]] += parts.runs(group)
        return Fusion(choices, parts, runs)


def predicted_totals(estimator: Estimator, parts: Partition) -> dict[str, float]:
    """By key: the seconds of all runs of a kernel and its twins. No clock runs inside a loop."""
    totals = dict.fromkeys((group.key for group in parts.groups), 0.0)
    for group in parts.groups:
        totals[group.key] += estimator.default(parts, group).seconds * parts.runs(group)
    return totals
