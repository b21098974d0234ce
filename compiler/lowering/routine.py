"""A routine is the loops that become one native function. Equal kernels share one."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import TypeVar

from fusetune.compiler.ir.loops import (
    Block,
    Buffer,
    Compute,
    Loop,
    Upcoming,
    View,
    buffers,
    map_computes,
    walk,
)
from fusetune.compiler.ir.structured import Operand, Output
from fusetune.compiler.lazy import cached_property
from fusetune.compiler.lowering.collapse import collapse_loops
from fusetune.compiler.lowering.epilogues import attach_epilogues
from fusetune.compiler.lowering.piecewise import split_pieces
from fusetune.compiler.lowering.tails import split_tile_loops
from fusetune.compiler.lowering.vectorise import vectorise
from fusetune.compiler.lowering.vectorise.code import Expand
from fusetune.compiler.schedule import Tail
from fusetune.compiler.target import Target

_Place = TypeVar("_Place", View, Upcoming)
_Use = TypeVar("_Use", Operand, Output)


@dataclass(frozen=True, eq=False)
class Routine:
    tiles: Block
    symbols: tuple[str, ...]  # of its program, in the order in which a call gives their values
    tail: Tail = "mask"
    single_iter: bool = False
    target: Target | None = field(default=None, repr=False)  # whose dot products it may use
    number: int = field(default=0, repr=False)  # of its kernel in a call, from 1 on; else 0

    @cached_property
    def buffers(self) -> list[Buffer]:
        """Its parameters."""
        return buffers(self.tiles)

    @property
    def uses_threads(self) -> bool:
        return any(isinstance(each, Loop) and each.parallel for each in walk(self.tiles))

    @cached_property
    def name(self) -> str:
        """Made of all that decides its code, and so of no name of a buffer or a tensor."""
        numbers = {buffer: number for number, buffer in enumerate(self.buffers)}

        def place(old: _Place) -> _Place:
            kind = old.buffer.kind if old.buffer.kind == "private" else "shared"
            return old._replace(buffer=Buffer(str(numbers[old.buffer]), old.buffer.dtype, 0, kind))

        def use(old: _Use) -> _Use:
            return old._replace(value=old.value._replace(id=0))

        def nameless(old: Compute) -> Compute:
            op = old.op
            return replace(
                old,
                op=replace(op, inputs=(*map(use, op.inputs),), outputs=(*map(use, op.outputs),)),
                inputs=tuple(map(place, old.inputs)),
                outputs=tuple(map(place, old.outputs)),
                errors=tuple(view and place(view) for view in old.errors),
                ahead=tuple(map(place, old.ahead)),
            )

        text = repr(replace(self, tiles=map_computes(self.tiles, lambda c, _: (nameless(c),))))
        return f"kernel_{hashlib.sha256(text.encode()).hexdigest()[:24]}"

    def with_tails(self) -> Block:
        # Tails come before vectors, which gain from constant tile sizes.
        return map_computes(split_tile_loops(self.tiles, self.tail, self.single_iter), split_pieces)

    def vectorised(self, expand: Expand) -> Block:
        # Collapsing comes after pieces, as it needs addresses without their clamps.
        return vectorise(map_computes(attach_epilogues(self.with_tails()), collapse_loops), expand)
