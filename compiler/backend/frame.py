"""Where compiled code finds its memory.

It is handed one Python tuple of arrays: the arguments, results and constants, then the settings
(an i64 array) and the scratch block.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.loops import Buffer
from fusetune.compiler.target import CACHE_LINE

# What the settings hold, before the value of each symbol. `clock` is 0, or the address of an
# array that gets the time after each kernel.
SETTINGS = ("threads", "pool", "clock")
WORKER = "worker"

# Buffers that start a multiple of a page apart would make loads wait for unrelated stores.
_STAGGER = 3 * CACHE_LINE


@dataclass(frozen=True)
class Frame:
    arrays: tuple[str, ...]  # the buffers in the tuple
    symbols: tuple[str, ...]
    offsets: dict[tuple[int, str], Index]  # by kernel and buffer: bytes into the scratch block
    scratch_bytes: Index


def lay_out(
    arrays: Sequence[str], symbols: Sequence[str], kernels: Sequence[Sequence[Buffer]], fails: bool
) -> Frame:
    """Place the scratch buffers that each kernel uses. A dead buffer's place is used again."""
    last_use = {buffer: number for number, buffers in enumerate(kernels) for buffer in buffers}
    places: dict[Buffer, Index] = {}
    free: dict[Index, list[Index]] = {}
    end: Index = CACHE_LINE if fails else 0  # the first word says which check has failed
    for number, buffers in enumerate(kernels):
        for buffer in buffers:
            if buffer.kind == "shared" and buffer not in places:
                if free.get(size := _bytes(buffer)):
                    places[buffer] = free[size].pop()
                else:
                    places[buffer], end = end, end + size
        for buffer in buffers:
            if buffer.kind == "shared" and last_use[buffer] == number:
                free.setdefault(_bytes(buffer), []).append(places[buffer])

    offsets: dict[tuple[int, str], Index] = {}
    most: Index = 0
    for number, buffers in enumerate(kernels):
        offsets |= {(number, each.name): places[each] for each in buffers if each in places}
        private = [buffer for buffer in buffers if buffer.kind == "private"]
        for_each_thread = ix.total(map(_bytes, private))
        start = end + ix.variable(WORKER) * for_each_thread
        for buffer in private:
            offsets[number, buffer.name], start = start, start + _bytes(buffer)
        most = ix.maximum(most, for_each_thread)
    return Frame(tuple(arrays), tuple(symbols), offsets, end + ix.variable("threads") * most)


def _bytes(buffer: Buffer) -> Index:
    return ix.ceil_divide(buffer.size * buffer.dtype.itemsize, CACHE_LINE) * CACHE_LINE + _STAGGER
