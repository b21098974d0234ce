"""Which schedule `run` and `show` use."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from fusetune.autotune.compiling import resolve_schedule
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.errors import ArgumentError, FormatError, ScheduleError
from fusetune.compiler.ir.program import Program
from fusetune.compiler.schedule import Knobs, Schedule
from fusetune.compiler.target import Target
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.cost_models.choice import Estimator
from fusetune.cost_models.plugins import load_cost_model
from fusetune.db.lookup import best_schedule


def pick_schedule(
    program: Program,
    target: Target,
    knobs: dict[str, Any],
    *,
    file: Path | None,
    best: bool,
    db: str | None,
    cost_model: str | None,
) -> Schedule:
    best = best or db is not None
    if file and best:
        raise ArgumentError("--schedule does not go with --best or --db: each gives a schedule")
    if not (file or best or knobs):
        return resolve_schedule(program, target, cost_model=cost_model)
    if cost_model is not None:
        raise ArgumentError("--cost-model has no say beside knobs, --schedule, --best or --db")
    base = _read(file) if file else stored_best(program, target, db) if best else Schedule()
    return overridden(base, knobs)


def schedule_to_ship(
    program: Program,
    target: Target,
    knobs: dict[str, Any],
    *,
    file: Path | None,
    db: str | None,
    cost_model: str | None,
) -> tuple[Schedule, str]:
    """With where it comes from. What was tuned here serves each target with vectors as wide."""
    if file or knobs:
        return pick_schedule(
            program, target, knobs, file=file, best=False, db=db, cost_model=cost_model
        ), "the schedule that was given"
    host = host_target(target.threads)
    if (host.is_x86, host.vector_bytes) == (target.is_x86, target.vector_bytes) and (
        stored := stored_best(program, host, db)
        if db
        else best_schedule(None, program.hash, host, CODEGEN_VERSION)
    ):
        return stored, "the best stored schedule"
    return resolve_schedule(program, target, cost_model=cost_model), "the cost model's schedule"


def model_notes(program: Program, target: Target, cost_model: str | None) -> list[str]:
    doubt = Estimator(program, target, load_cost_model(cost_model)).doubt
    return [f"the analytical model chose, as the cost model is unsure: {doubt}"] if doubt else []


def _read(file: Path) -> Schedule:
    try:
        return Schedule.from_json(file.read_bytes())
    except OSError as error:
        raise ArgumentError(f"cannot read {file}: {error.strerror}") from None
    except (FormatError, ScheduleError) as error:
        raise FormatError(f"{file}: {error}") from None


def stored_best(program: Program, target: Target, db: str | None) -> Schedule:
    from fusetune.db.store import Store

    with Store.open(db, create=False) as store:
        if found := store.best(program.hash, target, CODEGEN_VERSION):
            return found.schedule
        raise ArgumentError(
            f"{store} holds no schedule for {program.name} with these arguments on {target}: "
            "run `fusetune tune` first"
        )


def overridden(base: Schedule, knobs: dict[str, Any]) -> Schedule:
    """Each knob replaces the finer choices of `base` too, which would otherwise outrank it."""
    kernels = {
        key: Knobs(**{name: value for name, value in own.given().items() if name not in knobs})
        for key, own in base.kernels.items()
    }
    edges = {} if "operand_limit" in knobs else base.edges
    return replace(replace(base, kernels=kernels, edges=edges), **knobs)
