"""Which stored measurement is a program's best. `jit` asks too, so this is plain SQL.

The winners of a program need not have met: they may come from a merge, or from runs side by side.
So the title is handed on through them in order of time, and being newer earns nothing.
"""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from fusetune.compiler.ir.sizes import Sizes

FAR_SIZES = 8  # the factor by which a size must move to need a schedule of its own

Execute = Callable[[str, Mapping[str, object]], Sequence[Sequence[Any]]]

_PROGRAM = "(SELECT id FROM programs WHERE key = :program)"
_TARGET = "(SELECT id FROM targets WHERE key = :target)"
_COMPARABLE = f"program_id = {_PROGRAM} AND target_id = {_TARGET} AND codegen_version = :version"
_FASTEST = f"""
SELECT id FROM measurements WHERE {_COMPARABLE} AND seconds IS NOT NULL ORDER BY seconds, id LIMIT 1
"""
# The `+ 0` makes it go by the index of schedules, and not through all trials of the program.
_RECORDS = f"""
SELECT id, schedule_id, run, role, status, seconds / nullif(reference, 0), timings FROM measurements
WHERE schedule_id IN (SELECT schedule_id FROM measurements WHERE {_COMPARABLE} AND role = 'winner')
AND program_id + 0 = {_PROGRAM} AND target_id = {_TARGET}
AND (codegen_version = :version AND role IN ('winner', 'finalist', 'default')
  OR codegen_version BETWEEN :version AND :newest AND status = 'wrong_result')
ORDER BY time, id
"""


class Record(NamedTuple):
    """A contest or a wrong result of a schedule that has won at some time."""

    id: int
    schedule: int
    run: str
    role: str
    status: str
    share: float | None
    timings: str | None


def best_id(
    execute: Execute, program: str, target: str, codegen_version: int, sizes: Sizes = ()
) -> int | None:
    """The holder under the latest version that has one, else this version's fastest.

    The trials of a run that did not finish are no match for a winner, however old that is.
    """
    for version in range(codegen_version, -1, -1):
        history = records(execute, program, target, version, codegen_version)
        if found := holder(_nearest(history, sizes) if sizes else history):
            return found.id
        if sizes and holder(history):
            return None
    return fastest_id(execute, program, target, codegen_version)


def fastest_id(execute: Execute, program: str, target: str, version: int) -> int | None:
    found = execute(_FASTEST, {"program": program, "target": target, "version": version})
    return int(found[0][0]) if found else None


def records(execute: Execute, program: str, target: str, version: int, newest: int) -> list[Record]:
    """Oldest first. Wrong results count up to the version `newest`."""
    where = {"program": program, "target": target, "version": version, "newest": newest}
    return list(map(Record._make, execute(_RECORDS, where)))


def holder(history: Sequence[Record]) -> Record | None:
    """A contest that both were in decides between two winners, and else their shares do."""
    wrong = {each.schedule for each in history if each.status == "wrong_result"}
    met = {(each.run, each.schedule) for each in history}

    def takes_over(new: Record, old: Record) -> bool:
        if (new.run, old.schedule) in met:
            return True
        if (old.run, new.schedule) in met:
            return False
        return new.share is None or old.share is None or new.share < old.share

    found = None
    for each in history:
        is_winner = (each.role, each.status) == ("winner", "ok") and each.schedule not in wrong
        if is_winner and (found is None or takes_over(each, found)):
            found = each
    return found


def _nearest(history: Sequence[Record], sizes: Sizes) -> list[Record]:
    """Without the winners for other example sizes than the nearest."""

    def gaps(example: Any) -> list[float]:
        measured = dict(example["sizes"])
        return [math.log(max(size, 1) / max(measured.get(name, size), 1)) for name, size in sizes]

    def distance(record: Record) -> float:
        found = (each for each in map(gaps, json.loads(record.timings or "[]")))
        near = (max(map(abs, each)) for each in found if max(each) < math.log(FAR_SIZES))
        return min(near, default=math.inf)

    distances = {each.id: distance(each) for each in history if each.role == "winner"}
    least = min({*distances.values()} - {math.inf}, default=None)
    return [each for each in history if distances.get(each.id, least) == least]
