"""A sum of decision trees, evaluated for many rows at once with NumPy."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]

_WALKS_AT_ONCE = 1 << 14  # so that the arrays of one step stay in the cache


class Forest:
    """The nodes of all trees stand in one list, each after its parent.

    A node whose `left` is 0 is a leaf, with a value. Any other sends a row on to that node if the
    row's entry in its column is below its value, and else to the node after that one.
    """

    def __init__(
        self,
        roots: Sequence[int],
        values: Sequence[float],
        columns: Sequence[int],
        left: Sequence[int],
    ) -> None:
        """Raises ValueError or TypeError if these are no trees."""
        self.data = {"roots": roots, "values": values, "columns": columns, "left": left}
        self._roots, self._columns, first = (
            np.array(each).astype(np.intp, casting="safe") for each in (roots, columns, left)
        )
        numbers, nodes = np.array(values, np.float64), np.arange(len(values))
        if not np.isfinite(numbers).all():
            raise ValueError("a node holds no number")
        if {each.shape for each in (numbers, self._columns, first)} != {nodes.shape}:
            raise ValueError("the lists of nodes differ in length")
        is_split = first != 0
        goes_astray = is_split & ((first <= nodes) | (first >= nodes[-1]))
        if goes_astray.any() or self._roots.min() < 0 or self._roots.max() > nodes[-1]:
            raise ValueError("a split leads out of its tree")
        self._values = _single(numbers)
        self._left, self._is_split = np.where(is_split, first, nodes), is_split

    def reads_only(self, columns: int) -> bool:
        return bool(self._columns.min() >= 0 and self._columns.max() < columns)

    def predict(self, rows: Floats) -> Floats:
        sums = np.zeros(len(rows))
        step = max(_WALKS_AT_ONCE // len(self._roots), 1)
        for start in range(0, len(rows), step):
            sums[start : start + step] = self._walk(_single(rows[start : start + step]))
        return sums

    def _walk(self, rows: NDArray[np.float32]) -> Floats:
        """Every row goes down every tree, one level at a time."""
        starts = np.arange(len(rows))[:, None] * rows.shape[1]
        nodes = self._roots[None]
        while (moves := self._is_split.take(nodes)).any():
            right = rows.take(starts + self._columns.take(nodes)) >= self._values.take(nodes)
            nodes = self._left.take(nodes) + (right & moves)
        return np.asarray(self._values.take(nodes).sum(axis=1, dtype=np.float64))


def _single(numbers: Floats) -> NDArray[np.float32]:
    # Trees are grown on 32-bit floats, and a threshold is often exactly one of them.
    most = np.finfo(np.float32).max
    return numbers.clip(-most, most).astype(np.float32)
