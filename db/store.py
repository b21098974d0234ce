"""Stores measurements, and gives them back as frozen values."""

import hashlib
import heapq
import json
import os
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass
from datetime import UTC
from functools import cache
from typing import Any, Self

from sqlalchemy import ColumnElement, Connection, Select, Table, insert, select, update
from sqlalchemy.exc import IntegrityError

from fusetune.compiler.ir.structured import Program
from fusetune.compiler.measurement import Measurement, timings_from
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target
from fusetune.db import tables
from fusetune.db.database import Database
from fusetune.db.errors import NoStoreError, StoreError
from fusetune.db.location import locate

__all__ = ["NoStoreError", "Store", "StoreError", "StoredProgram"]

_MOST_PARAMETERS = 900  # of one query
_measured = tables.measurements.c
_NEWEST_FIRST = _measured.time.desc(), _measured.id.desc()


@dataclass(frozen=True)
class StoredProgram:
    hash: str
    name: str  # the latest that it was measured under
    signature: str  # such as "f32[64,197], f32[197]"


class Store:
    def __init__(self, database: Database) -> None:
        self._database = database

    @classmethod
    def open(cls, db: str | os.PathLike[str] | None = None, create: bool = True) -> Self:
        """`db` is a path or a URL. None means FUSETUNE_DB, else the user's data folder."""
        return cls(Database(locate(db), create))

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __str__(self) -> str:
        """Where it is, with no password."""
        return str(self._database.location)

    def add(self, program: Program, *measurements: Measurement) -> None:
        """Commits at once, all or none. Adding the same measurement again changes nothing."""
        if any(each.program != program.hash for each in measurements):
            raise ValueError(f"the measurement is not of {program.name}")
        with self._database.writing() as connection:
            program_id = _program_id(connection, program)
            for each in measurements:
                _add(connection, program_id, each)

    def program(self, hash: str) -> Program:
        stored = tables.programs.c
        with self._database.reading() as connection:
            definition = connection.scalar(select(stored.definition).where(stored.key == hash))
        if definition is None:
            raise StoreError(f"{self} holds no program with the hash {hash}")
        return Program.from_json(definition)

    def programs(self) -> list[StoredProgram]:
        stored = tables.programs.c
        query = select(stored.key, stored.name, stored.signature).order_by(stored.id)
        with self._database.reading() as connection:
            return [StoredProgram(*row) for row in connection.execute(query)]

    def targets(self) -> list[Target]:
        query = select(tables.targets.c.definition).order_by(tables.targets.c.id)
        with self._database.reading() as connection:
            return list(map(Target.from_json, connection.scalars(query)))

    def measurements(
        self,
        program: str | None = None,
        target: Target | None = None,
        codegen_version: int | None = None,
        limit: int | None = None,
    ) -> list[Measurement]:
        """Oldest first. A limit keeps the newest."""
        query = _select(program, target, codegen_version)
        return self._fetch(query.order_by(*_NEWEST_FIRST).limit(limit))[::-1]

    def measurements_of_kernels(
        self, keys: Collection[str], target: Target, codegen_version: int, limit: int = 2000
    ) -> list[Measurement]:
        """The newest ok ones, of any program, that timed one of these kernels. Oldest first."""
        timed = tables.timed_kernels.c
        newest = (
            select(timed.time, timed.measurement_id)
            .where(_refers_to(timed.target_id, tables.targets, target.key))
            .where(timed.codegen_version == codegen_version)
            .order_by(timed.time.desc(), timed.measurement_id.desc())
            .limit(limit)
        )
        # A query for each key reads just the end of an index, where one for all would sort.
        with self._database.reading() as connection:
            queries = (newest.where(timed.kernel == key) for key in set(keys))
            found = {tuple(row) for query in queries for row in connection.execute(query)}
        ids = [number for _, number in heapq.nlargest(limit, found)]
        batches = (ids[n : n + _MOST_PARAMETERS] for n in range(0, len(ids), _MOST_PARAMETERS))
        query = _select().order_by(*_NEWEST_FIRST)
        return self._fetch(*(query.where(_measured.id.in_(batch)) for batch in batches))[::-1]

    def best(self, program: str, target: Target, codegen_version: int) -> Measurement | None:
        """The newest winner of a tuning run, else the fastest measurement."""
        query = _select(program, target, codegen_version).limit(1)
        winners = query.where(_measured.role == "winner", _measured.status == "ok")
        timed = query.where(_measured.seconds.is_not(None))
        found = self._fetch(winners.order_by(*_NEWEST_FIRST)) or self._fetch(
            timed.order_by(_measured.seconds, _measured.id)
        )
        return found[0] if found else None

    def _fetch(self, *queries: Select[Any]) -> list[Measurement]:
        schedule_from, target_from = cache(Schedule.from_json), cache(Target.from_json)
        with self._database.reading() as connection:
            rows = [row for query in queries for row in connection.execute(query)]
        try:
            return [
                Measurement(
                    program=row.program,
                    schedule=schedule_from(row.schedule),
                    target=target_from(row.target),
                    codegen_version=row.codegen_version,
                    status=row.status,
                    timings=timings_from(json.loads(row.timings)),
                    reference=row.reference,
                    message=row.message,
                    role=row.role,
                    run=row.run,
                    time=row.time.replace(tzinfo=UTC),
                )
                for row in rows
            ]
        except (ValueError, LookupError, TypeError) as error:
            raise StoreError(f"{self} holds a measurement that cannot be read: {error}") from None


def _select(
    program: str | None = None, target: Target | None = None, codegen_version: int | None = None
) -> Select[Any]:
    query = select(
        tables.measurements,
        tables.programs.c.key.label("program"),
        tables.schedules.c.definition.label("schedule"),
        tables.targets.c.definition.label("target"),
    ).select_from(
        tables.measurements.join(tables.programs).join(tables.schedules).join(tables.targets)
    )
    if program is not None:
        query = query.where(_refers_to(_measured.program_id, tables.programs, program))
    if target is not None:
        query = query.where(_refers_to(_measured.target_id, tables.targets, target.key))
    if codegen_version is not None:
        query = query.where(_measured.codegen_version == codegen_version)
    return query


def _refers_to(column: ColumnElement[int], table: Table, key: str) -> ColumnElement[bool]:
    return column == select(table.c.id).where(table.c.key == key).correlate(None).scalar_subquery()


def _add(connection: Connection, program_id: int, measurement: Measurement) -> None:
    target, schedule = measurement.target, measurement.schedule.to_json()
    columns = _columns_of(measurement)
    key = _digest(json.dumps([measurement.program, target.key, schedule, columns], default=str))
    columns["seconds"] = measurement.seconds  # not in the key, as its last bit depends on libm
    columns["program_id"] = program_id
    columns["target_id"], _ = _put(
        connection,
        tables.targets,
        target.key,
        lambda: {"cpu": target.cpu, "threads": target.threads, "definition": target.to_json()},
    )
    columns["schedule_id"], _ = _put(
        connection, tables.schedules, _digest(schedule), lambda: {"definition": schedule}
    )
    number, is_new = _put(connection, tables.measurements, key, lambda: columns)
    kernels = {kernel for timing in measurement.timings for kernel, _ in timing.kernels}
    if is_new and kernels:
        repeated = {n: columns[n] for n in ("target_id", "codegen_version", "time")}
        rows = [{"measurement_id": number, "kernel": k, **repeated} for k in sorted(kernels)]
        connection.execute(insert(tables.timed_kernels), rows)


def _columns_of(measurement: Measurement) -> dict[str, Any]:
    return {
        "codegen_version": measurement.codegen_version,
        "status": measurement.status,
        "role": measurement.role,
        "run": _storable(measurement.run),
        "time": measurement.time.astimezone(UTC).replace(tzinfo=None),
        "reference": None if measurement.reference is None else float(measurement.reference),
        "message": _storable(measurement.message),
        "timings": json.dumps([asdict(timing) for timing in measurement.timings]),
    }


def _program_id(connection: Connection, program: Program) -> int:
    def columns() -> dict[str, Any]:
        values = (argument.value for argument in program.arguments)
        signature = ", ".join(f"{each.dtype}[{','.join(map(str, each.shape))}]" for each in values)
        return {"name": name, "signature": signature, "definition": program.to_json()}

    name, stored = _storable(program.name), tables.programs.c
    number, _ = _put(connection, tables.programs, program.hash, columns)
    renaming = update(tables.programs).where(stored.id == number, stored.name != name)
    connection.execute(renaming.values(name=name))
    return number


def _put(
    connection: Connection, table: Table, key: str, columns: Callable[[], dict[str, Any]]
) -> tuple[int, bool]:
    """The id of the row with this key, and whether the row had to be made."""
    find = select(table.c.id).where(table.c.key == key)
    if (number := connection.scalar(find)) is not None:
        return number, False
    try:
        with connection.begin_nested():
            connection.execute(insert(table), {"key": key, **columns()})
    except IntegrityError:
        if (number := connection.scalar(find)) is None:
            raise
        return number, False  # on a server, another writer can come between
    return connection.execute(find).scalar_one(), True


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _storable(text: str) -> str:
    """A crash's output may hold what no database takes as text."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
