"""A tuned schedule with what is needed to find it and to carry it over, but not its program."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fusetune.autotune.words import counted
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.flow import Repeat
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.sizes import Sizes
from fusetune.compiler.ir.structured import Generic, all_nodes
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target

# Distances, on the scale of a size's logarithm.
_OTHER_CPU, _OTHER_VECTORS, _OPEN_SIZE = 0.5, 1.5, 0.5


class Machine(NamedTuple):
    """A kind of CPU, whatever its model and its caches, and a count of threads."""

    cpu: str
    vector_bits: int
    threads: int

    @staticmethod
    def of(target: Target) -> "Machine":
        return Machine(target.cpu, 8 * target.vector_bytes, target.threads)

    def distance(self, other: "Machine") -> float:
        return (
            _OTHER_CPU * (self.cpu != other.cpu)
            + _OTHER_VECTORS * (self.vector_bits != other.vector_bits)
            + gap([self.threads], [other.threads])
        )

    def __str__(self) -> str:
        return f"{self.cpu} ({self.vector_bits}-bit vectors, {counted(self.threads, 'thread')})"


class Likeness(NamedTuple):
    """What a kernel shares with those that differ from it in sizes, numbers or layout."""

    family: str  # a hash of what it computes
    layout: str  # a hash of how it walks through memory
    extents: Sequence[int]  # of its root's loops
    passes: Sequence[int]  # which of its ops work on arrays


class Winner(NamedTuple):
    name: str
    arguments: str  # its signature
    sizes: Sizes  # of its open dimensions
    machine: Machine
    program: str  # its hash
    family: str
    schedule: Schedule
    places: Mapping[str, int]  # of the ops that its edges name, among those on arrays
    kernels: Mapping[str, Likeness]  # by key

    @property
    def identity(self) -> tuple[str, Sizes, Machine]:
        return self.program, self.sizes, self.machine

    def differences(self, program: Program, target: Target) -> str:
        own, machine = self.machine, Machine.of(target)
        is_other, has_other_arguments = (
            self.program != program.hash,
            self.arguments != program.signature,
        )
        found = {
            "other arguments": has_other_arguments,
            "other code, constants or order in memory": is_other and not has_other_arguments,
            "other sizes": not is_other and self.sizes != shaping_sizes(program),
            "another kind of CPU": own[:2] != machine[:2],
            "another count of threads": own.threads != machine.threads,
        }
        return ", ".join(filter(found.get, found))

    def __str__(self) -> str:
        sizes = "".join(f", {name}={size}" for name, size in self.sizes)
        return f"{self.name}({self.arguments}{sizes}) on {self.machine}"


def shaping_sizes(program: Program) -> Sizes:
    """The typical sizes that shape an argument, or what a step does: not a mere count of steps."""
    loops = [node for node in all_nodes(program.nodes) if isinstance(node, Repeat)]
    indices = [n for value, _ in program.arguments if value.size != 0 for n in value.shape]
    indices += [n for op in all_nodes(loops) if isinstance(op, Generic) for n in op.bounds]
    counts = {name for each in loops for name in ix.variables(each.count)}
    counts = counts.difference(*map(ix.variables, indices))
    return tuple(pair for pair in program.typical_sizes if pair[0] not in counts)


def gap(sizes: Sequence[int], others: Sequence[int]) -> float:
    pairs = zip(sizes, others, strict=False)
    return sum(abs(math.log(max(one, 1) / max(other, 1))) for one, other in pairs)


def rough_distance(
    program: Program, target: Target, arguments: str, machine: Machine, sizes: Sizes = ()
) -> float:
    """From signatures alone, by the largest array of each."""

    def largest(signature: str, known: Mapping[str, int]) -> int:
        shapes = (each.split(",") for each in re.findall(r"\[([^]]+)]", signature))
        lengths = ([int(n) if n.isdecimal() else known.get(n, 1) for n in each] for each in shapes)
        return max(map(math.prod, lengths), default=1)

    own = dict(program.typical_sizes)
    apart = gap([largest(arguments, own | dict(sizes))], [largest(program.signature, own)])
    is_open = bool(re.search(r"\bn\d", arguments))
    return apart + _OPEN_SIZE * (is_open != bool(own)) + machine.distance(Machine.of(target))
