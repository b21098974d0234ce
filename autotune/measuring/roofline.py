"""This machine's limits, and the least time that they leave for some work."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fusetune.autotune.measuring.limits import fma_rate, level_sizes, read_rate
from fusetune.compiler.backend.math import expand
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.structured import Generic, Operand, loop_name
from fusetune.compiler.ir.words import DOTS
from fusetune.compiler.ir.work import points, widest_type
from fusetune.compiler.target import Target

_FREE = {"input", "constant", "bitcast", "index", "nonnegative", "select", "libm", "carried"}
_MULTIPLYING = {"multiply", "fma", *DOTS}


class Work(NamedTuple):
    """Of ops that compute no value twice, with elementary functions as their polynomials."""

    operations: int  # on single numbers. A multiply-add is two.
    instructions: float  # on whole vectors
    products: float  # those of them that multiply

    @staticmethod
    def of(ops: Iterable[Generic], program: Program, target: Target) -> "Work":
        operations, instructions, products = 0, 0.0, 0.0
        for op in ops:
            names = [each.op for each in expand(op.body).instructions if each.op not in _FREE]
            counts = (2 * DOTS[n].parts - 1 if n in DOTS else 1 + (n == "fma") for n in names)
            combiners = sum(bool(each.combiner) for each in op.outputs)
            vectors = points(op, program) / target.lanes(widest_type(op))
            operations += points(op, program) * (sum(counts) + combiners)
            instructions += vectors * len(names)
            products += vectors * sum(name in _MULTIPLYING for name in names)
        return Work(operations, instructions, products)


def bytes_moved(ops: Sequence[Generic], program: Program) -> dict[Value, int]:
    """What a kernel reads from memory and writes to it, each element once."""

    def read(op: Generic, operand: Operand) -> int:
        moving = (n for d, n in enumerate(op.bounds) if loop_name(d) in operand.variables)
        return program.estimate(ix.product(op.bounds if operand.map is None else moving))

    own = {value for op in ops for value in op.results}
    counts = {value: program.estimate(value.size) for value in ops[-1].results}
    for op in ops:
        for each in (each for each in op.inputs if each.value not in own):
            counts[each.value] = counts.get(each.value, 0) + read(op, each)
    return {v: min(n, program.estimate(v.size)) * v.dtype.itemsize for v, n in counts.items()}


@dataclass(frozen=True)
class Roofline:
    target: Target
    vector_fmas: float  # a second, on all threads
    bandwidths: dict[str, float]  # bytes that are read in a second, by level

    @staticmethod
    def measure(target: Target, seconds: float = 0.1) -> "Roofline":
        rates = (read_rate(size, target, seconds) for size in level_sizes(target))
        levels = dict(zip(("L1", "L2", "L3", "memory"), rates, strict=True))
        return Roofline(target, fma_rate(target, seconds), levels)

    @property
    def peak(self) -> float:
        """Operations a second, in f32."""
        return self.vector_fmas * self.target.vector_bytes / 2

    def bandwidth(self, size: float) -> float:
        """Of the smallest level that holds so many bytes."""
        (l1, l2, l3), threads = self.target.caches, self.target.threads
        levels = zip(
            (l1 * threads, l2 * threads, l3, math.inf), self.bandwidths.values(), strict=True
        )
        return next(rate for holds, rate in levels if size <= holds)

    def computing_seconds(self, work: Work) -> float:
        """Beside each FMA unit stands one for other vector arithmetic."""
        return max(work.products, work.instructions / 2) / self.vector_fmas

    def least_seconds(self, program: Program) -> float:
        """If its arguments and results move once."""
        values = [argument.value for argument in program.arguments] + list(program.results)
        moved = sum(program.estimate(value.size) * value.dtype.itemsize for value in values)
        work = Work.of(program.ops, program, self.target)
        return max(moved / self.bandwidth(moved), self.computing_seconds(work))

    def __str__(self) -> str:
        rates = ", ".join(f"{name} {rate / 1e9:.0f}" for name, rate in self.bandwidths.items())
        return f"{self.target}: {self.peak / 1e9:.0f} GFLOP/s in f32; reads in GB/s: {rates}."
