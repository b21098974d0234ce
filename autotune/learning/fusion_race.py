"""Times a model's fusion beside fixed rules. All get the default knobs and the same tiling rule."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from fusetune.autotune.learning.collecting import relative_times
from fusetune.autotune.measuring.worker import Worker
from fusetune.autotune.workload import Workload
from fusetune.compiler import pipeline
from fusetune.compiler.ir.program import Program
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target
from fusetune.cost_models.choice import Estimator, choose_fusion
from fusetune.cost_models.plugins import learned_in
from fusetune.cost_models.protocol import CostModel

_LIMITS = {f"operand limit {limit}": limit for limit in (1, 2, 3, 4, 6, 8, 12, 16, 32)}
_EVERYTHING = 10**9
_SECONDS_FOR_EACH = 0.08


def race_fusions(programs: Sequence[Program], target: Target, model: CostModel) -> dict[str, float]:
    """For each way to fuse, the geometric mean of the best way's time ÷ its own.

    Of the operand limits, just the one that is best over all these programs is given.
    """
    speeds = [each for program in programs if (each := _speeds(program, target, model))]
    if not speeds:
        return {}
    means = {name: statistics.geometric_mean(each[name] for each in speeds) for name in speeds[0]}
    losers = _LIMITS.keys() - {max(_LIMITS, key=means.__getitem__)}
    return {name: mean for name, mean in means.items() if name not in losers}


def _speeds(program: Program, target: Target, model: CostModel) -> dict[str, float]:
    """Nothing if one of them fails."""
    fusions = {"model": choose_fusion(Estimator(program, target, model))[0]}
    if learned := learned_in(model):
        parts = pipeline.partition(program, Schedule(), target, learned.callback)
        fusions["its callback"] = Schedule(edges=parts.edges)
    limits = {"fuse everything": _EVERYTHING, **_LIMITS}
    fusions |= {name: Schedule(operand_limit=limit) for name, limit in limits.items()}
    knobs = {n: pipeline.plan(program, f, target).explicit(f).kernels for n, f in fusions.items()}
    distinct = {knobs[name]: replace(each, kernels=knobs[name]) for name, each in fusions.items()}
    with Worker(Workload.of(program), target) as worker:
        times = relative_times(worker, list(distinct.values()), _SECONDS_FOR_EACH)
    if len(times) < len(distinct):
        return {}
    return {name: min(times.values()) / times[distinct[knobs[name]]] for name in fusions}
