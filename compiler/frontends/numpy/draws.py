"""A draw of one number, as the call of NumPy's C function that its method would make."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fusetune.compiler.frontends.numpy.operands import pointwise, weak_type
from fusetune.compiler.frontends.numpy.recording import builder
from fusetune.compiler.frontends.numpy.tracer import Kind, Tracer, fresh
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.flow import Invoke
from fusetune.compiler.ir.library import DIRECT
from fusetune.compiler.ir.scalar import Scalar, apply, checked

_REFUSED = "a distribution does not take these parameters"


def direct_draw(
    method: str, source: Tracer, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Tracer | None:
    """None for a draw that has to go through Python."""
    numbers = [*args, *kwargs.values()]
    if method not in _DRAWS or not all(map(_is_number, numbers)):
        return None
    try:
        inspect.signature(_DRAWS[method]).bind(source.value, *args, **kwargs)
    except TypeError:
        return None
    return _DRAWS[method](source.value, *args, **kwargs)


def _is_number(item: Any) -> bool:
    is_numpys = isinstance(item, np.integer | np.floating) and item.dtype != np.uint64
    return weak_type(item) in (int, float) or is_numpys


def _drawn(name: str, dtype: DType, *inputs: Value) -> Value:
    result = builder().new_value(dtype, ())
    return builder().append(Invoke(f"{DIRECT}.random_{name}", "", inputs, (result,)))[0]


def _computed(dtype: type, build: Callable[..., Scalar], *numbers: Any) -> Value:
    return pointwise(build, numbers, [dtype] * len(numbers)).value


def _float(name: str, source: Value, *parameters: Value) -> Tracer:
    return fresh(_drawn(name, DType.F64, source, *parameters), Kind.PYTHON)


def _scale(number: Any) -> Value:
    return _computed(float, lambda x: checked((x >= 0) & ~apply("signbit", x), x, _REFUSED), number)


def _normal(source: Value, loc: Any = 0.0, scale: Any = 1.0) -> Tracer:
    return _float("normal", source, _computed(float, lambda x: x, loc), _scale(scale))


def _uniform(source: Value, low: Any = 0.0, high: Any = 1.0) -> Tracer:
    def width(low: Scalar, high: Scalar) -> Scalar:
        return checked(apply("isfinite", high - low) & (high > low), high - low, _REFUSED)

    first = _computed(float, lambda x: x, low)
    return _float("uniform", source, first, _computed(float, width, low, high))


def _bounds(low: Any, high: Any) -> tuple[Value, Value] | None:
    """The least integer, and how much greater the greatest is."""

    def width(low: Scalar, high: Scalar) -> Scalar:
        return checked((high > low) & (high - 1 - low >= 0), high - 1 - low, _REFUSED)

    low, high = (0, low) if high is None else (low, high)
    if not all(isinstance(each, int | np.integer) for each in (low, high)):
        return None
    if any(type(each) is int and abs(each) >= 1 << 63 for each in (low, high)):
        return None
    return _computed(int, lambda x: x, low), _computed(int, width, low, high)


def _integers(source: Value, low: Any, high: Any = None) -> Tracer | None:
    if not (bounds := _bounds(low, high)):
        return None
    unmasked = _computed(int, lambda x: x, 0)
    return fresh(
        _drawn("bounded_uint64", DType.I64, source, *bounds, unmasked, unmasked), Kind.SCALAR
    )


def _randint(source: Value, low: Any, high: Any = None) -> Tracer | None:
    if not (bounds := _bounds(low, high)):
        return None
    above = _drawn("interval", DType.I64, source, bounds[1])
    return fresh(builder().elementwise((), [bounds[0], above], lambda _, a, b: a + b), Kind.PYTHON)


def _unit(source: Value) -> Tracer:
    return _float("standard_uniform", source)


_DRAWS: dict[str, Callable[..., Tracer | None]] = {
    **dict.fromkeys(("Generator.random", "RandomState.random", "RandomState.rand"), _unit),
    **dict.fromkeys(("Generator.uniform", "RandomState.uniform"), _uniform),
    "RandomState.random_sample": _unit,
    "RandomState.randint": _randint,
    "Generator.integers": _integers,
    "Generator.normal": _normal,
    "Generator.standard_normal": lambda source: _float("standard_normal", source),
    "Generator.exponential": lambda source, scale=1.0: _float("exponential", source, _scale(scale)),
}
