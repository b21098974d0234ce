"""A CPU fusion autotuner for NumPy functions and MLIR Linalg."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fusetune.autotune.compiling import compile
    from fusetune.autotune.history import history
    from fusetune.autotune.jit import jit
    from fusetune.autotune.jit.variants import PerformanceWarning
    from fusetune.autotune.tuner import tune
    from fusetune.compiler.errors import FusetuneError
    from fusetune.compiler.frontends.mlir import load_mlir
    from fusetune.compiler.frontends.numpy import trace
    from fusetune.compiler.frontends.specs import parse_spec as spec
    from fusetune.compiler.ir.structured import Program
    from fusetune.compiler.kernel import Kernel
    from fusetune.compiler.pipeline import fuse
    from fusetune.compiler.schedule import Knobs, Schedule
    from fusetune.compiler.transforms.control import operand_limit
    from fusetune.cost_models.plugins import learned_control
    from fusetune.cost_models.protocol import CostModel

__all__ = [
    "CostModel",
    "FusetuneError",
    "Kernel",
    "Knobs",
    "PerformanceWarning",
    "Program",
    "Schedule",
    "compile",
    "fuse",
    "history",
    "jit",
    "learned_control",
    "load_mlir",
    "operand_limit",
    "spec",
    "trace",
    "tune",
]

# Each name loads on first use, so that a program which never tunes never imports Optuna.
_HOMES = {
    "CostModel": "cost_models.protocol:CostModel",
    "FusetuneError": "compiler.errors:FusetuneError",
    "Kernel": "compiler.kernel:Kernel",
    "Knobs": "compiler.schedule:Knobs",
    "PerformanceWarning": "autotune.jit.variants:PerformanceWarning",
    "Program": "compiler.ir.structured:Program",
    "Schedule": "compiler.schedule:Schedule",
    "compile": "autotune.compiling:compile",
    "fuse": "compiler.pipeline:fuse",
    "history": "autotune.history:history",
    "jit": "autotune.jit:jit",
    "learned_control": "cost_models.plugins:learned_control",
    "load_mlir": "compiler.frontends.mlir:load_mlir",
    "operand_limit": "compiler.transforms.control:operand_limit",
    "spec": "compiler.frontends.specs:parse_spec",
    "trace": "compiler.frontends.numpy:trace",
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
