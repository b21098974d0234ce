"""What stands for a complex array, and the ops that compute on its parts."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fusetune.compiler.frontends.numpy import operands as plain
from fusetune.compiler.frontends.numpy import tables
from fusetune.compiler.frontends.numpy.complex.arithmetic import Pair
from fusetune.compiler.frontends.numpy.memory import Storage, element_strides
from fusetune.compiler.frontends.numpy.recording import builder, refuse
from fusetune.compiler.frontends.numpy.sizes import broadcast_shapes
from fusetune.compiler.frontends.numpy.tracer import (
    Composite,
    TracedArray,
    Tracer,
    call,
    captured,
    fresh,
    leaves,
)
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.forms import COMPLEX, complex_type, part_type
from fusetune.compiler.ir.scalar import BodyBuilder, Scalar, select
from fusetune.compiler.ir.structured import Operand, identity_map, loop

DTYPES = np.dtype(np.complex64), np.dtype(np.complex128)
_CLASSES = complex, np.complex64, np.complex128
_NAMES = "complex", "complex64", "complex128", "c8", "c16"  # not "F", which is also an order


class Complex(Composite):
    """Its parts are the real and the imaginary one. Their layout counts whole complex elements."""

    noun, form = "complex values", COMPLEX

    def __init__(self, parts: Iterable[Tracer]) -> None:
        super().__init__(parts)
        real, imag = self.parts
        if real.dtype != imag.dtype or real.dtype not in (np.float32, np.float64):
            refuse(f"complex values made of {real.dtype}", "Convert them with .astype first")

    @classmethod
    def claims(cls, argument: Any) -> bool:
        """Complex values, and the ways to name their dtypes."""
        if type(argument) is str:
            return argument in _NAMES
        if issubclass(type(argument), np.dtype):
            return argument in DTYPES
        return is_complex(argument) or any(argument is each for each in _CLASSES)

    @classmethod
    def of_array(cls, array: Array, is_captured: bool) -> Complex:
        def part(view: Array) -> Tracer:
            # A Storage tells by this base whether some view of it is still held.
            storage = Storage(as_strided(view), is_captured=is_captured)
            storage.strides = element_strides(array)
            return Tracer(storage)

        return cls(map(part, (array.real, array.imag)))

    @property
    def dtype(self) -> np.dtype[Any]:
        return complex_type(self.parts[0].dtype)

    @property
    def known(self) -> Array | None:
        """The memory that both parts lie in, so that NumPy can write to it."""
        real, imag = (part.known for part in self.parts)
        if real is None or imag is None:
            return None
        is_beside = imag.ctypes.data - real.ctypes.data == real.itemsize
        if real.size and not (is_beside and real.strides == imag.strides):
            return None
        described = {key: real.__array_interface__[key] for key in ("data", "shape", "version")}
        described |= {"typestr": self.dtype.str, "strides": real.strides}
        return np.asarray(SimpleNamespace(__array_interface__=described, parts=(real, imag)))

    @property
    def held(self) -> Value:
        """It chooses by an index value, since pieces would be stored in a loop each."""
        shape, rank = (*self.dims, 2), self.ndim

        def choose(body: BodyBuilder, real: Scalar, imag: Scalar) -> Scalar:
            return select(body.index(loop(rank)).equals(0), real, imag)

        inputs = [Operand(part.value, identity_map(rank)) for part in self.parts]
        return builder().generic(shape, inputs, [(identity_map(rank + 1), None)], choose)[0]

    def __setattr__(self, name: str, value: Any) -> None:  # type: ignore[override]
        if name not in ("real", "imag") or not isinstance(self, np.ndarray):
            super().__setattr__(name, value)
        call(operator.setitem, (getattr(self, name), ..., value))


computes = partial(tables.computes, table=Complex.rules)
arranges = partial(tables.arranges, table=Complex.rules)


def is_complex(item: Any) -> bool:
    """Of an array or a number, whether traced or not."""
    kind = type(item)
    return kind is Complex or kind in _CLASSES or (kind is np.ndarray and item.dtype in DTYPES)


def operand(item: Any) -> Any:
    """A Python number as it is, and anything else as a traced array."""
    if type(item) in (Complex, complex):
        return item
    if is_complex(item):
        return captured(np.asarray(item))
    if type(item) in (tuple, list) and any(map(is_complex, leaves(item))):
        return call(np.array, (item,))
    return plain.operand(item)


def result_type(*items: Any) -> np.dtype[Any]:
    kinds = (plain.weak_type(each) or each.dtype.type for each in map(operand, items))
    return np.result_type(*(kind(0) for kind in kinds))


def parts_of(item: Any) -> Sequence[Any]:
    """The imaginary part of what is real is a Python zero."""
    item = operand(item)
    if type(item) is complex:
        return item.real, item.imag
    return item.parts if type(item) is Complex else (item, 0.0)


def pointwise(build: Callable[..., Any], operands: Sequence[Any], dtypes: Sequence[Any]) -> Any:
    """One op, in whose body an operand is a Pair if its dtype is complex. So may the result be."""
    return fold(None, build, operands, dtypes)


def fold(
    combiner: str | None,
    build: Callable[..., Any],
    operands: Sequence[Any],
    dtypes: Sequence[Any],
    axes: Sequence[int] = (),
    kept: Shape | None = None,
) -> Any:
    """Like `pointwise`, and combines each part over `axes`. `kept` is the map of the result."""
    dtypes = list(map(np.dtype, dtypes))
    items: list[Any] = []
    types: list[np.dtype[Any]] = []
    for item, dtype in zip(operands, dtypes, strict=True):
        items += parts_of(item) if dtype in DTYPES else [item]
        types += [part_type(dtype)] * 2 if dtype in DTYPES else [dtype]
    read = plain.OperandReader(items, types)
    shape = broadcast_shapes(value.shape for value in read.values)
    loops = identity_map(len(shape))

    def body(*inputs: Any) -> Sequence[Scalar]:
        parts = iter(read(*inputs))
        built = build(
            *(Pair(next(parts), next(parts)) if d in DTYPES else next(parts) for d in dtypes)
        )
        return built if isinstance(built, Pair) else [built]

    trial = BodyBuilder()  # only the body tells how many results there are
    count = len(body(trial, *(trial.input(n, value.dtype) for n, value in enumerate(read.values))))
    inputs = [Operand(builder().broadcast(value, shape), loops) for value in read.values]
    outputs = [(loops if kept is None else kept, combiner)] * count
    return assembled(map(fresh, builder().generic(shape, inputs, outputs, body, axes)))


def assembled(parts: Iterable[Tracer]) -> TracedArray:
    first, *others = parts
    return Complex([first, *others]) if others else first
