"""Rough measures of an op, shared by the compiler's defaults and the cost models."""

from functools import lru_cache

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.ops import OPS
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.scalar import Body, Instruction
from fusetune.compiler.ir.structured import Constant, Generic, loop_name

_LARGE_BYTES = 256 << 10
_NETWORK_REDUCTIONS = 16


@lru_cache(maxsize=4096)
def body_work(body: Body) -> int:
    """About how many simple instructions one point costs."""
    return sum(map(work_of, body.instructions))


def work_of(instruction: Instruction) -> int:
    return OPS[instruction.op].cost.work


def only_moves(op: Generic | Constant) -> bool:
    return isinstance(op, Constant) or (body_work(op.body) == 0 and not op.reductions)


def points(op: Generic, program: Program) -> int:
    return program.estimate(ix.product(op.bounds))


def is_large(program: Program, value: Value) -> bool:
    """Whether it is too large to stay in a cache beside others."""
    return program.estimate(value.size) * value.dtype.itemsize > _LARGE_BYTES


def is_network(program: Program) -> bool:
    """Whether it has so many layers that it is best checked and tuned kernel by kernel."""
    return sum(bool(op.reductions) for op in program.ops) >= _NETWORK_REDUCTIONS


def widest_type(op: Generic) -> DType:
    """The type that decides how many lanes fill a vector."""
    types = [value.dtype for value in op.reads + op.results]
    types += [each.dtype for each in op.body.instructions if each.dtype.is_float]
    return max(types, key=lambda dtype: dtype.itemsize)


def is_contraction(op: Generic) -> bool:
    """Whether, as in a matrix product, two inputs of a reduction are each reused along a loop."""
    if not op.reductions:
        return False
    reduced = {loop_name(number) for number in op.reductions}
    kept = {loop_name(number) for number in op.parallel_loops if op.bounds[number] != 1}
    moving = [each.variables & kept for each in op.inputs if each.variables & reduced]
    patterns = {names for names in moving if names != kept}
    return not op.is_ordered and any(a - b and b - a for a in patterns for b in patterns)
