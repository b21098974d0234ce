"""A program, with the arrays that it is checked and timed on."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fusetune.autotune.shortening import CHECKED_STEPS, shortened, timed_steps, with_limit
from fusetune.autotune.timing import time_in_turn
from fusetune.autotune.tracing import is_example, trace, undecorated
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.errors import ArgumentError, CheckError
from fusetune.compiler.frontends.specs import ArraySpec, example_shapes
from fusetune.compiler.fusion.fma import allow_fma
from fusetune.compiler.ir.borders import Argument
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.forms import COMPLEX, as_held, from_pairs
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.sizes import bind_sizes
from fusetune.compiler.ir.structured import may_fail
from fusetune.compiler.ir.trees import flat_tuple, flatten, unflatten
from fusetune.compiler.ir.work import is_network
from fusetune.compiler.lazy import cached_property
from fusetune.compiler.oracle.memory import bytes_of, interpreter_bytes, require_memory
from fusetune.compiler.oracle.reference import Reference
from fusetune.compiler.oracle.samples import ValueRanges, failing_after, sample_arguments
from fusetune.compiler.runtime.dlpack import from_dlpack
from fusetune.compiler.runtime.kernel import Kernel
from fusetune.compiler.schedule import Schedule
from fusetune.db.measurement import STEPS, Measurement

Source = Callable[..., Any] | Program

_PAGE = 4096
_PATIENCE = 256  # times the timed steps, after which a loop on random data is taken to be endless


def program_of(source: Source, *example_args: Any, contract: bool = False) -> Program:
    """The largest example call gives the typical sizes, as a schedule for it serves small ones."""
    if isinstance(source, Program):
        source = allow_fma(source) if contract else source
        if not (given := _leaves(source, example_args)):
            return source
        largest = max(_calls(given), key=lambda arrays: sum(each.size for each in arrays))
        sizes = bind_sizes(source, largest)
        return replace(source, typical_sizes=tuple((n, sizes[n]) for n, _ in source.typical_sizes))
    if not callable(source):
        raise ArgumentError(f"expected a function or a Program, but got {type(source).__name__}")
    program = trace(source, *example_args, contract=contract)
    return program_of(program, *example_args) if program.typical_sizes else program


def require_weights(program: Program) -> None:
    """Stand-ins serve for timing, but a kernel that a user gets must not run on them."""
    if any(each.known is None for each in program.weights):
        raise ArgumentError(
            f"{program.name} has no numbers for its weights, as a database keeps none: "
            "load it from its source, or give them with program.with_weights(arrays)"
        )


def examples_of(
    program: Program, example_args: Sequence[Any], ranges: ValueRanges = (), whole: bool = False
) -> list[list[Array]]:
    """Random data stands in for each ArraySpec, and for all arguments if none is given.

    It gets through the steps of loops that tuning runs, or through the `whole` run.
    """
    run = trial_run(program, whole)
    if not (given := _leaves(program, example_args)):
        return [sample_arguments(program, None, ranges, run)]

    def example(arrays: list[Array]) -> list[Array]:
        def filled(samples: list[Array]) -> list[Array]:
            choices = zip(given, samples, arrays, strict=True)
            return [made if isinstance(a, ArraySpec) else real for a, made, real in choices]

        if not any(isinstance(each, ArraySpec) for each in given):
            return arrays
        # A given number, such as a tolerance, decides whether a loop ends.
        tried = (lambda samples: run(filled(samples))) if run and program.has_flow else run
        return filled(sample_arguments(program, bind_sizes(program, arrays), ranges, tried))

    return list(map(example, _calls(given)))


def trial_run(program: Program, whole: bool = False) -> Callable[[list[Array]], list[Array]] | None:
    """What tries random data where the interpreter would take too long. It always ends."""
    if not (program.has_flow or is_network(program)):
        return None
    steps = timed_steps(program) if program.has_flow else None
    is_cut = steps and not whole

    @cache
    def kernel() -> Kernel:
        guarded = failing_after(program, _PATIENCE * steps) if steps else program
        return Kernel(shortened(program) if is_cut else guarded, Schedule(), host_target())

    return lambda arrays: kernel().run(with_limit(arrays, steps) if is_cut else arrays)


@dataclass(frozen=True)
class Workload:
    program: Program
    function: Callable[..., Any] | None
    examples: list[list[Array]]  # the program's arguments, once for each example size

    @staticmethod
    def of(
        source: Source, *example_args: Any, ranges: ValueRanges = (), contract: bool = False
    ) -> "Workload":
        program = program_of(source, *example_args, contract=contract)
        function = None if isinstance(source, Program) else undecorated(source)
        if not is_network(program):  # before any data is made
            _require_memory_to_check(program, dict(program.typical_sizes))
        return Workload(program, function, examples_of(program, example_args, ranges))

    @cached_property
    def references(self) -> list[Reference]:
        """What the oracle allows for each example, with the loops cut to a few steps.

        A network has none, and nor has a program that fails when it is cut so.
        """
        if is_network(self.program):
            return []
        for sizes in self.sizes:
            _require_memory_to_check(self.program, sizes)
        if not self.program.has_flow:
            return [Reference.of(self.program, arrays) for arrays in self.examples]
        short = shortened(self.program)
        try:
            return [Reference.of(short, with_limit(each, CHECKED_STEPS)) for each in self.examples]
        except CheckError:
            return []

    @cached_property
    def steps(self) -> int | None:
        """The most steps of each loop in a call that is timed. None if that is the whole run."""
        program = self.program
        steps = timed_steps(program) if program.has_flow else None
        if not (program.has_flow and any(map(may_fail, program.nodes))):
            return steps
        kernel = Kernel(shortened(program), Schedule(), host_target())

        def tried(limit: int | None) -> int | None:
            for arrays in self.examples:
                kernel.run(with_limit(arrays, limit))
            return limit

        with suppress(CheckError):  # such as "it has not converged"
            return tried(steps)
        return tried(None)

    @property
    def timed_sizes(self) -> list[dict[str, int]]:
        """What a measurement notes of each example."""
        return [each | ({STEPS: self.steps} if self.steps else {}) for each in self.sizes]

    @cached_property
    def sizes(self) -> list[dict[str, int]]:
        return [bind_sizes(self.program, arrays) for arrays in self.examples]

    def __reduce__(self) -> tuple[Any, ...]:
        """For another process: with the oracle's answers, and none of the user's code."""
        packed = [list(map(_packed, arrays)) for arrays in self.examples]
        program, weights = self.program.without_weights(), [w.known for w in self.program.weights]
        return _restored, (program.to_json(), weights, packed, self.references, self.steps)

    def was_measured_in(self, measurement: Measurement) -> bool:
        """Whether a measurement of this program says something about these example sizes."""
        return [dict(timing.sizes) for timing in measurement.timings] in (self.timed_sizes, [])

    def numpy_seconds(self) -> float | None:
        """How long the function itself takes, as a geometric mean over the examples.

        None if kernels are timed on fewer steps.
        """
        if (function := self.function) is None or self.steps:
            return None

        def seconds(arrays: list[Array]) -> float:
            own = [
                each.copy() if n in self.program.updated else each for n, each in enumerate(arrays)
            ]
            for number, form in self.program.interface.argument_forms:
                own[number] = from_pairs(own[number]) if form == COMPLEX else own[number]
            leaves = [each if each.ndim else each[()] for each in own]
            args = unflatten(self.program.interface.parameters, leaves)
            with np.errstate(all="ignore"):
                return statistics.median(time_in_turn([lambda: function(*args)], 0.1)[0])

        return statistics.geometric_mean(map(seconds, self.examples))


def _require_memory_to_check(program: Program, sizes: Mapping[str, int]) -> None:
    """The oracle keeps its results, and runs the program again for their bounds."""
    needed = bytes_of(program.results, sizes) + interpreter_bytes(program, sizes)
    require_memory("checking the results", program, sizes, needed)


def replica(array: Array) -> Array:
    """A copy with the same strides and alignment."""
    return _unpacked(*_packed(array))


def _packed(array: Array) -> tuple[Array, tuple[int, ...], int, int, int]:
    """Pickle forgets strides and alignment, and times depend on both."""
    low, high = byte_bounds(array)
    return array, array.strides, array.ctypes.data - low, high - low, low % _PAGE


def _unpacked(array: Array, strides: tuple[int, ...], offset: int, size: int, phase: int) -> Array:
    if not array.size:
        return array
    memory = np.empty(size + _PAGE, np.uint8)
    start = (phase - memory.ctypes.data) % _PAGE
    placed = np.ndarray(array.shape, array.dtype, memory, start + offset, strides)
    placed[...] = array
    return placed


def _restored(
    program: str,
    weights: list[Array | None],
    packed: list[list[Any]],
    references: list[Reference],
    steps: int | None,
) -> Workload:
    examples = [[_unpacked(*each) for each in arrays] for arrays in packed]
    workload = Workload(Program.from_json(program).with_weights(weights), None, examples)
    vars(workload).update(references=references, steps=steps)
    return workload


def _leaves(program: Program, example_args: Sequence[Any]) -> list[Any]:
    """A Python number takes the dtype of the scalar argument that it is given for."""

    def typed(given: Any, argument: Argument) -> Any:
        dtype, shape = argument.value.dtype, argument.value.shape
        if shape or type(given) not in ((bool, int, float) if dtype.is_float else (bool, int)):
            return given
        try:
            return np.array(given, dtype.numpy)
        except OverflowError:
            raise ArgumentError(f"{given} does not fit the type {dtype}") from None

    if is_flat := program.interface.parameters == flat_tuple(len(example_args)):
        example_args = list(map(typed, as_held(program, example_args), program.arguments))
    leaves, _ = flatten(example_args, is_example)
    leaves = [each.held if isinstance(each, ArraySpec) else from_dlpack(each) for each in leaves]
    return leaves if is_flat else as_held(program, leaves)


def _calls(given: Sequence[Any]) -> list[list[Array]]:
    """The arguments at each example size. An array that stands for a spec is not filled."""
    specs = [each for each in given if isinstance(each, ArraySpec)]
    return [
        [
            np.empty(next(shapes), a.dtype.numpy) if isinstance(a, ArraySpec) else np.asarray(a)
            for a in given
        ]
        for shapes in map(iter, example_shapes(specs))
    ]
