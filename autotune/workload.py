"""A program, with the arrays that it is checked and timed on."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fusetune.autotune.timing import time_in_turn
from fusetune.compiler.errors import ArgumentError
from fusetune.compiler.frontends.numpy import trace
from fusetune.compiler.frontends.specs import ArraySpec, example_shapes
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.sizes import bind_sizes
from fusetune.compiler.ir.structured import Program
from fusetune.compiler.ir.trees import flatten, is_leaf, unflatten
from fusetune.compiler.measurement import Measurement
from fusetune.compiler.oracle.samples import sample_arguments

Source = Callable[..., Any] | Program


def program_of(source: Source, *example_args: Any) -> Program:
    if isinstance(source, Program):
        return source
    if not callable(source):
        raise ArgumentError(f"expected a function or a Program, but got {type(source).__name__}")
    return trace(source, *example_args)


@dataclass(frozen=True)
class Workload:
    program: Program
    function: Callable[..., Any] | None
    examples: list[list[Array]]  # the program's arguments, once for each example size

    @staticmethod
    def of(source: Source, *example_args: Any) -> "Workload":
        """Random data stands in for each ArraySpec, and for a Program that has no arguments."""
        program = program_of(source, *example_args)
        function = None if isinstance(source, Program) else source
        given, _ = flatten(example_args, lambda item: isinstance(item, ArraySpec) or is_leaf(item))
        if not given:
            return Workload(program, function, [sample_arguments(program)])
        specs = [each for each in given if isinstance(each, ArraySpec)]
        examples = []
        for shapes in map(iter, example_shapes(specs)):
            arrays = [
                np.empty(next(shapes), each.dtype.numpy)
                if isinstance(each, ArraySpec)
                else np.asarray(each)
                for each in given
            ]
            sizes = bind_sizes(program, arrays)
            samples = sample_arguments(program, sizes) if specs else arrays
            choices = zip(given, samples, arrays, strict=True)
            examples.append(
                [made if isinstance(a, ArraySpec) else real for a, made, real in choices]
            )
        if not isinstance(source, Program):
            return Workload(program, function, examples)
        typical = tuple((k, bind_sizes(program, examples[0])[k]) for k, _ in program.typical_sizes)
        return Workload(replace(program, typical_sizes=typical), None, examples)

    def was_measured_in(self, measurement: Measurement) -> bool:
        """Whether a measurement of this program says something about these example sizes."""
        wanted = [bind_sizes(self.program, arrays) for arrays in self.examples]
        return [dict(timing.sizes) for timing in measurement.timings] in (wanted, [])

    def numpy_seconds(self) -> float | None:
        """How long the function itself takes, as a geometric mean over the examples."""
        if (function := self.function) is None:
            return None

        def seconds(arrays: list[Array]) -> float:
            own = [
                each.copy() if n in self.program.updated else each for n, each in enumerate(arrays)
            ]
            leaves = [each if each.ndim else each[()] for each in own]
            args = unflatten(self.program.interface.parameters, leaves)
            with np.errstate(all="ignore"):
                return statistics.median(time_in_turn([lambda: function(*args)], 0.1)[0])

        return statistics.geometric_mean(map(seconds, self.examples))
