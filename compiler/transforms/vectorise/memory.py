"""Loads, stores and index values for the points that one vector covers."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.loops import Buffer, Fail, Store, View
from fusetune.compiler.ir.ranges import simplify
from fusetune.compiler.ir.structured import Shape
from fusetune.compiler.transforms.vectorise.code import Code, Vector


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
        return code.emit("load", buffer.dtype, lanes, args, (buffer, at), at)

    slope, count = point.slope(address), point.lanes.width
    if slope == 0:
        return read(_at(code, address, point.loops))
    mask = active_mask(code, point.lanes)
    if slope == 1:
        return read(_at(code, address, point.loops), count, mask)
    if slope == -1 and mask is None:
        backwards = read(_at(code, address, point.loops) - (count - 1), count)
        return code.shuffle([backwards], range(count - 1, -1, -1))
    return code.emit("build", buffer.dtype, count, [read(at) for at in _each(code, address, point)])


def store(code: Code, buffer: Buffer, address: Index, point: Point, value: Vector) -> None:
    slope, count = point.slope(address), point.lanes.width
    value = code.widen(value, count)
    if count == 1 or slope == 1:
        mask = active_mask(code, point.lanes)
        code.append(Store(buffer, _at(code, address, point.loops), value.name, mask and mask.name))
        return
    # Inactive lanes share the address of the last active one, which therefore goes last.
    for lane, at in reversed(list(enumerate(_each(code, address, point)))):
        code.append(Store(buffer, at, code.shuffle([value], [lane]).name))


def gather(code: Code, view: View, shape: Shape, indices: Sequence[Vector], point: Point) -> Vector:
    """Read a table. A lane whose indices are out of range reads nothing, and fails the call."""
    inside = [code.constant(True, DType.BOOL)]
    offset = code.index(view.offset)
    for index, size, stride in zip(indices, shape, view.strides, strict=True):
        sides = [code.apply("bitcast", DType.U64, [each]) for each in (index, code.index(size))]
        inside.append(code.apply("less", DType.BOOL, sides))
        moved = code.apply("multiply", DType.I64, [index, code.index(stride)])
        offset = code.apply("add", DType.I64, [offset, moved])
    valid = reduce(lambda a, b: code.apply("bitwise_and", DType.BOOL, [a, b]), inside)
    check(code, valid, "an index is out of range", point)
    return code.apply("gather", view.buffer.dtype, [offset, valid], view.buffer)


def check(code: Code, holds: Vector, message: str, point: Point) -> None:
    fails = code.apply("invert", DType.BOOL, [holds])
    if mask := active_mask(code, point.lanes):
        fails = code.apply("bitwise_and", DType.BOOL, [fails, mask])
    code.append(Fail(fails.name, message))


def _at(code: Code, index: Index, loops: dict[str, Index]) -> Index:
    return simplify(ix.substitute(index, loops), code.ranges)


def _each(code: Code, index: Index, point: Point) -> list[Index]:
    """`index` in each lane. Inactive lanes repeat the last active one, so they stay in range."""
    assert point.along
    start, count, active, _ = point.lanes
    steps = (ix.minimum(lane, active - 1) if lane else 0 for lane in range(count))
    return [_at(code, index, {**point.loops, point.along: start + step}) for step in steps]
