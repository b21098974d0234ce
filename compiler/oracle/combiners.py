"""Combiners, on whole arrays."""

from collections.abc import Callable

import numpy as np

from fusetune.compiler.ir.dtypes import Array, DType
from fusetune.compiler.ir.structured import neutral_element

# How many terms BLAS may add one after another when there is no wider type to add them in.
_LONGEST_BLAS_RUN = 64


def fold(combiner: str, terms: Array) -> Array:
    """Reduce the last axis."""
    dtype = DType.of(terms.dtype)
    if dtype.is_float and combiner in ("add", "multiply"):
        wide = np.ascontiguousarray(terms, np.float64)  # NumPy adds contiguous rows pairwise
        return np.asarray(getattr(np, combiner).reduce(wide, -1), terms.dtype)
    start = np.array(neutral_element(combiner, dtype)).astype(terms.dtype)[()]
    return _combine(combiner, terms, lambda ufunc, x: ufunc.reduce(x, -1, x.dtype, initial=start))


def scan(combiner: str, terms: Array) -> Array:
    """The running value along the last axis, rounded at each step."""
    running = _combine(combiner, terms, lambda ufunc, x: ufunc.accumulate(x, -1, x.dtype))
    return running + terms.dtype.type(0) if combiner == "add" else running  # 0 + -0 is 0


def matmul(left: Array, right: Array) -> Array:
    """An accurate product of two stacks of matrices."""
    if left.dtype.kind == "f" and left.dtype != np.float64:
        return np.asarray(left.astype(np.float64) @ right.astype(np.float64), left.dtype)
    if left.dtype.kind != "f" or left.shape[-1] <= _LONGEST_BLAS_RUN:
        return np.asarray(left @ right)
    half = left.shape[-1] // 2
    total = matmul(left[..., :half], right[..., :half, :])
    total += matmul(left[..., half:], right[..., half:, :])
    return total


def _combine(combiner: str, terms: Array, run: Callable[[np.ufunc, Array], Array]) -> Array:
    plain = combiner.removesuffix("_signed_zero")
    result = np.asarray(run(getattr(np, plain), terms))
    if plain == combiner or terms.dtype.kind != "f":
        return result
    signs = run(getattr(np, plain), np.copysign(1, terms))
    return np.asarray(np.copysign(result, signs))
