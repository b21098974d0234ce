"""A connection to a database that is ours and has the newest schema."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import (
    Connection,
    Engine,
    column,
    create_engine,
    event,
    func,
    inspect,
    select,
    table,
    text,
)
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from fusetune.db.choice import Execute
from fusetune.db.errors import NoStoreError, StoreError
from fusetune.db.location import Location
from fusetune.db.tables import SCHEMA_VERSION, VERSION_TABLE

BUSY_SECONDS = 30.0
_CONNECT_SECONDS = "10"
_SMALLEST_PAGE = 512
_MIGRATION_LOCK = int.from_bytes(b"fusetune")


class Database:
    def __init__(self, location: Location, create: bool) -> None:
        self.location = location
        with self._reporting("open"):
            if location.file:
                self._check_file(location.file, create)
            self._engine = self._create_engine()
        try:
            self._prepare(create)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._reporting("read"), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction."""
        with self._reporting("write to"), self._engine.begin() as connection:
            if self.location.is_sqlite:
                # SQLite waits for other writers only if the lock is asked for before any read.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def compact(self) -> None:
        """Gives back the space of deleted rows. A server does that by itself."""
        if self.location.is_sqlite:
            with self._reporting("compact"), self._engine.connect() as connection:
                connection.exec_driver_sql("VACUUM")
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").close()

    @contextmanager
    def _reporting(self, action: str) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, OSError) as error:
            cause = getattr(error, "orig", error)
            if getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
                raise self._not_ours() from None
            reason = self.location.without_password(str(cause)).strip().partition("\n")[0]
            raise StoreError(f"cannot {action} the database {self.location}: {reason}") from None

    def _not_ours(self) -> StoreError:
        return StoreError(f"{self.location} is not a fusetune database")

    def _missing(self) -> StoreError:
        return NoStoreError(f"there is no database at {self.location}: `fusetune tune` makes one")

    def _check_file(self, file: Path, create: bool) -> None:
        if file.is_file():
            if 0 < file.stat().st_size < _SMALLEST_PAGE:  # SQLite would overwrite a single byte
                raise self._not_ours()
        elif file.is_dir():
            raise StoreError(f"{file} is a folder, not a database file")
        elif file.exists():
            raise self._not_ours()
        elif not create:
            raise self._missing()
        elif self.location.is_default:
            file.parent.mkdir(parents=True, exist_ok=True)
        elif not file.parent.is_dir():
            raise StoreError(f"cannot create the database {file}: there is no folder {file.parent}")

    def _create_engine(self) -> Engine:
        url, options = self.location.url, {"timeout": BUSY_SECONDS}
        if not self.location.is_sqlite:
            url, options = url.set(query={"connect_timeout": _CONNECT_SECONDS, **url.query}), {}
        try:
            # A server may have dropped a connection that lay idle through an hour of training.
            engine = create_engine(
                url, connect_args=options, pool_pre_ping=not self.location.is_sqlite
            )
        except ImportError as error:
            raise StoreError(
                f"{self.location} needs the package {error.name}: install fusetune with the extra "
                "`postgres`, and write postgresql+psycopg://"
            ) from None
        except (TypeError, ValueError):
            raise StoreError(f"the URL of {self.location} has a malformed option") from None
        if self.location.is_sqlite:
            event.listen(engine, "connect", lambda new, _: new.execute("PRAGMA foreign_keys = ON"))
        return engine

    def _prepare(self, create: bool) -> None:
        with self._reporting("open"), self._engine.connect() as connection:
            version = self._version(connection)
            if version == SCHEMA_VERSION:
                return
            if version is None and not create:
                raise self._missing()
            if self.location.is_sqlite:
                _use_write_ahead_log(connection)

        from fusetune.db.migrations import upgrade  # Alembic is slow to import

        with self.writing() as connection:
            if not self.location.is_sqlite:
                connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            if self._version(connection) != SCHEMA_VERSION:  # another process may have been first
                upgrade(connection)

    def _version(self, connection: Connection) -> str | None:
        """None for an empty database."""
        inspector = inspect(connection)
        names = inspector.get_table_names() + inspector.get_view_names()
        if not names:
            return None
        if VERSION_TABLE not in names:
            raise self._not_ours()
        version = str(connection.scalar(select(table(VERSION_TABLE, column("version_num")))))
        if not version.isdecimal():
            raise self._not_ours()
        if int(version) > int(SCHEMA_VERSION):
            raise StoreError(
                f"{self.location} has schema version {version}, but this fusetune reads only up to "
                f"{SCHEMA_VERSION}: upgrade fusetune"
            )
        return version


def executor(connection: Connection) -> Execute:
    return lambda query, parameters: connection.execute(text(query), parameters).all()


def _use_write_ahead_log(connection: Connection) -> None:
    """The file remembers this. It is the one statement for which SQLite may refuse to wait."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL").close()
            return
        except OperationalError as error:
            is_busy = getattr(error.orig, "sqlite_errorname", "").startswith("SQLITE_BUSY")
            if not is_busy or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
