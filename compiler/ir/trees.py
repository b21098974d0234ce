"""Containers of arrays, taken apart into a flat list and put together again."""

import math
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from enum import Enum
from functools import lru_cache
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fusetune.compiler.errors import ArgumentError

_LEAVES = (np.ndarray, float, complex, np.number, np.bool_)
# What instances of these packages' classes hold is their own business, as with a logger or a path.
_OPAQUE = (sys.stdlib_module_names - {"argparse", "collections"}) | {"numpy", "scipy"}


class Branch(NamedTuple):
    kind: str  # "tuple", "list", "dict", "object", or "number" around a Python number
    children: tuple["Tree", ...]
    keys: tuple[Any, ...] = ()
    cls: Any = None  # of an object, a named tuple or a subclass of dict. JSON does not keep it.


class Static(NamedTuple):
    """A value that is part of the program, such as an axis. Its type counts: 1 is not True."""

    value: Any
    kind: str


Tree: TypeAlias = int | Branch | Static  # an int is a position in the flat list


def is_leaf(item: Any) -> bool:
    """Whether an argument is a run-time value: an array, a NumPy scalar, a float or a complex."""
    return isinstance(item, _LEAVES) or offers_dlpack(type(item))


# Remembered for each class, since a failing hasattr is slow.
offers_dlpack: Callable[[type], bool] = lru_cache(1024)(lambda cls: hasattr(cls, "__dlpack__"))


def opened(item: Any) -> tuple[str, Collection[Any], tuple[Any, ...], Any] | None:
    """A container's kind, items, keys and class, as in a Branch. None for anything else."""
    cls: Any = type(item)
    if issubclass(cls, dict):
        return "dict", item.values(), tuple(item), None if cls is dict else cls
    if issubclass(cls, tuple):
        return "tuple", item, (), cls if cls is not tuple and hasattr(cls, "_make") else None
    if issubclass(cls, list):
        return "list", item, (), None
    if not _is_record(cls):
        return None
    state: Any = object.__getstate__(item) or {}
    named = {**(state[0] or {}), **state[1]} if type(state) is tuple else state
    # An object with no attributes may be a marker, which only its identity tells from others.
    return ("object", named.values(), tuple(named), cls) if named or not cls.__hash__ else None


def flatten(nest: Any, is_leaf: Callable[[Any], bool]) -> tuple[list[Any], Tree]:
    leaves: list[Any] = []
    ancestors: set[int] = set()

    def visit(item: Any) -> Tree:
        if is_leaf(item):
            leaves.append(item)
            return len(leaves) - 1
        if (parts := opened(item)) is None:
            return Static(item, type(item).__name__)
        if id(item) in ancestors:
            raise ArgumentError(
                f"a {type(item).__name__} contains itself: pass the arrays that are needed instead"
            )
        ancestors.add(id(item))
        kind, items, keys, cls = parts
        children = tuple(map(visit, items))
        ancestors.remove(id(item))
        return Branch(kind, children, keys, cls)

    return leaves, visit(nest)


def unflatten(tree: Tree, leaves: Sequence[Any]) -> Any:
    if isinstance(tree, int):
        return leaves[tree]
    if isinstance(tree, Static):
        return tree.value
    kind, _, keys, cls = tree
    children = [leaves[n] if type(n) is int else unflatten(n, leaves) for n in tree.children]
    if kind == "tuple":
        return cls._make(children) if cls else tuple(children)
    if kind in ("list", "number"):
        return children if kind == "list" else children[0].item()
    if cls is None:
        return dict(zip(keys, children, strict=True))
    # No __init__ runs, as nobody knows what it takes.
    made = (cls if kind == "dict" or issubclass(cls, SimpleNamespace) else object).__new__(cls)
    for key, child in zip(keys, children, strict=True):
        if kind == "dict":
            made[key] = child
        elif isinstance(slot := getattr(cls, key, None), MemberDescriptorType):
            slot.__set__(made, child)
        else:
            vars(made)[key] = child
    return made


def with_leaves(tree: Tree, change: Callable[[int], Tree]) -> Tree:
    """The tree with each leaf replaced, from first to last."""
    if isinstance(tree, Branch):
        return tree._replace(children=tuple(with_leaves(each, change) for each in tree.children))
    return change(tree) if isinstance(tree, int) else tree


def walk(path: str, tree: Tree) -> Iterator[tuple[str, Tree]]:
    """Each node after its children, under a name such as `layers[3].weights['bias']`."""
    if isinstance(tree, Branch):
        fields = tree.keys if tree.kind == "object" else getattr(tree.cls, "_fields", ())
        keys = fields or tree.keys or range(len(tree.children))
        for key, child in zip(keys, tree.children, strict=True):
            yield from walk(f"{path}.{key}" if fields else f"{path}[{key!r}]", child)
    yield path, tree


def flat_tuple(length: int) -> Tree:
    return Branch("tuple", tuple(range(length)))


def write_tree(tree: Tree) -> object:
    if isinstance(tree, Static):
        return {"static": write_static(tree.value), "kind": tree.kind}
    if isinstance(tree, Branch):
        children, keys = map(write_tree, tree.children), map(write_static, tree.keys)
        return {"kind": tree.kind, "children": [*children], "keys": [*keys]}
    return tree


def write_static(value: Any) -> object:
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}  # JSON has no such numbers
    if isinstance(value, tuple):
        return [*map(write_static, value)]
    return value if isinstance(value, int | float | str | None) else repr(value)


def read_tree(data: Any) -> Tree:
    if isinstance(data, int):
        return data
    if "static" in data:
        return Static(read_static(data["static"]), data["kind"])
    children, keys = map(read_tree, data["children"]), map(read_static, data["keys"])
    return Branch(data["kind"], tuple(children), tuple(keys))


def read_static(data: Any) -> Any:
    if isinstance(data, list):
        return tuple(map(read_static, data))
    return float(data["float"]) if isinstance(data, dict) else data


@lru_cache(maxsize=1024)
def _is_record(cls: type) -> bool:
    """Whether an instance is no more than its attributes, so that a copy can stand for it."""
    if issubclass(cls, SimpleNamespace):
        return True
    is_opaque = cls.__module__.partition(".")[0] in _OPAQUE
    if is_opaque and not hasattr(cls, "__dataclass_fields__"):
        return False
    is_ours = cls.__module__.startswith("fusetune.")
    if is_ours or issubclass(cls, Enum) or hasattr(cls, "__array_ufunc__"):
        return False
    if hasattr(cls, "__del__"):
        raise ArgumentError(
            f"a {cls.__name__} has __del__, so it cannot be copied for tracing: "
            "pass the arrays that are needed instead"
        )
    try:
        object.__new__(cls)
    except TypeError:  # part of it is written in C
        return False
    return True
