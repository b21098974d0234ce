"""A layer's product shares its kernel only with the elementwise op after it.

Anything more would need tiles of whole rows, each of which fetches all of the weight again.
"""

from collections.abc import Sequence, Set

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.products import is_epilogue
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.structured import Generic, loop_name
from fusetune.compiler.ir.work import is_contraction, is_large

_WORTH_A_KERNEL = 256  # elements of a weight
ROWS_FOR_A_FETCH = 96  # of a product, for each time that its other operand comes into the cache
_TRIPS_THROUGH_MEMORY = 3  # of a stored tensor: its lines are fetched, written back and read


def why_apart(
    program: Program,
    op: Generic,
    root: Generic,
    stages: Sequence[Generic],
    tiled: Set[str],
    fixed: Set[Value],
) -> str:
    """What speaks against `op` in a kernel, whose tiles would cut its loops in `tiled`."""
    layers = [each for each in (root, *stages) if _is_layer(each, fixed)]
    if any(op.reductions or not {*op.results}.isdisjoint(each.reads) for each in layers):
        return "the kernel's product would need tiles of whole rows"
    if is_epilogue(root, op) and not stages:
        return ""
    before = (program.producers.get(value) for value in op.reads)
    if any(isinstance(n, Generic) and _is_layer(n, fixed) and is_epilogue(op, n) for n in before):
        return "it rides on the product before it"
    whole = (each.value for each in op.inputs if tiled.isdisjoint(each.variables))
    size = sum(program.estimate(value.size) for value in whole if is_large(program, value))
    rows = program.estimate(ix.product(n for k, n in enumerate(op.bounds) if loop_name(k) in tiled))
    fetches_again = is_contraction(op) and size and not saves_traffic(program, op, size, rows)
    return "each tile would fetch all of a matrix" if fetches_again or _is_layer(op, fixed) else ""


def saves_traffic(program: Program, op: Generic, fetched: int, rows: int) -> bool:
    """Whether it moves less to fetch so many elements for each tile of rows than to store `op`.

    What is made for `op` may then have to be stored too.
    """
    made = (value for value in op.reads if isinstance(program.producers.get(value), Generic))
    stored = max(program.estimate(value.size) for value in (*op.results, *made))
    return fetched * -(-rows // ROWS_FOR_A_FETCH) < _TRIPS_THROUGH_MEMORY * stored


def _is_layer(op: Generic, fixed: Set[Value]) -> bool:
    """Whether it sums over a weight."""
    reduced = set(map(loop_name, op.reductions))
    weights = (each.value for each in op.inputs if each.value in fixed and each.variables & reduced)
    return any(ix.evaluate(each.size, {}) >= _WORTH_A_KERNEL for each in weights)
