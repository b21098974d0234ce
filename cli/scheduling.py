"""Which schedule a command uses."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from fusetune.autotune.shipping.lockfile import read_lockfile
from fusetune.autotune.shipping.lookup import Lookup
from fusetune.compiler.errors import ArgumentError, FormatError, ScheduleError
from fusetune.compiler.ir.program import Program
from fusetune.compiler.runtime.origin import GIVEN, Origin
from fusetune.compiler.schedule import Knobs, Schedule
from fusetune.compiler.target import Target
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.db.lookup import stored_signatures


def pick_schedule(
    program: Program,
    target: Target,
    knobs: dict[str, Any],
    *,
    file: Path | None,
    best: bool,
    db: str | None,
    lockfile: Path | None,
    cost_model: str | None,
) -> tuple[Schedule, Origin]:
    best = best or db is not None
    if sum(map(bool, (file, best, lockfile))) > 1:
        raise ArgumentError(
            "--schedule does not go with --lockfile, nor either with --best or --db"
        )
    if lockfile or not (file or best or knobs):
        base, origin = checked_lookup(lockfile, cost_model).schedule(program, target)
    elif cost_model is not None:
        raise ArgumentError("--cost-model has no say beside knobs, --schedule, --best or --db")
    elif best:
        base, origin = stored_best(program, target, db), Origin("exact", "the stored best")
    else:
        base, origin = _read(file) if file else Schedule(), GIVEN
    return (overridden(base, knobs), GIVEN) if knobs else (base, origin)


def checked_lookup(
    lockfile: Path | None,
    cost_model: str | None,
    db: str | None = None,
    reads_db: bool = False,
    require_tuned: bool | None = None,
) -> Lookup:
    """What a command line names is an error, not a warning, if it cannot be read."""
    if lockfile:
        read_lockfile(lockfile)
    if db is not None:
        stored_signatures(db)
    return Lookup(lockfile, cost_model, require_tuned, db, reads_db)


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
