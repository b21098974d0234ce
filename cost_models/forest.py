"""A sum of decision trees, evaluated for many rows at once with NumPy."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

# A tree is a list of nodes, the root first and children after their parent. A node is a leaf,
# [value], or a split, [threshold, column, left, right], which sends smaller values to the left.
Tree: TypeAlias = Sequence[Sequence[float]]

_WALKS_AT_ONCE = 1 << 14  # so that the arrays of one step stay in the cache


class Forest:
    def __init__(self, trees: Sequence[Tree], columns: int) -> None:
        """Raises ValueError if these are not trees over so many columns."""
        self.trees = trees
        roots: list[int] = []
        values: list[float] = []
        links: list[tuple[float, float, float]] = []
        for tree in trees:
            if not tree:
                raise ValueError("a tree is empty")
            roots.append(root := len(values))
            for number, (value, *split) in enumerate(tree):
                column, left, right = split or (0, number, number)  # a leaf leads to itself
                later = range(number + 1, len(tree))
                if split and not (left in later and right in later):
                    raise ValueError("a split leads out of its tree")
                if split and column not in range(columns):
                    raise ValueError("a split reads an unknown feature")
                values.append(value)
                links.append((column, root + left, root + right))
        if not np.isfinite(numbers := np.array(values, np.float64)).all():
            raise ValueError("a node holds no number")
        table = np.array(links, np.intp).reshape(-1, 3)
        self._roots = np.array(roots, np.intp)
        self._columns = table[:, 0].copy()
        self._children = table[:, 1:].ravel()
        self._values = _single(numbers)
        self._depth = self._longest_path()

    def predict(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        sums = np.zeros(len(rows))
        step = max(_WALKS_AT_ONCE // max(len(self._roots), 1), 1)
        for start in range(0, len(rows), step):
            sums[start : start + step] = self._walk(_single(rows[start : start + step]))
        return sums

    def _walk(self, rows: NDArray[np.float32]) -> NDArray[np.float64]:
        """Every row goes down every tree, one level at a time."""
        starts = np.arange(len(rows))[:, None] * rows.shape[1]
        nodes = self._roots[None]
        for _ in range(self._depth):
            right = rows.take(starts + self._columns.take(nodes)) >= self._values.take(nodes)
            nodes = self._children.take(2 * nodes + right)
        return np.asarray(self._values.take(nodes).sum(axis=1, dtype=np.float64))

    def _longest_path(self) -> int:
        children = self._children.reshape(-1, 2)
        depth, nodes = 0, self._roots
        while (splits := nodes[children[nodes, 0] != nodes]).size:
            depth, nodes = depth + 1, np.unique(children[splits])
        return depth


def _single(numbers: NDArray[np.float64]) -> NDArray[np.float32]:
    # Trees are grown on 32-bit floats, and a threshold is often exactly one of them.
    most = np.finfo(np.float32).max
    return numbers.clip(-most, most).astype(np.float32)
