"""SQLite connections that leave no file behind.

We write with a rollback journal, under which a reader needs only to read. A file may still be in
write-ahead mode, as release cc6d68f left it. There any reader makes a -wal and a -shm file, which
fails in a read-only folder, and locks the owner out if the reader is another user. So such a file
is read with care, until the first write changes its mode.

Only SQLite may open the file: closing any other handle would drop all of this process's locks.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path


class ChangedError(sqlite3.OperationalError):
    """What was read without a lock cannot be trusted."""


@contextmanager
def reading(file: Path, busy_seconds: float) -> Iterator[sqlite3.Connection]:
    file = file.resolve()
    log, index = _log_files(file)
    with ExitStack() as stack:

        def connect(options: str) -> sqlite3.Connection:
            return stack.enter_context(closing(_connect(file, options, busy_seconds)))

        before = _stamp(file)
        if not _is_write_ahead(file):
            # `rw` creates nothing and needs no right to write, but undoes a killed writer's commit.
            yield connect("mode=rw")
            return
        is_owner = os.geteuid() in (0, file.stat().st_uid)  # root's files are given to the owner
        if not is_owner:
            _keep_log_in_place(connect("mode=ro"))
        if _size(log):
            if not (is_owner or index.exists()):
                raise sqlite3.OperationalError(f"without {index.name}, only its owner can")
            yield connect("mode=ro")
            return
        try:
            yield connect("immutable=1")
        finally:
            if _stamp(file) != before:
                raise ChangedError("it changed meanwhile: try again")


def is_passing(error: sqlite3.Error) -> bool:
    """Whether a writer was in the way."""
    return isinstance(error, ChangedError) or _name(error).startswith("SQLITE_BUSY")


def leave_write_ahead_mode(file: Path, busy_seconds: float) -> None:
    """While another process has the log open, the mode stays, and a later writer changes it."""
    file = file.resolve()
    if not _is_write_ahead(file):
        return
    if not os.access(file, os.W_OK):  # SQLite would make the log, and only then refuse
        raise sqlite3.OperationalError("the file is read-only")
    _remove_what_readers_left(file, busy_seconds)
    with closing(_connect(file, "mode=rw", busy_seconds)) as connection:
        try:
            connection.execute("PRAGMA journal_mode = DELETE")
        except sqlite3.Error as error:
            if not is_passing(error):
                raise


def _remove_what_readers_left(file: Path, busy_seconds: float) -> None:
    log, index = _log_files(file)
    if foreign := [each for each in (log, index) if each.exists() and not os.access(each, os.W_OK)]:
        with closing(_connect(file, "mode=rw", busy_seconds)) as connection:
            _lock_for_good(connection)  # so nobody uses them
            for each in foreign:
                if each is index or not _size(log):
                    each.unlink(missing_ok=True)


def _keep_log_in_place(read_only: sqlite3.Connection) -> None:
    """Or its last user could delete it just before we open it, and we would make a new one.

    SQLite gets a shared lock, fails to make that exclusive, and so never opens the log.
    """
    try:
        _lock_for_good(read_only)
    except sqlite3.Error as error:
        if _name(error) != "SQLITE_IOERR_LOCK":
            raise


def _lock_for_good(connection: sqlite3.Connection) -> None:
    connection.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA schema_version")


def _is_write_ahead(file: Path) -> bool:
    """Without locks SQLite cannot use a log, and refuses a file that needs one."""
    with closing(_connect(file, "mode=ro&nolock=1", 0)) as connection:
        try:
            connection.execute("PRAGMA schema_version")
        except sqlite3.Error as error:
            return _name(error) == "SQLITE_CANTOPEN"
    return False


def _connect(file: Path, options: str, busy_seconds: float) -> sqlite3.Connection:
    return sqlite3.connect(f"{file.as_uri()}?{options}", busy_seconds, uri=True)


def _log_files(file: Path) -> tuple[Path, Path]:
    return Path(f"{file}-wal"), Path(f"{file}-shm")


def _size(file: Path) -> int:
    with suppress(FileNotFoundError):
        return file.stat().st_size
    return 0


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_mtime_ns, status.st_size


def _name(error: sqlite3.Error) -> str:
    return getattr(error, "sqlite_errorname", "")
