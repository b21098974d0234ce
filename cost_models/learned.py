"""The learned model: trees that correct the analytical one. It is stored as plain data."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusetune.compiler.errors import FormatError, FusetuneError
from fusetune.compiler.target import Target
from fusetune.cost_models.analytical import AnalyticalModel
from fusetune.cost_models.evaluate import Evaluation, Scores
from fusetune.cost_models.features import FEATURE_VERSION, FEATURES
from fusetune.cost_models.forest import Forest
from fusetune.cost_models.protocol import Features

FORMAT = "fusetune cost model"
FORMAT_VERSION = 1
# The analytical model's prediction, which the trees may read like a feature.
BASELINE = "analytical_seconds"

_DAMAGE = ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError


class ModelFileError(FusetuneError):
    """A model file cannot be read or written."""


@dataclass(frozen=True)
class TrainingData:
    """What a model was fitted to."""

    target: Target
    codegen_version: int
    programs: int
    measurements: int
    kernel_timings: int


@dataclass(frozen=True)
class LearnedModel:
    features: tuple[str, ...]  # the forest's columns
    forest: Forest  # gives log(measured seconds / analytical seconds)
    data: TrainingData
    evaluation: Evaluation

    def predict(self, kernels: Sequence[Features]) -> list[float]:
        baseline = np.array(AnalyticalModel().predict(kernels), np.float64)
        rows = _table(kernels, baseline, self.features)
        return list((baseline * np.exp(self.forest.predict(rows))).tolist())

    def to_json(self) -> str:
        fields = {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "data": asdict(self.data),
            "evaluation": asdict(self.evaluation),
            "feature_version": FEATURE_VERSION,
            "features": self.features,
            "trees": self.forest.trees,
        }
        return json.dumps(fields, separators=(",", ":"), allow_nan=False) + "\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        """A reader sees the old file or the new one, never a part."""
        file = Path(os.path.realpath(path))
        draft = file.parent / f".{uuid.uuid4().hex}.tmp"
        try:
            if file.exists() and not _may_be_a_model(file):
                raise ModelFileError(f"{path} exists and is not a model: choose another name")
            file.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_text(self.to_json(), "utf-8")
                draft.replace(file)
            finally:
                draft.unlink(missing_ok=True)
        except OSError as error:
            raise ModelFileError(f"cannot write the model {path}: {error.strerror}") from None

    @staticmethod
    def load(path: str | os.PathLike[str]) -> LearnedModel:
        try:
            fields = json.loads(Path(path).read_bytes())
        except OSError as error:
            raise ModelFileError(f"cannot read the model {path}: {error.strerror}") from None
        except _DAMAGE:
            raise FormatError(
                f"{path} is damaged, or is not a cost model: it is not JSON"
            ) from None
        if not isinstance(fields, dict) or fields.get("format") != FORMAT:
            raise FormatError(f"{path} is not a cost model: `fusetune train` writes one")
        try:
            if fields["version"] > FORMAT_VERSION or fields["feature_version"] > FEATURE_VERSION:
                raise FormatError(f"the model {path} comes from a newer fusetune: upgrade fusetune")
            if fields["feature_version"] < FEATURE_VERSION:
                raise FormatError(
                    f"the model {path} reads features whose meaning has changed: train it again"
                )
            model = _read(fields)
            if unknown := sorted(set(model.features) - {*FEATURES, BASELINE}):
                raise FormatError(
                    f"the model {path} reads features that this fusetune lacks "
                    f"({', '.join(unknown)}): train it again"
                )
        except _DAMAGE as error:
            cause = f"{type(error).__name__}: {error}"
            raise FormatError(f"the model {path} is damaged ({cause})") from None
        return model


def _table(
    kernels: Sequence[Features], baseline: NDArray[np.float64], names: Sequence[str]
) -> NDArray[np.float64]:
    rows = [
        [seconds if name == BASELINE else kernel[name] for name in names]
        for kernel, seconds in zip(kernels, baseline.tolist(), strict=True)
    ]
    return np.array(rows, np.float64).reshape(len(kernels), len(names))


def _may_be_a_model(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(1) in (b"", b"{")


def _read(fields: Mapping[str, Any]) -> LearnedModel:
    data, evaluation = fields["data"], fields["evaluation"]
    scores = {
        name: Scores(**{key: float(score) for key, score in each.items()})
        for name, each in evaluation["scores"].items()
    }
    return LearnedModel(
        tuple(fields["features"]),
        Forest(fields["trees"], len(fields["features"])),
        TrainingData(**{**data, "target": Target.from_json(json.dumps(data["target"]))}),
        Evaluation(**{**evaluation, "scores": scores}),
    )
