"""What a cost model has to offer."""

from collections.abc import Mapping, Sequence
from typing import Protocol, TypeAlias, runtime_checkable

# One kernel under one schedule on one target, as named numbers. `features.FEATURES` describes them.
Features: TypeAlias = Mapping[str, float]


@runtime_checkable
class CostModel(Protocol):
    def predict(self, kernels: Sequence[Features]) -> Sequence[float]:
        """The seconds that each kernel takes. A program's time is the sum over its kernels."""
        ...
