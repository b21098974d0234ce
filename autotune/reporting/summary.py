"""What a night found. It is stored, read by later nights and the report, and is `summary.json`."""

import itertools
import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from fusetune.compiler.errors import FormatError
from fusetune.compiler.target import Target
from fusetune.cost_models.evaluate import Scores
from fusetune.db.store import Store
from fusetune.db.upkeep import NIGHTS_KEPT

FORMAT_VERSION = 1
_MOST_RESULTS = 25_000  # that are read, of all nights together


Verdict = Literal["ok", "regression", "failed", "skipped"]


class Baseline(BaseModel):
    """The kernel that a workload is held to."""

    program: str
    schedule: dict[str, Any]
    codegen_version: int
    inputs: str  # their types and sizes
    shares: list[float]  # its latest times over the yardstick's


class Result(BaseModel):
    """Of one workload on one kind of CPU."""

    name: str
    source: str
    target: Target
    status: Verdict = "skipped"
    message: str = ""
    program: str | None = None  # its hash
    seconds: float | None = None
    speedup: float | None = None  # over the compiler's defaults
    numpy_seconds: float | None = None
    slowdown: float | None = None  # its time over the baseline's
    gain: float = 1  # the speed-up that this night's tuning brought
    trials: int = 0
    seconds_per_trial: float | None = None
    gain_per_trial: float = 0  # of late, as a logarithm
    baseline: Baseline | None = None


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
    started: datetime
    seconds: float = 0
    budget: float
    codegen_version: int
    workloads: list[Result] = []
    model: ModelChange = ModelChange()

    def to_json(self, indent: int | None = None) -> str:
        return json.dumps(self.model_dump(), indent=indent, default=datetime.isoformat)


def stored_nights(store: Store, suite: str | None = None) -> Iterator[Night]:
    """The latest, newest first."""
    results = 0
    for text in itertools.islice(store.nights(suite), NIGHTS_KEPT):
        try:
            if (fields := json.loads(text))["version"] > FORMAT_VERSION:
                raise FormatError(f"{store} holds a night of a newer fusetune: upgrade fusetune")
            night = Night.model_validate(fields)
        except (ValueError, LookupError, TypeError):
            raise FormatError(f"{store} holds a night that cannot be read") from None
        yield night
        if (results := results + len(night.workloads)) > _MOST_RESULTS:
            return


def last_results(
    store: Store, suite: str, targets: set[Target]
) -> dict[tuple[str, Target], Result]:
    """From the last night on each target, which hands on the baseline of every workload."""
    found: dict[tuple[str, Target], Result] = {}
    for night in stored_nights(store, suite):
        found |= {
            (each.name, each.target): each for each in night.workloads if each.target in targets
        }
        if not (targets := targets - {each.target for each in night.workloads}):
            break
    return found
