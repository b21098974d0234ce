"""`np.histogram`. Each number gets NumPy's own bin, or a spare one if it lies in none."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from fusetune.compiler.frontends.numpy.memory import dtype_of
from fusetune.compiler.frontends.numpy.operands import (
    array,
    cast,
    pointwise,
    result_type,
    weak_type,
)
from fusetune.compiler.frontends.numpy.recording import refuse
from fusetune.compiler.frontends.numpy.rules.indexing import iota
from fusetune.compiler.frontends.numpy.rules.limits import has_fallback
from fusetune.compiler.frontends.numpy.rules.scatters import summed
from fusetune.compiler.frontends.numpy.rules.searching import searcher
from fusetune.compiler.frontends.numpy.rules.updates import Updates
from fusetune.compiler.frontends.numpy.rules.views import fitted
from fusetune.compiler.frontends.numpy.sizes import equate, index_of, require
from fusetune.compiler.frontends.numpy.tables import arranges
from fusetune.compiler.frontends.numpy.tracer import Tracer, fresh
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.scalar import Scalar, apply, checked, select

_Binning: TypeAlias = tuple[Tracer, Callable[[Tracer], Tracer]]  # the edges, and what finds bins

_MOST_BINS = 1 << 23  # which a float32 counts exactly
_EXACT = 1 << 53
_HEAVIEST = 1 << 36  # NumPy adds 65,536 integer weights at a time, as floats
_CONVERT = "Convert it to float64"


@arranges(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Any]:
    x, values = array(a), array(1 if weights is None else weights)
    if x.dtype in (bool, np.float16) or not x.ndim or isinstance(bins, str):
        refuse("np.histogram of booleans, float16 or a scalar, or with a named rule", _CONVERT)
    if values.dtype not in (np.float32, np.float64, np.int64):
        refuse(f"np.histogram with weights of {values.dtype}", _CONVERT)
    if weights is not None:
        if values.ndim != x.ndim:
            raise ValueError("weights should have the same shape as a.")
        for have, want in zip(values.dims, x.dims, strict=True):
            equate(have, want, "weights should have the same shape as a.")
    are_equal = not np.ndim(bins)
    edges, find = _equal_bins(x, index_of(bins), range) if are_equal else _given_bins(x, bins)

    def weight(value: Scalar) -> Scalar:
        if not value.dtype.is_float:
            is_light = (value < _HEAVIEST) & (value > -_HEAVIEST)
            return (
                checked(is_light, value, "NumPy rounds so large a weight") if are_equal else value
            )
        # Between given edges NumPy takes differences of one running sum.
        message = "NumPy carries a weight that is not finite into other bins"
        return value if are_equal else checked(apply("isfinite", value), value, message)

    def prepare(numbers: Value, shares: Value) -> list[Value]:
        if weights is not None and has_fallback():
            shares = pointwise(weight, [fresh(shares)], [values.dtype]).value
        return [find(fresh(numbers)).value, shares]

    updates = Updates(x.dims, [0], [x.value, fitted(values, x.dims).value], prepare)
    totals = summed(edges.dims[0], float if values.dtype.kind == "f" else np.int64, updates)
    counts: Any = fresh(cast(totals[:-1], values.dtype).value)
    if density:
        counts = counts / cast(np.diff(edges), float) / counts.sum()
    return counts, bins if isinstance(bins, Tracer) and not are_equal else edges


def _given_bins(x: Tracer, bins: Any) -> _Binning:
    edges = array(bins) if isinstance(bins, Tracer) else fresh(array(bins).value)
    if edges.ndim != 1:
        raise ValueError("`bins` must be 1d, when an array")
    require(edges.dims[0] - 2, "np.histogram needs two edges")
    spare, common = edges.dims[0] - 1, np.promote_types(edges.dtype, x.dtype)
    search = searcher(edges, x.dtype, ix.product(x.dims), "right")
    # A NaN among the others would leave them unsorted.
    top = pointwise(lambda e: checked(e.equals(e), e, "a bin edge is NaN"), [edges[-1]], [common])

    def build(number: Scalar, place: Scalar, top: Scalar) -> Scalar:
        none = number.builder.index(spare)
        return select(number.equals(top), none - 1, select(place > 0, place - 1, none))

    return edges, lambda part: pointwise(build, [part, search(part), top], [common, int, common])


def _equal_bins(x: Tracer, count: Index, limits: Any) -> _Binning:
    require(count - 1, "`bins` must be positive, when an integer")
    require(_MOST_BINS - count, "np.histogram has too many bins")
    ends = (np.min(x), np.max(x)) if limits is None else tuple(limits)
    spaced, stored = _types(x, *ends)
    first, last = _widened(ends, spaced, x.dtype.kind != "f")
    width = pointwise(lambda low, high: high - low, [first, last], [spaced] * 2)
    step = pointwise(lambda width, count: width / count, [width, count], [spaced] * 2)

    def edge(number: Scalar, first: Scalar, step: Scalar) -> Scalar:
        """As `np.linspace` gives it. That costs less than a gather."""
        return (number * step + first).cast(dtype_of(stored))

    def each_edge(number: Scalar, count: Scalar, last: Scalar, *line: Scalar) -> Scalar:
        end = last.cast(dtype_of(stored))
        here, after = (select(n < count, edge(n, *line), end) for n in (number, number + 1))
        rises = ((here < after) | number.equals(count)) & apply("isfinite", here)
        return checked(rises, here, "the range of a histogram is not finite, or too narrow")

    def find(x: Scalar, count: Scalar, last: Scalar, width: Scalar, *line: Scalar) -> Scalar:
        low, high = line[0].cast(x.dtype), last.cast(x.dtype)
        is_inside = (x >= low) & (x <= high)
        guess = apply("trunc", (select(is_inside, x, low) - low).cast(width.dtype) / width * count)
        guess = checked(guess <= count, guess, "a number has no bin")
        guess = select(guess < count, guess, count - 1)
        is_past = (x >= edge(guess + 1, *line)) & (guess + 1 < count)
        number = select(x < edge(guess, *line), guess - 1, select(is_past, guess + 1, guess))
        return select(is_inside, number, count).cast(DType.I32)

    edges = pointwise(each_edge, [iota((count + 1,), 0), count, last, first, step], [spaced] * 5)
    scalars, types = [count, last, width, first, step], [stored, *[spaced] * 5]
    return edges, lambda part: pointwise(find, [part, *scalars], types)


def _types(x: Tracer, first: Any, last: Any) -> tuple[np.dtype[Any], np.dtype[Any]]:
    """The dtypes in which NumPy spaces the edges, and stores them."""
    kinds = {weak_type(each) or array(each).dtype.type for each in (first, last)}
    own, weak = {x.dtype.type}, {int, float}
    if x.dtype == np.float32:  # it is compared with each end in the dtype of just those two
        is_plain = any(kinds <= each for each in (weak, own, {np.float64}))
        is_plain |= kinds - weak == own and any(type(n) is int and not n for n in (first, last))
    else:
        is_plain = kinds <= own or kinds <= {*weak, np.float64, np.int64}
    if not is_plain or np.ndim(first) or np.ndim(last):
        refuse("np.histogram with a range of these types", "Give Python floats")
    return result_type(first, last, 1.0), result_type(first, last, x, 1.0)


def _widened(ends: tuple[Any, ...], dtype: np.dtype[Any], are_whole: bool) -> list[Tracer]:
    """Equal ends move apart."""
    are_whole |= any(result_type(each).kind != "f" for each in ends)

    def moved(end: Scalar, other: Scalar, shift: Scalar) -> Scalar:
        if are_whole and dtype == np.float64:
            end = checked(abs(end) < _EXACT, end, "the range of a histogram is too large")
        return select(end.equals(other), end + shift, end)

    return [pointwise(moved, [*ends[::n], -n / 2], [dtype] * 3) for n in (1, -1)]
