"""NumPy's shared, mutable memory, in terms of the IR's immutable values.

Arrays that are views of each other share a Storage. A write gives the storage a new value, and each
view is read again from that.
"""

from __future__ import annotations

import gc
import weakref
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fusetune.compiler.frontends.numpy.recording import (
    EscapeError,
    active,
    builder,
    current,
    refuse,
    refuse_stray,
)
from fusetune.compiler.frontends.numpy.slice_writes import SliceWrites, own_copy
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value, row_major
from fusetune.compiler.ir.dtypes import Array, DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.structured import loop, loop_name


class Step(NamedTuple):
    """One step from an array to a view of it: an indexing map, or without one a reshape."""

    shape: Shape
    indices: Shape | None
    strides: Shape | None  # of the view, in elements; None if we cannot tell NumPy's choice

    @property
    def is_static(self) -> bool:
        entries = (*self.shape, *(self.indices or ()))
        return all(name[0] == "d" for entry in entries for name in ix.variables(entry))

    def read(self, whole: SliceWrites) -> SliceWrites:
        if self.indices is None:
            return SliceWrites(builder().reshape(whole.whole(), self.shape))
        return SliceWrites(whole.view(self.shape, self.indices))

    def read_known(self, array: Array) -> Array:
        shape: Any = self.shape
        if self.indices is None:
            return array.reshape(shape)
        corner: Any = (*(slice(ix.constant_term(index), None) for index in self.indices), ...)
        strides: Any = strides_through(self.indices, array.strides, len(shape))
        return as_strided(array[corner], shape, strides)

    def write(self, whole: SliceWrites, part: Value) -> None:
        """Write `part` to this view of `whole`."""
        if self.indices is None:
            shape = whole.shape
            return whole.insert(
                builder().reshape(part, shape), (0,) * len(shape), (1,) * len(shape)
            )
        if 0 in self.shape:
            return None
        origin = {loop_name(axis): 0 for axis in range(len(self.shape))}
        sizes: list[Index] = [1] * len(self.indices)
        steps: list[Index] = [1] * len(self.indices)
        places: list[Index] = [0] * len(self.shape)
        for axis, index in enumerate(self.indices):
            for own, name in enumerate(origin):
                if step := ix.coefficient(index, name):
                    sizes[axis], steps[axis], places[own] = self.shape[own], step, loop(axis)
        starts = tuple(ix.substitute(index, origin) for index in self.indices)
        return whole.insert(builder().view(part, tuple(sizes), tuple(places)), starts, tuple(steps))


class Storage:
    """Holds a traced value, or a real array for as long as its contents are known while tracing."""

    def __init__(
        self, contents: Value | Array, strides: Shape | None = None, is_captured: bool = False
    ) -> None:
        self.recording = active()
        self.contents = SliceWrites(contents) if isinstance(contents, Value) else contents
        self.dtype = contents.dtype.numpy if isinstance(contents, Value) else contents.dtype
        self.shape: Shape = contents.shape
        self.strides = strides if isinstance(contents, Value) else element_strides(contents)
        self._is_captured = is_captured  # the array belongs to someone else, and outlives the trace
        self.rivals: dict[Storage, None] = {}  # that may be the same memory, so a write spoils them
        self.is_stale = self.is_written = False
        self.birth = 0
        if self.recording:
            self.birth = self.recording.births = self.recording.births + 1

    @property
    def is_ours(self) -> bool:
        """Whether it belongs to the running trace, which alone may write traced values to it."""
        return not self._is_captured and self.recording is active()

    def read(self, steps: Sequence[Step]) -> Value:
        whole = self._current()
        for step in steps:
            whole = step.read(whole)
        return whole.whole()

    def peek(self, steps: Sequence[Step]) -> Value:
        """What it holds, or held before a write to a rival."""
        was_stale, self.is_stale = self.is_stale, False
        value, self.is_stale = self.read(steps), was_stale
        return value

    def hold(self, value: Value) -> None:
        """Other contents, which spoil no rival."""
        recording = current()
        if recording.is_outer(self):
            recording.journals[-1].contents.setdefault(self, self.peek(()))
        self.contents = SliceWrites(value)

    def rival(self, other: Storage) -> None:
        self.rivals[other] = other.rivals[self] = None

    def _current(self) -> SliceWrites:
        if not isinstance(self.contents, SliceWrites):
            return SliceWrites(constant(self.contents))
        if self.recording is not active():
            refuse_stray()
        if self.is_stale:
            refuse_stale()
        return self.contents

    def write(self, steps: Sequence[Step], value: Value) -> None:
        wholes, self.is_written = [self._take_over()], True
        if current().is_outer(self):
            current().journals[-1].contents.setdefault(self, wholes[0].whole())
        for step in steps[:-1]:
            wholes.append(step.read(wholes[-1]))
        for step, whole in zip(steps[:0:-1], wholes[:0:-1], strict=True):
            step.write(whole, value)
            value = whole.whole()
        if steps:
            steps[0].write(wholes[0], value)
        else:
            self.contents = SliceWrites(own_copy(value))
        for rival in self.rivals:
            rival.is_stale = True

    def twin(self, value: Value) -> Storage:
        """Storage that NumPy may share with this one. A write to either spoils the other."""
        if self.is_ours and not current().has_fallback:
            self._take_over()
        other = Storage(value, is_captured=not self.is_ours)
        for each in (*self.rivals, self):
            other.rival(each)
        return other

    def _take_over(self) -> SliceWrites:
        """Prepare for a write. A real array goes out of date, so nobody else may hold it."""
        contents, is_private = self._current(), self.is_ours
        if is_private and contents is not self.contents:
            array, self.contents = weakref.ref(self.contents), contents
            if array() is not None:
                gc.collect()
                is_private = array() is None
        if not is_private:
            refuse(
                "a write of traced values into a plain array",
                "Pass the array as an argument, make it with np.zeros_like(x, shape=...), "
                "or write a = a + b for a += b",
                EscapeError,
            )
        return contents


def refuse_stale() -> NoReturn:
    refuse(
        "a write to memory that a reshape, a view or another variable may or may not share",
        "Call .copy() on the array before a reshape to share it, or on the result not to",
    )


def dtype_of(dtype: Any) -> DType:
    try:
        return DType.of(np.dtype(dtype).newbyteorder("="))
    except KeyError:
        refuse(
            f"an array of dtype {np.dtype(dtype)}",
            "Use booleans, integers or floats of up to 64 bits, or complex64 or complex128",
        )


def constant(array: Array) -> Value:
    """A constant that holds each element of a broadcast array once."""
    distinct = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
    distinct = distinct.astype(dtype_of(array.dtype).numpy, copy=False)
    if distinct.size == 1:
        return builder().constant(np.broadcast_to(distinct, array.shape))
    return builder().broadcast(builder().constant(distinct), array.shape)


def element_strides(array: Array) -> Shape | None:
    if array.flags.c_contiguous:
        return row_major(array.shape)
    if any(stride % array.itemsize for stride in array.strides):
        return None
    return tuple(stride // array.itemsize for stride in array.strides)


def strides_through(indices: Shape, strides: Shape, rank: int) -> Shape:
    address = ix.total(index * stride for index, stride in zip(indices, strides, strict=True))
    return tuple(ix.coefficient(address, loop_name(axis)) or 0 for axis in range(rank))


def is_contiguous(shape: Shape, strides: Shape | None) -> bool:
    if strides is None:
        return False
    axes = zip(shape, strides, row_major(shape), strict=True)
    return 0 in shape or all(n == 1 or builder().resolve(a - b) == 0 for n, a, b in axes)


def is_row_ordered(shape: Shape, strides: Shape | None) -> bool:
    """Whether NumPy would lay out something that is computed from this array in row-major order."""
    if strides is None:
        return len(shape) < 2
    moving = (stride for size, stride in zip(shape, strides, strict=True) if size != 1 and stride)
    lengths = [abs(ix.evaluate(s, dict.fromkeys(ix.variables(s), 1 << 20))) for s in moving]
    return all(outer >= inner for outer, inner in pairwise(lengths))
