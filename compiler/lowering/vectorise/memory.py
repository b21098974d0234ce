"""Loads, stores and index values for the points that one vector covers."""

from collections.abc import Sequence
from typing import NamedTuple

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.loops import Buffer, Fail, View, Write
from fusetune.compiler.ir.ranges import simplify
from fusetune.compiler.lowering.vectorise.code import Code, Vector
from fusetune.compiler.lowering.vectorise.shuffles import joined, picked, transposed
from fusetune.compiler.planning.nests import SMALL_STRIDE, transposed_rows
from fusetune.compiler.target import CACHE_LINE


class Lanes(NamedTuple):
    """A stretch of a loop that one vector covers."""

    start: Index
    width: int = 1
    active: Index = 1  # how many lanes lie inside the loop's range, at least one
    repeated: Index = 0  # how many of the first lanes an earlier step has done


class Point(NamedTuple):
    """Where one vector lies in an op's loops."""

    loops: dict[str, Index]  # at the first lane
    along: str | None
    lanes: Lanes
    row: tuple[str, int, int] | None = None  # the row loop, this row's number, and how many rows

    def slope(self, index: Index) -> Index | None:
        return ix.coefficient(index, self.along) if self.along and self.lanes.width > 1 else 0


def active_mask(code: Code, lanes: Lanes) -> Vector | None:
    if lanes.active == lanes.width:
        return None
    return code.emit("lanes_below", DType.BOOL, lanes.width, (), lanes.active, lanes.active)


def new_lanes_mask(code: Code, lanes: Lanes) -> Vector | None:
    """The lanes that are active and not repeated."""
    if lanes.repeated == 0:
        return active_mask(code, lanes)
    done = code.emit("lanes_below", DType.BOOL, lanes.width, (), lanes.repeated, lanes.repeated)
    return code.apply("invert", DType.BOOL, [done])


def index_value(code: Code, index: Index, point: Point) -> Vector:
    slope, count = point.slope(index), point.lanes.width
    if not isinstance(slope, int):
        return code.emit(
            "build", DType.I64, count, [code.index(i) for i in _each(code, index, point)]
        )
    first = code.index(_at(code, index, point.loops))
    if slope == 0:
        return first
    ramp = code.emit("ramp", DType.I64, count, (), slope)
    return code.apply("add", DType.I64, [first, ramp])


def load(code: Code, buffer: Buffer, address: Index, point: Point, changes: bool = False) -> Vector:
    """`changes` says that the same loops write there, so the load must stay where it is."""

    def read(at: Index, lanes: int = 1, mask: Vector | None = None) -> Vector:
        args = [mask] if mask else []
        if changes:
            return code.emit_here("load", buffer.dtype, lanes, args, (buffer, at))
        return code.emit("load", buffer.dtype, lanes, args, (buffer, at), at, anchor)

    anchor = _anchor(address, point)
    slope, count = point.slope(address), point.lanes.width
    first, mask = _at(code, address, point.loops), active_mask(code, point.lanes)
    if slope in (0, 1):
        return read(first, count, mask) if slope else read(first)
    if slope == -1 and mask is None:
        return code.shuffle([read(first - (count - 1), count)], range(count - 1, -1, -1))
    if rows := _row_group(buffer, address, point):
        assert slope is not None
        side, row = rows
        if slope == side:
            pieces = [read(first - row + n * count, count) for n in range(side)]
            return picked(code, pieces, range(row, side * count, side))
        starts = (range(n, count, side) for n in range(side))
        columns = [joined(code, [read(first - row + n * slope, side) for n in s]) for s in starts]
        return transposed(code, columns)[row]
    if isinstance(slope, int) and 0 < slope <= min(SMALL_STRIDE, count) and mask is None:
        # The last piece moves back, so as not to reach past the last element.
        last = (count - 1) * slope + 1 - count
        starts_of = [*range(0, last, count), last]
        late = len(starts_of) * count - count - last
        positions = [n if n < last + late else n + late for n in range(0, count * slope, slope)]
        return picked(code, [read(first + start, count) for start in starts_of], positions)
    return code.emit("build", buffer.dtype, count, [read(at) for at in _each(code, address, point)])


def load_words(code: Code, buffer: Buffer, address: Index, point: Point) -> Vector:
    """Narrow numbers that lie in a row, as a word in each lane."""
    parts, (_, count, active, _) = 4 // buffer.dtype.itemsize, point.lanes
    mask = active_mask(code, Lanes(0, parts * count, parts * active))
    args, first = [mask] if mask else [], _at(code, address, point.loops)
    anchor = _anchor(address, point)
    row = code.emit("load", buffer.dtype, parts * count, args, (buffer, first), first, anchor)
    return code.emit("bitcast", DType.I32, count, [row])


def stream(
    code: Code, buffer: Buffer, address: Index, points: Sequence[Point], values: Sequence[Vector]
) -> None:
    """Each whole cache line is one store: a line that leaves in pieces takes many times as long."""
    width = points[0].lanes.width
    count = max(CACHE_LINE // (width * buffer.dtype.itemsize), 1)
    for start in range(0, len(points), count):
        line, parts = points[start : start + count], values[start : start + count]
        first = line[0]
        whole = [Lanes(first.lanes.start + n * width, width, width) for n in range(count)]
        if first.slope(address) == 1 and [each.lanes for each in line] == whole:
            value = joined(code, [code.widen(each, width) for each in parts])
            code.append(Write(buffer, _at(code, address, first.loops), value.name, streams=True))
        else:
            for point, value in zip(line, parts, strict=True):
                store(code, buffer, address, point, value)


def store(code: Code, buffer: Buffer, address: Index, point: Point, value: Vector) -> None:
    def write(at: Index, vector: Vector, mask: Vector | None = None) -> None:
        code.append(Write(buffer, at, vector.name, mask and mask.name))

    slope, count = point.slope(address), point.lanes.width
    first, value = _at(code, address, point.loops), code.widen(value, count)
    if count == 1 or slope == 1:
        write(first, value, active_mask(code, point.lanes))
    elif rows := _row_group(buffer, address, point):
        assert slope is not None
        side, row = rows
        key = buffer, first - row, count
        code.waiting.setdefault(key, []).append(value)
        if row < side - 1:
            return
        values = code.waiting.pop(key)
        if slope == side:
            for start in range(0, side * count, count):
                positions = [n % side * count + n // side for n in range(start, start + count)]
                write(first - row + start, picked(code, values, positions))
            return
        for n, column in enumerate(transposed(code, values)):
            for lane in range(0, count, side):
                part = code.shuffle([column], range(lane, lane + side))
                write(first - row + (lane + n) * slope, part)
    else:
        # Inactive lanes share the address of the last active one, which therefore goes last.
        for lane, at in reversed(list(enumerate(_each(code, address, point)))):
            write(at, code.shuffle([value], [lane]))


def _row_group(buffer: Buffer, address: Index, point: Point) -> tuple[int, int] | None:
    """If some rows of the register tile lie side by side: how many, and which of them this is."""
    slope, (_, count, active, _) = point.slope(address), point.lanes
    if point.row is None or slope is None or active != count:
        return None
    name, row, rows = point.row
    side = transposed_rows(slope, rows, count, buffer.dtype)
    is_whole = side and row < rows - rows % side and ix.coefficient(address, name) == 1
    return (side, row % side) if is_whole else None


def gather(
    code: Code, view: View, shape: Shape, indices: Sequence[Vector | Index], point: Point
) -> Vector:
    """Read a table. A lane whose indices are out of range reads nothing, and fails the call.

    An index that is given as an expression is known to be in range.
    """
    valid, offsets = code.constant(True, DType.BOOL), code.index(0)
    for index, size, stride in zip(indices, shape, view.strides, strict=True):
        if isinstance(index, Vector):
            valid = code.apply("bitwise_and", DType.BOOL, [valid, _is_below(code, index, size)])
            moved = code.apply("multiply", DType.I64, [index, code.index(stride)])
            offsets = code.apply("add", DType.I64, [offsets, moved])
    check(code, valid, "an index is out of range", point)
    address = view.address(tuple(0 if isinstance(each, Vector) else each for each in indices))
    return load_where(code, view.buffer, address, point, valid, offsets)


def is_inside(code: Code, indices: Shape, shape: Shape, point: Point) -> Vector:
    valid = code.constant(True, DType.BOOL)
    for index, size in zip(indices, shape, strict=True):
        inside = _is_below(code, index_value(code, index, point), size)
        valid = code.apply("bitwise_and", DType.BOOL, [valid, inside])
    return valid


def _is_below(code: Code, index: Vector, size: Index) -> Vector:
    """A negative index counts as a huge one."""
    sides = [code.apply("bitcast", DType.U64, [each]) for each in (index, code.index(size))]
    return code.apply("less", DType.BOOL, sides)


def load_where(
    code: Code, buffer: Buffer, address: Index, point: Point, valid: Vector, offsets: Vector
) -> Vector:
    """Read at `address + offsets` in the valid lanes. The others get 0."""
    in_a_row = offsets.lanes == 1 and point.slope(address) == 1
    known = index_value(code, address, point._replace(along=None) if in_a_row else point)
    offsets = code.apply("add", DType.I64, [offsets, known])
    lanes = point.lanes.width if in_a_row else max(offsets.lanes, valid.lanes)
    if lanes > 1 and (mask := active_mask(code, point.lanes)):
        valid = code.apply("bitwise_and", DType.BOOL, [valid, mask])
    offsets = offsets if in_a_row else code.widen(offsets, lanes)
    args = [offsets, code.widen(valid, lanes)]
    return code.emit("gather", buffer.dtype, lanes, args, buffer, _anchor(address, point))


def check(code: Code, holds: Vector, message: str, point: Point) -> None:
    fails = code.apply("invert", DType.BOOL, [holds])
    if mask := active_mask(code, point.lanes):
        fails = code.apply("bitwise_and", DType.BOOL, [fails, mask])
    code.append(Fail(fails.name, message))


def _anchor(address: Index, point: Point) -> Index:
    """Keeps a read in its loops. Their ranges may simplify it to what is right only in there."""
    return ix.substitute(address, point.loops)


def _at(code: Code, index: Index, loops: dict[str, Index]) -> Index:
    return simplify(ix.substitute(index, loops), code.ranges)


def _each(code: Code, index: Index, point: Point) -> list[Index]:
    """`index` in each lane. Inactive lanes repeat the last active one, so they stay in range."""
    assert point.along
    start, count, active, _ = point.lanes
    steps = (ix.minimum(lane, active - 1) if lane else 0 for lane in range(count))
    return [_at(code, index, {**point.loops, point.along: start + step}) for step in steps]
