"""What a variable may hold where paths meet, and the tensors that carry it there.

A form lists cases: `best` is the Python float that it began as, or a NumPy float. With several, a
tag says which one holds. Cases share their tensors where the types allow it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fusetune.compiler.frontends.numpy.complex.values import Complex
from fusetune.compiler.frontends.numpy.memory import Storage, dtype_of
from fusetune.compiler.frontends.numpy.operands import array
from fusetune.compiler.frontends.numpy.orders import axis_order, dense_order, dense_strides
from fusetune.compiler.frontends.numpy.recording import builder
from fusetune.compiler.frontends.numpy.tracer import Kind, TracedArray, Tracer
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.flow_builder import choose, known_number
from fusetune.compiler.ir.structured import loop

LOST: Any = object()  # a value that cannot leave its loop or arm

Slot: TypeAlias = tuple[DType, Shape]
Reader: TypeAlias = Callable[[Sequence[Any], int], list[Any]]  # from a row of each slot for each
_GAP = ix.variable("gap")  # in strides that only say which is longer
TAG: Slot = DType.I64, ()
Path: TypeAlias = tuple[Any, ...]  # a variable's name, and positions in tuples


@dataclass(frozen=True)
class Fixed:
    """The very object, or an equal number."""

    value: Any = field(compare=False)
    key: object
    number: type | None = None


@dataclass(frozen=True)
class Number:
    kind: type


@dataclass(frozen=True)
class Tensor:
    """An array of its own. Beside its parts goes a tag that says which one it was: `aliases.py`."""

    dtype: np.dtype[Any]
    dims: Shape
    order: tuple[int, ...] | None
    is_dense: bool  # surely
    is_writeable: bool

    @staticmethod
    def of(tracer: TracedArray) -> Tensor:
        order = None if tracer.layout is None else axis_order(tracer.dims, tracer.layout)
        is_dense = dense_order(tracer) is not None
        return Tensor(tracer.dtype, tracer.dims, order, is_dense, tracer.is_writeable)


@dataclass(frozen=True)
class Items:
    """A tuple."""

    forms: tuple[Form, ...]


Case: TypeAlias = Fixed | Number | Tensor | Items
Form: TypeAlias = tuple[Case, ...]


class Picture(NamedTuple):
    """A value as it was at the end of a path. What its arrays hold is read later."""

    case: Case | None  # None is for several, or for none
    held: Any = None  # a number, what stands for one, an array and its tag, or pictures
    tag: Any = None

    @property
    def form(self) -> Form:
        return joined(*(each.form for each in self.held)) if self.case is None else (self.case,)

    def arrays(self, path: Path) -> Iterator[tuple[Path, Any]]:
        if isinstance(self.case, Tensor):
            yield path, self.held
        elif self.case is None or isinstance(self.case, Items):
            for number, each in enumerate(self.held):
                yield from each.arrays((*path, number) if self.case else path)


def fixed(value: Any, number: type | None = None) -> Fixed:
    return Fixed(value, (number, repr(value)) if number else id(value), number)


def joined(*forms: Form) -> Form:
    cases: list[Case] = []
    for case in (case for form in forms for case in form):
        alike = (n for n, each in enumerate(cases) if _are_alike(each, case))
        if (position := next(alike, None)) is not None:
            cases[position] = _widest(cases[position], case)
        elif case not in cases:
            cases.append(case)

    def widened(case: Case) -> Case:
        """A constant that could share its tensor with another case is taken for any number."""
        if not (isinstance(case, Fixed) and case.number):
            return case
        kinds = (getattr(n, "kind", None) or getattr(n, "number", None) for n in cases if n != case)
        is_shared = np.dtype(case.number) in [np.dtype(kind) for kind in kinds if kind]
        return Number(case.number) if is_shared else case

    return tuple(dict.fromkeys(map(widened, cases)))


def slots_of(form: Form) -> list[Slot]:
    needed = Counter[Slot]()
    for case in form:
        needed |= Counter(_own_slots(case))
    return [TAG] * (len(form) > 1) + list(needed.elements())


def encoded(picture: Picture, form: Form) -> list[Value | None]:
    """A tensor for each slot, or None where any would do."""
    if picture.case is None:
        rows = [encoded(each, form) for each in picture.held] or [[None] * len(slots_of(form))]
        return [picked(picture.tag, column) for column in zip(*rows, strict=True)]
    number, case = next(pair for pair in enumerate(form) if _covers(pair[1], picture.case))
    values: list[Value | None] = [None] * len(slots_of(form))
    if len(form) > 1:
        values[0] = whole_number(number)
    for position, value in zip(_positions(form, case), _own_values(picture, case), strict=True):
        values[position] = value
    return values


def filled(values: Sequence[Value | None], form: Form) -> list[Value]:
    pairs = zip(values, slots_of(form), strict=True)
    return [builder().dense(value or zeros(*slot)) for value, slot in pairs]


def decoded(
    form: Form,
    values: Sequence[Value],
    path: Path,
    number: Callable[[TracedArray], Any],
    tensor: Callable[[Path, TracedArray, Value], Any],
    either: Callable[[Value, list[Any]], Any],
) -> Any:
    """The value that these tensors carry. The three functions give what stands for each kind."""

    def made(case: Case) -> Any:
        own = [values[position] for position in _positions(form, case)]
        if isinstance(case, Fixed):
            return case.value
        if isinstance(case, Number):
            kind = Kind.SCALAR if issubclass(case.kind, np.generic) else Kind.PYTHON
            return number(_composed([Tracer(Storage(each, ()), kind=kind) for each in own]))
        if isinstance(case, Tensor):
            return tensor(path, array_of(case, own[:-1]), own[-1])
        items = []
        for position, each in enumerate(case.forms):
            mine, own = own[: len(slots_of(each))], own[len(slots_of(each)) :]
            items.append(decoded(each, mine, (*path, position), number, tensor, either))
        return tuple(items)

    if len(form) == 1:
        return made(form[0])
    if (known := known_number(builder(), values[0])) is not None:
        return made(form[known])
    return either(values[0], list(map(made, form)))


def reader(form: Form, first: int = 0) -> Reader:
    """For run time, where it gives the first values of this form. Its slots start at `first`."""
    cases = [_reader(case, [first + n for n in _positions(form, case)]) for case in form]

    def tagged(columns: Sequence[Any], count: int) -> list[Any]:
        each = [read(columns, count) for read in cases]
        return [each[tag][row] for row, tag in enumerate(columns[first][:count].tolist())]

    return cases[0] if len(cases) == 1 else tagged


def _reader(case: Case, positions: list[int]) -> Reader:
    if isinstance(case, Fixed):
        return lambda _, count: [case.value] * count
    if isinstance(case, Items):
        starts = accumulate(map(len, map(slots_of, case.forms)), initial=0)
        parts = list(map(reader, case.forms, starts))

        def tuples(columns: Sequence[Any], count: int) -> list[Any]:
            own = [columns[n] for n in positions]
            return list(zip(*(read(own, count) for read in parts), strict=True)) or [()] * count

        return tuples
    dtype = np.dtype(case.kind) if isinstance(case, Number) else case.dtype

    def elements(columns: Sequence[Any], count: int) -> list[Any]:
        numbers = columns[positions[0]][:count]
        if dtype.kind == "c":
            numbers = numbers.astype(dtype)
            numbers.imag = columns[positions[1]][:count]
        if isinstance(case, Number):
            return list(numbers) if issubclass(case.kind, np.generic) else numbers.tolist()
        back = np.argsort(_order(case))
        return [numbers[row, ...].transpose(back).copy("K") for row in range(count)]

    return elements


def array_of(case: Tensor, parts: Sequence[Value]) -> TracedArray:
    layout = None if case.order is None else dense_strides(case.dims, case.order)
    layout = layout if case.is_dense or not layout else tuple(_GAP * step for step in layout)
    storages = (Storage(in_axis_order(each, _order(case)), layout) for each in parts)
    return _composed([Tracer(each, is_writeable=case.is_writeable) for each in storages])


def in_memory_order(value: Value, order: Sequence[int]) -> Value:
    back = tuple(loop(order.index(axis)) for axis in range(len(order)))
    return builder().unviewed(builder().view(value, tuple(value.shape[n] for n in order), back))


def in_axis_order(value: Value, order: Sequence[int]) -> Value:
    shape = tuple(value.shape[order.index(axis)] for axis in range(len(order)))
    return builder().view(value, shape, tuple(map(loop, order)))


def whole_number(number: int) -> Value:
    return builder().constant(np.array(number, np.int64))


def is_tag(tag: Value, number: int) -> Value:
    return builder().elementwise((), [tag], lambda _, each: each.equals(number))


def zeros(dtype: DType, shape: Shape) -> Value:
    if not shape:
        return builder().constant(np.zeros((), dtype.numpy))
    return builder().elementwise(shape, [], lambda body: body.constant(0, dtype))


def _own_slots(case: Case) -> list[Slot]:
    if isinstance(case, Fixed | Items):
        return [slot for form in getattr(case, "forms", ()) for slot in slots_of(form)]
    dtype = np.dtype(case.kind) if isinstance(case, Number) else case.dtype
    shape = () if isinstance(case, Number) else tuple(case.dims[n] for n in _order(case))
    parts = [(dtype_of(np.empty(0, dtype).real.dtype), shape)] * (1 + (dtype.kind == "c"))
    return parts if isinstance(case, Number) else [*parts, TAG]


def _positions(form: Form, case: Case) -> list[int]:
    free = list(enumerate(slots_of(form)))[len(form) > 1 :]
    found = []
    for slot in _own_slots(case):
        found.append(free.pop([each for _, each in free].index(slot))[0])
    return found


def _own_values(picture: Picture, case: Case) -> Sequence[Value | None]:
    if isinstance(case, Items):
        return [
            value for pair in zip(picture.held, case.forms, strict=True) for value in encoded(*pair)
        ]
    if isinstance(case, Tensor):
        parts = (part.storage.peek(part.steps) for part in picture.held.tracer.parts)
        tag = picture.held.tag
        return [
            *(in_memory_order(n, _order(case)) for n in parts),
            whole_number(tag) if type(tag) is int else tag,
        ]
    if isinstance(case, Fixed):
        return []
    if isinstance(picture.case, Fixed):
        number = np.array(picture.case.value)
        return [builder().constant(n) for n in (number.real, number.imag)[: len(_own_slots(case))]]
    held = picture.held if isinstance(picture.held, TracedArray) else array(picture.held)
    return [part.value for part in held.parts]


def _covers(case: Case, given: Case) -> bool:
    is_widened = isinstance(given, Fixed) and given.number and case == Number(given.number)
    return bool(case == given or is_widened or _are_alike(case, given))


def _are_alike(one: Case, other: Case) -> bool:
    if isinstance(one, Tensor) and isinstance(other, Tensor):
        return (one.dtype, one.dims, one.order) == (other.dtype, other.dims, other.order)
    are_tuples = isinstance(one, Items) and isinstance(other, Items)
    return are_tuples and len(one.forms) == len(other.forms)  # type: ignore[union-attr]


def _widest(one: Any, other: Any) -> Case:
    if isinstance(one, Items):
        return Items(tuple(map(joined, one.forms, other.forms)))
    facts = one.is_dense and other.is_dense, one.is_writeable and other.is_writeable
    return Tensor(one.dtype, one.dims, one.order, *facts)


def picked(tag: Any, column: Sequence[Value | None]) -> Value | None:
    """The one at the position that the tag gives."""
    *others, last = [pair for pair in enumerate(column) if pair[1]] or [(0, None)]
    numbers = [value and value[1:] == TAG and known_number(builder(), value) for value in column]
    if others and numbers == list(range(len(column))) and all(type(n) is int for n in numbers):
        return tag.value  # type: ignore[no-any-return]
    found: Any = last[1]
    for number, value in reversed(others):
        if value != found:
            sides = (lambda value=value: [value]), (lambda found=found: [found])
            (found,) = choose(builder(), is_tag(tag.value, number), *sides)
    return found  # type: ignore[no-any-return]


def _order(case: Tensor) -> Sequence[int]:
    return case.order or range(len(case.dims))


def _composed(parts: Sequence[Tracer]) -> TracedArray:
    return parts[0] if len(parts) == 1 else Complex(parts)
