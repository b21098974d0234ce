"""Finds the sums of products whose factors were widened from 8 or 16 bits."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.forms import BFLOAT16, BFLOAT16_BITS
from fusetune.compiler.ir.inlining import Inliner
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.scalar import READS_INPUT, READS_LOOPS, Body, Scalar
from fusetune.compiler.ir.structured import Generic, Output, Reshape, loop_name

_FARTHEST = 4  # ops between a narrow tensor and its product
_LONGEST_EXACT = (1 << 31) // 255**2  # products of bytes whose sum cannot leave 32 bits


class Factor(NamedTuple):
    """`narrow + offset`, where the offset is the same all along the sum, as a zero point is."""

    narrow: Scalar
    offset: Scalar | None
    loops: tuple[int, ...]  # that `narrow` moves with, in the order of its memory


class NarrowProduct(NamedTuple):
    op: Generic
    body: Inliner  # that holds the factors
    factors: tuple[Factor, Factor]
    bits: int  # how many of the result's lowest are used

    @property
    def is_float(self) -> bool:
        return self.op.results[0].dtype.is_float


def has_narrow_products(program: Program) -> bool:
    return any(not each.is_float for each in narrow_products(program))


def narrow_products(program: Program, with_bfloat16: bool = False) -> Iterator[NarrowProduct]:
    for op in program.ops:
        (result, _, combiner), *others = op.outputs
        if combiner != "add" or others or op.is_ordered or not op.reductions or not _is_plain(op):
            continue
        is_wanted = result.dtype.is_integer or (with_bfloat16 and result.dtype == DType.F32)
        is_product = op.body.instructions[op.body.yields[0]].op == "multiply"
        is_wanted &= is_product and 0 not in op.bounds
        if is_wanted and (found := _Finder(op, program).product()):
            yield found


class _Finder:
    def __init__(self, op: Generic, program: Program) -> None:
        self.op, self.program = op, program
        self.body = Inliner(_widenings(op, program))
        self.bits = _used_bits(op.results[0], program)

    def product(self) -> NarrowProduct | None:
        op = self.op
        (term,) = self.body.terms(op, {})
        left, right = map(self._bfloat16 if term.dtype.is_float else self._integer, term.args)
        if not (left and right and {*op.reductions} <= {*left.loops} & {*right.loops}):
            return None
        if self.bits > 32:
            count = ix.product(op.bounds[number] for number in op.reductions)
            is_short = isinstance(count, int) and count <= _LONGEST_EXACT
            if not is_short or left.narrow.dtype.bits + right.narrow.dtype.bits > 16:
                return None
        return NarrowProduct(op, self.body, (left, right), self.bits)

    def _integer(self, value: Scalar) -> Factor | None:
        """A factor that equals `value` in the bits that are used."""
        name, args, dtype = value.instruction.op, value.args, value.dtype
        inner, wraps_alike = None, dtype.bits >= self.bits
        if dtype.bits > 8 and name == "cast" and args[0].dtype.is_integer:
            keeps = wraps_alike or np.can_cast(args[0].dtype.numpy, dtype.numpy)
            inner = self._integer(args[0]) if keeps else None
        elif dtype.bits > 8 and name in ("add", "subtract") and wraps_alike:
            is_constant = {*self._loops(args[1])}.isdisjoint(self.op.reductions)
            if is_constant and (inner := self._integer(args[0])):
                offset = args[1].cast(sum_type(self.bits))
                offset = offset if name == "add" else -offset
                inner = inner._replace(offset=inner.offset + offset if inner.offset else offset)
        return inner or (Factor(value, None, self._loops(value)) if dtype.bits <= 16 else None)

    def _bfloat16(self, value: Scalar) -> Factor | None:
        operand = self.body.operand_of(value)
        if not (operand and _holds_bfloat16(operand.value, self.program)):
            return None
        return Factor((value.bitcast(DType.U32) >> 16).cast(DType.U16), None, self._loops(value))

    def _loops(self, value: Scalar) -> tuple[int, ...]:
        numbers = {loop_name(number): number for number in range(len(self.op.bounds))}
        alone = self.body.op(self.op.bounds, (), [(Output(self.op.results[0], ()), value)])
        axes = (each._replace(map=(index,)) for each in alone.inputs for index in each.map or ())
        names = dict.fromkeys(name for axis in axes for name in sorted(axis.variables))
        return tuple(numbers[name] for name in names if name in numbers)


def sum_type(bits: int) -> DType:
    return DType.I64 if bits > 32 else DType.I32


def _is_plain(op: Generic) -> bool:
    return not op.body.uses("gather", "check", *READS_LOOPS) and len(op.body.instructions) <= 64


def _widenings(op: Generic, program: Program) -> dict[Value, Generic]:
    """The elementwise ops before it that may widen an integer or take off its zero point."""
    found: dict[Value, Generic] = {}
    values = {*op.reads}
    for _ in range(_FARTHEST):
        for value in values:
            node = program.producers.get(value)
            if isinstance(node, Generic) and value.dtype.is_integer and value.dtype.bits > 8:
                last = node.body.instructions[node.body.yields[0]].op
                is_simple = len(node.results) == 1 and not node.reductions and _is_plain(node)
                if is_simple and last in ("input", "cast", "add", "subtract"):
                    found[value] = node
        values = {read for value in values & found.keys() for read in found[value].reads}
    return found


def _used_bits(value: Value, program: Program) -> int:
    """Fewer than it has, if each reader at once casts it to a narrower integer."""
    widths = [value.dtype.bits] * (value in program.results or value.dtype.is_float)
    for node in (node for node in program.nodes if value in node.reads):
        if not isinstance(node, Generic):
            return value.dtype.bits
        body = node.body.instructions
        own = {
            position
            for position, each in enumerate(body)
            if each.op in READS_INPUT and node.reads[each.attribute] == value
        }
        users = [each for each in body if own & {*each.args}]
        if own & {*node.body.yields} or any(
            n.op != "cast" or not n.dtype.is_integer for n in users
        ):
            return value.dtype.bits
        widths += [each.dtype.bits for each in users]
    return min(max(widths, default=64), value.dtype.bits)


def _holds_bfloat16(value: Value, program: Program) -> bool:
    """Whether the program itself has cleared the lower half of each element."""
    node = program.producers.get(value)
    if isinstance(node, Reshape):
        return _holds_bfloat16(node.source, program)
    if not isinstance(node, Generic) or node.reductions:
        forms = program.interface.argument_forms if node is None else ()
        return any(program.arguments[n].value == value for n, form in forms if form == BFLOAT16)

    def is_cleared(body: Body, position: int) -> bool:
        name, dtype, args, attribute = body.instructions[position]
        if name == "constant":
            return bool(attribute == attribute & BFLOAT16_BITS)
        if name == "input":
            return dtype == DType.F32 and _holds_bfloat16(node.reads[attribute], program)
        if name == "bitwise_and":
            return is_cleared(body, args[1])
        choices = args[1:] if name == "select" else args if name == "bitcast" else ()
        return bool(choices) and all(is_cleared(body, each) for each in choices)

    return is_cleared(node.body, node.body.yields[node.results.index(value)])
