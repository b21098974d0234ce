"""What pruning may delete: nothing that a lookup or the next night depends on."""

import json
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, false, select

from fusetune.compiler.errors import FusetuneError
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target
from fusetune.db import choice, rows, tables
from fusetune.db.database import executor
from fusetune.db.store import Store

_measured = tables.measurements.c
_UNREADABLE = ValueError, LookupError, TypeError, AttributeError, FusetuneError


class BaselineKeys(NamedTuple):
    program: str
    target: str
    schedule: str


def surplus_nights(
    store: Store, most: int, before: datetime | None
) -> tuple[list[int], set[BaselineKeys]]:
    """Their ids, and the baselines of the last nights, which stay.

    A suite has a last night for each target. Projects that share its name differ in their
    repository, or else in their file.
    """
    stored, surplus, baselines = tables.nights.c, [], set[BaselineKeys]()
    ages, seen = Counter[tuple[str, str]](), set[tuple[str, str, str]]()
    query = select(stored.id, stored.suite, _older(tables.nights, before))
    with store.database.reading() as connection:
        nights = connection.execute(query.order_by(stored.time.desc(), stored.id.desc())).all()
        for number, suite, is_old in nights:
            summary = connection.scalar(select(stored.definition).where(stored.id == number))
            project, targets = _project_and_targets(summary)
            ages[suite, project] += 1
            if new := {(suite, project, target) for target in ("", *targets)} - seen:
                seen |= new
                baselines.update(_baselines(summary))
            elif is_old or ages[suite, project] > most:
                surplus.append(number)
    return surplus, baselines


def surplus_measurements(
    store: Store, keep: int | None, before: datetime | None, baselines: Collection[BaselineKeys]
) -> list[int]:
    pairs = select(_measured.program_id, _measured.target_id).distinct().subquery()
    keys = tables.programs.c.key, tables.targets.c.key
    query = select(pairs, *keys).select_from(pairs.join(tables.programs).join(tables.targets))
    surplus: list[int] = []
    with store.database.reading() as connection:
        needed = {_last_win(connection, each) for each in baselines}
        for program_id, target_id, program, target in connection.execute(query).all():
            found = connection.execute(
                select(_measured.id, _measured.codegen_version, _older(tables.measurements, before))
                .where(_measured.program_id == program_id, _measured.target_id == target_id)
                .order_by(_measured.time.desc(), _measured.id.desc())
            ).all()
            doomed = {number for number, _, is_old in found if is_old}
            doomed.update(() if keep is None else (each.id for each in found[keep:]))
            doomed -= needed
            versions = sorted({each.codegen_version for each in found})
            for version in versions:
                where = executor(connection), program, target, version
                history = choice.records(*where, versions[-1])
                best = choice.holder(history)
                doomed.discard(best.id if best else choice.fastest_id(*where))
                if choice.holder([each for each in history if each.id not in doomed]) != best:
                    doomed -= {each.id for each in history}  # they show why it is the best
            surplus += doomed
    return sorted(surplus)


def _last_win(connection: Connection, baseline: BaselineKeys) -> int | None:
    """The next night starts from it, also where other example sizes gave the best schedule."""
    parents = tables.programs, tables.targets, tables.schedules
    query = select(_measured.id).where(_measured.role == "winner")
    for parent, key in zip(parents, baseline, strict=True):
        query = query.join(parent).where(parent.c.key == key)
    newest = query.order_by(_measured.time.desc(), _measured.id.desc()).limit(1)
    number: int | None = connection.scalar(newest)
    return number


def _project_and_targets(summary: str) -> tuple[str, set[str]]:
    try:
        night = json.loads(summary)
        targets = {json.dumps(each["target"], sort_keys=True) for each in night["workloads"]}
        project = "" if night.get("is_named") else night.get("repository") or night["file"]
        return str(project), targets
    except _UNREADABLE:
        return "", set()


def _baselines(summary: str) -> Iterator[BaselineKeys]:
    with suppress(*_UNREADABLE):
        for result in json.loads(summary)["workloads"]:
            if baseline := result["baseline"]:
                target = Target.from_json(json.dumps(result["target"]))
                schedule = Schedule.from_json(json.dumps(baseline["schedule"]))
                yield BaselineKeys(baseline["program"], target.key, rows.digest(schedule.to_json()))


def _older(table: Table, before: datetime | None) -> ColumnElement[bool]:
    return table.c.time < rows.in_utc(before) if before else false()
