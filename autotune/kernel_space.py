"""The search for one kernel's knobs: changes to the best so far, which the cost model ranks."""

import math
import random
import statistics
from collections.abc import Sequence
from typing import TypeVar

from fusetune.autotune.search import Study
from fusetune.compiler.ir.work import body_work, points
from fusetune.compiler.measurement import Measurement
from fusetune.compiler.pipeline import Partition
from fusetune.compiler.planning.options import changed_knobs, kernel_choices, kernel_options
from fusetune.compiler.schedule import FrozenMap, Knobs
from fusetune.compiler.transforms.grouping import Group
from fusetune.cost_models.choice import Estimator

T = TypeVar("T")
Entries = FrozenMap[Knobs]  # of `Schedule.kernels`, for one kernel

_PROPOSALS, _ATTEMPTS = 4, 24
_STARTING_EFFORT = 40
_MODEL_DOUBT = 0.12  # how far, as a logarithm, a prediction is shaken before ranking
_EXPLORATION = 0.12  # the share of trials in which the model has no say
_SLOW_TO_COMPILE = 8000  # instructions at which a proposal must promise twice the speed
_WEIGHTS = {"tile": 4.0, "unroll": 3.0, "rows": 3.0, "vector_loop": 1.0, "interchange": 1.0}
_OTHER_WEIGHT = 0.6


def pick(scored: Sequence[tuple[float, T]], chance: random.Random) -> T:
    """Mostly the one with the lowest predicted time, but the model may be wrong."""
    if chance.random() < _EXPLORATION:
        return chance.choice(scored)[1]
    return min(scored, key=lambda pair: pair[0] * chance.lognormvariate(0, _MODEL_DOUBT))[1]


class KernelSpace:
    def __init__(
        self, estimator: Estimator, parts: Partition, group: Group, chance: random.Random
    ) -> None:
        self.estimator, self.parts, self.group, self.key = estimator, parts, group, group.key
        self._random = chance
        plan = estimator.default(parts, group).plan
        self._options = kernel_options(plan, parts.program, estimator.target)
        self._study = Study(self._options, chance.getrandbits(31))
        self._times: dict[Entries, list[float]] = {}
        self._borrowed: dict[Entries, float] = {}  # what other programs have measured
        work = [points(op, parts.program) * (body_work(op.body) + 2) + 1 for op in group.ops]
        self._weights = [
            _WEIGHTS.get(name.rpartition("/")[2].partition(".")[0], _OTHER_WEIGHT)
            * (work[int(name.partition("/")[0])] / sum(work) + 0.02 if "/" in name else 1)
            for name in self._options
        ]

    @property
    def seconds(self) -> float:
        return min(map(statistics.median, self._times.values()), default=math.inf)

    @property
    def best(self) -> Entries:
        """The fastest knobs that were measured, here or else elsewhere, or else the model's."""
        if self.seconds < math.inf:
            return min(self._times, key=lambda knobs: statistics.median(self._times[knobs]))
        if borrowed := self._untried_borrowed():
            return borrowed
        return FrozenMap(
            self.estimator.improved(self.parts, self.group, _STARTING_EFFORT).plan.knobs
        )

    def ask(self) -> Entries:
        """Knobs that have not been measured, or the best ones if none are found."""
        if borrowed := self._untried_borrowed():
            return borrowed
        (base,) = self.estimator.kernels(self.parts, self.group, [self.best])
        now = kernel_choices(self.key, base.plan.knobs, self._options)
        found: dict[Entries, float] = {}
        for attempt in range(_ATTEMPTS if self._options else 0):
            count = self._random.choice((1, 1, 2, 2, 3)) + attempt // 8
            names = dict.fromkeys(self._random.choices(list(self._options), self._weights, k=count))
            asked = self._study.ask(list(names))
            if changes := {name: value for name, value in asked.items() if value != now.get(name)}:
                knobs = changed_knobs(base.plan, changes, self._options, self.parts.program)
                ((plan, seconds),) = self.estimator.kernels(self.parts, self.group, [knobs])
                if FrozenMap(plan.knobs) not in self._times:
                    found[FrozenMap(plan.knobs)] = seconds * (1 + plan.code_size / _SLOW_TO_COMPILE)
            if len(found) == _PROPOSALS:
                break
        scored = [(seconds, knobs) for knobs, seconds in found.items()]
        return pick(scored, self._random) if scored else self.best

    def tell(self, measurement: Measurement, drift: float) -> None:
        knobs, seconds = self._knobs_and_seconds(measurement, drift)
        if seconds < math.inf or knobs not in self._times:
            self._times.setdefault(knobs, []).append(seconds)
            self._study.tell(kernel_choices(self.key, knobs, self._options), seconds)

    def learn_from_other_program(self, measurement: Measurement, drift: float) -> None:
        knobs, seconds = self._knobs_and_seconds(measurement, drift)
        if knobs and seconds < math.inf:
            self._borrowed[knobs] = seconds
            self._study.tell(kernel_choices(self.key, knobs, self._options), seconds)

    def _untried_borrowed(self) -> Entries | None:
        best = min(self._borrowed, key=self._borrowed.__getitem__, default=None)
        return None if best in self._times else best

    def _knobs_and_seconds(self, measurement: Measurement, drift: float) -> tuple[Entries, float]:
        entries = measurement.schedule.kernels.items()
        knobs = FrozenMap({key: each for key, each in entries if key.startswith(self.key)})
        times = [
            s for timing in measurement.timings for key, s in timing.kernels if key == self.key
        ]
        return knobs, statistics.geometric_mean(times) * drift if times else math.inf
