"""Between the tensors that a program takes and gives, and the arrays that a function sees."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fusetune.compiler.frontends.numpy.complex.values import Complex
from fusetune.compiler.frontends.numpy.memory import Storage, dtype_of
from fusetune.compiler.frontends.numpy.recording import builder
from fusetune.compiler.frontends.numpy.tracer import Kind, TracedArray, Tracer
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.forms import COMPLEX, as_pairs, form_of, part_type
from fusetune.compiler.ir.structured import identity_map

VIEWS = {COMPLEX: as_pairs}  # from an array of each form to what a program holds


def held_layout(
    dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...]
) -> tuple[DType, tuple[int, ...], tuple[int, ...]]:
    """Of the tensor that holds such an array. Strides are in elements."""
    if not form_of(dtype):
        return dtype_of(dtype), shape, strides
    return dtype_of(part_type(dtype)), (*shape, 2), (*(2 * step for step in strides), 1)


def tracer_for(
    held: Value, form: str, layout: Shape | None, kind: Kind = Kind.ARRAY, is_writeable: bool = True
) -> TracedArray:
    """What a function sees of a tensor of this form."""

    def part(value: Value) -> Tracer:
        return Tracer(Storage(value, layout), (), kind, is_writeable)

    if not form:
        return part(held)
    shape = held.shape[:-1]
    return Complex(
        part(builder().view(held, shape, (*identity_map(len(shape)), n))) for n in (0, 1)
    )


def forms_of(tracers: Iterable[TracedArray], start: int = 0) -> tuple[tuple[int, str], ...]:
    """As an Interface lists them."""
    return tuple((number, each.form) for number, each in enumerate(tracers, start) if each.form)
