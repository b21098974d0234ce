"""Which arrays may be the same memory, once a loop or a branch has given each its own.

After `x = x + 1` in a loop, `x` is new, or after no step the array that it was. Such an array is a
*rival* of all that it may be, so that a write to one spoils the other. It also has a tag, by which
the outermost loop can give back the very array, as it must after `a, b = b, a`.
"""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from fusetune.compiler.frontends.numpy.memory import Storage
from fusetune.compiler.frontends.numpy.orders import axis_order, dense_order
from fusetune.compiler.frontends.numpy.recording import builder
from fusetune.compiler.frontends.numpy.tracer import TracedArray
from fusetune.compiler.frontends.python.native.forms import (
    Path,
    Picture,
    in_axis_order,
    in_memory_order,
    is_tag,
)
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.flow_builder import choose

RESULT = "the result"  # beside the variables, none of which outlives it
# As origins: an array that was made inside, a view of one with gaps, and a view of an older one.
NEW, GAPPED, PART = -1, -2, -3


class Tagged(NamedTuple):
    tracer: TracedArray
    tag: Value | int
    origins: frozenset[int]  # the values that it may have


class Origins:
    """Numbers the arrays that were there before the outermost loop or branch."""

    def __init__(self, births: int) -> None:
        self.births = births
        self.originals: list[tuple[Any, TracedArray]] = []
        self.joined: dict[Storage, Tagged] = {}

    def tagged(self, value: Any, tracer: TracedArray, is_original: bool) -> Tagged:
        storage = tracer.parts[0].storage
        if is_original:
            if not any(each is tracer for _, each in self.originals):
                self.originals.append((value, tracer))
            number = next(n for n, (_, each) in enumerate(self.originals) if each is tracer)
        elif (known := self.joined.get(storage)) and known.tracer is tracer:
            return known
        else:
            is_old = any(each.birth <= self.births for each in (storage, *storage.rivals))
            number = (
                PART if is_old else GAPPED if tracer.layout and dense_order(tracer) is None else NEW
            )
        return Tagged(tracer, number, frozenset([number]))


class Aliasing:
    """What is known of the arrays that one loop or branch joins."""

    def __init__(self, births: int) -> None:
        self.births = births
        self.older: dict[Path, dict[Storage, None]] = {}  # that each may be
        self.origins: dict[Path, frozenset[int]] = {}
        self.pairs: set[frozenset[Path]] = set()

    @property
    def extent(self) -> int:
        """It grows with each finding."""
        older = [each for storages in self.older.values() for each in storages]
        known = len(older) + len(self.pairs) + sum(map(len, self.origins.values()))
        return known + sum(each.is_stale for each in older)

    def note(self, pictures: Mapping[str, Picture]) -> None:
        """Of one path to the place where they meet."""
        arrays = [pair for name, each in pictures.items() for pair in each.arrays((name,))]
        for path, (tracer, _, origins) in arrays:
            older = (each for each in _kin(tracer) if each.birth <= self.births)
            self.older[path] = self.older.get(path, {}) | dict.fromkeys(older)
            self.origins[path] = origins | self.origins.get(path, frozenset())
        for (path, one), (other_path, other) in itertools.combinations(arrays, 2):
            are_together = path != other_path and (path[0] == RESULT) == (other_path[0] == RESULT)
            if are_together and not other.tracer.storages.isdisjoint(_kin(one.tracer)):
                self.pairs.add(frozenset([path, other_path]))

    def link(self, path: Path, tracer: TracedArray, others: Iterable[tuple[Path, Tagged]]) -> None:
        """`others` are the arrays that have been made for this meeting so far."""
        twins = (each.tracer for own, each in others if frozenset([path, own]) in self.pairs)
        for rival in [*self.older[path], *(part.storage for each in twins for part in each.parts)]:
            for part in tracer.parts:
                part.storage.rival(rival)

    def rotation(self, path: Path) -> list[Path]:
        """The variables that only pass the same original arrays around, if this is one of them."""
        origins = self.origins[path]
        paths = [each for each, own in self.origins.items() if own <= origins]
        are_apart = not any(pair <= {*paths} for pair in self.pairs)
        return paths if min(origins) >= 0 and len(paths) == len(origins) and are_apart else []


def give_back(arrays: list[Tagged], originals: Mapping[int, TracedArray]) -> None:
    """Gives each original the contents of the array that it has become. They only swap places."""
    first = arrays[0].tracer
    order = axis_order(first.dims, first.layout) if first.layout else range(first.ndim)
    rows: list[list[Any]] = [
        [*(in_memory_order(part.storage.peek(()), order) for part in each.tracer.parts), each.tag]
        for each in arrays
    ]
    for place, number in enumerate(originals):
        for later in range(place + 1, len(rows)):
            one, other = rows[place], rows[later]
            swapped, kept = (lambda: [*other, *one]), (lambda: [*one, *other])  # noqa: B023
            both = choose(builder(), is_tag(other[-1], number), swapped, kept)
            rows[place], rows[later] = both[: len(one)], both[len(one) :]
    for original, row in zip(originals.values(), rows, strict=True):
        for part, value in zip(original.parts, row, strict=False):
            part.storage.is_stale = False
            part.assign(in_axis_order(value, order))


def part_ways(tracer: TracedArray, other: TracedArray) -> None:
    """They are known to be different memory."""
    for one, two in itertools.product(tracer.storages, other.storages):
        one.rivals.pop(two, None)
        two.rivals.pop(one, None)


def _kin(tracer: TracedArray) -> list[Storage]:
    return [each for part in tracer.parts for each in (part.storage, *part.storage.rivals)]
