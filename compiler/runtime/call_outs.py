"""Runs a program's library calls for its native code, on the memory that the code points to."""

import ctypes
import math
from collections.abc import Callable, Mapping

import numpy as np

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.flow import Invoke
from fusetune.compiler.ir.library import after_call, native_draw, prepared, symbols_of
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.structured import all_nodes

_MOST_TABLES = 64


class CallOuts(dict[bytes, Callable[[], None]]):
    """By the table that the code has filled in, which begins with the number of an Invoke."""

    def __init__(self, program: Program) -> None:
        self._calls = [node for node in all_nodes(program.nodes) if isinstance(node, Invoke)]

    def around(self, entry: Callable[..., int]) -> Callable[..., int]:
        """An entry point that leaves its random generators as they were, if it fails."""

        def guarded(*arrays: Array) -> int:
            status = 1
            try:
                status = entry(*arrays)
            finally:
                after_call(arrays, has_failed=bool(status))
            return status

        return guarded if self._calls else entry

    def __missing__(self, table: bytes) -> Callable[[], None]:
        if len(self) >= _MOST_TABLES:
            self.clear()
        number, *words = np.frombuffer(table, np.int64).tolist()
        call = self[table] = _prepared(self._calls[number], words)
        return call


def _prepared(node: Invoke, words: list[int]) -> Callable[[], None]:
    """The words point to each operand and result, and then are their symbols' values.

    The last points to two addresses, through which the code can make later draws by itself.
    """
    values, count = node.inputs + node.results, len(node.inputs)
    sizes = dict(zip(symbols_of(values), words[len(values) : -1], strict=True))
    arrays = [_array(*pair, sizes) for pair in zip(values, words, strict=False)]
    for each in arrays[:count]:
        each.flags.writeable = False
    call = prepared(node.function, node.recipe, arrays[:count], arrays[count:])

    def draw() -> None:
        call()
        if addresses := native_draw(node.function, arrays[0].item()):
            (ctypes.c_void_p * 2).from_address(words[-1])[:] = [*addresses]

    return draw if node.is_direct else call


def _array(value: Value, address: int, sizes: Mapping[str, int]) -> Array:
    shape = [ix.evaluate(size, sizes) for size in value.shape]
    memory = (ctypes.c_char * (math.prod(shape) * value.dtype.itemsize)).from_address(address)
    return np.ndarray(shape, value.dtype.numpy, memoryview(memory))
