"""The learned model: trees that correct the analytical one. It is stored as plain data."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fusetune.compiler.errors import FormatError, FusetuneError
from fusetune.compiler.files import write_text
from fusetune.compiler.target import Target
from fusetune.cost_models.analytical import AnalyticalModel
from fusetune.cost_models.callback import FusionCallback
from fusetune.cost_models.evaluate import Evaluation, Scores
from fusetune.cost_models.features import FEATURE_VERSION, FEATURES
from fusetune.cost_models.forest import Floats, Forest
from fusetune.cost_models.protocol import Features

FORMAT = "fusetune cost model"
FORMAT_VERSION = 1
# The analytical model's prediction, which the trees read like a feature.
BASELINE = "analytical_seconds"
DEFAULT_MODEL = Path(__file__).with_name("default_model.json")

_FAR = 3  # times beyond the range of the data
_MINOR = 0.1  # of the longest kernel's time: a doubt about such a kernel is not worth the fallback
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
    hashes: tuple[str, ...]  # the start of each program's

    def includes(self, program_hash: str) -> bool:
        return program_hash.startswith(self.hashes)


@dataclass(frozen=True)
class LearnedModel:
    baseline: AnalyticalModel
    features: Mapping[str, tuple[float, float]]  # the forest's columns, and their ranges
    forest: Forest  # gives log(measured seconds / the baseline's seconds)
    callback: FusionCallback
    data: TrainingData
    evaluation: Evaluation

    def predict(self, kernels: Sequence[Features]) -> list[float]:
        baseline = np.array(self.baseline.predict(kernels), np.float64)
        errors = self.forest.predict(table_of(kernels, baseline, self.features))
        return list((baseline * np.exp(errors)).tolist())

    def doubt(self, kernels: Sequence[Features], target: Target) -> str | None:
        learned = self.data.target
        if (learned.cpu, learned.vector_bytes) != (target.cpu, target.vector_bytes):
            return f"it was learned on another kind of CPU, {learned}"
        baseline = np.array(self.baseline.predict(kernels), np.float64)
        rows = table_of(kernels, baseline, self.features)[baseline >= _MINOR * baseline.max()]
        for (name, (low, high)), values in zip(self.features.items(), rows.T, strict=True):
            if values.min() < low / _FAR or values.max() > high * _FAR:
                return f"the feature {name} is far from all its data"
        return None

    def to_json(self) -> str:
        fields = {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "data": asdict(self.data),
            "evaluation": asdict(self.evaluation),
            "feature_version": FEATURE_VERSION,
            "baseline": asdict(self.baseline),
            "callback": self.callback.tree,
            "features": [[name, *limits] for name, limits in self.features.items()],
            "forest": self.forest.data,
        }
        return json.dumps(fields, separators=(",", ":"), allow_nan=False) + "\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        file = Path(os.path.realpath(path))
        try:
            if file.exists() and not _may_be_a_model(file):
                raise ModelFileError(f"{path} exists and is not a model: choose another name")
            file.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ModelFileError(f"cannot write the model {path}: {error.strerror}") from None
        write_text(path, self.to_json())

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
            if fields["version"] > FORMAT_VERSION:
                raise FormatError(f"the model {path} comes from a newer fusetune: upgrade fusetune")
            model = _read(fields)
            if unknown := sorted(set(model.features) - {*FEATURES, BASELINE}):
                raise FormatError(
                    f"the model {path} reads features that this fusetune lacks "
                    f"({', '.join(unknown)}): upgrade fusetune"
                )
            model.predict([dict.fromkeys(FEATURES, 1.0)])
        except _DAMAGE as error:
            cause = f"{type(error).__name__}: {error}"
            raise FormatError(f"the model {path} is damaged ({cause})") from None
        return model


def table_of(kernels: Sequence[Features], baseline: Floats, names: Collection[str]) -> Floats:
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
    features = {name: (float(low), float(high)) for name, low, high in fields["features"]}
    if not (forest := Forest(**fields["forest"])).reads_only(len(features)):
        raise ValueError("a split reads an unknown feature")
    target = Target.from_json(json.dumps(data["target"]))
    scores = {
        name: Scores(**{key: float(score) for key, score in each.items()})
        for name, each in evaluation["scores"].items()
    }
    return LearnedModel(
        AnalyticalModel(**fields["baseline"]),
        features,
        forest,
        FusionCallback.from_data(fields["callback"]),
        TrainingData(**{**data, "target": target, "hashes": tuple(map(str, data["hashes"]))}),
        Evaluation(**{**evaluation, "scores": scores}),
    )
