"""`fusetune.load`: a shared library, called like the function that it came from."""

import ctypes
import math
import os
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fusetune.compiler.errors import ArgumentError, CheckError, FormatError, FusetuneError
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir import trees
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.forms import as_held, as_pairs, as_seen
from fusetune.compiler.ir.sizes import bind_sizes
from fusetune.compiler.runtime.aliasing import check_writes
from fusetune.compiler.runtime.alignment import RESULT_ALIGNMENT
from fusetune.compiler.runtime.arguments import is_variable, match_leaves, misfits
from fusetune.compiler.runtime.dlpack import from_dlpack
from fusetune.compiler.runtime.standalone.manifest import SUFFIX, Manifest
from fusetune.compiler.runtime.standalone.signature import Status, parameters, symbol

_MOST_KEYS, _WORTH_ALIGNING = 1024, 16 << 10
_PLAIN = {np.ndarray, float}
_builds: dict[str, int] = {}


class _Plan(NamedTuple):
    results: list[tuple[tuple[int, ...], np.dtype[Any], int]]  # the last is the count of bytes
    sizes: list[int]  # the values of the symbols, and then the threads


def load(
    folder: str | os.PathLike[str], name: str | None = None, *, threads: int | None = None
) -> "NativeFunction":
    """What `fusetune build --shared` wrote. `name` picks one of several in the folder."""
    folder = os.path.abspath(os.path.expanduser(folder))
    try:
        names = sorted(n.removesuffix(SUFFIX) for n in os.listdir(folder) if n.endswith(SUFFIX))
        if len(found := [each for each in names if name in (None, each)]) != 1:
            advice = (
                f"it has {', '.join(names)}: pass one as name" if names else "build with --shared"
            )
            raise ArgumentError(f"{folder} has no single shared library to load; {advice}")
        with open(path := os.path.join(folder, found[0] + SUFFIX), "rb") as file:
            return NativeFunction(folder, Manifest.from_json(file.read(), path), threads)
    except OSError as error:
        raise FusetuneError(
            f"cannot load a library from {folder}: {error.strerror or error}"
        ) from None


class NativeFunction:
    def __init__(self, folder: str, manifest: Manifest, threads: int | None) -> None:
        if threads is not None and not (isinstance(threads, int) and 0 < threads < 2**31):
            raise ArgumentError(f"threads must be a whole number from 1 on, not {threads!r}")
        self._name, self._program, self._threads = manifest.name, manifest.program, threads or 0
        # For a path that it knows, the system gives the old library. So each build has its own.
        dots = "./" * _builds.setdefault(manifest.build, len(_builds))
        self._library = ctypes.CDLL(f"{folder}/{dots}lib{manifest.name}.so")
        mark = getattr(self._library, symbol(self._name, "build"), None)
        if not mark or not ctypes.string_at(mark).startswith(manifest.build.encode()):
            raise FormatError(f"the files of {self._name} in {folder} are not from one build")
        self._message = self._function("message", ctypes.c_char_p, ctypes.c_int)
        self._weights = (
            [self._open(f"{folder}/{self._name}.weights")] if manifest.has_weights else []
        )
        own = parameters(self._program)
        self._passed = [(each.number, each.is_number) for each in own if each.role != "out"]
        types = [
            np.ctypeslib.as_ctypes_type(each.value.dtype.numpy)
            if each.is_number
            else ctypes.c_void_p
            for each in own
        ]
        types = [ctypes.c_void_p] * manifest.has_weights + types
        sizes = [ctypes.c_int64] * len(self._program.typical_sizes)
        self._run = self._function("run", ctypes.c_int, *types, *sizes, ctypes.c_int)
        self._known: dict[tuple[Any, ...], _Plan] = {}
        interface, count = self._program.interface, len(self._program.arguments)
        self._is_flat = interface.parameters == trees.flat_tuple(count)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        program = self._program
        if self._is_flat and not kwargs and _PLAIN.issuperset(map(type, args)):
            given = [*map(np.asarray, args)]
        else:
            leaves, _ = trees.flatten(args, is_variable)
            passed, _ = match_leaves(program, args, kwargs, leaves)
            given = [np.asarray(from_dlpack(leaves[number])) for number in passed]
        arrays = as_held(program, given)
        if not (plan := self._known.get(_key(arrays))):
            for number in misfits(program, arrays):
                arrays[number] = self._laid_out(arrays, number)
            plan = self._learn(arrays)
        if program.updated:
            check_writes(program, given)
        made = [_empty(*each) for each in plan.results]
        # The function takes the arguments, and then the results.
        words = [arrays[n].item() if by_value else _data(arrays[n]) for n, by_value in self._passed]
        if status := self._run(*self._weights, *words, *map(_data, made), *plan.sizes):
            raise self._error(status)
        results = as_seen(program, made + [arrays[number] for number in program.updated])
        results = [each if each.ndim else each[()] for each in results]
        for place, number in enumerate(program.updated, len(made)):
            if (new := np.asarray(results[place])) is not (old := given[number]):
                old[...] = new if new.ndim == old.ndim else as_pairs(new)
            results[place] = old
        return trees.unflatten(program.interface.returns, results)

    def __repr__(self) -> str:
        return f"<fusetune native function {self._name}({self._program.signature})>"

    def _learn(self, arrays: Sequence[Array]) -> _Plan:
        program, sizes = self._program, bind_sizes(self._program, arrays)
        results = []
        for _, dtype, extents in (n.value for n in parameters(program) if n.role == "out"):
            shape = tuple(ix.evaluate(each, sizes) for each in extents)
            results.append((shape, dtype.numpy, math.prod(shape) * dtype.itemsize))
        if len(self._known) >= _MOST_KEYS:
            self._known.clear()
        values = [sizes[name] for name, _ in program.typical_sizes]
        plan = self._known[_key(arrays)] = _Plan(results, [*values, self._threads])
        return plan

    def _laid_out(self, arrays: Sequence[Array], number: int) -> Array:
        """A copy with the strides that the library was built for."""
        (value, strides), old = self._program.arguments[number], arrays[number]
        if strides is None:
            return np.array(old, value.dtype.numpy, order="C")
        sizes = bind_sizes(self._program, arrays)
        steps = [ix.evaluate(each, sizes) * old.itemsize for each in strides]
        reaches = [(n - 1) * step for n, step in zip(old.shape, steps, strict=True)]
        memory = np.empty(sum(map(abs, reaches)) + old.itemsize, np.uint8)
        start = -sum(min(each, 0) for each in reaches)
        new = np.ndarray(old.shape, value.dtype.numpy, memory, start, steps)
        new[...] = old
        if new.tobytes() != old.astype(new.dtype).tobytes():
            name = self._program.interface.argument_names[number]
            raise ArgumentError(f"{self._name} was built for a {name} whose elements share memory")
        return new

    def _open(self, path: str) -> ctypes.c_void_p:
        weights, pointer = ctypes.c_void_p(), ctypes.c_void_p
        open_ = self._function("open", ctypes.c_int, pointer, ctypes.c_char_p, ctypes.c_int)
        if status := open_(ctypes.byref(weights), os.fsencode(path), self._threads):
            raise self._error(status, f"{path}: ")
        weakref.finalize(self, self._function("close", None, pointer), weights).atexit = False
        return weights

    def _function(self, name: str, result: Any, *types: Any) -> Any:
        return ctypes.CFUNCTYPE(result, *types)((symbol(self._name, name), self._library))

    def _error(self, status: int, place: str = "") -> Exception:
        kinds: dict[int, type[Exception]] = {
            Status.OUT_OF_MEMORY: MemoryError,
            Status.OVERLAP: ArgumentError,
            Status.WRONG_WEIGHTS: FormatError,
        }
        kind = kinds.get(status, CheckError if status >= Status.FIRST_CHECK else FusetuneError)
        return kind(place + self._message(status).decode())


def _key(arrays: Sequence[Array]) -> tuple[Any, ...]:
    return tuple([(each.dtype, each.shape, each.strides) for each in arrays])


def _data(array: Array) -> ctypes.c_void_p:
    """The first field of a PyArrayObject. `array.ctypes` takes ten times as long."""
    return ctypes.c_void_p.from_address(id(array) + object.__basicsize__)


def _empty(shape: tuple[int, ...], dtype: np.dtype[Any], size: int) -> Array:
    if size < _WORTH_ALIGNING:
        return np.empty(shape, dtype)
    memory = np.empty(size + RESULT_ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -(_data(memory).value or 0) % RESULT_ALIGNMENT)
