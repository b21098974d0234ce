"""Finds the function that `FILE.py:FUNCTION`, `PACKAGE.MODULE:FUNCTION` or `FILE.mlir` names."""

import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from operator import attrgetter
from pathlib import Path
from types import ModuleType

from fusetune.autotune.sources.packages import package_of
from fusetune.autotune.sources.user_code import SourceError, forget_users_folder, running_user_code
from fusetune.autotune.words import listed
from fusetune.autotune.workload import Source
from fusetune.compiler.ir.program import Program

MLIR_SUFFIXES = (".mlir", ".mlirbc")
_FORMS = "write FILE.py:FUNCTION, PACKAGE.MODULE:FUNCTION or FILE.mlir"


def is_mlir(place: str) -> bool:
    return place.lower().endswith(MLIR_SUFFIXES)


def split_source(text: str) -> tuple[str, str]:
    """The file or module, and the function's name, which may be empty."""
    place, colon, name = text.rpartition(":")
    return (place.strip(), name.strip()) if colon and not is_mlir(text) else (text, "")


def load_source(text: str) -> Source:
    forget_users_folder()
    place, name = split_source(text)
    path = Path(os.path.expanduser(place))
    if read := _FILE_KINDS.get(path.suffix.lower()):
        if not path.is_file():
            raise SourceError(f"there is no file {place}")
        return read(path, name)
    if not all(part.isidentifier() for part in place.split(".")) or path.is_file():
        raise SourceError(f"{text!r} does not name a function: {_FORMS}")
    return _from_module(place, name)


def _from_python_file(path: Path, name: str) -> Source:
    text, folder = path.read_bytes(), path.resolve().parent
    if b"\0" in text:
        raise SourceError(f"{path} is not Python source: save it as UTF-8")
    with _importing_from(folder):
        # Not the file's own name, which may be that of a module that is in use.
        own = f"_source_{path.stem.replace('.', '_')}"
        module = module_from_spec(ModuleSpec(f"{package_of(folder)}.{own}", None))
        module.__file__ = str(path.absolute())
        sys.modules[module.__name__] = module
        with running_user_code(str(path)):
            exec(compile(text, path, "exec"), vars(module))
            return _member(module, str(path), name)


def _from_mlir_file(path: Path, name: str) -> Source:
    from fusetune.compiler.frontends.mlir import load_mlir

    return load_mlir(path, name or None)


# What reads a file, by its suffix. It is given the name after the colon, which may be empty.
_FILE_KINDS: dict[str, Callable[[Path, str], Source]] = {
    ".py": _from_python_file,
    **dict.fromkeys(MLIR_SUFFIXES, _from_mlir_file),
}


def _from_module(place: str, name: str) -> Source:
    try:
        with _importing_from(Path.cwd()), running_user_code(place):
            return _member(importlib.import_module(place), place, name)
    except ImportError as error:
        raise SourceError(f"cannot import {place} ({error}): {_FORMS}") from None


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """The folder comes first as for a script, and then last, to hide none of our imports."""
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path[:] = [*(each for each in sys.path if each != str(folder)), str(folder)]


def _member(module: ModuleType, place: str, name: str) -> Source:
    try:
        found: object = attrgetter(name)(module)
    except AttributeError:
        functions = inspect.getmembers(
            module, lambda each: inspect.isfunction(inspect.unwrap(each))
        )
        own = [n for n, each in functions if each.__module__ == module.__name__ and n[0] != "_"]
        fault = f"{place} has no function {name!r}" if name else f"write {place}:FUNCTION"
        raise SourceError(f"{fault}; it defines {listed(own)}" if own else fault) from None
    if not (callable(found) or isinstance(found, Program)):
        raise SourceError(f"{place}:{name} is of type {type(found).__name__}, not a function")
    return found
