"""Reading and writing through `[]`."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fusetune.compiler.frontends.numpy.operands import (
    array,
    cast,
    dims,
    pointwise,
    weak_type,
    within_range,
)
from fusetune.compiler.frontends.numpy.recording import builder, current, refuse
from fusetune.compiler.frontends.numpy.rules.compaction import Mask
from fusetune.compiler.frontends.numpy.rules.limits import has_fallback
from fusetune.compiler.frontends.numpy.rules.updates import Updates, scatter, wrapped
from fusetune.compiler.frontends.numpy.rules.views import (
    broadcast_to,
    expand_dims,
    fitted,
    moveaxis,
    ravel,
    reshape,
    squeeze,
)
from fusetune.compiler.frontends.numpy.sizes import (
    Size,
    at_least_zero,
    broadcast_shapes,
    clamped,
    equate,
    from_start,
    index_of,
    is_negative,
    require,
    static,
)
from fusetune.compiler.frontends.numpy.tables import arranges, computes
from fusetune.compiler.frontends.numpy.tracer import Kind, Tracer, are_row_ordered, fresh, leaves
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.flow_builder import define
from fusetune.compiler.ir.index import Expr, Index
from fusetune.compiler.ir.ranges import simplify
from fusetune.compiler.ir.scalar import BodyBuilder, Scalar, apply, checked, select
from fusetune.compiler.ir.structured import Operand, identity_map, loop


class Selection(NamedTuple):
    """What a subscript picks: a view, and index arrays for some of the view's axes."""

    view: Tracer
    arrays: dict[int, Tracer]
    place: int  # where the dimensions of the index arrays stand in the result

    @property
    def rest(self) -> list[int]:
        return [axis for axis in range(self.view.ndim) if axis not in self.arrays]

    @property
    def index_shape(self) -> Shape:
        return broadcast_shapes(each.dims for each in self.arrays.values())

    @property
    def shape(self) -> Shape:
        sizes = [self.view.dims[axis] for axis in self.rest]
        return (*sizes[: self.place], *self.index_shape, *sizes[self.place :])


@arranges(operator.getitem)
def getitem(a: Any, key: Any) -> Tracer:
    entries = _entries(key)
    selection = _select(array(a), entries)
    result = _gather(selection) if selection.arrays else selection.view
    if result.ndim or any(entry is ... for entry in entries):
        return result
    return fresh(result.value, Kind.SCALAR)


@arranges(operator.setitem)
def setitem(a: Any, key: Any, value: Any) -> None:
    if not isinstance(a, np.ndarray):
        raise TypeError(f"'{a.__class__.__name__}' object does not support item assignment")
    x, entries = array(a), _entries(key)
    masks = [n for n, each in enumerate(entries) if _is_mask(each) and each.known is None]
    if len(entries) == len(masks) == 1 and entries[0].ndim == x.ndim and len(dims(value)) > 1:
        raise TypeError(
            "NumPy boolean array indexing assignment requires a 0 or 1-dimensional input"
        )
    if masks and _write_masked(x, entries, masks[0], value):
        return None
    selection = _select(x, entries)
    target = selection.view
    if selection.arrays:
        values = _spread(value, x, selection.shape)
        if (writers := _writers(selection)) is None:
            return scatter(target, updates_of(selection, values))
        return target.assign(_looked_up(selection, writers, values).value)
    # `a[i] += b` ends by assigning the view that it has just changed to itself.
    is_itself = isinstance(value, Tracer) and value.storage is target.storage
    if not (is_itself and value.steps == target.steps and target.is_writeable):
        target.assign(_spread(value, x, target.dims).value)
    return None


@arranges(np.ndarray.fill)
def fill(a: Tracer, value: Any) -> None:
    setitem(a, ..., value)


@arranges(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    source = np.result_type(src, dst) if weak_type(src) else array(src).dtype
    if not np.can_cast(source, dst.dtype, casting):
        raise TypeError(f"Cannot cast {source} to {dst.dtype} according to the rule {casting!r}")
    setitem(dst, ..., src if where is True else np.where(where, cast(src, dst.dtype), array(dst)))


@computes(np.take, np.ndarray.take)
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Tracer:
    x = ravel(a) if axis is None else array(a)
    axis = normalize_axis_index(axis or 0, x.ndim)
    return getitem(x, (*[slice(None)] * axis, in_mode(array(indices), x.shape[axis], mode)))


def in_mode(positions: Tracer, size: Any, mode: str) -> Any:
    if mode == "wrap":
        return np.remainder(cast(positions, np.int64), size)
    if mode == "clip":
        return np.clip(cast(positions, np.int64), 0, size - 1)
    return cast(positions, np.int64) if positions.dtype == bool else positions


@arranges(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tracer:
    x = ravel(arr) if axis is None else array(arr)
    return getitem(x, along_axis(x, indices, normalize_axis_index(axis or 0, x.ndim)))


def along_axis(x: Tracer, indices: Any, axis: int) -> tuple[Any, ...]:
    if len(dims(indices)) != x.ndim:
        raise ValueError("indices and arr must have the same number of dimensions")
    return tuple(indices if a == axis else iota(x.dims, a) for a in range(x.ndim))


def selection_of(x: Tracer, key: Any) -> Selection:
    return _select(x, _entries(key))


def updates_of(selection: Selection, values: Tracer, commutes: bool = False) -> Updates:
    """`values` have the shape of the selection."""
    _check_bounds(selection)
    arrays, rank = list(selection.arrays.values()), len(selection.index_shape)
    values = moveaxis(values, range(selection.place, selection.place + rank), range(rank))
    are_alike = not any((values.layout or [1] * rank)[:rank])
    if has_fallback() and not (commutes or are_alike or _go_in_order(arrays, values, rank)):
        refuse("a write through index arrays that do not lie in row-major order", "")
    tensors = [*(fitted(each, selection.index_shape) for each in arrays), values]
    tensors = tensors if rank else [expand_dims(each, 0) for each in tensors]
    return Updates(selection.index_shape or (1,), [*selection.arrays], [n.value for n in tensors])


def _go_in_order(arrays: Sequence[Tracer], values: Tracer, rank: int) -> bool:
    """Through any but one vector NumPy goes as memory lies, which decides the last write."""
    if len(arrays) == 1 and rank < 2:
        return True
    strides = (stride for each in arrays for stride in each.layout or ())
    are_forwards = all(builder().estimate(stride) >= 0 for stride in strides)
    return are_forwards and (rank < 2 or are_row_ordered([*arrays, values]))


def iota(shape: Shape, axis: int) -> Any:
    """The position along one axis, in a shape that broadcasts to `shape`."""
    sizes = tuple(n if each == axis else 1 for each, n in enumerate(shape))
    return fresh(builder().elementwise(sizes, [], lambda body: body.index(loop(axis))))


class _Position(NamedTuple):
    """An integer from data, in a loop. It picks a view, as any other integer does."""

    number: Tracer


def is_run_time_int(item: Any) -> bool:
    is_number = type(item) is Tracer and item.kind is not Kind.ARRAY and item.dtype.kind in "iu"
    return is_number and builder().is_in_scope


def is_position(item: Any) -> bool:
    """Whether it is an integer that picks a view."""
    is_plain = type(item) in (int, Size, Expr) or issubclass(type(item), np.integer)
    return is_plain or is_run_time_int(item)


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Tracer) and entry.dtype == bool


def _entries(key: Any) -> list[Any]:
    """Each is None, ..., a slice, an Index, a _Position, or a Tracer of integers or booleans."""

    def entry(item: Any) -> Any:
        if item is None or item is ... or type(item) is slice:
            return item
        if is_position(item):
            return _Position(item) if type(item) is Tracer else index_of(item)
        x = array(np.zeros(0, int) if type(item) is list and not item else item)
        if x.dtype.kind not in "biu":
            raise IndexError("arrays used as indices must be of integer or boolean type")
        return x

    return list(map(entry, key if type(key) is tuple else (key,)))


def _width(entry: Any) -> int:
    """How many axes of the array an entry takes."""
    return entry.ndim if _is_mask(entry) else int(entry is not None and entry is not ...)


def _select(x: Tracer, entries: Sequence[Any]) -> Selection:
    spare = x.ndim - sum(map(_width, entries))
    ellipses = sum(entry is ... for entry in entries)
    if spare < 0 or ellipses > 1:
        raise IndexError(f"too many indices for an array with {x.ndim} dimensions")
    sizes: list[Index] = []
    indices: list[Index] = []
    arrays: dict[int, Tracer] = {}
    places: dict[int, int] = {}  # of each entry that is no slice, in the view
    shape = x.dims

    def keep(count: Index, start: Index = 0, step: int = 1) -> None:
        indices.append(start + step * loop(len(sizes)))
        sizes.append(count)

    for number, entry in enumerate(entries if ellipses else [*entries, ...]):
        if entry is None:
            sizes.append(1)
        elif entry is ...:
            for _ in range(spare):
                keep(shape[len(indices)])
        elif type(entry) is slice:
            keep(*_span(entry, shape[len(indices)]))
        elif not isinstance(entry, Tracer):
            places[number] = len(sizes)
            indices.append(_position(entry, shape[len(indices)]))
        else:
            places[number] = len(sizes)
            for each in _positions(entry, shape[len(indices) :]):
                arrays[len(sizes)] = each
                keep(shape[len(indices)])
    are_adjacent = bool(places) and max(places) - min(places) == len(places) - 1
    place = places[min(places)] if are_adjacent else 0
    return Selection(x.window(tuple(sizes), tuple(indices)), arrays, place)


def _position(position: Index | _Position, size: Index) -> Index:
    if isinstance(position, _Position):
        number = pointwise(lambda n: wrapped(n, size), [position.number], [position.number.dtype])
        return define(builder(), number.value, size - 1, "an index is out of bounds")
    message = f"index {position} is out of bounds for an axis with size {size}"
    if builder().is_in_scope and not isinstance(position, int):
        message = f"an index is out of bounds for an axis with size {size}"
        require(size - 1 - position, message, IndexError)
        require(position + size, message, IndexError)
        return from_start(position, size)
    if is_negative(position):
        position += size
    require(position, message, IndexError)
    require(size - 1 - position, message, IndexError)
    return position


def _span(entry: slice, size: Index) -> tuple[Index, Index, int]:
    """The length, the start and the step of a slice."""
    step = 1 if entry.step is None else static(index_of(entry.step))
    if step and any(map(is_run_time_int, (entry.start, entry.stop))):
        return _span_from_data(entry.start, entry.stop, step, size)
    start, stop = (None if end is None else index_of(end) for end in (entry.start, entry.stop))
    if isinstance(size, int) and not isinstance(start, Expr) and not isinstance(stop, Expr):
        picked = range(*slice(start, stop, step).indices(size))
        return len(picked), picked.start if picked else 0, step if len(picked) > 1 else 1
    if step == 0:
        raise ValueError("slice step cannot be zero")
    if step < 0:  # the same as a forward slice of the reversed axis
        start, stop = (None if end is None else -1 - end for end in (start, stop))
    low: Index
    if builder().is_in_scope:
        low = 0 if start is None else at_least_zero(from_start(start, size))
        high = size if stop is None else clamped(ix.minimum, from_start(stop, size), size)
    else:
        low = 0 if start is None else at_least_zero(size + start) if is_negative(start) else start
        high = (
            size if stop is None else size + stop if is_negative(stop) else ix.minimum(stop, size)
        )
    count = at_least_zero(simplify(high, {}) - low)
    return ix.ceil_divide(count, abs(step)), low if step > 0 else size - 1 - low, step


def _span_from_data(start: Any, stop: Any, step: int, size: Index) -> tuple[Index, Index, int]:
    def end(given: Any, default: Index) -> Tracer:
        def build(number: Scalar) -> Scalar:
            place = wrapped(number if step > 0 else ~number, size)
            return apply("minimum", apply("maximum", place, 0), number.builder.index(size))

        if given is None:
            return pointwise(lambda number: number, [default], [np.int64])
        return pointwise(build, [given], [np.int64])

    low, high = end(start, 0), end(stop, size)
    count = pointwise(lambda a, b: apply("maximum", b - a, 0), [low, high], [np.int64] * 2)
    first = define(builder(), low.value, size, "a slice is out of bounds")
    length = define(builder(), count.value, size - first, "a slice is out of bounds")
    return ix.ceil_divide(length, abs(step)), first if step > 0 else size - 1 - first, step


def _positions(entry: Tracer, sizes: Shape) -> list[Tracer]:
    """The index arrays that an array in a subscript stands for."""
    known = entry.known
    if entry.dtype != bool:
        return [entry]
    if not entry.ndim:
        refuse("indexing with one boolean", "Use np.where(condition, new, old)")
    check_mask(entry.dims, sizes)
    if known is None:
        return list(map(fresh, Mask(entry.value).positions()))
    return list(map(array, known.nonzero()))


def check_mask(shape: Shape, sizes: Shape) -> None:
    message = f"a mask of shape {shape} does not match the indexed axes {sizes[: len(shape)]}"
    for have, want in zip(shape, sizes, strict=False):
        equate(have, want, message, IndexError)


def _check_bounds(selection: Selection) -> None:
    for axis, each in selection.arrays.items():
        if (known := each.known) is not None and known.size and 0 not in selection.index_shape:
            for extreme in (known.min(), known.max()):
                _position(int(extreme), selection.view.dims[axis])


def _gather(selection: Selection) -> Tracer:
    _check_bounds(selection)
    view, arrays, place = selection
    shape, rank = selection.shape, len(selection.index_shape)
    loops = identity_map(len(shape))
    own = dict(zip(selection.rest, loops[:place] + loops[place + rank :], strict=True))
    spread = (fitted(each, selection.index_shape).value for each in arrays.values())
    inputs = [Operand(value, loops[place : place + rank]) for value in spread]
    table = view.value

    def build(body: BodyBuilder, *elements: Scalar) -> Scalar:
        given = dict(zip(arrays, elements, strict=True))
        point = (
            wrapped(given[axis], size) if axis in given else body.index(own[axis])
            for axis, size in enumerate(view.dims)
        )
        return body.emit("gather", table.dtype, *point, attribute=len(inputs))

    return fresh(
        builder().generic(shape, [*inputs, Operand(table, None)], [(loops, None)], build)[0]
    )


def _writers(selection: Selection) -> Array | None:
    """The number of the write that each element may take, if what is known leaves one at most."""
    view, arrays, _ = selection
    known = {axis: each.known for axis, each in arrays.items() if each.known is not None}
    is_in_memory = current().is_visible(view.storage) and not builder().is_in_scope
    sizes = (*selection.index_shape, *(view.dims[axis] for axis in known))
    if is_in_memory or any(map(builder().is_local, sizes)):
        return None
    if not known and ix.product(selection.index_shape) not in (0, 1):
        return None
    _check_bounds(selection)
    index_shape = tuple(map(static, selection.index_shape))
    if 0 in index_shape:
        return None
    numbers = np.arange(np.prod(index_shape, dtype=int)).reshape(index_shape)
    writers = np.full([static(n) if a in known else 1 for a, n in enumerate(view.dims)], -1)
    places = (np.broadcast_to(known.get(a, 0), index_shape) for a in range(view.ndim))
    writers[tuple(places)] = numbers
    are_apart = len(known) == len(arrays) or np.count_nonzero(writers >= 0) == numbers.size
    return writers if are_apart else None


def _looked_up(selection: Selection, writers: Array, values: Tracer) -> Tracer:
    """The view after a write, by one op that fuses. Each element looks up what it is given."""
    view, arrays, place = selection
    index_shape = selection.index_shape
    is_written: Any = array(writers >= 0)
    for axis in sorted(axis for axis, each in arrays.items() if each.known is None):
        positions = _in_range(arrays[axis], view.dims[axis])
        positions = getitem(ravel(broadcast_to(positions, index_shape)), writers)
        is_written = is_written & (positions == iota(view.dims, axis))
    rank = len(index_shape)
    values = moveaxis(values, range(place, place + rank), range(rank))
    rows = reshape(values, (ix.product(index_shape), *values.dims[rank:]))
    written = getitem(rows, (writers, *(iota(view.dims, axis) for axis in selection.rest)))
    return pointwise(select, [is_written, written, view], [bool, view.dtype, view.dtype])


def _in_range(positions: Tracer, size: Index) -> Tracer:
    def build(position: Scalar) -> Scalar:
        wide = wrapped(position, size)
        fits = (wide >= 0) & (wide < wide.builder.index(size))
        return checked(fits, wide, "an index is out of bounds")

    return pointwise(build, [positions], [positions.dtype])


def as_stored(value: Any, dtype: np.dtype[Any]) -> Tracer:
    """Unlike an array, a list raises for a number that does not fit."""
    if type(value) in (list, tuple) and dtype.kind in "iu":
        np.array([each for each in leaves(value) if type(each) in (int, float)], dtype)
    return cast(value, dtype)


def _spread(value: Any, destination: Tracer, shape: Shape) -> Tracer:
    """The right side of an assignment, in the dtype and the shape of the left."""
    is_number = type(value) is Tracer and value.kind is not Kind.ARRAY
    if is_number and builder().has_flow and destination.dtype.kind in "iu":
        value = within_range(value, destination.dtype)
    source = as_stored(value, destination.dtype)
    if source.ndim > len(shape):
        source = squeeze(source, range(source.ndim - len(shape)))
    return fitted(source, shape)


def _write_masked(x: Tracer, entries: Sequence[Any], number: int, value: Any) -> bool:
    """Chooses for each element, if every place that the mask picks gets the same. Gives whether."""
    mask, before, after = entries[number], entries[:number], entries[number + 1 :]
    if any(isinstance(entry, Tracer) for entry in [*before, *after]):
        return False
    target = _select(x, [*before, *[slice(None)] * mask.ndim, *after]).view
    spare = x.ndim - sum(map(_width, entries))
    first = sum(spare if e is ... else e is None or type(e) is slice for e in before)
    check_mask(mask.dims, target.dims[first:])
    trailing = target.ndim - first - mask.ndim
    has_position = any(isinstance(entry, int | Expr | _Position) for entry in [*before, *after])
    if any(n != 1 for n in dims(value)[: None if has_position or not trailing else -trailing]):
        return False
    if dims(value):
        value = _spread(value, x, target.dims[target.ndim - trailing :])
    mask = expand_dims(mask, tuple(range(-trailing, 0)))
    target.assign(pointwise(select, [mask, value, target], [bool, x.dtype, x.dtype]).value)
    return True
