"""Whose code a module is."""

import ast
import sys
from functools import cache
from pathlib import Path
from typing import Any


@cache
def origin(module: str, file: str) -> str:
    """One of "python", "library" or "user". Ours counts as Python's."""
    package = module.partition(".")[0]
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    is_pythons = file.startswith((str(Path(ast.__file__).parent), "<frozen")) and not is_installed
    if package == "fusetune" or (is_pythons and package in sys.stdlib_module_names):
        return "python"
    return "library" if is_installed else "user"


def is_library(module: str, file: str) -> bool:
    """Whether an error that is raised there is to be shown at the line that called it."""
    return origin(module, file) == "python" or module.partition(".")[0] in ("numpy", "scipy")


def level_of_user() -> int:
    """For a warning: the `stacklevel` of the first frame that is neither ours nor a segment's."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and _is_ours(frame.f_globals):
        frame, level = frame.f_back, level + 1
    return level


def _is_ours(names: dict[str, Any]) -> bool:
    name = str(names.get("__name__"))
    return {"MISS", "NEXT"} <= names.keys() or name.startswith(("fusetune.", "contextlib"))
