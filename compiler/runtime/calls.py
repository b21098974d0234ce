"""The built-in functions of `calls.ll`. They take a fraction of the time of a ctypes call."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from fusetune.compiler.backend.frame import RAISED
from fusetune.compiler.runtime.cache import DiskCache
from fusetune.compiler.runtime.resident import Resident

_CALLS = Resident(
    "calls",
    ("fingerprint", "holding_gil", "releasing_gil", "signals", "python"),
    lambda _: {
        "object_bytes": object.__basicsize__,
        "tuple_bytes": tuple.__basicsize__,
        "raised": RAISED,
        "patience_nanoseconds": 50_000_000,
    },
)
_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def entry_point(address: int, releases_gil: bool, cache: DiskCache | None) -> Callable[..., int]:
    """Calls compiled code on the data of its own arguments, which are arrays."""
    return _function("releasing_gil" if releases_gil else "holding_gil", address, cache)


def hooks(library: object, cache: DiskCache | None) -> list[int]:
    """The values of `HOOKS`. The caller keeps `library` alive."""
    return [_CALLS.address("signals", cache), _CALLS.address("python", cache), id(library)]


def fingerprinter(cache: DiskCache | None = None) -> Callable[[tuple[Any, ...]], bytes]:
    """Packs the classes, dtypes, shapes and strides of plain arrays, floats and ints.

    It gives no bytes if anything else is among them.
    """
    return _function("fingerprint", (np.ndarray, float, int), cache)


def _function(method: str, state: object, cache: DiskCache | None) -> Callable[..., Any]:
    function: Callable[..., Any] = _new_function(_CALLS.address(method, cache), state, None)
    return function
