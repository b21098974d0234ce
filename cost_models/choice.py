"""Lets a cost model choose a schedule: a short descent from the compiler's defaults."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fusetune.compiler import pipeline
from fusetune.compiler.flow.time_tiles import largest_grid
from fusetune.compiler.fusion.grouping import Group
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.work import is_contraction, is_network
from fusetune.compiler.pipeline import Partition
from fusetune.compiler.planning.caching import touched_bytes
from fusetune.compiler.planning.kernels import KernelPlan
from fusetune.compiler.planning.options import (
    Choices,
    Options,
    SizeRange,
    changed_knobs,
    fusion_choices,
    fusion_options,
    fusion_schedule,
    kernel_choices,
    kernel_options,
    loop_options,
)
from fusetune.compiler.schedule import UNFUSED, Knobs, Schedule
from fusetune.compiler.target import Target
from fusetune.cost_models.analytical import AnalyticalModel
from fusetune.cost_models.features import kernel_features
from fusetune.cost_models.protocol import CostModel, Features, doubt_of

# A change must promise this much, since the defaults are sound and a model is only roughly right.
_CLEAR_GAIN = 0.96
_WORTH_MEMORY = 0.8  # one more kernel also holds one more whole array
# The effort, in ops that are planned. It keeps the choice quick however large the program is.
_FUSION_EFFORT, _KERNEL_EFFORT = 90, 90
_IMPORTANCE = "vector_loop parallel split sweep stream tile. interchange rows unroll pack".split()
_BROADEST = {"steps_at_once": (4, 8, 10), "reduction_block": (512, 4096), "recompute": (4, 8)}


class Estimate(NamedTuple):
    plan: KernelPlan
    seconds: float
    features: Features


class Estimator:
    """Predicts the kernels of one program: by `model`, or analytically if that is unsure."""

    def __init__(self, program: Program, target: Target, model: CostModel) -> None:
        self.program, self.target, self.model = program, target, model
        self.effort = 0
        # Steps over a grid beyond L3 are too slow to learn from.
        self.has_huge_grid = largest_grid(program) > target.caches[2]
        self._defaults: dict[str, Estimate] = {}
        self._partitions: dict[Schedule, Partition] = {}
        parts = self.partition(Schedule())
        kernels = [self.default(parts, group).features for group in parts.groups]
        self.doubt = doubt_of(model, kernels, target) if kernels else None
        if self.doubt:  # for the whole program, as the two models' times do not add up
            self.model = AnalyticalModel()
            for key, each in self._defaults.items():
                self._defaults[key] = each._replace(seconds=self.model.predict([each.features])[0])

    def partition(self, fusion: Schedule) -> Partition:
        if fusion not in self._partitions:
            self.effort += len(self.program.ops) // 6
            self._partitions[fusion] = pipeline.partition(self.program, fusion, self.target)
        return self._partitions[fusion]

    def fusion_options(self) -> Options:
        parts = self.partition(Schedule())
        if not (outline := parts.outline):
            return fusion_options(self.program, parts.decisions)
        own = loop_options(outline.program, self.target)
        return own | fusion_options(outline.flat, parts.decisions)

    def kernels(
        self, parts: Partition, group: Group, candidates: Sequence[Mapping[str, Knobs]]
    ) -> list[Estimate]:
        self.effort += len(candidates) * sum(1 + len(op.inputs) // 8 for op in group.ops)
        schedules = (Schedule(kernels=knobs) for knobs in candidates)
        tiled = [pipeline.tile_kernel(parts, group, each, self.target) for each in schedules]
        features = [kernel_features(each, parts.program, self.target) for each in tiled]
        seconds = self.model.predict(features) if features else []
        return list(map(Estimate, (each.plan for each in tiled), map(float, seconds), features))

    def default(self, parts: Partition, group: Group) -> Estimate:
        if group.key not in self._defaults:
            (self._defaults[group.key],) = self.kernels(parts, group, [{}])
        return self._defaults[group.key]

    def total(self, parts: Partition) -> float:
        return sum(self.default(parts, each).seconds * parts.runs(each) for each in parts.groups)

    def improved(self, parts: Partition, group: Group, effort: float) -> Estimate:
        """Try the options one after another, the weightiest first, and keep each clear gain."""
        best, limit = self.default(parts, group), self.effort + effort
        options = kernel_options(best.plan, parts.program, self.target)
        names = [name for name in options if not self._is_beyond(name, parts, group)]
        for name in (name for kind in _IMPORTANCE for name in names if kind in name):
            if self.effort >= limit:
                break
            now = kernel_choices(group.key, best.plan.knobs, options).get(name)
            changes = [{name: value} for value in _nearby(options[name], now)]
            candidates = [
                changed_knobs(best.plan, each, options, parts.program) for each in changes
            ]
            for found in self.kernels(parts, group, candidates):
                best = found if found.seconds < _CLEAR_GAIN * best.seconds else best
        return best

    def _is_beyond(self, option: str, parts: Partition, group: Group) -> bool:
        """Whether only a measurement can judge it."""
        if option == "stream_stores":  # what L3 could hold: that depends on who else uses L3
            return touched_bytes(group, parts.program) <= self.target.caches[2]
        if self.has_huge_grid and "tile." in option:
            return True
        # No feature has the wait for a product's partial sums, so thin slabs would look cheap.
        slabs = tuple(f"tile.{n}" for n in group.root.reductions)
        return is_contraction(group.root) and option.endswith(slabs)


def choose_schedule(estimator: Estimator) -> Schedule:
    return choose_knobs(estimator, *choose_fusion(estimator))


def choose_knobs(estimator: Estimator, fusion: Schedule, parts: Partition) -> Schedule:
    """`fusion` with knobs for its kernels, each of which gets effort in proportion to its time."""
    total, kernels = estimator.total(parts), dict[str, Knobs]()
    for group in {group.key: group for group in parts.groups}.values():
        share = estimator.default(parts, group).seconds * parts.runs(group) / (total or 1)
        kernels |= estimator.improved(parts, group, _KERNEL_EFFORT * share - 1).plan.knobs
    return replace(fusion, kernels=kernels)


def fusion_moves(options: Options, choices: Choices) -> Iterator[Choices]:
    """The single changes that a model is asked about, the broadest first."""
    for name, offered in sorted(options.items(), key=lambda item: item[0] not in _BROADEST):
        assert isinstance(offered, tuple)
        tried = (_BROADEST | {"operand_limit": (12,)}).get(name)
        values = [each for each in tried if each in offered] if tried else reversed(offered)
        yield from ({name: value} for value in values if value not in (choices[name], None))


def choose_fusion(estimator: Estimator) -> tuple[Schedule, Partition]:
    if is_network(estimator.program):
        return _choose_broadly(estimator)
    start = _first_fusion(estimator)
    parts = estimator.partition(start)
    options = estimator.fusion_options()
    choices, seconds = fusion_choices(start, options), estimator.total(parts)
    for move in list(fusion_moves(options, choices)):
        if estimator.effort >= _FUSION_EFFORT:
            break
        other = estimator.partition(fusion_schedule(choices | move))
        needed = _WORTH_MEMORY if len(other.groups) > len(parts.groups) else _CLEAR_GAIN
        if (predicted := estimator.total(other)) < needed * seconds:
            choices, parts, seconds = choices | move, other, predicted
    return fusion_schedule(choices), parts


def _first_fusion(estimator: Estimator) -> Schedule:
    """First principles say how many steps over a huge grid share their tiles."""
    if not estimator.has_huge_grid or isinstance(estimator.model, AnalyticalModel):
        return Schedule()
    fusion, _ = choose_fusion(Estimator(estimator.program, estimator.target, AnalyticalModel()))
    return Schedule(steps_at_once=fusion.steps_at_once)


def _choose_broadly(estimator: Estimator) -> tuple[Schedule, Partition]:
    """A network takes long to partition, so just the ways that differ most are asked about."""
    best = Schedule()
    for other in (Schedule(reshape_folding="none"), UNFUSED):
        old, new = (estimator.total(estimator.partition(each)) for each in (best, other))
        best = other if new < _CLEAR_GAIN * old else best
    return best, estimator.partition(best)


def _nearby(offered: tuple[object, ...] | SizeRange, now: object) -> list[object]:
    if isinstance(offered, SizeRange):
        assert isinstance(now, int)
        sizes = (now // 4, now * 4) if now < offered.most else (now // 4, now // 32)
        return list(dict.fromkeys(min(max(size, 1), offered.most) for size in sizes))
    if now in (1, 2) and 8 in offered:
        return [value for value in (1, 2, 4, 8) if value != now]
    position = offered.index(now) if now in offered else 0
    return [each for each in offered[max(position - 2, 0) : position + 3] if each != now]
