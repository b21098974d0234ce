"""A compiled program, called like the function that it came from."""

import ctypes
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fusetune.compiler import pipeline
from fusetune.compiler.backend.allocator import SMALLEST_POOLED, allocate
from fusetune.compiler.backend.emit import ENTRY
from fusetune.compiler.backend.jit import Library, to_object_code
from fusetune.compiler.backend.threads import pool_address
from fusetune.compiler.errors import ArgumentError, CheckError
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.sizes import bind_sizes
from fusetune.compiler.ir.structured import Argument, Program, row_major
from fusetune.compiler.ir.trees import flat_tuple, flatten, is_leaf, unflatten
from fusetune.compiler.planning.buffers import constants
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target

_HOLDING_GIL = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object)
_RELEASING_GIL = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.py_object)
_LONG_WORK = 20_000  # points. Below this, getting the GIL back could take longer than the work.
_MOST_LAUNCHES = 256


class _Launch(NamedTuple):
    """What a call needs to know, for arguments of certain types, shapes and strides."""

    entry: Callable[[tuple[Array, ...]], int]
    allocations: tuple[tuple[Callable[..., Array], tuple[Any, ...]], ...]  # results, then scratch
    settings: Array


class Kernel:
    def __init__(self, program: Program, schedule: Schedule, target: Target) -> None:
        self.program, self.schedule, self.target = program, schedule, target
        planned = pipeline.plan(program, schedule, target)
        lowered = pipeline.lower(planned)
        self._library = Library(to_object_code(pipeline.emit(lowered), target), ENTRY)
        self._frame, self._messages = lowered.frame, lowered.messages
        self._pool = pool_address() if lowered.uses_threads else 0
        self.keys = tuple(group.key for group in planned.partition.groups)
        self._constants = [each.array.copy() for each in constants(planned.partition.program)]
        self._takes_arrays = program.interface.parameters == flat_tuple(len(program.arguments))
        self._launches: dict[tuple[Any, ...], _Launch] = {}

    def __call__(self, *args: Any) -> Any:
        arrays: Sequence[Any] = args
        if not self._takes_arrays or not all(type(each) is np.ndarray for each in args):
            arrays = self._arrays_in(args)
        for number in self.program.updated:
            if number < len(arrays) and not arrays[number].flags.writeable:
                name = self.program.interface.argument_names[number]
                raise ArgumentError(f"{name} is read-only, but {self.program.name} writes to it")
        results = self.run(arrays)
        for number in reversed(self.program.updated):
            np.copyto(arrays[number], results.pop())
        return unflatten(self.program.interface.returns, [r if r.ndim else r[()] for r in results])

    def run(self, arrays: Sequence[Array], clock: Array | None = None) -> list[Array]:
        """One array for each of the program's results. No argument is changed."""
        key = tuple([(each.dtype, each.shape, each.strides) for each in arrays])
        launch = self._launches.get(key) or self._prepare(key, arrays)
        if launch is None:
            copies = [np.asarray(each, each.dtype.newbyteorder("="), "C") for each in arrays]
            return self._row_major.run(copies)
        entry, allocations, settings = launch
        if clock is not None:
            settings = np.array([*settings[:2], clock.ctypes.data, *settings[3:]])
        *results, scratch = [make(*details) for make, details in allocations]
        if failed := entry((*arrays, *results, *self._constants, settings, scratch)):
            raise CheckError(self._messages[failed - 1])
        return results

    def kernel_seconds(self, arrays: Sequence[Array]) -> list[float]:
        """Run once, and give the time of each kernel; none if there is just one."""
        clock = np.zeros((len(self.keys) + 1, 2), np.int64)
        self.run(arrays, clock)
        return list(np.diff(clock @ [10**9, 1]) / 1e9) if len(self.keys) > 1 else []

    def __repr__(self) -> str:
        return f"<fusetune.Kernel {self.program.name} for {self.target}>"

    def _arrays_in(self, args: tuple[Any, ...]) -> list[Array]:
        leaves, tree = flatten(args, is_leaf)
        if tree != self.program.interface.parameters:
            names = self.program.interface.argument_names
            wanted, given = (
                unflatten(self.program.interface.parameters, names),
                unflatten(tree, [...] * len(leaves)),
            )
            shown = (repr(each).replace("Ellipsis", "an array") for each in (wanted, given))
            raise ArgumentError(
                "{} was compiled for {}, but got {}".format(self.program.name, *shown)
            )
        for name, leaf in zip(self.program.interface.argument_names, leaves, strict=False):
            if isinstance(leaf, np.ndarray) and type(leaf) not in (np.ndarray, np.memmap):
                kind = type(leaf).__name__
                raise ArgumentError(f"{name} is a {kind}, which has its own rules for arithmetic")
        return [np.asarray(leaf) for leaf in leaves]

    def _prepare(self, key: tuple[Any, ...], arrays: Sequence[Array]) -> _Launch | None:
        """None if the arrays lie in memory in another way than the code expects."""
        if not all(each.dtype.isnative for each in arrays):
            return None
        program = self.program
        sizes = {**bind_sizes(program, arrays), "threads": self.target.threads}
        for (value, strides), array in zip(program.arguments, arrays, strict=True):
            wanted = (ix.evaluate(each, sizes) for each in strides or row_major(value.shape))
            steps = zip(array.shape, array.strides, wanted, strict=True)
            if array.size and any(n > 1 and got != want * array.itemsize for n, got, want in steps):
                return None
        shapes = [tuple(ix.evaluate(n, sizes) for n in value.shape) for value in program.results]
        allocations = [
            *map(_allocation, shapes, (value.dtype.numpy for value in program.results)),
            _allocation((ix.evaluate(self._frame.scratch_bytes, sizes),), np.dtype(np.uint8)),
        ]
        work = sum(ix.evaluate(ix.product(op.bounds), sizes) for op in program.ops)
        prototype = _RELEASING_GIL if work > _LONG_WORK else _HOLDING_GIL
        symbols = (sizes[name] for name in self._frame.symbols)
        settings = np.array([self.target.threads, self._pool, 0, *symbols], np.int64)
        if len(self._launches) >= _MOST_LAUNCHES:
            self._launches.clear()
        launch = _Launch(prototype(self._library.address(ENTRY)), tuple(allocations), settings)
        self._launches[key] = launch
        return launch

    @cached_property
    def _row_major(self) -> "Kernel":
        if all(strides is None for _, strides in self.program.arguments):
            return self
        arguments = tuple(Argument(value) for value, _ in self.program.arguments)
        symbols = {name for value, _ in arguments for n in value.shape for name in ix.variables(n)}
        sizes = tuple(each for each in self.program.typical_sizes if each[0] in symbols)
        program = replace(self.program, arguments=arguments, typical_sizes=sizes)
        return Kernel(program, self.schedule, self.target)


def _allocation(
    shape: tuple[int, ...], dtype: np.dtype[Any]
) -> tuple[Callable[..., Array], tuple[Any, ...]]:
    size = math.prod(shape) * dtype.itemsize
    return (
        (allocate, (shape, dtype, size)) if size >= SMALLEST_POOLED else (np.empty, (shape, dtype))
    )
