"""Finds the symbolic sizes of one call, and checks that its arrays fit the program."""

from collections.abc import Sequence

import numpy as np

from fusetune.compiler.errors import ArgumentError
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Borders, Value
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.index import Call, Index

Sizes = tuple[tuple[str, int], ...]  # a value for each of a program's symbols


def bind_sizes(program: Borders, arrays: Sequence[Array]) -> dict[str, int]:
    """The value of each symbol. Strides give values, but whether a layout fits is not checked."""
    if len(arrays) != (count := len(program.arguments)):
        plural = "" if count == 1 else "s"
        raise ArgumentError(f"{program.name} takes {count} array{plural}, but got {len(arrays)}")
    names = list(program.interface.argument_names)
    names += [f"argument {number}" for number in range(len(names), count)]
    given = list(zip(names, program.arguments, arrays, strict=False))
    sizes: dict[str, int] = {}
    sources: dict[str, str] = {}

    def is_unbound(index: Index) -> bool:
        atom = ix.as_atom(index)
        return atom is not None and not isinstance(atom, Call) and atom not in sizes

    for name, (value, _), array in given:
        _check_type(program, name, value, array)
        for size, length in zip(value.shape, array.shape, strict=True):
            if is_unbound(size):
                sizes[str(size)], sources[str(size)] = length, name
    for name, (_, strides), array in given:
        for axis, (stride, step) in enumerate(zip(strides or (), array.strides, strict=False)):
            if is_unbound(stride):
                if step % array.itemsize and array.shape[axis] > 1:
                    raise ArgumentError(f"{name} steps by a part of an element along axis {axis}")
                sizes[str(stride)], sources[str(stride)] = step // array.itemsize, name
    for name, (value, _), array in given:
        for axis, (size, length) in enumerate(zip(value.shape, array.shape, strict=True)):
            if length != (wanted := ix.evaluate(size, sizes)):
                causes = sorted({sources[each] for each in ix.variables(size)}) or [program.name]
                needs = f"{' and '.join(causes)} need{'s' if len(causes) == 1 else ''}"
                raise ArgumentError(
                    f"{name} has {length} along axis {axis}, but {needs} it to be {wanted}"
                )
    for condition, message in program.requirements:
        if ix.evaluate(condition, sizes) < 0:
            involved = {sources[each] for each in ix.variables(condition)}
            shapes = (f"{name} has shape {a.shape}" for name, _, a in given if name in involved)
            raise ArgumentError(f"{message}: {', '.join(shapes)}")
    return sizes


def _check_type(program: Borders, name: str, value: Value, array: object) -> None:
    needs = f"but {program.name} needs"
    if not isinstance(array, np.ndarray | np.generic):
        raise ArgumentError(f"{name} is of type {type(array).__name__}, {needs} a NumPy array")
    if array.dtype not in (value.dtype.numpy, value.dtype.numpy.newbyteorder()):
        raise ArgumentError(f"{name} has dtype {array.dtype}, {needs} {value.dtype.numpy}")
    if array.ndim != len(value.shape):
        raise ArgumentError(f"{name} has shape {array.shape}, {needs} rank {len(value.shape)}")
