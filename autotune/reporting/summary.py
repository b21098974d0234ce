"""What a night found. It is stored, read by later nights and the report, and is `summary.json`."""

import ast
import itertools
import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import PurePath
from typing import Any, Literal

from pydantic import BaseModel, model_validator

from fusetune.autotune.ratios import Ratio
from fusetune.autotune.words import factor
from fusetune.compiler.errors import FormatError
from fusetune.compiler.files import OutputKind
from fusetune.compiler.target import Target
from fusetune.cost_models.evaluate import Scores
from fusetune.db.store import Store
from fusetune.db.upkeep import NIGHTS_KEPT

FORMAT_VERSION = 2
SUMMARY_FILE = OutputKind(
    "a night's summary",
    rb'\{\s*"version": \d+,\s*"status": "\w+",\s*"message": .*"budget": [^,]+,\s*"codegen_version"',
)
_MOST_RESULTS = 25_000  # that a report shows, of all nights together

Status = Literal["ok", "regression", "failed", "skipped"]


class Alarm(BaseModel):
    """A regression that has been neither mended nor accepted."""

    program: str  # that was slower
    slowdown: float
    is_shared: bool = False  # with its reference, so that only the fixed loop shows it


class Baseline(BaseModel):
    """The kernel that a workload is held to."""

    program: str
    schedule: dict[str, Any]
    codegen_version: int
    inputs: str  # their types and sizes
    sizes: list[dict[str, int]] = [{}]  # of the program's symbols, in each example
    shares: list[float]  # its latest times over the yardstick's
    paces: list[float] = []  # its latest times over the fixed loop's
    loop_seconds: list[float] = []  # those of that loop
    alarm: Alarm | None = None


class Result(BaseModel):
    """Of one workload on one kind of CPU."""

    name: str
    source: str
    target: Target
    status: Status = "skipped"
    compared: bool = False  # with its baseline, on this night
    message: str = ""
    program: str | None = None  # its hash
    seconds: float | None = None
    speedup: float | None = None  # over the compiler's defaults
    numpy_seconds: float | None = None
    slowdown: float | None = None  # its time over the baseline's
    over_unfused: float | None = None
    gain: float = 1  # the speed-up that this night's tuning brought
    intervals: dict[str, tuple[float, float]] = {}  # of those ratios, by their names
    drift: float | None = None  # the fixed loop's time over its usual one
    origin: str = ""  # of its schedule, in a check
    trials: int = 0
    seconds_per_trial: float | None = None
    gain_per_trial: float = 0  # of late, as a logarithm
    baseline: Baseline | None = None

    @property
    def alarm(self) -> Alarm | None:
        return self.baseline.alarm if self.baseline else None

    def note(self, name: str, ratio: Ratio) -> None:
        setattr(self, name, ratio.value)
        self.intervals[name] = ratio.low, ratio.high

    def ratio(self, name: str) -> Ratio | None:
        return Ratio(getattr(self, name), *self.intervals[name]) if name in self.intervals else None

    def shown(self, name: str) -> str:
        value = getattr(self, name)
        return str(self.ratio(name) or factor(value)) if value else ""


class ModelChange(BaseModel):
    outcome: Literal["promoted", "rejected", "not trained"] = "not trained"
    message: str = ""
    held_out_programs: int = 0
    scores: dict[str, Scores] = {}  # of the `current` and the `new` model


class Night(BaseModel):
    version: int = FORMAT_VERSION
    status: Literal["ok", "regression", "failed", "interrupted", "error"] = "ok"
    message: str = ""  # of an error
    suite: str
    file: str
    is_named: bool = False  # by the file's key `name`
    repository: str = ""  # git's remote, and the file's path in the checkout
    commit: str = ""  # of the suite's checkout, with a + if files had changed
    fusetune_version: str = ""
    started: datetime
    seconds: float = 0
    budget: float
    codegen_version: int
    workloads: list[Result] = []
    model: ModelChange = ModelChange()

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, fields: Any) -> Any:
        return _from_version_1(fields) if fields.get("version") == 1 else fields

    def to_json(self, indent: int | None = None) -> str:
        return json.dumps(self.model_dump(), indent=indent, default=datetime.isoformat)


def _from_version_1(night: dict[str, Any]) -> dict[str, Any]:
    def migrated(result: dict[str, Any]) -> dict[str, Any]:
        status, slowdown = result["status"], result["slowdown"]
        if baseline := result["baseline"]:
            sizes = ast.literal_eval(baseline["inputs"][baseline["inputs"].rindex("[") :])
            alarm = {"program": result["program"], "slowdown": slowdown}
            baseline = baseline | {
                "sizes": sizes,
                "alarm": alarm if status == "regression" else None,
            }
        compared = status in ("ok", "regression") and slowdown is not None
        return result | {"compared": compared, "baseline": baseline}

    return night | {
        "version": 2,
        "is_named": night["suite"] != PurePath(night["file"]).stem,
        "workloads": list(map(migrated, night["workloads"])),
    }


def stored_nights(store: Store, suite: str | None = None) -> Iterator[Night]:
    """Newest first. Several suites can go by one name: see `identity.py`."""
    for text in store.nights(suite):
        try:
            if (fields := json.loads(text))["version"] > FORMAT_VERSION:
                raise FormatError(f"{store} holds a night of a newer fusetune: upgrade fusetune")
            night = Night.model_validate(fields)
        except (ValueError, LookupError, TypeError, SyntaxError, RecursionError):
            raise FormatError(f"{store} holds a night that cannot be read") from None
        yield night


def latest(nights: Iterable[Night]) -> Iterator[Night]:
    """As many as a report can show."""
    results = 0
    for night in itertools.islice(nights, NIGHTS_KEPT):
        yield night
        if (results := results + len(night.workloads)) > _MOST_RESULTS:
            return


def last_results(
    nights: Iterable[Night], wanted: set[tuple[str, Target]]
) -> dict[tuple[str, Target], Result]:
    """Of each workload on each target, however long ago. `nights` has the newest first."""
    found: dict[tuple[str, Target], Result] = {}
    wanted = set(wanted)
    for night in nights:
        for each in night.workloads:
            if (key := (each.name, each.target)) not in wanted:
                continue
            last = found.setdefault(key, each)
            # Under version 1, a night with no verdict handed on the baseline but not its alarm.
            if last.baseline and each.baseline and last.baseline.shares == each.baseline.shares:
                last.baseline.alarm = last.alarm or each.alarm
            if not last.baseline or each.status in ("ok", "regression"):
                wanted.remove(key)
        if not wanted:
            break
    return found
