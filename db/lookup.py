"""The best stored schedule, for a caller that must not wait for long.

Importing SQLAlchemy takes longer than most compiles, so a SQLite file is read without it.
Each function raises StoreError if the database is missing, damaged, out of reach, or stays locked.
"""

import json
import os
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from platformdirs import user_data_path

from fusetune.compiler.errors import FusetuneError
from fusetune.compiler.ir.sizes import Sizes
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target
from fusetune.db.choice import Execute, best_id
from fusetune.db.errors import StoreError
from fusetune.db.former_keys import former_keys

_PATIENCE_SECONDS = 5.0
_BUSY_SECONDS = 0.005  # SQLite's own pauses grow so long that a busy writer would always be first
_silent_servers: set[str] = set()  # not asked again

_SCHEDULE = """
SELECT definition FROM schedules WHERE id = (SELECT schedule_id FROM measurements WHERE id = :id)
"""
_SIGNATURES = """
SELECT signature FROM programs
WHERE EXISTS (SELECT 1 FROM measurements WHERE program_id = programs.id)
"""
_NAMESAKES = """
SELECT programs.key, signature, targets.definition FROM programs, targets
WHERE (name = :name OR programs.key = :program) AND EXISTS (
  SELECT 1 FROM measurements
  WHERE program_id = programs.id AND target_id = targets.id AND role = 'winner'
) ORDER BY programs.id DESC, targets.id DESC LIMIT 500
"""
_DEFINITION = "SELECT definition FROM programs WHERE key = :key"
_TIMINGS = "SELECT timings FROM measurements WHERE id = :id"
_MOST_NAMESAKES = 4

T = TypeVar("T")


class Namesake(NamedTuple):
    definition: str  # of its program
    target: Target
    schedule: Schedule
    sizes: dict[str, int]  # that it was timed at


def best_schedule(
    db: str | os.PathLike[str] | None,
    program: str,
    target: Target,
    codegen_version: int,
    sizes: Sizes = (),
) -> Schedule | None:
    """For a program with open sizes: of those that were tuned nearest to `sizes`."""

    def read(execute: Execute) -> Schedule | None:
        for key in (program, *former_keys(execute, program)):
            if (number := best_id(execute, key, target.key, codegen_version, sizes)) is not None:
                found = execute(_SCHEDULE, {"id": number})
                return next((Schedule.from_json(text) for (text,) in found), None)
        return None

    return _ask(db, read)


def tuned_namesakes(
    db: str | os.PathLike[str] | None,
    name: str,
    program: str,
    codegen_version: int,
    distance: Callable[[str, Target], float],
) -> list[Namesake]:
    """The nearest few winners with this name or this hash. `distance` is given their signatures."""

    def read(execute: Execute) -> list[Namesake]:
        rows = execute(_NAMESAKES, {"name": name, "program": program})
        known = [(key, signature, Target.from_json(text)) for key, signature, text in rows]
        known.sort(key=lambda each: (distance(*each[1:]), each[0] != program))
        found = []
        for key, _, target in known[:_MOST_NAMESAKES]:
            if (number := best_id(execute, key, target.key, codegen_version)) is not None:
                (schedule,), (timings,) = (
                    execute(n, {"id": number})[0] for n in (_SCHEDULE, _TIMINGS)
                )
                (definition,), sizes = (
                    execute(_DEFINITION, {"key": key})[0],
                    json.loads(timings)[-1]["sizes"],
                )
                found.append(
                    Namesake(definition, target, Schedule.from_json(schedule), dict(sizes))
                )
        return found

    return _ask(db, read)


def stored_signatures(db: str | os.PathLike[str] | None) -> set[str]:
    """The dtypes and shapes of the arguments of each program that has been tuned."""
    return _ask(db, lambda execute: {row[0] for row in execute(_SIGNATURES, {})})


def name_of(db: str | os.PathLike[str] | None) -> str:
    """With no password."""
    if isinstance(place := _place(db), Path):
        return str(place)
    from fusetune.db.location import locate

    return str(locate(place))


def _place(db: str | os.PathLike[str] | None) -> Path | str:
    """A file, or the URL of a server."""
    if db is None:
        db = os.environ.get("FUSETUNE_DB") or user_data_path("fusetune") / "tuning.db"
    if isinstance(db, str) and ":" in db:
        if set(path := db.removeprefix("sqlite:///")).isdisjoint(":?%"):
            return _place(path)
        from fusetune.db.location import locate

        return locate(db).file or db
    return Path(os.path.abspath(os.path.expanduser(db)))


def _ask(db: str | os.PathLike[str] | None, read: Callable[[Execute], T]) -> T:
    place = _place(db)
    try:
        if isinstance(place, str):
            return _from_server(place, read)
        if not place.is_file():
            raise StoreError("there is no such file")
        return _from_file(place, read)
    except (FusetuneError, OSError, LookupError, ValueError, TypeError) as error:
        raise StoreError(f"the database {name_of(db)} cannot be read: {error}") from None


def _from_file(file: Path, read: Callable[[Execute], T]) -> T:
    import sqlite3

    from fusetune.db import journal

    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            with journal.reading(file, _BUSY_SECONDS) as connection:
                connection.execute("BEGIN")  # one wait for the lock, and one state for all queries
                return read(lambda *query: connection.execute(*query).fetchall())
        except sqlite3.Error as error:
            if not journal.is_passing(error) or time.monotonic() > deadline:
                raise StoreError(str(error)) from None


def _from_server(url: str, read: Callable[[Execute], T]) -> T:
    from fusetune.db.database import Database, executor
    from fusetune.db.location import locate

    answers: list[T] = []

    def ask() -> None:
        with (
            suppress(FusetuneError),
            closing(Database(locate(url), create=False, takes_older=True)) as database,
            database.reading() as connection,
        ):
            answers.append(read(executor(connection)))

    if url not in _silent_servers:
        (thread := threading.Thread(target=ask, daemon=True)).start()
        thread.join(_PATIENCE_SECONDS)
    if not answers:
        _silent_servers.add(url)
        raise StoreError("it gives no answer")
    return answers[0]
