"""The rules that say how to trace NumPy's functions, methods, attributes and operators."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class TracingRule(NamedTuple):
    trace: Callable[..., Any]
    computes: bool


# Keyed by NumPy's own objects: np.sum, np.ndarray.sum, np.ndarray.T, np.ufunc.reduce, operator.add.
RULES: dict[Any, TracingRule] = {}


def computes(*functions: Any) -> Callable[[Function], Function]:
    """For a rule whose result is new and laid out like its operands, or a scalar. `out=` works."""
    return _entering(functions, computes=True)


def arranges(*functions: Any) -> Callable[[Function], Function]:
    """For a rule that decides itself which memory its results share, and how they are laid out."""
    return _entering(functions, computes=False)


def _entering(functions: tuple[Any, ...], computes: bool) -> Callable[[Function], Function]:
    def enter(trace: Function) -> Function:
        RULES.update(dict.fromkeys(functions, TracingRule(trace, computes)))
        return trace

    return enter
