"""A compiled program, called like the function that it came from."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fusetune.compiler.backend.host import host_target
from fusetune.compiler.backend.jit import Library, compiler_lock
from fusetune.compiler.errors import ArgumentError, CheckError
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir import trees
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.forms import COMPLEX, as_held, as_pairs, as_seen, complex_type, converts
from fusetune.compiler.ir.printer import print_type
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.sizes import bind_sizes
from fusetune.compiler.lazy import cached_property
from fusetune.compiler.runtime.aliasing import check_writes
from fusetune.compiler.runtime.allocator import SMALLEST_POOLED, allocator
from fusetune.compiler.runtime.arguments import match_leaves, misfits
from fusetune.compiler.runtime.cache import DiskCache
from fusetune.compiler.runtime.call_outs import CallOuts
from fusetune.compiler.runtime.calls import entry_point, hooks
from fusetune.compiler.runtime.dispatch import (
    LARGEST_INT,
    MOST_KEYS,
    Dispatcher,
    Key,
    Launcher,
    adapted,
)
from fusetune.compiler.runtime.machine_code import machine_code
from fusetune.compiler.runtime.origin import GIVEN, Origin
from fusetune.compiler.runtime.perf import name_for_perf
from fusetune.compiler.runtime.setup import set_up
from fusetune.compiler.runtime.threads import POOL
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target

_LONG_WORK = 20_000  # points. Below this, getting the GIL back could take longer than the work.

Order = tuple[int, ...]
# Is given the sizes of some calls and their entry point, and gives what to call in its place.
Watch = Callable[[Mapping[str, int], Callable[..., int]], Callable[..., int]]
_Allocation = tuple[Callable[..., Array], tuple[Any, ...]]


class _Launch(NamedTuple):
    """What a call needs to know, for arguments of certain types, shapes and strides."""

    entry: Callable[..., int]
    results: tuple[_Allocation, ...]
    scratch: _Allocation | None
    settings: Array


class Kernel(Dispatcher):
    def __init__(
        self,
        program: Program,
        schedule: Schedule,
        target: Target,
        cache: DiskCache | None = None,
        origin: Origin = GIVEN,
        watch: Watch | None = None,
    ) -> None:
        super().__init__()
        self.origin, self._watch = origin, watch
        self.program, self.schedule, self.target, self._cache = program, schedule, target, cache
        with compiler_lock:
            self._code = code = machine_code(program, schedule, target, cache)
            self._library = Library(
                code.objects, *(each.symbol for each in code.entries), *code.labels
            )
            name_for_perf(program.name, code, self._library)
            self._pool = POOL.address("run", cache) if code.uses_threads else 0
        self.keys, self.in_place = tuple(code.keys), tuple(code.in_place)
        self._launches: dict[tuple[Any, ...], _Launch] = {}
        self._fixed, self._call_outs = self._set_up(), CallOuts(program)

    def with_weights(self, arrays: Sequence[Array]) -> "Kernel":
        """The same code, with other numbers for the program's weights."""
        other = object.__new__(Kernel)
        vars(other).update(vars(self), program=self.program.with_weights(arrays), _launchers={})
        vars(other).pop("_row_major", None)
        other._fixed = other._set_up()
        return other

    def run(self, arrays: Sequence[Array], clock: Array | None = None) -> list[Array]:
        """One array for each of the program's results. No argument is changed."""
        key = tuple([(each.dtype, each.shape, each.strides) for each in arrays])
        if (launch := self._launches.get(key)) is None:
            if others := misfits(self.program, arrays):
                return self._run_on_copies(arrays, others, clock)
            if len(self._launches) >= MOST_KEYS:
                self._launches.clear()
            launch = self._launches[key] = self._prepare(arrays)
        if clock is not None:
            settings = np.array([*launch.settings[:2], clock.ctypes.data, *launch.settings[3:]])
            launch = launch._replace(settings=settings)
        return self._enter(launch, arrays, {})

    def clocked(self, arrays: Sequence[Array]) -> tuple[list[float], list[int]]:
        """Run once, and give the seconds and the runs of each kernel.

        Both are 0 for one that is alone, or part of a loop's own code.
        """
        clock = np.zeros((len(self.keys) + 1, 2), np.int64)
        self.run(arrays, clock)
        return (clock[1:, 0] / 1e9).tolist(), clock[1:, 1].tolist()

    def save(
        self,
        folder: str | os.PathLike[str],
        *,
        name: str | None = None,
        targets: str | Sequence[str] = "native",
        shared: bool = False,
    ) -> list[Path]:
        """Write an object file and a C header, which need neither Python nor LLVM.

        A target with vectors of another width gets this fusion, and the compiler's default knobs.
        """
        from fusetune.compiler.runtime.standalone.building import build_library
        from fusetune.compiler.runtime.standalone.cpus import named_targets

        versions = {
            target: self.schedule
            if target.vector_bytes == self.target.vector_bytes
            else replace(self.schedule, kernels={})
            for target in named_targets(targets, self.target)
        }
        return build_library(self.program, versions, folder, name, shared)

    def launcher(self, examples: Sequence[Array], orders: Sequence[Order] = ()) -> Launcher:
        """Does what the function does, given arrays of just these dtypes, shapes and strides.

        A result with an order is an array whose axes, taken in that order, are the program's.
        """
        program, returns = self.program, self.program.interface.returns
        held = examples if converts(program) else as_held(program, examples)
        is_direct = not (converts(program) or misfits(program, held))
        launch = self._prepare(held, orders, is_seen=True) if is_direct else None
        if launch and returns == 0 and len(program.results) == 1 and not program.updated:
            return self._launcher_of_one_result(launch)
        updated = list(enumerate(program.updated, len(program.results) - len(program.updated)))
        forms = dict(program.interface.result_forms)
        ranks = (len(v.shape) - (forms.get(n) == COMPLEX) for n, v in enumerate(program.results))
        scalars = [n for n, rank in enumerate(ranks) if not rank]
        scalars = [n for n in scalars if n not in dict(updated)]

        direct = {number: each for number, each in updated if each in self._code.in_place}

        def launcher(arrays: Sequence[Array]) -> Any:
            if updated:
                check_writes(program, arrays)
            if launch:
                results = self._enter(launch, arrays, direct)
            else:
                results = as_seen(program, self.run(as_held(program, arrays)))
            for number in scalars:
                results[number] = results[number][()]
            for number, argument in updated:
                if results[number] is not arrays[argument]:
                    new, old = results[number], arrays[argument]
                    old[...] = new if new.ndim == old.ndim else as_pairs(new)
                    results[number] = arrays[argument]
            return trees.unflatten(returns, results)

        return launcher

    def __repr__(self) -> str:
        results = ", ".join(map(print_type, self.program.results))
        call = f"{self.program.name}({self.program.signature})"
        return f"<fusetune.Kernel {call} -> {results} for {self.target}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """It is compiled anew, for the CPU that it arrives on."""
        return _for_this_cpu, (self.program, self.schedule, self.target.threads, self.origin)

    def _set_up(self) -> tuple[Array, ...]:
        settings = self.target.threads, self._pool
        return set_up(self.program, self._code, self._library, settings, self._cache)

    def _launcher_of_one_result(self, launch: _Launch) -> Launcher:
        """The most common case, in which a list and a loop would take a third of the time."""
        entry, ((make, details),), scratch, settings = launch
        fixed, is_array = (*self._fixed, settings), bool(details[0])

        def launcher(arrays: Sequence[Array]) -> Any:
            result = make(*details)
            block = scratch[0](*scratch[1]) if scratch else settings
            if failed := entry(*arrays, result, *fixed, block):
                raise CheckError(self._code.entries[0].message(failed))
            return result if is_array else result[()]

        return launcher

    def _enter(
        self, launch: _Launch, arrays: Sequence[Array], direct: dict[int, int]
    ) -> list[Array]:
        """`direct` gives, for some results, the argument that they are written over."""
        entry, allocations, scratch, settings = launch
        results = [
            arrays[direct[number]] if number in direct else make(*details)
            for number, (make, details) in enumerate(allocations)
        ]
        block = scratch[0](*scratch[1]) if scratch else settings  # any array, if none is needed
        if failed := entry(*arrays, *results, *self._fixed, settings, block):
            raise CheckError(self._code.entries[0].message(failed))
        return results

    def _new_launcher(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], key: Key, leaves: Sequence[Any]
    ) -> Launcher:
        name, (passed, pinned) = self.program.name, match_leaves(self.program, args, kwargs, leaves)
        launch = self.launcher([np.asarray(leaves[number]) for number in passed])
        if any(type(leaves[n]) is int and abs(leaves[n]) > LARGEST_INT for n in passed):
            raise ArgumentError(f"{name} takes Python ints only up to {LARGEST_INT:,} at run time")
        return self._remember(key, adapted(launch, leaves, passed, pinned))

    def _run_on_copies(
        self, arrays: Sequence[Array], others: list[int], clock: Array | None
    ) -> list[Array]:
        kernel, copies = self, list(arrays)
        if any(self.program.arguments[number].strides for number in others):
            with compiler_lock:
                kernel, others = self._row_major, list(range(len(arrays)))
        for number in others:
            copies[number] = np.asarray(arrays[number], arrays[number].dtype.newbyteorder("="), "C")
        return kernel.run(copies, clock if kernel.keys == self.keys else None)

    def _prepare(
        self, arrays: Sequence[Array], orders: Sequence[Order] = (), is_seen: bool = False
    ) -> _Launch:
        """`is_seen` makes the results complex where Python sees them so."""
        program, code = self.program, self._code
        sizes = {**bind_sizes(program, arrays), "threads": self.target.threads}
        shapes = [tuple(ix.evaluate(n, sizes) for n in value.shape) for value in program.results]
        dtypes = [value.dtype.numpy for value in program.results]
        for number, _ in program.interface.result_forms if is_seen else ():
            shapes[number], dtypes[number] = shapes[number][:-1], complex_type(dtypes[number])
        allocation = partial(_allocation, self._cache)
        results = map(allocation, shapes, dtypes, [*orders, *[()] * len(shapes)])
        scratch_bytes = ix.evaluate(code.entries[0].scratch_bytes, sizes)
        scratch = allocation((scratch_bytes,), np.dtype(np.uint8)) if scratch_bytes else None
        work = (math.prod(ix.evaluate(n, sizes) for n in op.bounds) for op in program.ops)
        address = self._library.address(code.entries[0].symbol)
        entry = entry_point(address, program.has_flow or sum(work) > _LONG_WORK, self._cache)
        symbols = [sizes[name] for name in code.symbols]
        if program.has_flow:
            symbols += hooks(self._call_outs, self._cache)
            entry = self._call_outs.around(entry)
        entry = self._watch(sizes, entry) if self._watch else entry
        settings = np.array([self.target.threads, self._pool, 0, *symbols], np.int64)
        return _Launch(entry, (*results,), scratch, settings)

    @cached_property
    def _row_major(self) -> "Kernel":
        program = self.program.in_row_major()
        return Kernel(program, self.schedule, self.target, self._cache, self.origin, self._watch)


def _for_this_cpu(program: Program, schedule: Schedule, threads: int, origin: Origin) -> Kernel:
    return Kernel(program, schedule, host_target(threads), origin=origin)


def _allocation(
    cache: DiskCache | None, shape: tuple[int, ...], dtype: np.dtype[Any], order: Order = ()
) -> _Allocation:
    size, strides = math.prod(shape) * dtype.itemsize, None
    if list(order) != sorted(order):
        steps = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
        shape, strides = (tuple(each[n] for n in np.argsort(order)) for each in (shape, steps))
    if size >= SMALLEST_POOLED:
        return allocator(cache), (shape, dtype, strides)
    return (np.ndarray, (shape, dtype, None, 0, strides)) if strides else (np.empty, (shape, dtype))
