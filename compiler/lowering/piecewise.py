"""Splits an op's loops where it changes from one piece of a concatenation or padding to the next.

for j in 0..128: select(j >= 64, b[max(j - 64, 0)], a[min(j, 63)])
    →     for j in 0..64: a[j];  for j in 64..128: b[j - 64]
"""

from collections.abc import Iterator
from dataclasses import replace

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.loops import Block, Compute, Statement, guarded
from fusetune.compiler.ir.ranges import Ranges, Span, is_nonnegative, simplify
from fusetune.compiler.ir.scalar import BodyBuilder, Instruction, Scalar
from fusetune.compiler.ir.structured import Generic, loop, loop_name

_MOST_PIECES = 256  # beyond one for each input
# A boundary that may or may not lie inside a piece doubles the cases, and the length of each bound.
_MOST_DOUBTS = 3

# A loop, the index at which a condition changes, the condition, and its answer from there.
_Cut = tuple[int, Index, Index, bool]


def split_pieces(compute: Compute, ranges: Ranges) -> Block:
    pieces: list[Statement] = []
    pending = [(compute, compute.op.ranges, 0)]
    most_pieces = _MOST_PIECES + len(compute.inputs)
    while pending:
        piece, domain, doubts = pending.pop()
        has_room = len(pieces) + len(pending) < most_pieces and doubts < _MOST_DOUBTS
        cut = _middle_cut(piece.op) if has_room else None
        if cut is None:
            pieces += _with_single_points(piece, domain, ranges)
            continue
        number, boundary, condition, rises = cut
        name, span = loop_name(number), piece.box[number]
        below = Span.between(domain[name].start, boundary - 1)
        above = Span.between(boundary, domain[name].last)
        doubts += not all(is_nonnegative(known.size, {}) for known in (below, above))
        # Boundaries that are in order need not be clamped to each other, which keeps them short.
        limits = span if doubts else compute.box[number]
        middle = simplify(ix.minimum(ix.maximum(limits.start, boundary), limits.stop), ranges)
        before = Span.between(span.start, middle - 1), below
        after = Span.between(middle, span.last), above
        for (part, known), holds in ((after, rises), (before, not rises)):
            resumes = piece.resumes or (number in piece.op.reductions and part is after[0])
            narrowed = {**domain, name: known}
            box = (*piece.box[:number], part, *piece.box[number + 1 :])
            if number in piece.op.reductions or not is_nonnegative(-part.size, ranges):
                decided = _decide(piece, condition, holds, narrowed)
                pending.append((replace(decided, box=box, resumes=resumes), narrowed, doubts))
    return tuple(pieces)


def _with_single_points(piece: Compute, domain: Ranges, ranges: Ranges) -> Block:
    """Where a piece is one point thick, a tile has it or not: that takes a condition, no loop."""
    box, conditions = list(piece.box), []
    for number in piece.op.parallel_loops:
        known = domain[loop_name(number)]
        if known.size == 1 and not isinstance(box[number].size, int):
            conditions.append(box[number].size - 1)
            box[number] = known
    return guarded(conditions, (replace(piece, box=tuple(box)),), ranges)


def _middle_cut(op: Generic) -> _Cut | None:
    """Halving keeps the work near-linear in the number of pieces."""
    cuts = list(_cuts(op))
    alike = [cut for cut in cuts if cut[0] == cuts[0][0]]
    return alike[(len(alike) - 1) // 2] if cuts else None


def _cuts(op: Generic) -> Iterator[_Cut]:
    ranges = op.ranges
    for each in op.body.instructions:
        names = ix.variables(each.attribute) & ranges.keys() if each.op == "nonnegative" else ()
        if len(names) == 1:
            (name,) = names
            number, slope = int(name[1:]), ix.coefficient(each.attribute, name)
            if isinstance(slope, int) and not (op.is_ordered and number in op.reductions):
                rest = each.attribute - loop(number) * slope
                boundary = ix.ceil_divide(-rest, slope) if slope > 0 else rest // -slope + 1
                yield number, boundary, each.attribute, slope > 0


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
