"""What a night found. It is stored, read by later nights and the report, and is `summary.json`."""

import json
from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, PlainSerializer, PlainValidator

from fusetune.compiler.errors import FormatError
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target
from fusetune.cost_models.evaluate import Scores
from fusetune.db.store import Store

FORMAT_VERSION = 1
_MOST_RECALLED = 400

_Schedule = Annotated[
    Schedule,
    PlainValidator(lambda s: s if isinstance(s, Schedule) else Schedule.from_json(json.dumps(s))),
    PlainSerializer(Schedule.to_dict),
]


class Baseline(BaseModel):
    """The kernel that a workload is held to."""

    program: str
    schedule: _Schedule
    codegen_version: int
    inputs: str  # their types and sizes
    shares: list[float]  # its latest times over the yardstick's


class Result(BaseModel):
    """Of one workload on one kind of CPU."""

    name: str
    source: str
    target: Target
    status: Literal["ok", "regression", "failed", "skipped"] = "skipped"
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


def stored_nights(store: Store, suite: str | None = None) -> list[Night]:
    """The latest, newest first."""
    nights = []
    for text in store.nights(suite, _MOST_RECALLED):
        try:
            if (fields := json.loads(text))["version"] > FORMAT_VERSION:
                raise FormatError(f"{store} holds a night of a newer fusetune: upgrade fusetune")
            nights.append(Night.model_validate(fields))
        except (ValueError, LookupError, TypeError):
            raise FormatError(f"{store} holds a night that cannot be read") from None
    return nights
