"""Tuples, lists and dicts of arrays, taken apart into a flat list and put together again."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

_LEAVES = (np.ndarray, float, np.number, np.bool_)


class Branch(NamedTuple):
    kind: str  # "tuple", "list" or "dict"
    children: tuple["Tree", ...]
    keys: tuple[Any, ...] = ()


class Static(NamedTuple):
    """A value that is part of the program, such as an axis. Its type counts: 1 is not True."""

    value: Any
    kind: str


Tree: TypeAlias = int | Branch | Static  # an int is a position in the flat list


def is_leaf(item: Any) -> bool:
    """Whether an argument is a run-time value: an array, a NumPy scalar or a Python float."""
    return isinstance(item, _LEAVES)


def flatten(nest: Any, is_leaf: Callable[[Any], bool]) -> tuple[list[Any], Tree]:
    leaves: list[Any] = []

    def visit(item: Any) -> Tree:
        if is_leaf(item):
            leaves.append(item)
            return len(leaves) - 1
        if isinstance(item, dict):
            return Branch("dict", tuple(map(visit, item.values())), tuple(item))
        if isinstance(item, tuple | list):
            return Branch("list" if isinstance(item, list) else "tuple", tuple(map(visit, item)))
        return Static(item, type(item).__name__)

    return leaves, visit(nest)


def unflatten(tree: Tree, leaves: Sequence[Any]) -> Any:
    if isinstance(tree, int):
        return leaves[tree]
    if isinstance(tree, Static):
        return tree.value
    children = [unflatten(child, leaves) for child in tree.children]
    if tree.kind == "dict":
        return dict(zip(tree.keys, children, strict=True))
    return children if tree.kind == "list" else tuple(children)


def flat_tuple(length: int) -> Tree:
    return Branch("tuple", tuple(range(length)))
