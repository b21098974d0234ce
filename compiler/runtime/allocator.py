"""Aligned memory for results and scratch, used again once no array refers to it.

The C library hands large blocks back to the system, and faulting their pages in afresh can take
longer than the kernel that fills them.
"""

import weakref
from typing import Any

import numpy as np

from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.target import CACHE_LINE

SMALLEST_POOLED = 16 << 10  # bytes
_MOST_IDLE = 256 << 20

# Only single list and dict operations touch these, so threads and the collector need no lock.
_idle: dict[int, list[memoryview]] = {}
_leases: dict[int, tuple[weakref.ref[Array], memoryview]] = {}


def allocate(
    shape: tuple[int, ...], dtype: np.dtype[Any], size: int, strides: tuple[int, ...] | None = None
) -> Array:
    """An uninitialised array of `size` bytes that shares memory with no other."""
    size += -size % (1 << max(size.bit_length() - 4, 12))  # so that similar sizes share blocks
    try:
        block = _idle[size].pop()
    except (KeyError, IndexError):
        block = _new_block(size)
    # NumPy makes this array the base of every view of the result, so it is the last to go.
    owner = np.frombuffer(block, np.uint8)
    lease = weakref.ref(owner, _give_back)
    _leases[id(lease)] = lease, block
    return np.ndarray(shape, dtype, owner, 0, strides)


def _new_block(size: int) -> memoryview:
    raw = np.empty(size + CACHE_LINE, np.uint8)
    start = -raw.__array_interface__["data"][0] % CACHE_LINE
    return raw.data[start : start + size]


def _give_back(
    lease: weakref.ref[Array],
    leases: dict[int, Any] = _leases,  # bound here, since a shutdown clears the module first
    idle: dict[int, list[memoryview]] = _idle,
) -> None:
    _, block = leases.pop(id(lease))
    if len(block) <= _MOST_IDLE:
        if len(block) + sum(size * len(blocks) for size, blocks in list(idle.items())) > _MOST_IDLE:
            idle.clear()
        idle.setdefault(len(block), []).append(block)
