"""Aligned memory for results and scratch, used again once its array is gone.

The C library hands large blocks back to the system, and faulting their pages in afresh can take
longer than the kernel that fills them. `allocator.ll` keeps them, as a memory handler of NumPy's,
so that a result owns its data as any new array does.
"""

import contextvars
import ctypes
from collections.abc import Callable
from ctypes import c_char_p, c_void_p, py_object
from typing import Any

import numpy as np
from numpy._core._multiarray_umath import _ARRAY_API  # type: ignore[import-not-found]

from fusetune.compiler.backend.jit import Library
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.runtime.alignment import RESULT_ALIGNMENT
from fusetune.compiler.runtime.cache import DiskCache
from fusetune.compiler.runtime.resident import Resident
from fusetune.compiler.target import CACHE_LINE

SMALLEST_POOLED = 16 << 10  # bytes
_MOST_IDLE, _SLOTS = 256 << 20, 256
_SET_HANDLER, _DEFAULT_HANDLER = 304, 306  # in NumPy's table of C functions
_NAME_BYTES = 127  # of a handler. A version byte and the context follow.

_pooling = contextvars.Context()  # NumPy takes its handler from the context


def allocator(cache: DiskCache | None) -> Callable[..., Array]:
    """Takes a shape, a dtype and strides or None, and gives an uninitialised array."""
    _HANDLER.address("handler", cache)
    return _allocate


def _allocate(shape: tuple[int, ...], dtype: np.dtype[Any], strides: Any) -> Array:
    return _pooling.copy().run(np.ndarray, shape, dtype, None, 0, strides)


def _install(library: Library) -> None:
    def function(name: Any, result: Any, *arguments: Any) -> Any:
        return ctypes.PYFUNCTYPE(result, *arguments)(name)

    contents = function(("PyCapsule_GetPointer", ctypes.pythonapi), c_void_p, py_object, c_char_p)
    wrap = function(("PyCapsule_New", ctypes.pythonapi), py_object, c_void_p, c_void_p, c_void_p)
    table = ctypes.cast(contents(_ARRAY_API, None), ctypes.POINTER(c_void_p))
    default, ours = py_object.from_address(table[_DEFAULT_HANDLER]), library.address("handler")
    c_void_p.from_address(ours + _NAME_BYTES + 1).value = contents(default, b"mem_handler")
    capsule = wrap(ours, library.address("capsule_name"), None)
    _pooling.run(function(table[_SET_HANDLER], py_object, py_object), capsule)


_HANDLER = Resident(
    "allocator",
    ("handler", "capsule_name"),
    lambda _: {
        "name": "fusetune" + "\\00" * (_NAME_BYTES - len("fusetune")),
        "slots": _SLOTS,
        "most_idle": _MOST_IDLE,
        "alignment": RESULT_ALIGNMENT,
        "margin": RESULT_ALIGNMENT + CACHE_LINE,
    },
    _install,
)
