"""A CPU fusion autotuner for NumPy functions, MLIR and whole models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fusetune.autotune.compiling import compile
    from fusetune.autotune.jit import jit
    from fusetune.autotune.reporting.history import history
    from fusetune.autotune.tracing import trace
    from fusetune.autotune.tuner import tune
    from fusetune.compiler.errors import (
        ArgumentError,
        CheckError,
        FusetuneError,
        NotTunedError,
        PerformanceWarning,
        TraceError,
    )
    from fusetune.compiler.frontends.mlir import load_mlir, load_onnx
    from fusetune.compiler.frontends.specs import parse_spec as spec
    from fusetune.compiler.frontends.torch import load_exported
    from fusetune.compiler.fusion.control import operand_limit
    from fusetune.compiler.ir.program import Program
    from fusetune.compiler.pipeline import fuse
    from fusetune.compiler.runtime.kernel import Kernel
    from fusetune.compiler.runtime.standalone.loading import load
    from fusetune.compiler.schedule import Knobs, Schedule
    from fusetune.cost_models.plugins import learned_control
    from fusetune.cost_models.protocol import CostModel
    from fusetune.db.errors import StoreError

__all__ = [
    "ArgumentError",
    "CheckError",
    "CostModel",
    "FusetuneError",
    "Kernel",
    "Knobs",
    "NotTunedError",
    "PerformanceWarning",
    "Program",
    "Schedule",
    "StoreError",
    "TraceError",
    "compile",
    "fuse",
    "history",
    "jit",
    "learned_control",
    "load",
    "load_exported",
    "load_mlir",
    "load_onnx",
    "operand_limit",
    "spec",
    "trace",
    "tune",
]

# Each name loads on first use, so that a program which never tunes never imports Optuna.
_HOMES = {
    "ArgumentError": "compiler.errors:ArgumentError",
    "CheckError": "compiler.errors:CheckError",
    "CostModel": "cost_models.protocol:CostModel",
    "FusetuneError": "compiler.errors:FusetuneError",
    "Kernel": "compiler.runtime.kernel:Kernel",
    "Knobs": "compiler.schedule:Knobs",
    "NotTunedError": "compiler.errors:NotTunedError",
    "PerformanceWarning": "compiler.errors:PerformanceWarning",
    "Program": "compiler.ir.program:Program",
    "Schedule": "compiler.schedule:Schedule",
    "StoreError": "db.errors:StoreError",
    "TraceError": "compiler.errors:TraceError",
    "compile": "autotune.compiling:compile",
    "fuse": "compiler.pipeline:fuse",
    "history": "autotune.reporting.history:history",
    "jit": "autotune.jit:jit",
    "learned_control": "cost_models.plugins:learned_control",
    "load": "compiler.runtime.standalone.loading:load",
    "load_exported": "compiler.frontends.torch:load_exported",
    "load_mlir": "compiler.frontends.mlir:load_mlir",
    "load_onnx": "compiler.frontends.mlir:load_onnx",
    "operand_limit": "compiler.fusion.control:operand_limit",
    "spec": "compiler.frontends.specs:parse_spec",
    "trace": "autotune.tracing:trace",
    "tune": "autotune.tuner:tune",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fusetune' has no attribute {name!r}")
    module, attribute = _HOMES[name].split(":")
    globals()[name] = getattr(import_module(f"fusetune.{module}"), attribute)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
