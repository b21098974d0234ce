"""Moves results between databases, and bounds their size. Both go in short transactions."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, delete, exists, select, true

from fusetune.db import rows, tables
from fusetune.db.retention import surplus_measurements, surplus_nights
from fusetune.db.store import Store

NIGHTS_KEPT = 400  # of a suite
_BATCH = 2000
_measured, _timed = tables.measurements.c, tables.timed_kernels.c
_PARENTS = {
    "program_id": tables.programs,
    "target_id": tables.targets,
    "schedule_id": tables.schedules,
}

Fields = dict[str, Any]


def copy(
    source: Store,
    destination: Store,
    programs: Collection[str] | None = None,
    since: datetime | None = None,
    only_winners: bool = False,
) -> tuple[int, int]:
    """Adds what the destination lacks, and counts the new measurements and nights.

    Nights go along only if all the programs and roles do.
    """
    conditions = [_is_about_a_winner()] if only_winners else []
    if programs is not None:
        chosen = select(tables.programs.c.id).where(tables.programs.c.key.in_(programs))
        conditions.append(_measured.program_id.in_(chosen))

    def copied(table: Table, *conditions: ColumnElement[bool]) -> int:
        is_recent = table.c.time >= rows.in_utc(since) if since and "time" in table.c else true()
        query = select(table).where(is_recent, *conditions).order_by(table.c.id).limit(_BATCH)
        count = last = 0
        while True:
            with source.database.reading() as reader:
                batch = [row._asdict() for row in reader.execute(query.where(table.c.id > last))]
                if not batch:
                    return count
                with destination.database.writing() as writer:
                    count += _copy_batch(reader, writer, table, batch)
            last = batch[-1]["id"]

    if conditions:
        return copied(tables.measurements, *conditions), 0
    copied(tables.programs)  # a night's baseline may name one that has no recent measurement
    return copied(tables.measurements), copied(tables.nights)


def _is_about_a_winner() -> ColumnElement[bool]:
    """Its wins, and what else decides whether it is the best: see `choice`."""
    won = tables.measurements.alias().c
    same = (won[column] == _measured[column] for column in _PARENTS)
    counts = _measured.role.in_(["finalist", "default"]) | (_measured.status == "wrong_result")
    return (_measured.role == "winner") | counts & exists().where(won.role == "winner", *same)


def _copy_batch(reader: Connection, writer: Connection, table: Table, batch: list[Fields]) -> int:
    there = _ids(writer, table, batch)
    batch = [row for row in batch if row["key"] not in there]
    if table is not tables.measurements:
        return len(_insert(writer, table, batch))
    for column, parent in _PARENTS.items():
        query = select(parent).where(parent.c.id.in_({row[column] for row in batch}))
        ids = _insert(writer, parent, [row._asdict() for row in reader.execute(query)])
        batch = [{**row, column: ids[row[column]]} for row in batch]
    ids, targets = _insert(writer, table, batch), {row["id"]: row["target_id"] for row in batch}
    kernels = [
        row._asdict()
        | {"measurement_id": ids[row.measurement_id], "target_id": targets[row.measurement_id]}
        for row in reader.execute(
            select(tables.timed_kernels).where(_timed.measurement_id.in_(ids))
        )
    ]
    if kernels:
        writer.execute(rows.insert_new(writer, tables.timed_kernels), kernels)
    return len(batch)


def _insert(writer: Connection, table: Table, batch: Sequence[Fields]) -> dict[int, int]:
    """For the id that each row has in the source, the one that it has in the destination."""
    if new := [{name: value for name, value in row.items() if name != "id"} for row in batch]:
        writer.execute(rows.insert_new(writer, table), new)
    ids = _ids(writer, table, batch)
    return {row["id"]: ids[row["key"]] for row in batch}


def _ids(connection: Connection, table: Table, batch: Sequence[Fields]) -> dict[str, int]:
    query = select(table.c.key, table.c.id).where(table.c.key.in_([row["key"] for row in batch]))
    return {row.key: row.id for row in connection.execute(query)}


def prune(
    store: Store, keep: int | None, before: datetime | None, dry_run: bool = False
) -> tuple[int, int]:
    """Deletes all but the newest `keep` of each program on each target, and all from `before`.

    Counts the measurements and nights that go. `retention` says what stays whatever its age.
    """
    nights, baselines = surplus_nights(store, NIGHTS_KEPT, before)
    measurements = surplus_measurements(store, keep, before, baselines)
    if not dry_run:
        for table, numbers in ((tables.measurements, measurements), (tables.nights, nights)):
            for start in range(0, len(numbers), _BATCH):
                with store.database.writing() as connection:
                    batch = numbers[start : start + _BATCH]
                    connection.execute(delete(table).where(table.c.id.in_(batch)))
        with store.database.writing() as connection:
            is_used = exists().where(_measured.schedule_id == tables.schedules.c.id)
            connection.execute(delete(tables.schedules).where(~is_used))
        store.database.compact()
    return len(measurements), len(nights)
