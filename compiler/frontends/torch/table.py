"""The table of rules, and what a rule is told of the call that it stands for."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from fusetune.compiler.frontends.torch.builder import TensorBuilder
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.dtypes import DType


class UnsupportedError(Exception):
    """Says why an op has to run in PyTorch."""


class Call(NamedTuple):
    """PyTorch has worked out the shape and the dtype of each result."""

    builder: TensorBuilder
    shapes: Sequence[Shape]
    dtype: DType  # of the first result

    @property
    def shape(self) -> Shape:
        return self.shapes[0]


# Called with a Call and then the op's arguments: a Value for a tensor, an Index for a size.
# What it gives is cast to the dtypes that PyTorch expects.
Rule: TypeAlias = Callable[..., Value | Sequence[Value]]
R = TypeVar("R", bound=Rule)

RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[R], R]:
    """A name is that of an op, such as `sum`, or of one overload, such as `max.dim`."""

    def register(function: R) -> R:
        for name in names.split():
            RULES[name if "::" in name else f"aten::{name}"] = function
        return function

    return register


def rule_for(op: Any) -> Rule | None:
    if (schema := getattr(op, "_schema", None)) is None or schema.is_mutable:
        return None
    return RULES.get(f"{schema.name}.{schema.overload_name or 'default'}") or RULES.get(schema.name)


def widened(dtype: DType) -> DType:
    """float16 is only for storage."""
    return DType.F32 if dtype == DType.F16 else dtype


def axis_of(x: Value, dim: int) -> int:
    return dim % max(len(x.shape), 1)


def axes_of(x: Value, dims: int | Sequence[int] | None) -> list[int]:
    """None, or an empty list, stands for all."""
    listed = [dims] if isinstance(dims, int) else dims or range(len(x.shape))
    return sorted(axis_of(x, dim) for dim in listed) if x.shape else []
