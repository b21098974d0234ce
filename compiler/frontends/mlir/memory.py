"""A memref: the tensor that its buffer holds now, seen through a chain of views."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from fusetune.compiler.ir.borders import Shape, Value


@dataclass(eq=False)
class Allocation:
    contents: Value


class IndexChange(NamedTuple):
    """Where the elements of a memref lie in the one that it was made from, its base."""

    to_base: Callable[[Shape], Shape]
    from_base: Callable[[Shape], Shape]  # any indices, for an element that is not in the view


@dataclass(frozen=True)
class Memref:
    shape: Shape
    read: Callable[[], Value]
    write: Callable[[Value], None]
    buffer: Allocation
    views: tuple[IndexChange, ...] = ()

    @staticmethod
    def holding(value: Value) -> Memref:
        buffer = Allocation(value)

        def write(contents: Value) -> None:
            buffer.contents = contents

        return Memref(value.shape, lambda: buffer.contents, write, buffer)

    def viewed(
        self,
        shape: Shape,
        view: IndexChange,
        read: Callable[[], Value],
        write: Callable[[Value], None],
    ) -> Memref:
        return replace(self, shape=shape, read=read, write=write, views=(*self.views, view))

    def in_buffer(self, indices: Shape) -> Shape:
        for view in reversed(self.views):
            indices = view.to_base(indices)
        return indices

    def find(self, other: Memref, indices: Shape) -> tuple[Shape, Shape] | None:
        """Where an element of the other is in this one, and what is at least 0 if it is in it."""
        if other.buffer is not self.buffer:
            return None
        for view in reversed([each for each in other.views if each not in self.views]):
            indices = view.to_base(indices)
        own = [each for each in self.views if each not in other.views]
        found = indices
        for view in own:
            found = view.from_base(found)
        back = found
        for view in reversed(own):
            back = view.to_base(back)
        gaps = [a - b for a, b in zip(back, indices, strict=True)]
        room = [size - 1 - index for index, size in zip(found, self.shape, strict=True)]
        return found, (*found, *room, *gaps, *(-gap for gap in gaps))
