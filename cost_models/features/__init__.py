"""Describes a kernel by named numbers, from its loops over tiles. Nothing is compiled."""

from fusetune.cost_models.features.describing import kernel_features, program_features
from fusetune.cost_models.features.names import COUNTS, FEATURE_VERSION, FEATURES

__all__ = ["COUNTS", "FEATURES", "FEATURE_VERSION", "kernel_features", "program_features"]
