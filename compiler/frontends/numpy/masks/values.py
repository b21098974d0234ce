"""What stands for `x[mask]`, and for all that is computed from it row by row.

It is only a recipe. Whatever needs its elements has them computed for the whole of `x`, and then
leaves out those that the mask does not pick, or has them computed for just the others.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from fusetune.compiler.frontends.numpy.memory import Storage
from fusetune.compiler.frontends.numpy.orders import dense_order, dense_strides
from fusetune.compiler.frontends.numpy.recording import builder
from fusetune.compiler.frontends.numpy.rules.compaction import Mask
from fusetune.compiler.frontends.numpy.tracer import (
    Composite,
    TracedArray,
    Tracer,
    fresh,
    settled,
)
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.flow_builder import choose
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.scalar import BodyBuilder, Scalar
from fusetune.compiler.ir.structured import identity_map

# Takes a function and its arguments. It gives None for a call that it cannot fuse.
FusedRule: TypeAlias = Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]
FUSED: defaultdict[Any, list[FusedRule]] = defaultdict(list)

SAMPLE_ROWS = 2
_LENGTH = ix.variable("selected")  # which no program has
# Work is in vector additions. NumPy spends this on each element of a mask, however few hold.
SCANNING = 16
_FINDING = 100  # to find one row, and to fetch it
_LITTLE = 1 << 15
_BEYOND_CACHES = 1 << 22  # rows, of which NumPy fetches only those that it picks


@dataclass(frozen=True, eq=False)
class Term:
    """One step of a recipe. Each function takes the mask, and what the `inputs` gave."""

    everywhere: Callable[..., TracedArray]
    where_picked: Callable[..., TracedArray]
    inputs: tuple[Term, ...] = ()
    work: Index = 0  # for one row
    axis: int | None = None  # of the mask, if it gives the positions along that


class Selected(Composite):
    noun = "a selection by a mask"

    def __init__(self, mask: Mask, terms: Iterable[Term], sample: TracedArray) -> None:
        """The last term gives it. `sample` is like its first rows, and belongs to no program."""
        super().__init__(sample.parts)
        vars(self).update(mask=mask, terms=tuple(terms), sample=sample, views=set(), is_dense=False)

    mask: Mask
    terms: tuple[Term, ...]
    sample: TracedArray
    views: set[Storage]  # of other arrays that NumPy would give its memory
    is_dense: bool  # whether a guard holds the mask to more than its `rarity`

    @classmethod
    def of(cls, whole: TracedArray, mask: Mask) -> Selected:
        whole, row = as_it_is_now(whole), whole.dims[mask.rank :]

        def picked(mask: Mask) -> TracedArray:
            return whole.rebuilt(fresh(mask.picked(part.value)) for part in whole.parts)

        term = Term(lambda _: whole, picked, work=ix.product(row) * -(-whole.dtype.itemsize // 2))
        return cls(mask, [term], whole.rebuilt(_sample(n.value.dtype, row) for n in whole.parts))

    @classmethod
    def of_positions(cls, mask: Mask, axis: int) -> Selected:
        def everywhere(mask: Mask) -> Tracer:
            index = identity_map(mask.rank)[axis]
            return fresh(builder().elementwise(mask.value.shape, [], lambda b: b.index(index)))

        term = Term(everywhere, lambda mask: fresh(mask.positions()[axis]), axis=axis)
        return cls(mask, [term], _sample(DType.I64, ()))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.sample.dtype

    @property
    def dims(self) -> Shape:
        return (_LENGTH, *self.sample.dims[1:])

    @property
    def storages(self) -> set[Storage]:
        return self.sample.storages | self.views

    @property
    def held(self) -> Value:
        return self.compacted().held

    @property
    def rarity(self) -> int:
        """Compacting pays if the mask holds for one element in so many, or for fewer."""
        return 2 + 2 * _FINDING // max(builder().estimate(self._work), 1)

    def is_cheap(self, most: int) -> bool:
        """Whether a row takes no more work than that, or all of them take little."""
        if self.mask.is_given and builder().estimate(self.mask.value.size) > _BEYOND_CACHES:
            return self.is_dense
        rooms = most - self._work, _LITTLE - self._work * self.mask.value.size
        return self.is_dense or any(map(builder().holds, rooms))

    def become(self, other: Selected) -> None:
        vars(self).update(terms=other.terms, is_dense=False)

    def note_dense(self) -> None:
        vars(self).update(is_dense=True)

    def unmasked(self) -> TracedArray:
        """With all rows, along the axes of the mask."""
        return self._followed(self.mask, "everywhere")

    def compacted(self) -> TracedArray:
        """It takes no write, which the recipe would miss."""

        def stored() -> TracedArray:
            found, order = self._followed(self.mask, "where_picked"), dense_order(self)
            strides = None if order is None else dense_strides(found.dims, order)
            return found.rebuilt(Tracer(Storage(n.value, strides, True)) for n in found.parts)

        return builder().once((self.terms[-1], self.mask.key), stored)

    def used(
        self,
        everywhere: Callable[[TracedArray, Tracer], TracedArray],
        where_picked: Callable[[TracedArray, Mask], TracedArray],
        cheap: int,
    ) -> TracedArray:
        """What either function gives. Unless the work is `cheap`, the mask's count chooses.

        The first takes the values for all rows, and the mask in a shape that broadcasts to them.
        """

        def dense() -> TracedArray:
            values, (_, shape) = self.unmasked(), self.mask.key
            holds = Tracer(Storage(self.mask.value))
            sizes = (*shape, *[1] * (self.ndim - 1))
            return everywhere(values, holds.window(sizes, identity_map(len(shape))))

        if self.is_cheap(cheap):
            return dense()
        rare = self.mask._replace(rarity=self.rarity)
        results: list[TracedArray] = []

        def is_rare(body: BodyBuilder, count: Scalar) -> Scalar:
            return count <= body.index(rare.value.size // rare.rarity)

        def parts_of(result: TracedArray) -> list[Value]:
            results.append(result)
            return [part.value for part in result.parts]

        values = choose(
            builder(),
            builder().elementwise((), [rare.total()], is_rare),
            lambda: parts_of(where_picked(self._followed(rare, "where_picked"), rare)),
            lambda: parts_of(dense()),
        )
        return settled(results[-1].rebuilt(map(fresh, values)), results[-1:])

    @property
    def _work(self) -> Index:
        return ix.total(term.work for term in self.terms)

    def _followed(self, mask: Mask, way: str) -> TracedArray:
        found: dict[Term, TracedArray] = {}
        for term in self.terms:
            found[term] = getattr(term, way)(mask, *(found[each] for each in term.inputs))
        return found[self.terms[-1]]


def fuses(*functions: Any) -> Callable[[FusedRule], FusedRule]:
    def enter(rule: FusedRule) -> FusedRule:
        for function in functions:
            FUSED[function].append(rule)
        return rule

    return enter


def as_it_is_now(array: TracedArray) -> TracedArray:
    """Later writes do not reach it."""
    return array.rebuilt(Tracer(Storage(n.value, n.layout), kind=n.kind) for n in array.parts)


def replaced(
    args: Sequence[Any], kwargs: Mapping[str, Any], change: Callable[[Any], Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The arguments of a call, with `change` applied at any depth."""

    def changed(item: Any) -> Any:
        return type(item)(map(changed, item)) if type(item) in (tuple, list) else change(item)

    return list(map(changed, args)), {name: changed(each) for name, each in kwargs.items()}


def _sample(dtype: DType, row: Shape) -> Tracer:
    return fresh(builder().new_value(dtype, (SAMPLE_ROWS, *row)), is_row_major=True)
