"""The memory that an op reads and writes, and how it moves through it."""

import math
from dataclasses import dataclass

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.loops import Buffer
from fusetune.compiler.planning.nests import Strides
from fusetune.cost_models.features.tiles import Bindings, TiledOp, TileLoop


@dataclass(frozen=True)
class Access:
    """Places are in elements."""

    buffer: Buffer
    is_written: bool
    strides: Strides  # for the op's own loops
    tile_strides: tuple[int, ...]  # from one tile to the next, for the loops around it
    start: int  # in one of its tiles

    @property
    def alignment(self) -> int:
        """What its start in every tile is a multiple of."""
        return math.gcd(self.start, *self.tile_strides)


def accesses_of(op: TiledOp) -> list[Access]:
    """Each input with a map, and then each output."""
    compute, values = op.compute, op.kinds[0].values
    starts = {name: span.start for name, span in compute.spans.items()}
    found: list[Access] = []
    for (view, address), strides in zip(compute.accesses, op.shapes.streams, strict=True):
        start = ix.substitute(address, starts)
        moves = tuple(_move(start, each, values) for each in op.loops)
        is_written = len(found) >= len(op.shapes.streams) - len(compute.outputs)
        found.append(Access(view.buffer, is_written, strides, moves, ix.evaluate(start, values)))
    return found


def _move(start: Index, loop: TileLoop, values: Bindings) -> int:
    name, step = loop.loop.variable, loop.loop.step
    if isinstance(slope := ix.coefficient(start, name), int):
        return abs(slope) * step
    return abs(
        ix.evaluate(start, values | {name: values[name] + step}) - ix.evaluate(start, values)
    )
