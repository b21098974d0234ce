"""Random schedules of a program, from nearly the default to far from it. No model picks them."""

import math
import random
from collections.abc import Iterator
from dataclasses import replace

from fusetune.autotune.search.kernel_space import option_weights
from fusetune.compiler.fusion.grouping import Group
from fusetune.compiler.ir.program import Program
from fusetune.compiler.pipeline import Partition
from fusetune.compiler.planning.options import (
    Choices,
    Options,
    SizeRange,
    changed_knobs,
    fusion_choices,
    fusion_schedule,
    kernel_options,
)
from fusetune.compiler.schedule import Knobs, Schedule
from fusetune.compiler.target import Target
from fusetune.cost_models.analytical import AnalyticalModel
from fusetune.cost_models.choice import Estimate, Estimator

_CHANGES = (1, 2, 3, 5, 8, 12)  # options of a kernel that are drawn anew
_ATTEMPTS = 6  # for each candidate
# These would use up the budget and teach little: times the default's prediction, and instructions.
_HOPELESS, _LARGEST_CODE = 20, 3000
# Few programs offer these, and in those they matter most. Each is drawn anew with this chance.
_RARE = "reduction_block", "steps_at_once", "sweep", "stream_stores", "prefetch"
_RARE_CHANCE = 0.5
_MANY_OPERANDS = 10  # from which the operand limit is one of them


def random_candidates(program: Program, target: Target, count: int, seed: str) -> list[Schedule]:
    """Distinct, and the default first. A small program may have fewer than `count`."""
    estimator, chance = Estimator(program, target, AnalyticalModel()), random.Random(seed)
    default = estimator.partition(Schedule())
    options = estimator.fusion_options()
    is_wide = any(len(op.inputs) >= _MANY_OPERANDS for op in default.program.ops)
    rare = (*_RARE, "operand_limit") if is_wide else _RARE

    def proposals() -> Iterator[tuple[Schedule, list[Estimate]]]:
        yield Schedule(), [estimator.default(default, group) for group in default.groups]
        for _ in range(_ATTEMPTS * count):
            names = chance.choices(list(options), k=chance.choice((0, 0, 0, 1, 2, 4)))
            names += _some_of(rare, options, chance)
            choices = fusion_choices(Schedule(), options) | _drawn(names, options, chance)
            parts = estimator.partition(fusion := fusion_schedule(choices))
            if len(parts.groups) <= 2 * len(default.groups) + 4:
                changes = chance.choice(_CHANGES + (0, 0, 0) * bool(names))
                yield fusion, [_changed(estimator, parts, g, changes, chance) for g in parts.groups]

    found: dict[Schedule, Schedule] = {}
    for fusion, kernels in proposals():
        is_slow = sum(each.seconds for each in kernels) > _HOPELESS * estimator.total(default)
        size = sum(each.plan.code_size for each in kernels)
        if not found or not (is_slow or size > _LARGEST_CODE):
            knobs = {key: entry for each in kernels for key, entry in each.plan.knobs.items()}
            found.setdefault(Schedule(kernels=knobs), replace(fusion, kernels=knobs))
        if len(found) == count:
            break
    return list(found.values())


def _changed(
    estimator: Estimator, parts: Partition, group: Group, count: int, chance: random.Random
) -> Estimate:
    found = estimator.default(parts, group)
    options = kernel_options(found.plan, parts.program, estimator.target)
    if not options:
        return found
    names = chance.choices(list(options), option_weights(group, options, parts.program), k=count)
    names += _some_of(_RARE, options, chance)
    # Another sweep or vector loop resets the knobs that were fitted to the old, so they go first.
    turns = {name: 0 if name == "sweep" else 1 if "vector_loop" in name else 2 for name in names}
    for batch in ([name for name in turns if turns[name] == turn] for turn in range(3)):
        if batch:
            changes = _drawn(batch, options, chance)
            knobs: dict[str, Knobs] = changed_knobs(found.plan, changes, options, parts.program)
            (found,) = estimator.kernels(parts, group, [knobs])
    return found


def _some_of(rare: tuple[str, ...], options: Options, chance: random.Random) -> list[str]:
    return [n for n in rare if n in options and chance.random() < _RARE_CHANCE]


def _drawn(names: list[str], options: Options, chance: random.Random) -> Choices:
    def value(offered: tuple[object, ...] | SizeRange) -> object:
        if isinstance(offered, SizeRange):
            return round(math.exp(chance.uniform(0, math.log(offered.most))))
        return chance.choice(offered)

    return {name: value(options[name]) for name in names}
