"""Reads a suite file, and finds every fault in it before any work starts."""

import difflib
import glob
import os
import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails

from fusetune.autotune.reporting.identity import SuiteIdentity, repository_of
from fusetune.autotune.shipping.lockfile import USUAL_NAME
from fusetune.autotune.shipping.recording import PROGRAM_SUFFIX, read_recording
from fusetune.autotune.sources.arguments import file_in, number_or_spec
from fusetune.autotune.sources.functions import SOURCE_FORMS, is_whole_file, split_source
from fusetune.autotune.words import counted, listed, printable, seconds_in
from fusetune.compiler.backend.host import MOST_THREADS, default_threads
from fusetune.compiler.errors import FormatError, FusetuneError
from fusetune.compiler.files import full_path
from fusetune.compiler.frontends.specs import ArraySpec
from fusetune.db.errors import StoreError
from fusetune.db.location import Location, locate

_LEAST_BUDGET, _MOST_BUDGET = 5, 7 * 86400
_MOST_WORKLOADS, _MOST_BYTES = 1000, 1 << 20
_USUAL_OUT = "nightly"
# tomllib takes minutes over a key of very many parts.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){100}""")
_OUT_LINE = re.compile(r"""^[ \t]*["']?out["']?[ \t]*=.*""", re.MULTILINE)


class ConfigurationError(FusetuneError):
    """A night cannot start."""


def budget_in(text: object) -> float:
    seconds = seconds_in(str(text))
    if not _LEAST_BUDGET <= seconds <= _MOST_BUDGET:
        raise ValueError(f"{text!r} is not from 5s to 7d")
    return seconds


def _line(text: str) -> str:
    if printable(text) != text:
        raise ValueError("must be one line of text")
    return text.strip()


def _source(text: str, info: ValidationInfo) -> str:
    place, function = split_source(text)
    if not (
        function or is_whole_file(place) or (text and _is_folder(text, info.context or Path()))
    ):
        raise ValueError(f"must be {SOURCE_FORMS}, or the folder of a recorded run")
    return text


def _is_folder(source: str, folder: Path) -> bool:
    return os.path.isdir(folder / os.path.expanduser(source))


def _database(text: str) -> str:
    try:
        locate(text)
    except StoreError as error:
        raise ValueError(str(error)) from None
    return text


def _argument(given: object) -> str:
    if type(given) not in (str, int, float):
        raise ValueError('must be a spec such as "f32[64,197]", a number, or a file of arrays')
    if not file_in(text := _line(str(given))):
        number_or_spec(text)
    return text


def _range(given: object) -> tuple[float, float] | None:
    match given:
        case []:
            return None
        case [int() | float() as low, int() | float() as high] if -1e300 < low <= high < 1e300:
            return low, high
    raise ValueError("must be [least, greatest], such as [0.5, 1.5], or [] for any values")


def _as_list(given: object) -> object:
    return given if isinstance(given, list) else [given]


def _as_ranges(given: object) -> object:
    is_one = isinstance(given, list) and given and not isinstance(given[0], list)
    return [given] if is_one else given


_Line = Annotated[str, AfterValidator(_line)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Entry(_Table):
    source: Annotated[_Line, AfterValidator(_source)]
    args: Annotated[
        list[Annotated[str, BeforeValidator(_argument)]], BeforeValidator(_as_list)
    ] = []
    name: _Line = ""
    weight: float = Field(1, gt=0, strict=False)
    threads: int | None = Field(None, ge=1, le=MOST_THREADS, strict=False)
    contract: bool = False
    ranges: Annotated[
        list[Annotated[Any, BeforeValidator(_range)]], BeforeValidator(_as_ranges)
    ] = []

    @model_validator(mode="after")
    def _ranges_fit(self) -> Self:
        if self.args and len(self.ranges) > 1 and not any(map(file_in, self.args)):
            arrays = sum(isinstance(number_or_spec(each), ArraySpec) for each in self.args)
            if arrays != len(self.ranges):
                raise ValueError(
                    f"ranges has {len(self.ranges)} entries for {counted(arrays, 'array')}"
                )
        return self


class Settings(_Table):
    budget: Annotated[float, BeforeValidator(budget_in)]
    db: Annotated[str, AfterValidator(_database)] | None = Field(None, repr=False)
    name: _Line = ""
    out: _Line = Field(_USUAL_OUT, min_length=1)
    lockfile: _Line = Field(USUAL_NAME, min_length=1)
    scheduler: _Line | None = None
    threshold: float = Field(0.1, ge=0.02, le=10, strict=False)
    train: bool = True
    random_programs: int = Field(300, ge=0, le=10**5, strict=False)
    workload: list[Entry] = Field(min_length=1, max_length=_MOST_WORKLOADS)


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
    budget = {"budget": f"{_MOST_BUDGET}s"}
    if os.path.isdir(source):
        return _suite(Path("suite.toml"), budget | {"workload": [{"source": str(source)}]}, db, out)
    return _suite(source, budget | _parsed(source, _text(source)), db, out)


def _suite(file: Path, keys: dict[str, Any], db: str | None, out: Path | None) -> Suite:
    path = _normal(file)
    try:
        settings = Settings.model_validate(keys, context=path.parent)
    except ValidationError as error:
        raise _faults(file, [_described(each) for each in error.errors()]) from None
    entries = _named(file, list(_expanded(settings.workload, path.parent)))
    try:
        location = locate(settings.db, path.parent) if settings.db and db is None else locate(db)
    except StoreError as error:
        raise ConfigurationError(str(error)) from None
    folder = _normal(out or path.parent / os.path.expanduser(settings.out))
    return Suite(path, settings.name or path.stem, settings, entries, location, folder)


def out_folder(file: Path, out: Path | None) -> Path:
    """Where the suite's nights write, as far as can be told however many faults it has."""
    name = _USUAL_OUT
    with suppress(ConfigurationError, ValueError):
        # A pipe could be read only once.
        if os.path.isfile(full_path(file)) and (line := _OUT_LINE.search(_text(file))):
            name = _line(str(_parsed(file, line[0].rstrip()).get("out", name)))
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


def _described(fault: ErrorDetails) -> str:
    """Without the value, which may hold a password."""
    *_, key = place = fault["loc"]
    own = Entry if len(place) > 1 else Settings
    cause = fault["msg"].removeprefix("Value error, ").replace("Input should", "must")
    if fault["type"] == "missing":
        cause = "is missing"
    elif place == ("workload",) and fault["type"] != "too_long":
        cause = "must be one or more tables, each under [[workload]]"
    elif fault["type"] == "extra_forbidden" and key in Settings.model_fields:
        cause = "belongs above the first [[workload]]"
    elif fault["type"] == "extra_forbidden":
        known = difflib.get_close_matches(str(key).lower(), own.model_fields, 1)
        cause = f"is no key of a suite; write {' or '.join(known or own.model_fields)}"
    path = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place)
    return f"{path[1:]}: {cause}"


def _faults(file: Path, faults: list[str]) -> ConfigurationError:
    return ConfigurationError(f"{file}: {' | '.join(faults)}")


def _expanded(entries: list[Entry], folder: Path) -> Iterator[tuple[int, Entry]]:
    """A glob that matches nothing stays as it is, and fails as any missing file does."""
    for number, entry in enumerate(entries, 1):
        if _is_folder(entry.source, folder):
            yield from ((number, each) for each in _recorded(entry, folder))
            continue
        place, function = split_source(entry.source)
        pattern = os.path.expanduser(place)
        is_glob = glob.has_magic(place) and not (folder / pattern).exists()
        files = sorted(glob.glob(pattern, root_dir=folder, recursive=True)) if is_glob else []
        for file in files:
            name = entry.name and f"{entry.name}/{os.path.splitext(file)[0]}"
            source = f"{file}:{function}" if function else file
            yield number, entry.model_copy(update={"source": source, "name": name})
        if not files:
            yield number, entry


def _recorded(entry: Entry, folder: Path) -> Iterator[Entry]:
    """They share the entry's weight by the time that they took."""
    try:
        if entry.args:
            raise FormatError(f"{entry.source} is a recorded run, which takes no args")
        found = read_recording(folder / os.path.expanduser(entry.source))
    except (FormatError, OSError) as error:
        raise ConfigurationError(str(error)) from None
    total, entries = sum(each.seconds for each in found) or 1, dict[str, Entry]()
    for file, threads, sizes, _, seconds in found:
        threads = entry.threads or min(max(threads, 1), default_threads())
        open_sizes = ",".join(f"{name}={size}" for name, size in sizes)
        words = file.removesuffix(PROGRAM_SUFFIX), open_sizes, f"on {threads}"
        name = f"{entry.name}/" * bool(entry.name) + " ".join(filter(None, words))
        weight = entry.weight * max(seconds / total, 1e-6) + getattr(entries.get(name), "weight", 0)
        source = os.path.join(entry.source, file) + f":{open_sizes}" * bool(sizes)
        own = {"source": source, "name": name, "weight": weight, "threads": threads}
        entries[name] = entry.model_copy(update=own)
    yield from entries.values()


def _named(file: Path, entries: list[tuple[int, Entry]]) -> tuple[Entry, ...]:
    """Without a name, the function's or the file's; if others have that too, a longer one.

    The order has no say, or a new workload could be held to another's baseline.
    """
    if len(entries) > _MOST_WORKLOADS:
        raise _faults(file, [f"workload: there are {len(entries)}, more than {_MOST_WORKLOADS}"])
    uses, named, faults = Counter(_short_name(each) for _, each in entries), dict[str, Entry](), []
    for number, entry in entries:
        if uses[name := _short_name(entry)] > 1 and not entry.name:
            threads = f" on {entry.threads}" * bool(entry.threads)
            name = f"{entry.source}({', '.join(entry.args)}){threads}"
            name += " contracted" * entry.contract
        if name in named:
            faults.append(f"workload[{number}].name: {name!r} is taken; give it another")
        named[name] = entry.model_copy(update={"name": name})
    if faults:
        raise _faults(file, faults)
    return tuple(named.values())


def _short_name(entry: Entry) -> str:
    place, function = split_source(entry.source)
    return entry.name or function or Path(place).stem
