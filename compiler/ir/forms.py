"""Arguments and results that Python sees in another form than the program holds them.

form     Python sees                 the program holds
bf16     ml_dtypes.bfloat16          the same numbers as f32
complex  complex64 or complex128     the same memory as f32 or f64, with a last axis of size 2
size     an integer n, at least 0    an empty array of shape (n, 0), which makes n a symbol
unused   anything                    a bool that it never reads
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusetune.compiler.errors import ArgumentError
from fusetune.compiler.ir.borders import Borders
from fusetune.compiler.ir.dtypes import Array

BFLOAT16, COMPLEX, SIZE, UNUSED = "bf16", "complex", "size", "unused"
BFLOAT16_BITS = 0xFFFF0000  # those of an f32 that rounding to bf16 keeps
_LARGEST_SIZE = (1 << 31) - 1
_PARTS = {np.dtype(f"{o}c{2 * n}"): np.dtype(f"{o}f{n}") for o in "<>" for n in (4, 8)}


def form_of(dtype: np.dtype[Any]) -> str:
    """In which a program takes an array of NumPy's. Most have none."""
    return COMPLEX if dtype in _PARTS else ""


def part_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """A KeyError for what is not complex."""
    return _PARTS[dtype]


def complex_type(part: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"c{2 * part.itemsize}")


def as_pairs(array: Array) -> Array:
    """A view of a complex array. A KeyError for any other."""
    return array[..., None].view(_PARTS[array.dtype])


def from_pairs(pairs: Array) -> Array:
    """A view, if the parts lie side by side."""
    if pairs.strides[-1] != pairs.itemsize:
        pairs = np.ascontiguousarray(pairs)
    return pairs.view(complex_type(pairs.dtype).newbyteorder(pairs.dtype.byteorder))[..., 0]


def bfloat16() -> np.dtype[Any]:
    import ml_dtypes  # of the mlir extra, without which no program has this form

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def as_held(program: Borders, arguments: Sequence[Any]) -> list[Any]:
    """What is neither an array nor a number, such as the description of one, stays as it is."""
    held = list(arguments)
    for number, form in program.interface.argument_forms if _fits(program, held) else ():
        name, given = program.interface.argument_names[number], held[number]
        if form == UNUSED:
            held[number] = np.zeros((), bool)
        elif form == SIZE:
            held[number] = np.empty((_size(name, given), 0), bool)
        elif form == COMPLEX:
            held[number] = _pairs(program, number, given)
        elif type(given) in (int, float):
            held[number] = np.array(given, bfloat16()).astype(np.float32)
        elif isinstance(given, np.ndarray | np.generic):
            if given.dtype != bfloat16():
                needs = f"but {program.name} needs bfloat16"
                raise ArgumentError(f"{name} has dtype {given.dtype}, {needs}")
            held[number] = np.asarray(given, np.float32)
    return held


def as_seen(program: Borders, results: Sequence[Array]) -> list[Array]:
    seen = list(results)
    for number, form in program.interface.result_forms:
        held = results[number]
        seen[number] = from_pairs(held).copy() if form == COMPLEX else held.astype(bfloat16())
    return seen


def converts(program: Borders) -> bool:
    """Whether Python sees some argument or result in other memory than the program's."""
    forms = program.interface.argument_forms + program.interface.result_forms
    return any(form != COMPLEX for _, form in forms)


def _pairs(program: Borders, number: int, given: Any) -> Any:
    """An array that is pairs already stays as it is."""
    if not isinstance(given, np.ndarray | np.generic | complex | float | int):
        return given
    array, (_, part, shape) = np.asarray(given), program.arguments[number].value
    rank, dtype, wanted = len(shape) - 1, array.dtype.newbyteorder("="), complex_type(part.numpy)
    if (dtype, array.ndim) == (wanted, rank):
        return as_pairs(array)
    if (dtype, array.shape[rank:]) == (part.numpy, (2,)):
        return array
    name = program.interface.argument_names[number]
    if dtype == wanted:
        raise ArgumentError(f"{name} has shape {array.shape}, but {program.name} needs rank {rank}")
    raise ArgumentError(f"{name} has dtype {array.dtype}, but {program.name} needs {wanted}")


def _fits(program: Borders, arguments: Sequence[Any]) -> bool:
    """If it does not, the check of sizes says how many are wanted."""
    return len(arguments) == len(program.arguments)


def _size(name: str, given: Any) -> int:
    array = np.asarray(given)
    if array.size != 1 or array.dtype.kind not in "iu" or not 0 <= array.item() <= _LARGEST_SIZE:
        raise ArgumentError(
            f"{name} decides a size, so it must be one whole number from 0 to {_LARGEST_SIZE:,}"
        )
    return int(array.item())
