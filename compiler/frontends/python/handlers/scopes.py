"""Globals, cells, functions, errors, warnings and `with`."""

import warnings
from types import CellType
from typing import Any

import numpy as np

from fusetune.compiler.frontends.numpy.error_state import QUIET_MODES
from fusetune.compiler.frontends.origins import level_of_user
from fusetune.compiler.frontends.python.handlers.table import Context, handles
from fusetune.compiler.frontends.python.recording.values import (
    PASS,
    Cell,
    Closure,
    Quiet,
    is_constant,
)
from fusetune.compiler.frontends.python.syntax import primitives
from fusetune.compiler.frontends.python.syntax.world import Place

_FLOAT_ERRORS = {"all", "divide", "over", "under", "invalid"}


@handles(primitives.load_global)
def load_global(world: Context, names: dict[str, Any], name: str) -> Any:
    if not world.decide(lambda: name in names):
        world.observe("{} in {}", name, names)
        names = primitives.builtins_of(names)
    return world.read("{}[{}]", names, name)


@handles(CellType)
def new_cell(world: Context, contents: Any = PASS) -> Any:
    return Cell(contents)


@handles(primitives.load_cell)
def load_cell(world: Context, cell: Any, name: str, is_own: bool) -> Any:
    return cell.contents if isinstance(cell, Cell) else world.read("{}.cell_contents", cell)


@handles(primitives.store_cell)
def store_cell(world: Context, cell: Any, value: Any) -> Any:
    if not isinstance(cell, Cell):
        return world.decline("it assigns a variable that another function can see")
    world.before_change(cell)
    cell.contents = value
    return None


@handles(primitives.make_function)
def make_function(world: Context, *parts: Any) -> Any:
    return Closure(parts)


@handles(primitives.matches)
def matches(world: Context, error: Any, kinds: Any) -> Any:
    if (kinds := world.pin(kinds)) is PASS:
        return PASS
    return world.step("{}({}, {})", primitives.matches, error, kinds)


@handles(warnings.warn)
def warn(world: Context, message: Any, category: Any = None, stacklevel: Any = 1) -> Any:
    """The frames that `stacklevel` counts exist only in the recording."""
    if type(level := world.pin(stacklevel)) is not int or not world.frames:
        return PASS
    world.reason = "it gives a warning"
    if (beyond := level - len(world.frames)) > 0:
        return world.effect(_warn_outside, [message, category, beyond], {})
    frame = world.frames[-max(level, 1)]
    return world.effect(_warn_at, [message, category, frame.place, frame.globals], {})


def _warn_at(message: Any, category: Any, place: Place, names: dict[str, Any]) -> None:
    given = names.setdefault("__warningregistry__", {})
    kind = category or UserWarning
    warnings.warn_explicit(message, kind, place.file, place.line, place.module, given)


def _warn_outside(message: Any, category: Any, callers: int) -> None:
    warnings.warn(message, category, stacklevel=level_of_user() + callers - 1)


@handles(np.errstate)
def errstate(world: Context, **settings: Any) -> Any:
    modes = {name: world.pin(mode) for name, mode in settings.items()}
    is_quiet = all(is_constant(mode) and mode in QUIET_MODES for mode in modes.values())
    return Quiet(modes) if is_quiet and modes.keys() <= _FLOAT_ERRORS else PASS


@handles(primitives.enter)
def enter(world: Context, manager: Any) -> Any:
    if not isinstance(manager, Quiet):
        return PASS
    world.quiet.append(manager)
    return None


@handles(primitives.leave)
def leave(world: Context, manager: Any, error: Any) -> Any:
    if not isinstance(manager, Quiet):
        return PASS
    world.quiet.pop()
    return None
