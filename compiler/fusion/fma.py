"""Contracts `a * b + c` into one FMA, where that cannot make a value differ from itself.

Fusion may compute a value in two places, and `x - max(x)` is only sure to reach 0 if both round
alike. So products are marked before fusion if the program uses them once, and contracted after it
only if every copy of their user has them in its body.
"""

from collections import Counter
from dataclasses import replace

from fusetune.compiler.ir.dtypes import DType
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


def allow_fma(program: Program) -> Program:
    """The program in which any product may contract with the sum that takes it in."""

    def allowed(each: Instruction) -> Instruction:
        fits = each.op in ("multiply", "add", "subtract") and each.dtype in _HAVE_FMA
        return each._replace(attribute=MAY_CONTRACT) if fits else each

    def changed(op: Generic) -> Generic:
        return replace(op, body=Body(tuple(map(allowed, op.body.instructions)), op.body.yields))

    return program.with_nodes(changed(n) if isinstance(n, Generic) else n for n in program.nodes)


def mark_products(program: Program) -> Program:
    """Give each product whose one use is an addition an attribute of its own."""
    outside = [v for node in program.nodes if not isinstance(node, Generic) for v in node.reads]
    uses = Counter(2 * [*program.results, *outside])
    for op in program.ops:
        inner = _uses(op)
        for position, each in enumerate(op.body.instructions):
            if each.op in READS_INPUT:
                uses[op.inputs[each.attribute].value] += inner[position]

    def marked(op: Generic) -> Generic:
        inner = _uses(op)
        for position, output in zip(op.body.yields, op.outputs, strict=True):
            inner[position] += 0 if output.combiner else uses[output.value] - 2
        instructions = tuple(
            each._replace(attribute=(op.id, position))
            if each.op == "multiply"
            and each.dtype in (DType.F32, DType.F64)
            and inner[position] == 1
            else each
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
                mark = None if old.attribute in stored else CONTRACTIBLE
                return builder.emit("multiply", old.dtype, *args, attribute=mark)
            if old.op in ("add", "subtract"):
                adds = old.op == "add"
                if factors := factors_of(args[1]):
                    return apply("fma", factors[0] if adds else -factors[0], factors[1], args[0])
                if factors := factors_of(args[0]):
                    return apply("fma", *factors, args[1] if adds else -args[1])
            return None

        return replace(op, body=builder.finish(builder.inline(op.body, rewrite)))

    return program.with_nodes(contracted(n) if isinstance(n, Generic) else n for n in program.nodes)


def factors_of(value: Scalar) -> list[Scalar]:
    """The two factors of a contractible product; none for any other value."""
    op, _, _, attribute = value.instruction
    return value.args if op == "multiply" and attribute == CONTRACTIBLE else []


def _uses(op: Generic) -> Counter[int]:
    """Any use but an addition counts twice: a copy or a select may pass the value on to many."""
    uses: Counter[int] = Counter()
    for each in op.body.instructions:
        uses.update(each.args * (1 if each.op in ("add", "subtract") else 2))
    for position, output in zip(op.body.yields, op.outputs, strict=True):
        uses[position] += 1 if output.combiner == "add" else 2
    return uses
