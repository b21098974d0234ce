"""Traces a call that stays a library's: an FFT, a sort, a factorisation or a random draw.

What it gives is found by making it once on harmless numbers. A later call that gives anything of
another shape or dtype fails.
"""

import json
import sys
import warnings
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fusetune.compiler.frontends.numpy.borders import tracer_for
from fusetune.compiler.frontends.numpy.draws import direct_draw
from fusetune.compiler.frontends.numpy.memory import dtype_of
from fusetune.compiler.frontends.numpy.operands import array
from fusetune.compiler.frontends.numpy.orders import axis_order, dense_strides
from fusetune.compiler.frontends.numpy.recording import builder, refuse
from fusetune.compiler.frontends.numpy.sizes import Size, index_of
from fusetune.compiler.frontends.numpy.tracer import Kind, TracedArray, Tracer
from fusetune.compiler.ir import library
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.dtypes import Array, DType
from fusetune.compiler.ir.flow import Invoke
from fusetune.compiler.ir.forms import form_of
from fusetune.compiler.ir.index import Index

_KINDS = {Kind.ARRAY: "array", Kind.SCALAR: "scalar", Kind.PYTHON: "number"}
_Sample = tuple[DType, tuple[int, ...], int | None]  # of an operand, and its value if it is a size


def library_name(function: Any) -> str | None:
    name = getattr(function, "__name__", "") if callable(function) else ""
    homes = (home for home in library.FUNCTIONS if library.is_known(f"{home}.{name}"))
    found = (home for home in homes if getattr(sys.modules.get(home), name, None) is function)
    return next((f"{home}.{name}" for home in found), None)


def trace_library_call(
    function: str, args: Sequence[Any], kwargs: Mapping[str, Any], source: Tracer | None = None
) -> Any:
    """`source` is the handle of the generator that draws."""
    if any(name == "out" or name.startswith("overwrite") for name in kwargs) or (
        function.startswith("scipy") and any(each is True for each in args)
    ):
        refuse(f"a call of {function} that may write to its arguments", "")
    if source is not None and (drawn := direct_draw(function, source, args, kwargs)) is not None:
        return drawn
    inputs: list[Value] = [source.value] if source is not None else []
    sizes: dict[int, Index] = {}

    def written(item: Any) -> Any:
        if type(item) in (tuple, list):
            return {"tuple": list(map(written, item))}
        if type(item) is Size:
            sizes[len(inputs)] = index_of(item)
            inputs.append(array(item).value)
            return {"number": len(inputs) - 1}
        if isinstance(item, np.generic) and not isinstance(item, TracedArray):
            inputs.append(array(item).value)
            return {"scalar": len(inputs) - 1}
        if isinstance(item, TracedArray):
            inputs.append(builder().dense(item.held))
            return {_KINDS[item.kind]: len(inputs) - 1, **({"pairs": True} if item.form else {})}
        if isinstance(item, np.dtype | type):
            return {"dtype": np.dtype(item).str}
        if type(item) not in (bool, int, float, str, type(None)):
            refuse(f"a call of {function} with a {type(item).__name__}", "")
        return item

    arguments = [{"source": 0}] * (source is not None) + list(map(written, args))
    recipe = json.dumps([arguments, {name: written(each) for name, each in kwargs.items()}])
    estimate = builder().estimate
    samples = tuple(
        (each.dtype, tuple(map(estimate, each.shape)), estimate(sizes[n]) if n in sizes else None)
        for n, each in enumerate(inputs)
    )
    packing, examples = _examples(function, recipe, samples)
    lengths = [*(size for each in inputs for size in each.shape), *sizes.values()]
    open_sizes = {estimate(n): n for n in reversed(lengths) if not isinstance(n, int)}
    results, tracers = [], []
    for kind, dtype, shape, order in examples:
        form, dims = form_of(dtype), tuple(open_sizes.get(size, size) for size in shape)
        held = dtype_of(np.empty(0, dtype).real.dtype)
        results.append(builder().new_value(held, (*dims, 2) if form else dims))
        tracers.append(tracer_for(results[-1], form, dense_strides(dims, order), kind))
    builder().append(Invoke(function, recipe, tuple(inputs), tuple(results)))
    if packing is None:
        return tracers[0]
    return tuple(tracers) if packing is tuple else iter(tracers)  # a named tuple can be unpacked


@lru_cache(64)
def _examples(
    function: str, recipe: str, samples: tuple[_Sample, ...]
) -> tuple[type | None, list[tuple[Kind, np.dtype[Any], tuple[int, ...], tuple[int, ...]]]]:
    """The class of the tuple that it gives, if any, and what each result is like."""
    operands = [_harmless(*sample, number) for number, sample in enumerate(samples)]
    try:
        with warnings.catch_warnings(action="ignore"):
            result = library.call(function, recipe, operands)
    except Exception as error:
        refuse(f"this call of {function}: {error}", "")
    found = []
    for each in result if isinstance(result, tuple) else [result]:
        is_array, plain = type(each) is np.ndarray, np.asarray(each)
        kind = (
            Kind.ARRAY if is_array else Kind.SCALAR if isinstance(each, np.generic) else Kind.PYTHON
        )
        found.append((kind, plain.dtype, plain.shape, axis_order(plain.shape, plain.strides)))
    return type(result) if isinstance(result, tuple) else None, found


def _harmless(dtype: DType, shape: tuple[int, ...], size: int | None, number: int) -> Array:
    """Probabilities that add up to one, matrices that are positive definite, and rising bounds."""
    if not dtype.is_float:
        return np.full(shape, number + 1 if size is None else size, dtype.numpy)
    numbers = np.ones(shape)
    for square in (numbers, np.moveaxis(numbers, -1, 0) if shape else numbers):  # or its pairs
        if square.ndim > 1 and square.shape[-1] == square.shape[-2]:
            square += np.eye(square.shape[-1]) * square.shape[-1]
    return np.asarray(numbers / numbers.sum(), dtype.numpy)
