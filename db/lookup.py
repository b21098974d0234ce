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

_BUSY_SECONDS, _SERVER_SECONDS = 0.01, 1.0
_silent_servers: set[str] = set()  # not asked again

_COMPARABLE = """
SELECT schedule_id FROM measurements
WHERE program_id = (SELECT id FROM programs WHERE key = :program)
  AND target_id = (SELECT id FROM targets WHERE key = :target)
  AND codegen_version = :version AND seconds IS NOT NULL
"""
# The same choice as `Store.best`: the newest winner, else the fastest. Each is an index's end.
_BEST = f"""
SELECT definition FROM schedules WHERE id = coalesce(
  ({_COMPARABLE} AND role = 'winner' ORDER BY time DESC, id DESC LIMIT 1),
  ({_COMPARABLE} ORDER BY seconds, id LIMIT 1))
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
            return _from_file(
                file, {"program": program, "target": target.key, "version": codegen_version}
            )
    return None


def _from_file(file: Path, parameters: dict[str, object]) -> Schedule | None:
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
        if row := connection.execute(_BEST, parameters).fetchone():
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
