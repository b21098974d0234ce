"""Counts the loads and stores of one op on one tile, as `vectorise/memory.py` makes them."""

import math
from collections import defaultdict
from collections.abc import Sequence

from fusetune.compiler.planning.nests import SMALL_STRIDE, transposed_rows
from fusetune.compiler.target import CACHE_LINE
from fusetune.cost_models.features.accesses import Access
from fusetune.cost_models.features.steps import Walk


class LoadsAndStores:
    def __init__(self, walk: Walk, accesses: Sequence[Access], unshared: float) -> None:
        """`unshared` is the share of the loads that no other row of a register tile has made."""
        self.walk, self.nest, self.row = walk, walk.nest, walk.row
        self.counts = defaultdict[str, float](float)
        self.turning = 0.0  # vectors that wait to be transposed, for each one in a row
        for access in accesses:
            moving = [n for n, stride in enumerate(access.strides) if stride != 0]
            if access.is_written:
                times = math.prod(walk.steps[n].vectors for n in moving)
                self._count("stores", access, times)
                if walk.op.compute.resumes:
                    self._count("loads", access, times)
            else:
                self._count("loads", access, walk.times(moving) * unshared)

    def _count(self, kind: str, access: Access, times: float) -> None:
        counts, nest, row, registers = self.counts, self.nest, self.row, self.walk.registers
        along, masked = nest.vector_loop, row.masked / row.vectors
        stride = 0 if along is None or nest.lanes == 1 else access.strides[along]
        if stride == 0:
            counts[kind] += times
            return
        if stride == 1 or (stride == -1 and not masked):
            counts[kind] += times * registers
            counts["shuffles"] += times * (stride == -1)
            counts[f"masked_{kind}"] += times * masked
            counts[f"split_{kind}"] += times * self._split_share(access)
            return
        # A whole vector may be transposed with its neighbours, or picked out of a few wide loads.
        whole = 1 - (masked or row.tail / row.vectors * (nest.tail == "peel"))
        wide = self._transposed(kind, access, stride, times, whole) if stride else 0
        if kind == "loads" and stride and 0 < stride <= min(SMALL_STRIDE, nest.lanes):
            picked, wide = times * max(whole - wide, 0) * registers, whole
            counts[kind] += picked * stride
            counts["shuffles"] += picked * (stride - 1)
        lanes = times * row.lanes / row.vectors
        alone = lanes * max(1 - wide, 0)
        counts[kind] += alone
        counts[f"lane_{kind}"] += alone
        counts["index_work"] += alone * (stride is None) + lanes * masked * (row.checks > 0)

    def _transposed(
        self, kind: str, access: Access, stride: int, times: float, whole: float
    ) -> float:
        """Counts the vectors that move with their neighbours, and gives their share."""
        nest, lanes, found = self.nest, self.row.lanes / self.row.vectors, 0.0
        if nest.row_loop is None or access.strides[nest.row_loop] != 1:
            return 0
        down = self.walk.steps[nest.row_loop]
        for count, rows in down.blocks:
            side = count and transposed_rows(stride, rows, nest.lanes, access.buffer.dtype)
            if side:
                share = whole * count * (rows - rows % side) / down.vectors
                pieces = self.walk.registers if stride == side else max(lanes / side, 1)
                moves = side - 1 if stride == side else math.log2(side) + pieces - 1
                self.counts[kind] += times * share * pieces
                self.counts["shuffles"] += times * share * moves
                self.turning += share * side
                found += share
        return found

    def _split_share(self, access: Access) -> float:
        """Of an access's vectors, those that span two cache lines."""
        nest, row, steps = self.nest, self.row, self.walk.steps
        others = (n for n, each in enumerate(steps) if n != nest.vector_loop and each.vectors > 1)
        aligned = math.gcd(nest.lanes, access.alignment, *(access.strides[n] or 0 for n in others))
        moved_back = (nest.tail == "overlap") * (row.tail - row.masked) / row.vectors
        narrow = (nest.tail == "peel") * row.tail / row.vectors
        spare = (1 - moved_back - narrow) * (nest.lanes - aligned) + moved_back * (nest.lanes - 1)
        return min(max(spare, 0) * access.buffer.dtype.itemsize / CACHE_LINE, 1)
