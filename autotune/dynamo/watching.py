"""Tells, in some microseconds, whether tensors have been written to.

A tensor's version misses writes through `.data` and those of fused optimisers. So its memory is
marked as copy-on-write, with nobody to share it: the next write takes the mark off and copies
nothing. Memory that PyTorch does not own cannot be marked, and NumPy writes past the mark. Such
tensors are watched page by page if they are mapped from a file. Otherwise a sample is compared.
"""

import weakref
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import torch

from fusetune.autotune.dynamo.mapped import CleanPages
from fusetune.compiler.backend.jit import compiler_lock
from fusetune.compiler.frontends.torch.tensors import array_at, dense_order
from fusetune.compiler.ir.dtypes import Array, DType

_is_marked = torch._C._is_cow_tensor
_version = attrgetter("_version")
_WORD = DType.U32

_watches: weakref.WeakKeyDictionary[Any, weakref.WeakSet["Watch"]] = weakref.WeakKeyDictionary()


class Watch:
    """It keeps no tensor alive, and calls `on_end` when the memory of one is freed."""

    def __init__(
        self, tensors: Sequence[Any], copied: Sequence[int], on_end: Callable[[], object]
    ) -> None:
        """Only writes to those whose numbers are in `copied` count."""
        self.is_stale = False
        self._ends = [weakref.ref(each.untyped_storage(), lambda _: on_end()) for each in tensors]
        with compiler_lock:  # which a fork waits for
            self._marked = [n for n in copied if self._mark(tensors[n])]
        # Both `Tensor.numpy` and foreign memory make a storage one that cannot be resized.
        fixed = {n for n in copied if not tensors[n].untyped_storage().resizable()}
        exposed = fixed.union(set(copied).difference(self._marked))
        self._pages = CleanPages({n: _memory(tensors[n]) for n in exposed})
        self._versioned = [n for n in exposed if not tensors[n].is_inference()]
        self._versions = [tensors[n]._version for n in self._versioned]
        self._sample = _sampler([tensors[n] for n in exposed - self._pages.watched])
        self._sampled = self._sample()

    def is_unchanged(self, tensors: Sequence[Any]) -> bool:
        """For tensors at the addresses of those that it was made for."""
        pick = tensors.__getitem__
        return (
            all(map(_is_marked, map(pick, self._marked)))
            and not self.is_stale
            and self._pages.are_clean()
            and list(map(_version, map(pick, self._versioned))) == self._versions
            and self._sample() == self._sampled
        )

    def _mark(self, tensor: Any) -> bool:
        storage = tensor.untyped_storage()
        if not _is_marked(tensor):
            for other in _watches.pop(storage, ()):  # the new mark would hide the write from them
                other.is_stale = True
            try:
                torch._lazy_clone(tensor)
            except RuntimeError:  # the memory is not PyTorch's own
                return False
        _watches.setdefault(storage, weakref.WeakSet()).add(self)
        return True


def _memory(tensor: Any) -> range:
    return range(tensor.const_data_ptr(), tensor.const_data_ptr() + tensor.nbytes)


def _sampler(tensors: Sequence[Any]) -> Callable[[], bytes]:
    """Reads the samples of all the tensors in one step, as words of one array that spans them."""
    addresses = [_diagonal(each) // _WORD.itemsize for each in tensors if each.numel()]
    if not addresses:
        return bytes
    words = np.unique(np.concatenate(addresses))
    offsets = words - words[0]
    span = array_at(int(words[0]) * _WORD.itemsize, _WORD, [int(offsets[-1]) + 1])
    return lambda: span.take(offsets).tobytes()


def _diagonal(tensor: Any) -> Array:
    """The addresses of elements in each row and each column, as the tensor lies in memory."""
    sizes = [tensor.shape[axis] for axis in dense_order(tensor) or ()]
    rows = next((size for size in sizes if size > 1), 1)
    columns = tensor.numel() // rows
    steps = np.arange(max(rows, columns))
    places = steps * rows // len(steps) * columns + steps % columns
    first: Array = tensor.const_data_ptr() + places * tensor.itemsize
    return np.concatenate([first, first + tensor.itemsize - 1])
