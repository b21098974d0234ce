"""Reads a suite file, and finds every fault in it before any work starts."""

import difflib
import os
import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fusetune.autotune.nightly.entries import single_entries
from fusetune.autotune.nightly.settings import (
    MOST_BUDGET,
    USUAL_OUT,
    ConfigurationError,
    Entry,
    Settings,
    described,
    faults_in,
    one_line,
)
from fusetune.autotune.reporting.identity import SuiteIdentity, repository_of
from fusetune.autotune.words import listed
from fusetune.compiler.files import full_path
from fusetune.compiler.lazy import cached_property
from fusetune.db.errors import StoreError
from fusetune.db.location import Location, locate

_MOST_BYTES = 1 << 20
# tomllib takes minutes over a key of very many parts.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){100}""")
_OUT_LINE = re.compile(r"""^[ \t]*["']?out["']?[ \t]*=.*""", re.MULTILINE)


@dataclass(frozen=True)
class Suite:
    path: Path
    name: str
    settings: Settings
    entries: tuple[Entry, ...]  # each with one source, and a name of its own
    db: Location
    out: Path

    @property
    def lockfile(self) -> Path:
        return _normal(self.path.parent / os.path.expanduser(self.settings.lockfile))

    def accepted(self, accept: bool, names: Sequence[str] | None) -> set[str]:
        """The workloads that `--accept` and the names after it stand for."""
        known = [each.name for each in self.entries]
        if names and not accept:
            raise ConfigurationError(f"unexpected {names[0]!r}: workloads are named after --accept")
        for name in (each for each in names or () if each not in known):
            near = difflib.get_close_matches(name, known) or known
            raise ConfigurationError(f"{self.path} has no workload {name!r}; it has {listed(near)}")
        return set(names or known) if accept else set()

    @cached_property
    def identity(self) -> SuiteIdentity:
        workloads = frozenset((each.name, each.source) for each in self.entries)
        is_named = bool(self.settings.name)
        return SuiteIdentity(self.name, is_named, self.path, repository_of(self.path), workloads)


def load_suite(
    file: Path, db: str | None = None, out: Path | None = None, **overrides: str | None
) -> Suite:
    """The arguments outrank the file's keys. Their paths start from the current folder."""
    given = {key: value for key, value in overrides.items() if value is not None}
    return _suite(file, _parsed(file, _text(file)) | given, db, out)


def load_workloads(source: Path, db: str | None = None, out: Path | None = None) -> Suite:
    """For commands that need no budget: a suite, or the folder of a recorded run."""
    budget = {"budget": f"{MOST_BUDGET}s"}
    if os.path.isdir(source):
        return _suite(Path("suite.toml"), budget | {"workload": [{"source": str(source)}]}, db, out)
    return _suite(source, budget | _parsed(source, _text(source)), db, out)


def _suite(file: Path, keys: dict[str, Any], db: str | None, out: Path | None) -> Suite:
    path = _normal(file)
    try:
        settings = Settings.model_validate(keys, context=path.parent)
    except ValidationError as error:
        raise faults_in(file, [described(each) for each in error.errors()]) from None
    entries = single_entries(file, settings.workload, path.parent)
    try:
        location = locate(settings.db, path.parent) if settings.db and db is None else locate(db)
    except StoreError as error:
        raise ConfigurationError(str(error)) from None
    folder = _normal(out or path.parent / os.path.expanduser(settings.out))
    return Suite(path, settings.name or path.stem, settings, entries, location, folder)


def out_folder(file: Path, out: Path | None) -> Path:
    """Where the suite's nights write, as far as can be told however many faults it has."""
    name = USUAL_OUT
    with suppress(ConfigurationError, ValueError):
        # A pipe could be read only once.
        if os.path.isfile(full_path(file)) and (line := _OUT_LINE.search(_text(file))):
            name = one_line(str(_parsed(file, line[0].rstrip()).get("out", name)))
    return _normal(out or _normal(file).parent / os.path.expanduser(name))


def _normal(path: Path) -> Path:
    return Path(os.path.normpath(full_path(path)))


def _text(file: Path) -> str:
    try:
        with full_path(file).open("rb") as stream:
            data = stream.read(_MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise ConfigurationError(f"{file} is too large for a suite, at more than 1 MiB")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise ConfigurationError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigurationError(f"{file} is not UTF-8 text: save it as UTF-8") from None


def _parsed(file: Path, text: str) -> dict[str, Any]:
    try:
        with suppress(RecursionError):
            if not _DEEP_KEY.search(text):
                return tomllib.loads(text)
    except ValueError as error:
        raise ConfigurationError(f"{file} is not TOML: {error}") from None
    raise ConfigurationError(f"{file} is nested too deeply for a suite")
