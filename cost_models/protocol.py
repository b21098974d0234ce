"""What a cost model has to offer."""

from collections.abc import Mapping, Sequence
from typing import Protocol, TypeAlias, runtime_checkable

from fusetune.compiler.target import Target

# One kernel under one schedule on one target, as named numbers. `features.FEATURES` describes them.
Features: TypeAlias = Mapping[str, float]


@runtime_checkable
class CostModel(Protocol):
    def predict(self, kernels: Sequence[Features]) -> Sequence[float]:
        """The seconds that each kernel takes. A program's time is the sum over its kernels."""
        ...


def doubt_of(model: CostModel, kernels: Sequence[Features], target: Target) -> str | None:
    """Why the model is unsure of these kernels. A model may have a method `doubt` to say so."""
    reason = model.doubt(kernels, target) if hasattr(model, "doubt") else None
    return str(reason) if reason else None
