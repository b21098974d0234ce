"""Where a database is: what `db=` and `--db` mean."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_data_path
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from fusetune.db.errors import StoreError

# Mistyped URLs count too, or their passwords would be shown as parts of a path.
_LIKE_A_URL = re.compile(r"^[\w+]{2,}:/|://|:[^/\\]*@")
_BACKENDS = ("sqlite", "postgresql")


@dataclass(frozen=True, repr=False)
class Location:
    url: URL
    is_default: bool = False

    @property
    def is_sqlite(self) -> bool:
        return self.url.get_backend_name() == "sqlite"

    @property
    def file(self) -> Path | None:
        name = self.url.database
        return Path(name) if self.is_sqlite and name and name != ":memory:" else None

    def __str__(self) -> str:
        """With no password, which a query may hold too."""
        return str(self.file or self.url.set(query={}).render_as_string(hide_password=True))

    @property
    def for_commands(self) -> str:
        """What `--db` can be given, with the password left to PGPASSWORD or ~/.pgpass."""
        url = self.url
        query = {name: value for name, value in url.query.items() if "password" not in name}
        bare = URL.create(
            url.drivername, url.username, None, url.host, url.port, url.database, query
        )
        return str(self.file or bare.render_as_string())

    def without_password(self, text: str) -> str:
        for secret in (self.url.password, *self.url.normalized_query.get("password", ())):
            text = text.replace(secret, "***") if secret else text
        return text


def locate(db: str | os.PathLike[str] | None, folder: Path = Path()) -> Location:
    """A relative path starts from `folder`."""
    db = os.environ.get("FUSETUNE_DB") or None if db is None else db
    if db is None:
        return Location(_file_url(user_data_path("fusetune") / "tuning.db"), is_default=True)
    if not isinstance(db, str | os.PathLike):
        raise StoreError(f"a database is given by a path or a URL, not by {type(db).__name__}")
    text = os.fspath(db)
    if not text or "\0" in text:
        raise StoreError(f"{text!r} is not a name for a database")
    is_url = isinstance(db, str) and _LIKE_A_URL.search(text)
    url = _parse_url(text) if is_url else _file_url(text)
    if file := Location(url).file if is_url else text:
        url = url.set(database=os.path.abspath(folder / os.path.expanduser(file)))
    return Location(url)


def _file_url(path: str | Path) -> URL:
    return URL.create("sqlite", database=str(path))


def _parse_url(text: str) -> URL:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise StoreError(
            "the database URL is malformed: write sqlite:///FILE or "
            "postgresql+psycopg://USER:PASSWORD@HOST/NAME"
        ) from None
    backend = url.get_backend_name()
    if backend not in _BACKENDS:
        raise StoreError(f"the database URL is for {backend}, not for {' or '.join(_BACKENDS)}")
    if backend == "sqlite" and (url.host or url.username):
        raise StoreError("an SQLite URL has three slashes before the path: sqlite:///FILE")
    if backend != "sqlite" and text.count("@") > 1:
        raise StoreError("the database URL has several @: write %40 for one in a name or password")
    return url
