"""How an op's loops get through a tile. It counts the steps that `vectorise/steps.py` builds."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from fusetune.compiler.ir.loops import Compute
from fusetune.compiler.ir.work import widest_type
from fusetune.compiler.target import Target
from fusetune.cost_models.features.tiles import TiledOp, Tiles


class Steps(NamedTuple):
    trips: int  # register tiles
    vectors: int  # or single points, along any loop but the vector loop
    lanes: int  # in all those vectors
    tail: int = 0  # vectors after the last whole one
    masked: int = 0
    loops: int = 0  # that are started
    checks: int = 0  # branches on the size
    blocks: tuple[tuple[int, int], ...] = ()  # of rows: so many register tiles, of so many


class Walk:
    def __init__(self, op: TiledOp, tiles: Tiles, target: Target) -> None:
        self.op, self.nest = op, (nest := op.nest)
        sizes, is_dynamic, along = [*tiles.extents], [*tiles.is_dynamic], nest.vector_loop
        # The compiler cannot see that rows of an unknown length follow one another.
        if along is not None and not is_dynamic[along]:
            shapes = replace(op.shapes, extents=tiles.extents)
            for outer in shapes.collapsed_into(along, nest.row_loop):
                sizes[along], sizes[outer] = sizes[along] * sizes[outer], 1
                is_dynamic[along], is_dynamic[outer] = is_dynamic[along] or is_dynamic[outer], False
        self.steps = [_steps(op.compute, n, size, is_dynamic[n]) for n, size in enumerate(sizes)]
        self.row = Steps(1, 1, 1) if along is None else self.steps[along]
        # That one vector takes, which may be wider than the CPU's.
        self.registers = max(nest.lanes / target.lanes(widest_type(op.compute.op)), 1)

    def times(self, loops: Collection[int]) -> float:
        """How often a value is made: once for a register tile, not in loops that leave it be."""
        order, steps = self.nest.order, self.steps
        around = order[: max((order.index(n) for n in loops), default=-1) + 1]
        return math.prod(steps[n].vectors if n in loops else steps[n].trips for n in around)


def _steps(compute: Compute, number: int, size: int, is_dynamic: bool) -> Steps:
    nest = compute.nest
    assert nest
    step, lanes = nest.step(number), nest.lanes if number == nest.vector_loop else 1
    tail = "mask" if nest.tail == "pad" else nest.tail
    if tail == "overlap" and compute.resumes and number not in compute.op.reductions:
        tail = "mask"
    whole, rest = divmod(size, step)
    loops = int(whole > 1 or is_dynamic)
    if lanes == 1:
        is_halved = tail == "continuous"
        halves = [(rest >> n & 1, 1 << n) for n in range(rest.bit_length())]
        last_rows = halves if is_halved else [(rest, 1) if is_dynamic else (int(rest > 0), rest)]
        blocks = (whole, step), *last_rows
        checks = is_dynamic * ((step - 1).bit_length() if is_halved else int(step > 1))
        return Steps(sum(n for n, _ in blocks), size, size, 0, 0, loops, checks, blocks)

    single, left = divmod(rest, lanes)
    if tail in ("peel", "continuous"):
        last, done = left if tail == "peel" else left.bit_count(), size
    elif tail == "overlap" and size < lanes and not is_dynamic:
        last = 1 + (left.bit_count() > 1)
        done = last << left.bit_length() - 1
    else:
        last = int(left > 0)
        done = size - left + last * lanes
    masked = last * (tail == "mask" or (tail == "overlap" and is_dynamic and size < lanes))
    is_one_step = tail in ("mask", "overlap") and not is_dynamic
    trips = whole + (rest > 0 if is_one_step else single + last)
    loops += (single > 1 and not is_one_step) + (tail == "peel" and left > 1)
    legs = (nest.unroll > 1) + ((lanes - 1).bit_length() if tail == "continuous" else 1)
    return Steps(trips, size // lanes + last, done, last, masked, loops, is_dynamic * legs)
