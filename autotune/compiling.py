"""`fusetune.compile`: a kernel without any measuring."""

import os
from dataclasses import replace
from typing import Any

from fusetune.autotune.shipping.lockfile import LockfileChoice
from fusetune.autotune.shipping.lookup import Lookup
from fusetune.autotune.shipping.recording import recorder
from fusetune.autotune.workload import Source, program_of, require_weights
from fusetune.compiler import pipeline
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.backend.jit import compiler_lock
from fusetune.compiler.errors import ScheduleError
from fusetune.compiler.fusion.control import (
    Answer,
    ConsumerOperand,
    Control,
    Producer,
    scheduled,
)
from fusetune.compiler.ir.program import Program
from fusetune.compiler.runtime.kernel import Kernel
from fusetune.compiler.runtime.origin import GIVEN, Origin
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target
from fusetune.cost_models.choice import Estimator, choose_knobs
from fusetune.cost_models.plugins import load_cost_model
from fusetune.cost_models.protocol import CostModel

ModelChoice = str | os.PathLike[str] | CostModel | None


def compile(
    source: Source,
    *example_args: Any,
    schedule: Schedule | None = None,
    control: Control | None = None,
    threads: int | None = None,
    cost_model: ModelChoice = None,
    contract: bool = False,
    lockfile: LockfileChoice = None,
    require_tuned: bool | None = None,
) -> Kernel:
    """Compile a function, for arguments like the examples, or a Program.

    Without a `schedule`, it gets the `lockfile`'s, else the cost model's choice. A `control` is
    asked about each legal fusion.
    """
    with compiler_lock:  # a fork must not copy a compile that is half done
        program = program_of(source, *example_args, contract=contract)
        require_weights(program)
        target = host_target(threads)
        if schedule is None and control is None:
            return Lookup(lockfile, cost_model, require_tuned).kernel(program, target)
        origin = GIVEN if schedule else Origin("model", "chosen by the control and the cost model")
        schedule = _resolved(program, target, schedule, control, cost_model)
        return Kernel(program, schedule, target, None, origin, recorder(program, target))


def _resolved(
    program: Program,
    target: Target,
    schedule: Schedule | None,
    control: Control | None,
    cost_model: ModelChoice,
) -> Schedule:
    """A schedule that gives the same code again without the control or the model."""
    if schedule is not None and not isinstance(schedule, Schedule):
        raise ScheduleError(f"schedule must be a fusetune.Schedule, not {type(schedule).__name__}")
    base = schedule or Schedule()
    if control is None:
        return base
    has_a_say = bool(base.edges) or base.operand_limit is not None

    def both(producer: Producer, operand: ConsumerOperand) -> Answer:
        return (not has_a_say or scheduled(base)(producer, operand)) and control(producer, operand)

    edges = pipeline.partition(program, base, target, both).edges
    fusion = replace(base, edges=edges, merge_siblings=base.merge_siblings and len(edges) > 1)
    if schedule is not None:
        return fusion
    estimator = Estimator(program, target, load_cost_model(cost_model))
    return choose_knobs(estimator, fusion, estimator.partition(fusion))
