"""A connection to a database that is ours and has the newest schema."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from sqlalchemy import (
    Connection,
    Engine,
    NullPool,
    StaticPool,
    column,
    create_engine,
    event,
    func,
    inspect,
    select,
    table,
    text,
)
from sqlalchemy.exc import SQLAlchemyError

from fusetune.db import journal
from fusetune.db.choice import Execute
from fusetune.db.errors import NoStoreError, StoreError
from fusetune.db.location import Location
from fusetune.db.tables import SCHEMA_VERSION, VERSION_TABLE

BUSY_SECONDS = 30.0
_CONNECT_SECONDS = "10"
_SMALLEST_PAGE = 512
_MIGRATION_LOCK = int.from_bytes(b"fusetune")

# One engine for every connection that `journal` opens, so that a query is compiled just once.
_lent = ContextVar[sqlite3.Connection]("lent")
_BORROWER = create_engine("sqlite://", creator=lambda: _lent.get(), poolclass=NullPool)


class Database:
    """Nothing is written, not even an upgrade, until it is created or `writing` is called."""

    def __init__(self, location: Location, create: bool, takes_older: bool = False) -> None:
        """With `takes_older`, an older schema is read as it is."""
        self.location = location
        self._is_outdated = self._is_writer = False
        self._becoming_writer = threading.Lock()
        self._copy: Engine | None = None  # read in place of a file with an older schema
        with self._reporting("open"):
            if location.file:
                self._check_file(location.file, create)
            self._engine = self._create_engine()
        try:
            self._prepare(create, takes_older)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._engine.dispose()
        if self._copy:
            self._copy.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """In a file, a writer waits while a query runs, so each should be short."""
        with self._reporting("read"), self._reader() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction."""
        with self._reporting("write to"):
            self._become_writer()
            with self._transaction() as connection:
                yield connection

    def compact(self) -> None:
        """Gives back the space of deleted rows. A server does that by itself."""
        if self.location.is_sqlite:
            with self._reporting("compact"):
                self._become_writer()
                with self._engine.connect() as connection:
                    connection.exec_driver_sql("VACUUM")

    @contextmanager
    def _reporting(self, action: str) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, sqlite3.Error, OSError) as error:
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
        if file.exists():  # asked first, as another process may create it at any moment
            if file.is_dir():
                raise StoreError(f"{file} is a folder, not a database file")
            # SQLite would overwrite a single byte.
            if not file.is_file() or 0 < file.stat().st_size < _SMALLEST_PAGE:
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

    def _prepare(self, create: bool, takes_older: bool) -> None:
        file, version = self.location.file, None
        with self._reporting("open"):
            if not file or file.exists():
                with self._reader() as connection:
                    version = self._version(connection)
            if version == SCHEMA_VERSION or (version and takes_older):
                return
            if version is None and not create:
                raise self._missing()
            self._is_outdated = True
            if create:
                self._become_writer()
            elif not file:
                raise StoreError(
                    f"{self.location} has schema version {version}: a command that stores in it, "
                    "such as `fusetune tune`, upgrades it"
                )
            else:
                self._copy = _upgraded_copy(file)

    @contextmanager
    def _reader(self) -> Iterator[Connection]:
        if self._is_writer or not self.location.file:
            with self._engine.connect() as connection:
                yield connection
        elif self._copy:
            with self._copy.connect() as connection:
                yield connection
        else:
            with journal.reading(self.location.file, BUSY_SECONDS) as opened:
                _lent.set(opened)
                with _BORROWER.connect() as connection:
                    yield connection

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        with self._engine.begin() as connection:
            if self.location.is_sqlite:
                # SQLite waits for other writers only if the lock is asked for before any read.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def _become_writer(self) -> None:
        with self._becoming_writer:
            if self._is_writer:
                return
            if (file := self.location.file) and file.exists():
                journal.leave_write_ahead_mode(file, BUSY_SECONDS)
            if self._is_outdated:
                self._upgrade()
            self._is_writer = True

    def _upgrade(self) -> None:
        from fusetune.db.migrations import upgrade  # Alembic is slow to import

        with self._transaction() as connection:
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


def _upgraded_copy(file: Path) -> Engine:
    from fusetune.db.migrations import upgrade

    copy = sqlite3.connect("", check_same_thread=False)  # a temporary file, which SQLite deletes
    with journal.reading(file, BUSY_SECONDS) as source:
        source.backup(copy)
    engine = create_engine("sqlite://", creator=lambda: copy, poolclass=StaticPool)
    with engine.begin() as connection:
        upgrade(connection)
    return engine
