"""Finds what `FILE.py:FUNCTION`, `PACKAGE.MODULE:FUNCTION` or the file of a model names."""

import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias

from fusetune.autotune.shipping.recording import PROGRAM_SUFFIX
from fusetune.autotune.sources.packages import package_of
from fusetune.autotune.sources.user_code import SourceError, forget_users_folder, running_user_code
from fusetune.autotune.words import listed
from fusetune.autotune.workload import Source
from fusetune.compiler.errors import FormatError
from fusetune.compiler.ir.program import Program

if TYPE_CHECKING:
    from fusetune.compiler.frontends.mlir.onnx_model import OnnxModel

# An ONNX model becomes a program only with the arguments that fix its sizes.
Found: TypeAlias = "Source | OnnxModel"

SOURCE_FORMS = "FILE.py:FUNCTION, PACKAGE.MODULE:FUNCTION, FILE.mlir, FILE.onnx or FILE.pt2"
_MLIR_SUFFIXES, _MODEL_SUFFIXES = (".mlir", ".mlirbc"), (".onnx", ".pt2", PROGRAM_SUFFIX)
_FORMS = f"write {SOURCE_FORMS}"


def is_whole_file(text: str) -> bool:
    """Whether it is a file that needs no function's name."""
    return text.lower().endswith(_MLIR_SUFFIXES + _MODEL_SUFFIXES)


def is_in_file(text: str) -> bool:
    """A model has no functions, so `package.onnx:name` is in a module."""
    return is_whole_file(text) or split_source(text)[0].lower().endswith(
        (".py", PROGRAM_SUFFIX, *_MLIR_SUFFIXES)
    )


def split_source(text: str) -> tuple[str, str]:
    """The file or module, and the function's name, which may be empty."""
    place, colon, name = text.rpartition(":")
    return (place.strip(), name.strip()) if colon and not is_whole_file(text) else (text, "")


def load_source(text: str) -> Found:
    forget_users_folder()
    place, name = split_source(text)
    path = Path(os.path.expanduser(place))
    if is_in_file(text) and (read := _FILE_KINDS.get(path.suffix.lower())):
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


def _from_onnx_file(path: Path, _: str) -> Found:
    from fusetune.compiler.frontends.mlir import open_onnx

    return open_onnx(path)


def _from_exported_file(path: Path, _: str) -> Source:
    from fusetune.compiler.frontends.torch import load_exported

    return load_exported(path)


def _from_recorded_file(path: Path, sizes: str) -> Source:
    """After the colon stand the sizes to tune for, as in `n0=511,n1=3`."""
    try:
        program = Program.from_json(path.read_text("utf-8-sig"))
        given = {
            name.strip(): int(size) for name, size in (n.split("=") for n in sizes.split(",") if n)
        }
    except (FormatError, ValueError) as error:
        raise SourceError(f"cannot read {path}{':' * bool(sizes)}{sizes}: {error}") from None
    if unknown := given.keys() - dict(program.typical_sizes):
        raise SourceError(f"{path} has no size called {min(unknown)}")
    return replace(program, typical_sizes=(*(dict(program.typical_sizes) | given).items(),))


# What reads a file, by its suffix. It is given the name after the colon, which may be empty.
_FILE_KINDS: dict[str, Callable[[Path, str], Found]] = {
    ".py": _from_python_file,
    PROGRAM_SUFFIX: _from_recorded_file,
    ".onnx": _from_onnx_file,
    ".pt2": _from_exported_file,
    **dict.fromkeys(_MLIR_SUFFIXES, _from_mlir_file),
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
