"""Kernels in which products feed one another row by row, as in attention."""

from collections.abc import Sequence
from typing import NamedTuple

from fusetune.compiler.fusion.grouping import Group
from fusetune.compiler.fusion.layers import ROWS_FOR_A_FETCH
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape
from fusetune.compiler.ir.loops import Nest
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.ranges import Span
from fusetune.compiler.ir.regions import producer_boxes
from fusetune.compiler.ir.structured import loop_name
from fusetune.compiler.ir.work import is_contraction
from fusetune.compiler.planning.sweeps import Sweep
from fusetune.compiler.target import Target

_REGISTER_TILES = 2  # of rows in a tile. What the products hand on then stays in L1.
_FEW_ROWS = 16


class Chain(NamedTuple):
    """The root's loops."""

    batch: tuple[int, ...]
    row_loop: int
    rows: int  # in a tile

    def tile_sizes(self, bounds: Shape) -> list[int]:
        bound = bounds[self.row_loop]
        is_whole = isinstance(bound, int) and bound <= 2 * min(self.rows, _FEW_ROWS)
        sizes = {self.row_loop: 0 if is_whole else self.rows}
        return [sizes.get(n, int(n in self.batch)) for n in range(len(bounds))]


def chain_of(
    group: Group, nests: Sequence[Nest], sweep: Sweep | None, program: Program, target: Target
) -> Chain | None:
    """Its batch loops go outermost, so that all rows pass while one set of operands is cached."""
    products = [n for n, op in enumerate(group.ops) if is_contraction(op)]
    loops = [n for n in group.root.parallel_loops if n in group.shared_loops]
    if len(products) < 2:
        return None
    point: dict[ix.Index, int] = {ix.variable(f"t{n}"): n for n in loops}
    bounds = group.root.bounds
    whole = [Span(0, bound) for bound in bounds]
    box = tuple(Span(ix.variable(f"t{n}"), 1) if n in loops else s for n, s in enumerate(whole))
    boxes = producer_boxes(group.ops, box, {f"t{n}": whole[n] for n in loops})
    batch, rows = set(loops), set(loops)
    for position in products:
        op = group.ops[position]
        own = {point[s.start]: n for n, s in enumerate(boxes[position]) if s.start in point}
        batch &= {n for n in own if all(loop_name(own[n]) in e.variables for e in op.inputs)}
        rows &= {n for n in own if own[n] == nests[position].row_loop}
    if len(rows - batch) != 1:
        return None
    made = {value for op in group.ops for value in op.results}
    operands = {value for n in products for value in group.ops[n].reads if value not in made}
    size = sum(program.estimate(value.size) * value.dtype.itemsize for value in operands)
    is_cached = size <= target.caches[1] * program.estimate(ix.product(bounds[n] for n in batch))
    if is_cached and not batch:
        return None
    step = max(nests[position].rows for position in products)
    row_loop, count = min(rows - batch), step * _REGISTER_TILES
    if not is_cached:  # each tile fetches them again, so it gets the rows that L3 has room for
        windows = sweep.windows if sweep else {}
        held = (v for op in group.ops[:-1] for v in op.results if v not in windows)
        all_rows = program.estimate(ix.product(bounds[n] for n in (*batch, row_loop)))
        row_bytes = sum(program.estimate(v.size) * v.dtype.itemsize for v in held) // all_rows
        room = target.caches[2] // (2 * target.threads * max(row_bytes, 1))
        count = max(min(ROWS_FOR_A_FETCH, room) // count, 1) * count
    return Chain(tuple(sorted(batch)), row_loop, count)
