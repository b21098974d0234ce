"""The best stored schedule, for a caller that must not fail, or wait for long.

Importing SQLAlchemy takes longer than most compiles, so a SQLite file is read without it.
"""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path

from fusetune.compiler.errors import FusetuneError
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target
from fusetune.db.choice import best_id

_PATIENCE_SECONDS = 5.0
_BUSY_SECONDS = 0.005  # SQLite's own pauses grow so long that a busy writer would always be first
_silent_servers: set[str] = set()  # not asked again

_SCHEDULE = """
SELECT definition FROM schedules WHERE id = (SELECT schedule_id FROM measurements WHERE id = ?)
"""


def best_schedule(
    db: str | os.PathLike[str] | None, program: str, target: Target, codegen_version: int
) -> Schedule | None:
    """None also if the database is missing, damaged or out of reach, or stays locked."""
    if db is None:
        db = os.environ.get("FUSETUNE_DB") or user_data_path("fusetune") / "tuning.db"
    with suppress(FusetuneError, OSError, ValueError, TypeError):
        if isinstance(db, str) and ":" in db:
            path = db.removeprefix("sqlite:///")
            if set(path).isdisjoint(":?%"):
                db = path
            else:
                from fusetune.db.location import locate

                if (file := locate(db).file) is None:
                    return _from_server(db, program, target, codegen_version)
                db = file
        file = Path(os.path.abspath(os.path.expanduser(db)))
        if file.is_file():
            return _from_file(file, program, target, codegen_version)
    return None


def _from_file(file: Path, program: str, target: Target, codegen_version: int) -> Schedule | None:
    import sqlite3

    from fusetune.db import journal

    def read(connection: sqlite3.Connection) -> Schedule | None:
        connection.execute("BEGIN")  # one wait for the lock, and one state for all queries
        where = program, target.key, codegen_version
        number = best_id(lambda *query: connection.execute(*query).fetchall(), *where)
        found = connection.execute(_SCHEDULE, [number]).fetchall()
        return Schedule.from_json(found[0][0]) if found else None

    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            with journal.reading(file, _BUSY_SECONDS) as connection:
                return read(connection)
        except sqlite3.Error as error:
            if not journal.is_passing(error) or time.monotonic() > deadline:
                return None


def _from_server(url: str, program: str, target: Target, codegen_version: int) -> Schedule | None:
    from fusetune.db.store import Store

    answers: list[Schedule | None] = []

    def ask() -> None:
        with suppress(FusetuneError), Store.open(url, create=False) as store:
            best = store.best(program, target, codegen_version)
            answers.append(best.schedule if best else None)

    if url not in _silent_servers:
        (thread := threading.Thread(target=ask, daemon=True)).start()
        thread.join(_PATIENCE_SECONDS)
    if not answers:
        _silent_servers.add(url)
    return answers[0] if answers else None
