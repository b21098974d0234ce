"""The best stored schedule, for a caller that must not fail or wait.

Importing SQLAlchemy takes longer than most compiles, so a SQLite file is read without it.
"""

import os
import threading
from contextlib import closing, suppress
from pathlib import Path

from platformdirs import user_data_path

from fusetune.compiler.errors import FusetuneError
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target
from fusetune.db.choice import best_id

_BUSY_SECONDS, _SERVER_SECONDS = 0.01, 1.0
_silent_servers: set[str] = set()  # not asked again

_SCHEDULE = """
SELECT definition FROM schedules WHERE id = (SELECT schedule_id FROM measurements WHERE id = ?)
"""


def best_schedule(
    db: str | os.PathLike[str] | None, program: str, target: Target, codegen_version: int
) -> Schedule | None:
    """None also if the database is missing, damaged, locked or out of reach."""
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

    # `rw` creates nothing, and unlike `ro` it leaves no log behind. In a read-only folder there
    # can be no log, and SQLite reads the file only if told that nobody changes it.
    mode = "mode=rw" if os.access(file.parent, os.W_OK) else "mode=ro"
    if mode == "mode=ro" and not os.path.exists(f"{file}-wal"):
        mode = "immutable=1"
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"{file.as_uri()}?{mode}", _BUSY_SECONDS, uri=True)) as connection,
    ):
        where = program, target.key, codegen_version
        number = best_id(lambda *query: connection.execute(*query).fetchall(), *where)
        if row := connection.execute(_SCHEDULE, [number]).fetchone():
            return Schedule.from_json(row[0])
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
        thread.join(_SERVER_SECONDS)
    if not answers:
        _silent_servers.add(url)
    return answers[0] if answers else None
