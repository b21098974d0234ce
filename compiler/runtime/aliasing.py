"""Compiled code takes its arguments for separate arrays, so one that it writes must be separate."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fusetune.compiler.errors import ArgumentError
from fusetune.compiler.ir.borders import Borders
from fusetune.compiler.ir.dtypes import Array

_MOST_WORK = 10_000  # an exact answer can take exponential time


class OverlapError(ArgumentError):
    """An argument that is written shares memory with an argument."""


def check_writes(program: Borders, arrays: Sequence[Array]) -> None:
    names = program.interface.argument_names
    for number in program.updated:
        flags = arrays[number].flags
        if not flags.writeable:
            raise ArgumentError(f"{names[number]} is read-only, but {program.name} writes to it")
        if not flags.forc and _may_repeat(arrays[number]):
            raise OverlapError(
                f"{program.name} writes to {names[number]}, whose elements share memory"
            )
    if len(arrays) == 1 or len({id(each) for each in arrays if each.flags.owndata}) == len(arrays):
        return
    reaching: list[tuple[int, int]] = []  # the ends and numbers of the arrays that are still open
    for (low, high), number in sorted((byte_bounds(a), n) for n, a in enumerate(arrays) if a.size):
        reaching = [(end, other) for end, other in reaching if end > low]
        for _, other in reaching:
            written, read = (number, other) if number in program.updated else (other, number)
            if written in program.updated and _share(arrays[written], arrays[read]):
                raise OverlapError(
                    f"{program.name} writes to {names[written]}, which shares memory with "
                    f"{names[read]}"
                )
        reaching.append((high, number))


def _may_repeat(array: Array) -> bool:
    span = array.itemsize
    for step, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and step < span:
            return True
        span += step * (length - 1)
    return False


def _share(one: Array, other: Array) -> bool:
    try:
        return np.shares_memory(one, other, max_work=_MOST_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
