"""The keys of a suite file, and the words for their faults."""

import difflib
import os
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails

from fusetune.autotune.shipping.lockfile import USUAL_NAME
from fusetune.autotune.sources.arguments import file_in, number_or_spec
from fusetune.autotune.sources.functions import SOURCE_FORMS, is_whole_file, split_source
from fusetune.autotune.words import counted, printable, seconds_in
from fusetune.compiler.backend.host import MOST_THREADS
from fusetune.compiler.errors import FusetuneError
from fusetune.compiler.frontends.specs import ArraySpec
from fusetune.db.errors import StoreError
from fusetune.db.location import locate

_LEAST_BUDGET, MOST_BUDGET = 5, 7 * 86400
MOST_WORKLOADS = 1000
USUAL_OUT = "nightly"


class ConfigurationError(FusetuneError):
    """A night cannot start."""


def budget_in(text: object) -> float:
    seconds = seconds_in(str(text))
    if not _LEAST_BUDGET <= seconds <= MOST_BUDGET:
        raise ValueError(f"{text!r} is not from 5s to 7d")
    return seconds


def one_line(text: str) -> str:
    if printable(text) != text:
        raise ValueError("must be one line of text")
    return text.strip()


def _source(text: str, info: ValidationInfo) -> str:
    place, function = split_source(text)
    if not (function or is_whole_file(place) or (text and is_folder(text, info.context or Path()))):
        raise ValueError(f"must be {SOURCE_FORMS}, or the folder of a recorded run")
    return text


def is_folder(source: str, folder: Path) -> bool:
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
    if not file_in(text := one_line(str(given))):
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


_Line = Annotated[str, AfterValidator(one_line)]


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
    out: _Line = Field(USUAL_OUT, min_length=1)
    lockfile: _Line = Field(USUAL_NAME, min_length=1)
    scheduler: _Line | None = None
    threshold: float = Field(0.1, ge=0.02, le=10, strict=False)
    train: bool = True
    random_programs: int = Field(300, ge=0, le=10**5, strict=False)
    workload: list[Entry] = Field(min_length=1, max_length=MOST_WORKLOADS)


def described(fault: ErrorDetails) -> str:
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


def faults_in(file: Path, faults: list[str]) -> ConfigurationError:
    return ConfigurationError(f"{file}: {' | '.join(faults)}")
