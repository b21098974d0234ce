"""The warm path of a call: from the look of its arguments straight to a launcher."""

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np
from numpy import asarray, ndarray

from fusetune.compiler.errors import ArgumentError
from fusetune.compiler.ir import trees
from fusetune.compiler.runtime.arguments import is_variable
from fusetune.compiler.runtime.calls import fingerprinter
from fusetune.compiler.runtime.dlpack import from_dlpack

# Takes the arrays and numbers in a call's arguments. Gives MISS if it is for other numbers.
Launcher: TypeAlias = Callable[[Sequence[Any]], Any]
MISS = object()
Key: TypeAlias = bytes | tuple[Any, ...]

LARGEST_INT = 1 << 31  # that is passed at run time, so that sums and products fit in 64 bits
MOST_KEYS = 1024
_MOST_LAUNCHERS = 32  # under one key
_SCALARS = float, complex, np.number, np.bool_
_ATOMS = frozenset({bool, str, type(None)})


class Dispatcher:
    """Remembers launchers under the structure, dtypes, shapes and strides of their arguments."""

    def __init__(self) -> None:
        self._launchers: dict[Key, tuple[Launcher, ...]] = {}
        self._fingerprint: Callable[[tuple[Any, ...]], bytes] = lambda _: b""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        leaves: Sequence[Any] = args
        key: Key = b"" if kwargs else self._fingerprint(args)
        try:
            if not key:
                key, leaves = _key_and_leaves(args, kwargs)
            launchers = self._launchers.get(key, ())
        except (TypeError, RecursionError):
            return self._call_without_key(args, kwargs)
        for launcher in launchers:
            if (result := launcher(leaves)) is not MISS:
                return result
        return self._new_launcher(args, kwargs, key, leaves)(leaves)

    def _new_launcher(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], key: Key, leaves: Sequence[Any]
    ) -> Launcher:
        """Make a launcher for this call, and remember it."""
        raise NotImplementedError

    def _call_without_key(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for name, item in (*((f"argument {n}", a) for n, a in enumerate(args)), *kwargs.items()):
            for path, node in trees.walk(name, trees.flatten(item, is_variable)[1]):
                try:
                    hash(node)
                except TypeError:
                    raise ArgumentError(
                        f"{path} is a {getattr(node, 'kind', '')}, which is neither an array nor "
                        "hashable: pass an array, or something immutable such as a tuple"
                    ) from None
        raise ArgumentError("the arguments cannot be compared with those of an earlier call")

    def _remember(self, key: Key, launcher: Launcher) -> Launcher:
        self._fingerprint = fingerprinter()  # not before, as it is compiled along with a kernel
        if len(self._launchers) >= MOST_KEYS:
            self._launchers.clear()
        self._launchers[key] = (launcher, *self._launchers.get(key, ()))[:_MOST_LAUNCHERS]
        return launcher


def adapted(
    launch: Launcher, leaves: Sequence[Any], passed: Sequence[int], pinned: Sequence[int]
) -> Launcher:
    """Gives `launch` the `passed` leaves as arrays, if the `pinned` ones are what they are now."""
    if list(passed) == list(range(len(leaves))) and all(type(each) is ndarray for each in leaves):
        return launch
    pick = itemgetter(*pinned) if pinned else None
    wanted = pick and repr(pick(leaves))  # text tells 0.0 from -0.0, and finds NaN again
    ints = [n for n in passed if type(leaves[n]) is int]

    def launcher(given: Sequence[Any]) -> Any:
        if pick and repr(pick(given)) != wanted:
            return MISS
        arrays = []
        for number in ints:
            if abs(given[number]) > LARGEST_INT:
                return MISS
        for number in passed:
            arrays.append(asarray(given[number]))
        return launch(arrays)

    return launcher


def _key_and_leaves(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Key, list[Any]]:
    key: list[Any] = []
    leaves: list[Any] = []
    _scan(args, key, leaves)
    if kwargs:
        key.append(tuple(kwargs))
        _scan(kwargs.values(), key, leaves)
    return tuple(key), leaves


def _scan(items: Iterable[Any], key: list[Any], leaves: list[Any]) -> None:
    """Finds the leaves that `trees.flatten` finds with `is_variable`, and builds no tree."""
    for item in items:
        cls = type(item)
        if cls is ndarray:
            key += item.dtype, item.shape, item.strides
            leaves.append(item)
        elif cls is float or cls is int:
            key.append(cls)
            leaves.append(item)
        elif cls in _ATOMS:
            key.append((cls, item))
        elif cls is tuple or cls is list:
            key += cls, len(item)
            _scan(item, key, leaves)
        elif issubclass(cls, _SCALARS):
            key.append(cls)
            leaves.append(item)
        elif trees.offers_dlpack(cls):
            _scan([_plain(item)], key, leaves)
        elif parts := trees.opened(item):
            key += cls, len(parts[1]), parts[2]
            _scan(parts[1], key, leaves)
        elif hasattr(cls, "__array_ufunc__"):
            raise TypeError("it stands for an array, so it cannot be part of a key")
        else:
            key.append((cls, item))


def _plain(array: Any) -> Any:
    if isinstance(array, ndarray) and type(array) is not np.memmap:
        raise ArgumentError(
            f"an argument is a {type(array).__name__}, which has its own rules for arithmetic: "
            "pass plain arrays"
        )
    return asarray(from_dlpack(array))
