"""Contracts `a * b + c` into one FMA: in the sum of a reduction, and where the program allows it.

It must not make a value differ from itself. Fusion may compute a value in two places, and
`x - max(x)` is only sure to reach 0 if both round alike. So products are marked before fusion if
the program uses them once, and contracted after it only if every copy of their user has them in
its body.
"""

from collections import defaultdict
from dataclasses import replace
from enum import Enum, auto
from typing import TypeAlias, TypeVar

from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.flow import map_ops
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.scalar import (
    MAY_CONTRACT,
    READS_INPUT,
    Body,
    BodyBuilder,
    Instruction,
    Scalar,
    apply,
)
from fusetune.compiler.ir.structured import Generic

# The mark that stays on a product which a sum may take in with an FMA.
CONTRACTIBLE = "contractible"
_HAVE_FMA = DType.F32, DType.F64


class _Use(Enum):
    REDUCTION = auto()  # as the term of a sum that may be reordered
    SUM = auto()  # in one that may take in a product which allows it
    OTHER = auto()


T = TypeVar("T")
_Uses: TypeAlias = defaultdict[T, list[_Use]]


def allow_fma(program: Program) -> Program:
    """The program in which any product may contract with the sum that takes it in."""

    def allowed(each: Instruction) -> Instruction:
        fits = each.op in ("multiply", "add", "subtract") and each.dtype in _HAVE_FMA
        return each._replace(attribute=MAY_CONTRACT) if fits else each

    def changed(op: Generic) -> Generic:
        return replace(op, body=Body(tuple(map(allowed, op.body.instructions)), op.body.yields))

    return program.with_nodes(map_ops(program.nodes, changed))


def mark_products(program: Program) -> Program:
    """Give each product that its one use may take in an attribute of its own."""
    outside = [v for node in program.nodes if not isinstance(node, Generic) for v in node.reads]
    uses: _Uses[Value] = defaultdict(list, {v: [_Use.OTHER] for v in (*program.results, *outside)})
    for op in program.ops:
        inner = _uses(op)
        for position, each in enumerate(op.body.instructions):
            if each.op in READS_INPUT:
                uses[op.inputs[each.attribute].value] += inner[position]
        for position, output in zip(op.body.yields, op.outputs, strict=True):
            if not output.combiner and op.body.instructions[position].op in READS_INPUT:
                uses[op.inputs[op.body.instructions[position].attribute].value].append(_Use.OTHER)

    def marked(op: Generic) -> Generic:
        inner = _uses(op)
        for position, output in zip(op.body.yields, op.outputs, strict=True):
            inner[position] += [] if output.combiner else uses[output.value]
        instructions = tuple(
            each._replace(attribute=(op.id, position)) if _may_go(each, inner[position]) else each
            for position, each in enumerate(op.body.instructions)
        )
        return replace(op, body=Body(instructions, op.body.yields))

    return program.with_nodes(marked(n) if isinstance(n, Generic) else n for n in program.nodes)


def contract_products(program: Program) -> Program:
    """Use the marks, and remove them."""
    stored = {
        op.body.instructions[position].attribute
        for op in program.ops
        for position, output in zip(op.body.yields, op.outputs, strict=True)
        if not output.combiner
    }

    def contracted(op: Generic) -> Generic:
        builder = BodyBuilder()

        def rewrite(old: Instruction, args: list[Scalar]) -> Scalar | None:
            if old.op == "multiply" and old.attribute:
                is_marked = old.attribute != MAY_CONTRACT and old.attribute not in stored
                mark = CONTRACTIBLE if is_marked else None
                return builder.emit("multiply", old.dtype, *args, attribute=mark)
            if old.op in ("add", "subtract"):
                adds = old.op == "add"
                if factors := factors_of(args[1]):
                    return apply("fma", factors[0] if adds else -factors[0], factors[1], args[0])
                if factors := factors_of(args[0]):
                    return apply("fma", *factors, args[1] if adds else -args[1])
                return apply(old.op, *args)
            return None

        return replace(op, body=builder.finish(builder.inline(op.body, rewrite)))

    return program.with_nodes(contracted(n) if isinstance(n, Generic) else n for n in program.nodes)


def factors_of(value: Scalar) -> list[Scalar]:
    """The two factors of a contractible product; none for any other value."""
    op, _, _, attribute = value.instruction
    return value.args if op == "multiply" and attribute == CONTRACTIBLE else []


def _may_go(product: Instruction, uses: list[_Use]) -> bool:
    if product.op != "multiply" or product.dtype not in _HAVE_FMA:
        return False
    return uses == [_Use.REDUCTION] or (uses == [_Use.SUM] and product.attribute == MAY_CONTRACT)


def _uses(op: Generic) -> _Uses[int]:
    """Of each instruction, but for being stored."""
    uses: _Uses[int] = defaultdict(list)
    for each in op.body.instructions:
        is_sum = each.op in ("add", "subtract") and each.attribute == MAY_CONTRACT
        for position in each.args:
            uses[position].append(_Use.SUM if is_sum else _Use.OTHER)
    for position, (_, _, combiner) in zip(op.body.yields, op.outputs, strict=True):
        if combiner == "add":  # a scan has NumPy's order, and so it can have NumPy's bits
            uses[position].append(_Use.SUM if op.is_ordered else _Use.REDUCTION)
        elif combiner:
            uses[position].append(_Use.OTHER)
    return uses
