"""Decides what a function's programs fix and what they leave open, from the calls so far."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from fusetune.autotune.jit.calls import FLOAT, INT, Invocation, Slot, Specialisation
from fusetune.compiler.runtime.dispatch import LARGEST_INT
from fusetune.compiler.runtime.kernel import Kernel

MOST_VARIANTS = 64
_KEEPS_CHANGING = 3  # distinct values
_SUSPICIOUS = 16  # compiles


class PerformanceWarning(UserWarning):
    """A jitted function gives the right answer, but slowly."""


class Variant(NamedTuple):
    family: Hashable
    traced: Specialisation
    kernel: Kernel


@dataclass
class _History:
    values: dict[Slot, set[Hashable]] = field(default_factory=dict)
    refusals: dict[Slot, str] = field(default_factory=dict)  # why a slot cannot be left open


class Variants:
    def __init__(self) -> None:
        self.all: list[Variant] = []  # the least recently found first
        self._histories: dict[Hashable, _History] = {}
        self._compiles = 0
        self._last: dict[str, object] = {}

    def find(self, call: Invocation) -> Variant | None:
        """The one that fixes most, as it may have been tuned for just this call."""
        fitting = [v for v in self.all if v.family == call.family and call.fits(v.traced)]
        found = max(reversed(fitting), key=lambda each: len(each.traced.fixed), default=None)
        if found:
            self.all = [*(each for each in self.all if each is not found), found]
        return found

    def add(self, variant: Variant) -> bool:
        """Whether another one had to go."""
        self.all.append(variant)
        if is_full := len(self.all) > MOST_VARIANTS:
            del self.all[0]
        return is_full

    def trace(self, call: Invocation, fix_shapes: bool = False) -> Specialisation:
        """Leaves open all floats and whatever keeps changing, as far as the function allows."""
        history = self._histories.setdefault(call.family, _History())
        if len(self._histories) > MOST_VARIANTS:
            del self._histories[next(iter(self._histories))]
        for slot, value in call.slots.items():
            if len(values := history.values.setdefault(slot, set())) < _KEEPS_CHANGING:
                values.add(value)
        groups = _worth_opening(call, history, fix_shapes)
        if groups:
            try:
                return call.trace({slot for group in groups for slot in group})
            except Exception:
                pass  # if the fault is the function's own, it shows again below
        traced, loose = call.trace(()), set[Slot]()
        pending = [groups] if groups else []
        while pending:
            tried = pending.pop()
            slots = {slot for group in tried for slot in group}
            try:
                traced = call.trace(loose | slots)
                loose |= slots
            except Exception as error:
                if half := len(tried) // 2:
                    pending += tried[half:], tried[:half]
                else:
                    history.refusals |= dict.fromkeys(slots, str(error))
        return traced

    def count(self, call: Invocation, traced: Specialisation) -> None:
        """Warns, once, if there seems to be no end to compiling."""
        self._compiles += 1
        if self._compiles not in (_SUSPICIOUS - 1, _SUSPICIOUS):
            return
        before, self._last = self._last, call.described(traced.fixed)
        if self._compiles == _SUSPICIOUS:
            changed = [
                path for path, now in self._last.items() if before.get(path, now) != now
            ] or ["the form of the call"]
            reasons = list(self._histories[call.family].refusals.values())
            why = f" It cannot be left to run time: {reasons[-1]}" if reasons else ""
            warnings.warn(
                f"{traced.program.name} has been compiled {_SUSPICIOUS} times, because "
                f"{changed[0]} keeps changing.{why}",
                PerformanceWarning,
                stacklevel=5,
            )


def _worth_opening(call: Invocation, history: _History, fix_shapes: bool) -> list[list[Slot]]:
    """Groups of slots, each of which is opened as a whole or not at all."""
    counts = {
        slot: len(history.values[slot]) for slot in call.slots if slot not in history.refusals
    }
    sizes = [slot for slot in counts if slot[1] not in (INT, FLOAT)]
    shapes_change = not fix_shapes and any(counts[slot] >= _KEEPS_CHANGING for slot in sizes)
    groups: dict[Hashable, list[Slot]] = {}
    for slot, count in counts.items():
        number, kind = slot
        if kind == INT:
            if count >= _KEEPS_CHANGING and abs(call.leaves[number]) <= LARGEST_INT:
                groups[slot] = [slot]
        elif kind == FLOAT:
            groups[slot] = [slot]
        elif shapes_change and count > 1:  # equal sizes most often have to be equal
            groups.setdefault(repr(call.slots[slot]), []).append(slot)
    return list(groups.values())
