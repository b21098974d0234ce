"""Which kernels the entries of `Schedule.kernels` are for.

A kernel's key is a hash of its ops after fusion, and users store it. A change to the compiler that
alters a key must keep a way to work out the former one, as `pipeline.plan` does.
"""

from collections.abc import Sequence
from dataclasses import replace

from fusetune.compiler.fusion.grouping import Group
from fusetune.compiler.schedule import Schedule


def unmatched_entries(schedule: Schedule, groups: Sequence[Group]) -> list[str]:
    """Those that name no kernel, or no op of one."""
    known = {entry for group in groups for entry in _entries(group)}
    return [entry for entry in schedule.kernels if entry not in known]


def with_current_keys(
    schedule: Schedule, former: Sequence[Group], groups: Sequence[Group]
) -> Schedule:
    """Hands each entry for one of the `former` kernels to the kernel that now has its root."""
    by_root = {group.root.id: group for group in former}
    lost = set(unmatched_entries(schedule, groups))
    pairs = [
        (old, new)
        for group in groups
        if group.root.id in by_root
        for old, new in zip(_entries(by_root[group.root.id]), _entries(group), strict=False)
        if old in schedule.kernels
    ]
    moved = lost.intersection(old for old, _ in pairs)
    kept = {entry: knobs for entry, knobs in schedule.kernels.items() if entry not in moved}
    return replace(schedule, kernels={new: schedule.kernels[old] for old, new in pairs} | kept)


def _entries(group: Group) -> list[str]:
    return [group.key, *(f"{group.key}/{number}" for number in range(len(group.ops)))]
