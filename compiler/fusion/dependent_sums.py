"""Finds the sums that wait for an earlier reduction of the same elements, and need not.

Each has a correction that turns a sum about a provisional centre p into one about the real c:

    sum of exp(x - c) * g   =   exp(p - c) * sum of exp(x - p) * g
    sum of (x - c)^2        =   sum of (x - p)^2 + (p - c) * (2 * sum of (x - p) + n * (p - c))
"""

from collections.abc import Iterator
from typing import NamedTuple

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.inlining import Inliner
from fusetune.compiler.ir.ops import OPS, Accuracy
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.scalar import Scalar
from fusetune.compiler.ir.structured import (
    Constant,
    Generic,
    Operand,
    identity_map,
    loop,
    loop_name,
    may_fail,
)

_MAXIMA = "maximum", "maximum_signed_zero", "fmax"
_MOST_BETWEEN = 64  # ops from a reduction to the sums that depend on it


class DependentSum(NamedTuple):
    """Its scalars are those of `body`, at a point of the op's loops."""

    op: Generic
    body: Inliner
    loops: dict[str, Index]  # those of the earlier reduction, as the op's
    centre: Scalar
    factors: list[Scalar]  # beside the exponential
    divisors: list[Scalar]  # each a sum of the exponentials alone


class Family(NamedTuple):
    first: Generic
    sums: list[DependentSum]

    @property
    def is_exponential(self) -> bool:
        return self.first.outputs[0].combiner in _MAXIMA


def families(program: Program) -> Iterator[Family]:
    for position, node in enumerate(program.nodes):
        if isinstance(node, Generic) and _can_lead(node):
            family = Family(node, [])
            _Finder(program, family).look_from(position + 1)
            if family.sums:
                yield family


def _can_lead(op: Generic) -> bool:
    """Whether it is the plain maximum or sum of a tensor, over loops of known length."""
    if len(op.body.instructions) != 1 or len(op.inputs) != 1 or not _is_reordered(op):
        return False
    is_whole = {*(op.inputs[0].map or ())} - {0} == {*identity_map(len(op.bounds))}
    return is_whole and op.outputs[0].combiner in (*_MAXIMA, "add")


def _is_reordered(op: Generic) -> bool:
    sizes = [op.bounds[number] for number in op.reductions]
    is_static = bool(sizes) and all(isinstance(size, int) and size > 0 for size in sizes)
    is_float = [each.dtype for each in op.results] in ([DType.F32], [DType.F64])
    return is_static and is_float and not op.is_ordered and not may_fail(op)


class _Finder:
    def __init__(self, program: Program, family: Family) -> None:
        self.program, self.family, self.first = program, family, family.first
        self.between: dict[Value, Generic] = {}
        self.later = set(self.first.results)  # all that depends on it
        self.totals: dict[Value, DependentSum] = {}

    def look_from(self, position: int) -> None:
        for node in self.program.nodes[position:]:
            if self.later.isdisjoint(node.reads):
                continue
            if len(self.later) > _MOST_BETWEEN:
                return
            self.later.update(node.results)
            if not isinstance(node, Generic) or len(node.results) > 1 or may_fail(node):
                continue
            if not node.reductions:
                self.between[node.results[0]] = node
            elif node.outputs[0].combiner == "add" and (found := self._as_dependent(node)):
                self.family.sums.append(found)
                if not (found.factors or found.divisors):
                    self.totals[node.results[0]] = found

    def _as_dependent(self, op: Generic) -> DependentSum | None:
        if not _is_reordered(op):
            return None
        body = Inliner(self.between)
        (term,) = body.terms(op, {})
        above, below = self._factors(term, body)
        waiting = [each for each in above if self._waits(each, body)]
        factors = [each for each in above if not self._waits(each, body)]
        if self.family.is_exponential and [n.instruction.op for n in waiting] == ["exp"]:
            difference = waiting[0].args[0]
        elif self.family.is_exponential or factors or below:
            return None
        elif len(waiting) == 2 and waiting[0].position == waiting[1].position:
            difference = waiting[0]
        else:
            return None
        if difference.instruction.op != "subtract":
            return None
        element, centre = difference.args
        loops = self._loops(body.operand_of(element), op)
        if not loops or not self._is_centre(centre, body, loops):
            return None
        found = DependentSum(op, body, loops, centre, factors, below)
        return found if all(self._is_total(each, found) for each in below) else None

    def _factors(self, term: Scalar, body: Inliner) -> tuple[list[Scalar], list[Scalar]]:
        """Of the numerator and of the denominator."""
        name, args = term.instruction.op, term.args
        if name == "multiply" and self._waits(term, body):
            (one, under), (other, beneath) = (self._factors(each, body) for each in args)
            return one + other, under + beneath
        if name == "divide" and self._waits(args[1], body):
            above, below = self._factors(args[0], body)
            return above, [*below, args[1]]
        if name in ("square", "reciprocal") and self._waits(term, body):
            return (args * 2, []) if name == "square" else ([], args)
        return [term], []

    def _waits(self, value: Scalar, body: Inliner) -> bool:
        return any(each.value in self.later for each in _operands(value, body))

    def _loops(self, read: Operand | None, op: Generic) -> dict[str, Index]:
        """Empty unless `op` goes through the same elements, and reduces the same axes."""
        first = self.first
        if read is None or read.value != first.reads[0]:
            return {}
        pairs = zip(first.inputs[0].map or (), read.map or (), strict=True)
        loops = {str(own): other for own, other in pairs if own != 0}
        reduced = {loops[loop_name(n)]: first.bounds[n] for n in first.reductions}
        kept = {name for n in first.parallel_loops for name in ix.variables(loops[loop_name(n)])}
        is_alike = reduced == {loop(n): op.bounds[n] for n in op.reductions}
        return loops if is_alike and kept.isdisjoint(map(str, reduced)) else {}

    def _is_centre(self, centre: Scalar, body: Inliner, loops: dict[str, Index]) -> bool:
        """A maximum may have been rid of its infinities, and a sum divided by its count."""
        value, indices, _ = self.first.outputs[0]
        ops = [each.op for each in body.builder.finish([centre]).instructions]
        others = {*_operands(centre, body)} - {_settled(Operand(value, indices).substitute(loops))}
        splats = (self.program.producers.get(each.value) for each in others)
        is_exact = all(OPS[name].accuracy is Accuracy.EXACT for name in ops)
        return (
            all(isinstance(each, Constant) and each.is_splat for each in splats)
            and {"index", "nonnegative"}.isdisjoint(ops)
            and (is_exact or not self.family.is_exponential)
        )

    def _is_total(self, divisor: Scalar, dependent: DependentSum) -> bool:
        """Only such a divisor is sure to be 0 just where all terms are, and so can be put off."""
        read = dependent.body.operand_of(divisor)
        if not read or not (total := self.totals.get(read.value)):
            return False
        loops = {str(total.loops[name]): index for name, index in dependent.loops.items()}
        return _settled(read) == _settled(Operand(*total.op.outputs[0][:2]).substitute(loops))


def _operands(value: Scalar, body: Inliner) -> Iterator[Operand]:
    seen, pending = {value.position}, [value]
    while pending:
        if operand := body.operand_of(each := pending.pop()):
            yield _settled(operand)
        pending += [arg for arg in each.args if arg.position not in seen]
        seen.update(arg.position for arg in each.args)


def _settled(operand: Operand) -> Operand:
    """Along an axis of size one, any index is 0."""
    pairs = zip(operand.map or (), operand.value.shape, strict=True)
    return Operand(operand.value, tuple(0 if size == 1 else index for index, size in pairs))
