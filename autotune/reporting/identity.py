"""Tells which stored nights are a suite's.

Many projects have a `suite.toml`, so its name cannot tell. Nor can its path, since a CI job may
check it out into another folder every night.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Self

from fusetune.autotune.reporting.git import GitError, git
from fusetune.autotune.reporting.summary import Night, stored_nights
from fusetune.db.store import Store

_REMOTE = re.compile(r"(?:[\w+]+://)?(?:.*@)?(.*?)(?:\.git)?/*(?:\?.*)?")


@dataclass(frozen=True)
class SuiteIdentity:
    name: str
    is_named: bool  # by its author, and then the name alone counts
    file: Path
    repository: str
    workloads: frozenset[tuple[str, str]]  # the name and the source of each

    @classmethod
    def of(cls, night: Night) -> Self:
        workloads = frozenset((each.name, each.source) for each in night.workloads)
        return cls(night.suite, night.is_named, Path(night.file), night.repository, workloads)

    def nights_in(self, store: Store) -> Iterator[Night]:
        """Newest first."""
        return self.among(lambda: stored_nights(store, self.name), store.database.location.file)

    def among(self, read: Callable[[], Iterable[Night]], database: Path | None) -> Iterator[Night]:
        """Those that are surely its own, and before the first of them, those that probably are."""

        def has_moved(night: Night) -> bool:
            return self._has_moved(night, database)

        def has_moved_with_its_folder(night: Night) -> bool:
            return Path(night.file).parent.name == self.file.parent.name and has_moved(night)

        first, has_older = datetime.max.replace(tzinfo=UTC), False
        for night in filter(self._is_namesake, read()):
            if self._owns(night):
                first, has_older = night.started, False
                yield night
            else:
                has_older = True
        for belongs in (has_moved_with_its_folder, has_moved) if has_older else ():
            older = (each for each in filter(self._is_namesake, read()) if each.started < first)
            if last := next(found := filter(belongs, older), None):
                yield last
                yield from found
                return

    def _is_namesake(self, night: Night) -> bool:
        return night.suite == self.name

    def _owns(self, night: Night) -> bool:
        if self.is_named:
            return True
        if self.repository and (other := night.repository or _repository_now(night.file)):
            return other == self.repository
        return Path(night.file) == self.file

    def _has_moved(self, night: Night, database: Path | None) -> bool:
        """Whether its file is gone, or this one is a copy that took the database along."""
        if self.repository and night.repository:
            return False
        if self.workloads.isdisjoint((each.name, each.source) for each in night.workloads):
            return False
        if not os.path.exists(night.file):
            return True
        if database is None:
            return False
        twin = Path(night.file).parent / os.path.relpath(database, self.file.parent)
        return os.path.exists(twin) and not twin.samefile(database)


def by_suite(store: Store, nights: Sequence[Night]) -> Iterator[list[Night]]:
    """Parts nights of any suites into those of each. All have the newest first."""
    rest, database = list(nights), store.database.location.file
    while rest:
        own = list(SuiteIdentity.of(rest[0]).among(rest.copy, database))
        yield own
        taken = set(map(id, own))
        rest = [each for each in rest[1:] if id(each) not in taken]


def repository_of(file: Path) -> str:
    """Such as "example.org/team/project:tuning/suite.toml", or empty if git knows of no remote."""

    try:
        folder = git(file.parent, "rev-parse", "--show-prefix")
        url = git(file.parent, "config", "remote.origin.url")
    except GitError:
        return ""
    # Without the protocol and the login, which holds a new secret for each job of some CI systems.
    remote = _REMOTE.fullmatch(url)
    return f"{remote[1].replace(':', '/')}:{folder}{file.name}" if remote else ""


@cache
def _repository_now(file: str) -> str:
    """For a night that has none on record."""
    return repository_of(Path(file)) if os.path.exists(file) else ""
