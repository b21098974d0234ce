"""Where compiled code finds its memory.

An entry point is handed a table of pointers: to the frame's own arrays, then the kept block if
there is one, the settings (an i64 array) and the scratch block.
"""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.loops import Buffer
from fusetune.compiler.target import CACHE_LINE

# What the settings hold, before the value of each symbol. `clock` is 0, or the address of one.
SETTINGS = ("threads", "pool", "clock")
WORKER = "worker"
# The words that a routine is handed, before a pointer to each of its buffers. A failed check
# stores its number plus `failure` at `status`. `spacing` is that of the threads' private buffers.
HEADER = ("settings", "status", "failure", "spacing")
MOST_CHECKS = 1 << 16  # in one routine
RAISED = -1  # as a status: Python has an exception, from a signal or a library
# What follows the symbols of a program with loops or branches: the addresses of the functions that
# look for signals and that call Python, and of the mapping in which the latter finds a call.
HOOKS = ("signals", "python", "library")

# Buffers that start a multiple of a page apart would make loads wait for unrelated stores.
_STAGGER = 3 * CACHE_LINE


@dataclass(frozen=True)
class Frame:
    arrays: tuple[str, ...]  # the buffers in the table
    kept: Mapping[str, int]  # bytes into the kept block
    offsets: dict[tuple[int, str], Index]  # by routine and buffer: bytes into the scratch block
    scratch_bytes: Index


def lay_out_kept(buffers: Iterable[Buffer]) -> tuple[dict[str, int], int]:
    """The offset of each kept buffer among these, and the size of their block."""
    offsets, end = {}, 0
    for buffer in dict.fromkeys(each for each in buffers if each.kind == "kept"):
        offsets[buffer.name], end = end, end + ix.evaluate(padded_bytes(buffer), {})
    return offsets, end


def lay_out(
    arrays: Sequence[str],
    kept: Mapping[str, int],
    routines: Sequence[Sequence[Buffer]],
    estimate: Callable[[Index], int],
) -> Frame:
    """Place the other buffers that the routines use in the scratch block."""
    known = {*arrays, *kept}
    shared = [[b for b in each if b.name not in known and b.kind != "private"] for each in routines]
    places, end = by_live_range(shared, estimate)
    offsets: dict[tuple[int, str], Index] = {}
    own: list[Index] = []
    for number, buffers in enumerate(routines):
        offsets |= {(number, each.name): places[each] for each in shared[number]}
        private = [buffer for buffer in buffers if buffer.kind == "private"]
        for_each_thread = ix.total(map(padded_bytes, private))
        start = end + ix.variable(WORKER) * for_each_thread
        for buffer in private:
            offsets[number, buffer.name], start = start, start + padded_bytes(buffer)
        own.append(for_each_thread)
    return Frame(tuple(arrays), kept, offsets, end + ix.variable("threads") * _largest(own))


def by_live_range(
    routines: Sequence[Sequence[Buffer]], estimate: Callable[[Index], int]
) -> tuple[dict[Buffer, Index], Index]:
    """Buffers that are never alive at once share a slot, which is as large as the largest."""
    last_use = {buffer: number for number, buffers in enumerate(routines) for buffer in buffers}
    slots: list[dict[Index, int]] = []  # the sizes that each has held, and their estimates
    slot_of: dict[Buffer, int] = {}
    free: list[int] = []
    for number, buffers in enumerate(routines):
        for buffer in (each for each in buffers if each not in slot_of):
            size = estimate(padded_bytes(buffer))
            if not free:
                free.append(len(slots))
                slots.append({})
            # The least growth, then the least waste, then the one that is likeliest in a cache.
            gaps = {slot: max(slots[slot].values(), default=0) - size for slot in reversed(free)}
            slot = slot_of[buffer] = min(gaps, key=lambda n: (gaps[n] < 0, abs(gaps[n])))
            slots[slot][padded_bytes(buffer)] = size
            free.remove(slot)
        free += [slot_of[each] for each in buffers if last_use[each] == number]
    *starts, end = accumulate(map(_largest, slots), operator.add, initial=0)
    return {buffer: starts[slot] for buffer, slot in slot_of.items()}, end


def _largest(sizes: Iterable[Index]) -> Index:
    """Numbers come first, so that they become one."""
    ordered = sorted(dict.fromkeys(sizes), key=lambda size: not isinstance(size, int))
    return reduce(ix.maximum, ordered or [0])


def padded_bytes(buffer: Buffer) -> Index:
    return ix.ceil_divide(buffer.size * buffer.dtype.itemsize, CACHE_LINE) * CACHE_LINE + _STAGGER
