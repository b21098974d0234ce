"""Stores measurements, and gives them back as frozen values."""

import heapq
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from sqlalchemy import ColumnElement, Double, Select, Table, func, select

from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.sizes import Sizes
from fusetune.compiler.target import Target
from fusetune.db import rows, tables
from fusetune.db.choice import best_id
from fusetune.db.database import Database, executor
from fusetune.db.errors import NoStoreError, StoreError
from fusetune.db.location import Location, locate
from fusetune.db.measurement import Measurement, Role

__all__ = ["NoStoreError", "Store", "StoreError", "StoredProgram"]

_MOST_PARAMETERS = 900  # of one query
_measured = tables.measurements.c
_NEWEST_FIRST = _measured.time.desc(), _measured.id.desc()
_WHOLE = select(
    tables.measurements,
    tables.programs.c.key.label("program"),
    tables.schedules.c.definition.label("schedule"),
    tables.targets.c.definition.label("target"),
).select_from(tables.measurements.join(tables.programs).join(tables.schedules).join(tables.targets))


@dataclass(frozen=True)
class StoredProgram:
    hash: str
    name: str  # the latest that it was measured under
    signature: str  # such as "f32[64,197], f32[197]"


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database

    @classmethod
    def open(cls, db: str | os.PathLike[str] | Location | None = None, create: bool = True) -> Self:
        """`db` is a path or a URL. None means FUSETUNE_DB, else the user's data folder."""
        return cls(Database(db if isinstance(db, Location) else locate(db), create))

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __str__(self) -> str:
        """Where it is, with no password."""
        return str(self.database.location)

    def add(self, program: Program, *measurements: Measurement) -> None:
        """Commits at once, all or none. Adding the same measurement again changes nothing."""
        if any(each.program != program.hash for each in measurements):
            raise ValueError(f"the measurement is not of {program.name}")
        with self.database.writing() as connection:
            program_id = rows.put_program(connection, program)
            for each in measurements:
                rows.put_measurement(connection, program_id, each)

    def program(self, hash: str) -> Program:
        stored = tables.programs.c
        with self.database.reading() as connection:
            definition = connection.scalar(select(stored.definition).where(stored.key == hash))
        if definition is None:
            raise StoreError(f"{self} holds no program with the hash {hash}")
        return Program.from_json(definition)

    def programs(self) -> list[StoredProgram]:
        stored = tables.programs.c
        query = select(stored.key, stored.name, stored.signature).order_by(stored.id)
        with self.database.reading() as connection:
            return [StoredProgram(*row) for row in connection.execute(query)]

    def targets(self) -> list[Target]:
        query = select(tables.targets.c.definition).order_by(tables.targets.c.id)
        with self.database.reading() as connection:
            return list(map(Target.from_json, connection.scalars(query)))

    def measurements(
        self,
        program: str | None = None,
        target: Target | None = None,
        codegen_version: int | None = None,
        limit: int | None = None,
    ) -> list[Measurement]:
        """Oldest first. A limit keeps the newest."""
        query = _where(select(_measured.id), program, target, codegen_version)
        with self.database.reading() as connection:
            ids = list(connection.scalars(query.order_by(*_NEWEST_FIRST).limit(limit)))
        return self._with_ids(ids)[::-1]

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
        with self.database.reading() as connection:
            queries = (newest.where(timed.kernel == key) for key in set(keys))
            found = {tuple(row) for query in queries for row in connection.execute(query)}
        return self._with_ids([number for _, number in heapq.nlargest(limit, found)])[::-1]

    def best(
        self, program: str, target: Target, codegen_version: int, sizes: Sizes = ()
    ) -> Measurement | None:
        """What `jit` uses. It may be a winner of an earlier version, with that version's time."""
        with self.database.reading() as connection:
            number = best_id(executor(connection), program, target.key, codegen_version, sizes)
        found = [] if number is None else self._fetch(_select().where(_measured.id == number))
        return found[0] if found else None

    def in_role(
        self,
        role: Role,
        program: str,
        target: Target | None = None,
        codegen_version: int | None = None,
        limit: int | None = None,
    ) -> list[Measurement]:
        """The ok ones, newest first."""
        query = _select(program, target, codegen_version)
        query = query.where(_measured.role == role, _measured.status == "ok")
        return self._fetch(query.order_by(*_NEWEST_FIRST).limit(limit))

    def last_winners(self) -> list[Measurement]:
        """The best of each tuned program on each target, under any version. Newest first."""
        keys = tables.programs.c.key, tables.targets.c.key
        query = (
            select(*keys, func.max(_measured.codegen_version))
            .select_from(tables.measurements.join(tables.programs).join(tables.targets))
            .where(_measured.role == "winner")
            .group_by(*keys)
        )
        with self.database.reading() as connection:
            ids = [best_id(executor(connection), *each) for each in connection.execute(query).all()]
        found = self._with_ids([each for each in ids if each is not None])
        winners = (each for each in found if each.role == "winner")
        return sorted(winners, key=lambda each: each.time, reverse=True)

    def failures(self, limit: int, programs: Collection[str] | None = None) -> list[Measurement]:
        """Newest first."""
        query = _select().where(_measured.seconds.is_(None))
        query = query if programs is None else query.where(tables.programs.c.key.in_(programs))
        return self._fetch(query.order_by(*_NEWEST_FIRST).limit(limit))

    def measurement(self, key: str) -> Measurement:
        """By its key, or by enough of the key's start to tell it from all others."""
        query = _select().where(_measured.key.between(key, key.ljust(64, "f"))).limit(2)
        found = self._fetch(query) if re.fullmatch("[0-9a-f]+", key) else []
        if len(found) != 1:
            many = "several measurements" if found else "no measurement"
            raise StoreError(f"{self} holds {many} whose id starts with {key!r}")
        return found[0]

    def trial_shares(
        self, program: str, target: Target, codegen_version: int
    ) -> list[float | None]:
        """The `share` of each trial, oldest first. This is far quicker than the trials are."""
        query = select(_measured.seconds / func.nullif(_measured.reference, 0, type_=Double))
        query = _where(query, program, target, codegen_version).where(_measured.role == "trial")
        with self.database.reading() as connection:
            return list(connection.scalars(query.order_by(_measured.time)))

    def add_night(self, suite: str, time: datetime, summary: str) -> None:
        columns = {"suite": rows.storable(suite), "time": rows.in_utc(time), "definition": summary}
        with self.database.writing() as connection:
            rows.put(connection, tables.nights, rows.digest(summary), lambda: columns)

    def nights(self, suite: str | None = None) -> Iterator[str]:
        """Their summaries, newest first. Each is read as it is asked for, since they are large."""
        stored = tables.nights.c
        query = select(stored.id).order_by(stored.time.desc(), stored.id.desc())
        query = query if suite is None else query.where(stored.suite == rows.storable(suite))
        with self.database.reading() as connection:
            numbers = list(connection.scalars(query))
        for number in numbers:
            with self.database.reading() as connection:
                found = list(
                    connection.scalars(select(stored.definition).where(stored.id == number))
                )
            yield from found

    def _with_ids(self, ids: Sequence[int]) -> list[Measurement]:
        """In short queries, between which a writer gets its turn. Each gives its newest first."""
        batches = (ids[n : n + _MOST_PARAMETERS] for n in range(0, len(ids), _MOST_PARAMETERS))
        query = _select().order_by(*_NEWEST_FIRST)
        return self._fetch(*(query.where(_measured.id.in_(batch)) for batch in batches))

    def _fetch(self, *queries: Select[Any]) -> list[Measurement]:
        with self.database.reading() as connection:
            found = [row for query in queries for row in connection.execute(query)]
        try:
            return rows.measurements_in(found)
        except (ValueError, LookupError, TypeError) as error:
            raise StoreError(f"{self} holds a measurement that cannot be read: {error}") from None


def _select(
    program: str | None = None, target: Target | None = None, codegen_version: int | None = None
) -> Select[Any]:
    return _where(_WHOLE, program, target, codegen_version)


def _where(
    query: Select[Any], program: str | None, target: Target | None, codegen_version: int | None
) -> Select[Any]:
    if program is not None:
        query = query.where(_refers_to(_measured.program_id, tables.programs, program))
    if target is not None:
        query = query.where(_refers_to(_measured.target_id, tables.targets, target.key))
    if codegen_version is not None:
        query = query.where(_measured.codegen_version == codegen_version)
    return query


def _refers_to(column: ColumnElement[int], table: Table, key: str) -> ColumnElement[bool]:
    return column == select(table.c.id).where(table.c.key == key).correlate(None).scalar_subquery()
