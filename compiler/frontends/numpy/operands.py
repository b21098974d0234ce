"""From what users pass to NumPy to what ops read: arrays, and scalars that go inside a body."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fusetune.compiler.frontends.numpy.memory import Storage, dtype_of
from fusetune.compiler.frontends.numpy.recording import builder, current, refuse
from fusetune.compiler.frontends.numpy.sizes import Size, broadcast_shapes, index_of, require
from fusetune.compiler.frontends.numpy.tracer import (
    PYTHON_TYPES,
    Composite,
    Kind,
    TracedArray,
    Tracer,
    fresh,
    is_known,
)
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Expr
from fusetune.compiler.ir.scalar import BodyBuilder, Scalar, checked

Build: TypeAlias = Callable[..., Scalar]


def check_class(item: Any) -> None:
    """Refuse what gives NumPy's operations a meaning of its own."""
    if hasattr(type(item), "__array_ufunc__") and type(item) not in (np.ndarray, np.memmap):
        refuse(
            f"a {type(item).__name__}, which has its own rules for arithmetic",
            "Use plain arrays, such as its data and its mask",
        )


def array(item: Any) -> Tracer:
    """`np.asarray`."""
    if isinstance(item, Tracer):
        return item if item.kind is Kind.ARRAY else fresh(item.value)
    if isinstance(item, Composite):
        refuse(
            f"this use of {item.noun}", "Write it with the functions that the docs list for them"
        )
    if isinstance(item, Size | Expr):
        return pointwise(lambda size: size, [item], [np.int64])
    if not is_known(item):
        return array(np.stack([array(each) for each in item]))
    check_class(item)
    plain = np.asarray(item)
    dtype_of(plain.dtype)
    return Tracer(Storage(plain, is_captured=True))


def weak_type(item: Any) -> type | None:
    """The Python type of a Python number, whether traced or not."""
    if isinstance(item, TracedArray):
        return PYTHON_TYPES[item.dtype.kind] if item.kind is Kind.PYTHON else None
    if isinstance(item, Size | Expr):
        return int
    return type(item) if type(item) in (bool, int, float, complex) else None


def operand(item: Any) -> Any:
    """A Python number as it is, and anything else as an array."""
    return item if isinstance(item, Tracer) or weak_type(item) else array(item)


def result_type(*items: Any) -> np.dtype[Any]:
    return np.result_type(*((weak_type(each) or array(each).dtype.type)(0) for each in items))


def dims(item: Any) -> Shape:
    if isinstance(item, TracedArray):
        return item.dims
    return () if weak_type(item) else array(item).dims


class OperandReader:
    """Reads operands in a body, each in its dtype. `values` are the tensors that this takes."""

    def __init__(self, operands: Sequence[Any], dtypes: Sequence[Any]) -> None:
        self._dtypes = [dtype_of(dtype) for dtype in dtypes]
        self._sources = [
            _source(item, dtype.numpy) for item, dtype in zip(operands, self._dtypes, strict=True)
        ]
        self.values = [source for source in self._sources if isinstance(source, Value)]

    def __call__(self, body: BodyBuilder, *elements: Scalar) -> list[Scalar]:
        unread = iter(elements)

        def read(source: Any, dtype: Any) -> Scalar:
            if isinstance(source, Value):
                return next(unread).cast(dtype)
            if isinstance(source, Expr):
                return body.index(source).cast(dtype)
            return body.constant(source, dtype)

        return list(map(read, self._sources, self._dtypes))


def pointwise(build: Build, operands: Sequence[Any], dtypes: Sequence[Any]) -> Tracer:
    """One op, which broadcasts the operands, casts each to its dtype and applies `build`."""
    read = OperandReader(operands, dtypes)
    shape = broadcast_shapes(value.shape for value in read.values)
    return fresh(builder().elementwise(shape, read.values, lambda *inputs: build(*read(*inputs))))


def warning_if(condition: Callable[[], Any], result: Tracer) -> Tracer:
    """`result`, of which NumPy warns wherever the condition holds."""
    if not current().has_fallback or (warns := condition()) is False:
        return result
    if warns is True:
        refuse("a call that NumPy warns of", "")
    return pointwise(
        lambda warns, element: checked(~warns, element, "NumPy warns of a result"),
        [warns, result],
        [bool, result.dtype],
    )


def cast(item: Any, dtype: Any) -> Tracer:
    """`item` in this dtype. It may be `item` itself."""
    if not weak_type(item) and (item := array(item)).dtype == dtype:
        return array(item)
    return pointwise(lambda element: element, [item], [dtype])


def within_range(number: Tracer, dtype: Any) -> Tracer:
    """The same number. The call fails unless an integer of this dtype can hold its whole part."""
    if np.can_cast(number.dtype, dtype):
        return number
    limits = np.iinfo(dtype)

    def build(element: Scalar) -> Scalar:
        wide = element.cast(DType.F64)
        fits = (wide >= float(limits.min)) & (wide < float(limits.max + 1))
        return checked(fits, element, f"a number is out of bounds for {np.dtype(dtype)}")

    return fresh(pointwise(build, [number], [number.dtype]).value, Kind.SCALAR)


def _narrowed(number: Scalar, dtype: np.dtype[Any]) -> Scalar:
    limits = np.iinfo(dtype)
    fits = (number >= limits.min) & (number <= min(limits.max, np.iinfo(int).max))
    return checked(fits, number, f"a Python integer is out of bounds for {dtype}")


def _source(item: Any, dtype: np.dtype[Any]) -> Any:
    """A tensor, an expression of sizes, or a number of this dtype."""
    if isinstance(item, Size | Expr):
        item = index_of(item)
        if isinstance(item, Expr):
            if dtype.kind in "iu" and dtype != np.int64:
                for room in (min(np.iinfo(dtype).max, 1 << 62) - item, item - np.iinfo(dtype).min):
                    require(room, f"the size {item} is out of bounds for {dtype}")
            return item
    if (
        isinstance(item, Tracer)
        and weak_type(item) is int
        and dtype.kind in "iu"
        and dtype != np.int64
    ):
        return builder().elementwise((), [item.value], lambda _, n: _narrowed(n, dtype))
    if isinstance(item, Tracer) or not weak_type(item):
        item = operand(item)
        if item.ndim or item.known is None:
            return item.value
        item = item.known
    with np.errstate(all="ignore"):
        return np.asarray(item, dtype)[()]
