"""Splits an op's loops where it changes from one piece of a concatenation or padding to the next.

for j in 0..128: select(j >= 64, b[max(j - 64, 0)], a[min(j, 63)])
    →     for j in 0..64: a[j];  for j in 64..128: b[j - 64]
"""

from dataclasses import replace

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.loops import Block, Compute
from fusetune.compiler.ir.ranges import Ranges, Span, is_nonnegative, simplify
from fusetune.compiler.ir.scalar import BodyBuilder, Instruction, Scalar
from fusetune.compiler.ir.structured import Generic, loop, loop_name

_MOST_PIECES = 256
# A boundary that may or may not lie inside a piece doubles the cases, and the length of each bound.
_MOST_DOUBTS = 3


def split_pieces(compute: Compute, ranges: Ranges) -> Block:
    pieces: list[Compute] = []
    pending = [(compute, compute.op.ranges, 0)]
    while pending:
        piece, domain, doubts = pending.pop()
        has_room = len(pieces) + len(pending) < _MOST_PIECES and doubts < _MOST_DOUBTS
        cut = _first_cut(piece.op) if has_room else None
        if cut is None:
            pieces.append(piece)
            continue
        number, boundary, condition, rises = cut
        name, span = loop_name(number), piece.box[number]
        middle = simplify(ix.minimum(ix.maximum(span.start, boundary), span.stop), ranges)
        before = (
            Span.between(span.start, middle - 1),
            Span.between(domain[name].start, boundary - 1),
        )
        after = Span.between(middle, span.last), Span.between(boundary, domain[name].last)
        doubts += not all(is_nonnegative(known.size, {}) for _, known in (before, after))
        for (part, known), holds in ((after, rises), (before, not rises)):
            resumes = piece.resumes or (number in piece.op.reductions and part is after[0])
            narrowed = {**domain, name: known}
            box = (*piece.box[:number], part, *piece.box[number + 1 :])
            if number in piece.op.reductions or not is_nonnegative(-part.size, ranges):
                decided = _decide(piece, condition, holds, narrowed)
                pending.append((replace(decided, box=box, resumes=resumes), narrowed, doubts))
    return tuple(pieces)


def _first_cut(op: Generic) -> tuple[int, Index, Index, bool] | None:
    """A loop, the index at which a condition changes, the condition and its answer from there."""
    for each in op.body.instructions:
        names = ix.variables(each.attribute) & op.ranges.keys() if each.op == "nonnegative" else ()
        if len(names) == 1:
            (name,) = names
            number, slope = int(name[1:]), ix.coefficient(each.attribute, name)
            if isinstance(slope, int) and not (op.is_ordered and number in op.reductions):
                rest = each.attribute - loop(number) * slope
                boundary = ix.ceil_divide(-rest, slope) if slope > 0 else rest // -slope + 1
                return number, boundary, each.attribute, slope > 0
    return None


def _decide(compute: Compute, condition: Index, holds: bool, domain: Ranges) -> Compute:
    builder = BodyBuilder()

    def rewrite(old: Instruction, args: list[Scalar]) -> Scalar | None:
        if old.op == "nonnegative":
            if old.attribute == condition:
                return builder.constant(holds, old.dtype)
            for answer, proof in ((True, old.attribute), (False, -old.attribute - 1)):
                if is_nonnegative(proof, domain):
                    return builder.constant(answer, old.dtype)
        if old.op == "bitwise_and" and old.dtype == DType.BOOL:
            for known, other in (args, args[::-1]):
                if known.constant is not None:
                    return other if known.constant else known
        return None

    op = compute.op
    op = replace(op, body=builder.finish(builder.inline(op.body, rewrite)))
    inputs = dict(zip(op.inputs, compute.inputs, strict=True))
    op = op.tidied()
    views = tuple(inputs[each] for each in op.inputs)
    return replace(compute, op=op.with_indices(lambda i: simplify(i, domain)), inputs=views)
