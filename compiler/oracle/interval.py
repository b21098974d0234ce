"""For each element of an array, every value that a right kernel may hold there."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from fusetune.compiler.ir.dtypes import Array


class Interval(NamedTuple):
    """The ends have the value's own dtype. Both are NaN where the value is sure to be.

    Rounding is monotonic, so an instruction that is correctly rounded needs no allowance: it maps
    ends to ends, and one value to one value.
    """

    low: Array
    high: Array
    nan: Array | None = None  # where the value may be NaN instead
    is_product: bool = False  # so a sum may take it in unrounded
    overflowed: bool = False  # so some infinity may then be finite

    @staticmethod
    def exactly(array: Array) -> Interval:
        return Interval(array, array)

    @staticmethod
    def around(samples: Iterable[Array]) -> Interval:
        """The least interval that holds each of `samples`."""
        arrays = list(samples)
        low, high = np.asarray(reduce(np.fmin, arrays)), np.asarray(reduce(np.fmax, arrays))
        hull = Interval(low, high)
        return hull.or_nan(np.isnan(reduce(np.maximum, arrays))) if hull.is_float else hull

    @property
    def is_float(self) -> bool:
        return self.low.dtype.kind == "f"

    @property
    def is_exact(self) -> bool:
        return self.low is self.high and self.nan is None

    @property
    def ends(self) -> list[Array]:
        return [self.low] if self.low is self.high else [self.low, self.high]

    @property
    def may_be_nan(self) -> Array:
        return np.zeros(self.low.shape, bool) if self.nan is None else self.nan

    @property
    def uncertain(self) -> Array:
        return np.asarray((self.low < self.high) | (self.may_be_nan & ~np.isnan(self.low)))

    @property
    def magnitude(self) -> Array:
        return np.asarray(reduce(np.maximum, map(np.abs, self.ends)))

    def contains(self, array: Array) -> Array:
        low, high = self.low, self.high
        inside = np.asarray(array == low if low is high else (array >= low) & (array <= high))
        if self.is_float and not inside.all():
            inside |= np.isnan(array) & (np.isnan(low) | self.may_be_nan)
        return inside

    def or_nan(self, where: Array) -> Interval:
        if not where.any():
            return self
        return self._replace(nan=np.asarray(where | self.may_be_nan))

    def replaced(self, where: Array, other: Interval) -> Interval:
        if not where.any():
            return self
        low, high = np.where(where, other.low, self.low), np.where(where, other.high, self.high)
        return Interval(low, high).or_nan(np.where(where, other.may_be_nan, self.may_be_nan))

    def or_anything(self, where: Array) -> Interval:
        dtype = self.low.dtype
        if self.is_float:
            everything = Interval(np.array(-np.inf, dtype), np.array(np.inf, dtype), np.array(True))
        else:
            least, most = (
                (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            )
            everything = Interval(np.array(least, dtype), np.array(most, dtype))
        return self.replaced(where, everything)

    def padded(self, margin: Array) -> Interval:
        return Interval(np.asarray(self.low - margin), np.asarray(self.high + margin), self.nan)

    def widened(self, ulps: int) -> Interval:
        """At least this many ULP wider on each side. An infinite end stays where it is."""
        info = np.finfo(self.low.dtype)
        margins = [
            np.minimum(np.abs(end), info.max) * (ulps * info.eps) + ulps * info.smallest_subnormal
            for end in self.ends
        ]
        low, high = np.asarray(self.low - margins[0]), np.asarray(self.high + margins[-1])
        return Interval(low, high, self.nan)

    def unrounded(self) -> Interval:
        """What a sum may see of this value, if an FMA takes it in."""
        if not self.is_product:
            return self
        low, high, nan, _, _ = self.widened(1)
        if self.overflowed:
            most = np.finfo(low.dtype).max
            low, high = np.asarray(np.minimum(low, most)), np.asarray(np.maximum(high, -most))
        return Interval(low, high, nan)

    def or_other_zero(self, sources: Iterable[Interval]) -> Interval:
        """For a maximum or minimum of `sources`: NumPy leaves open which of two zeros wins."""
        if not self.is_float or not (zero := (self.low == 0) & (self.high == 0)).any():
            return self
        if not any((np.signbit(each.low) & (each.low == 0)).any() for each in sources):
            return self
        plus = np.zeros((), self.low.dtype)
        return self.replaced(zero, Interval(np.asarray(-plus), plus, self.nan))
