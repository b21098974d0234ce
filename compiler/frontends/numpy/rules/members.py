"""`x.flags` and `x.flat`, which are objects of their own."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusetune.compiler.frontends.numpy.memory import is_contiguous
from fusetune.compiler.frontends.numpy.recording import refuse
from fusetune.compiler.frontends.numpy.tables import arranges
from fusetune.compiler.frontends.numpy.tracer import Tracer

_LETTERS = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable"}


@arranges(np.ndarray.flags)
@dataclass(frozen=True)
class _Flags:
    _array: Tracer

    def __getattr__(self, name: str) -> bool:
        x = self._array
        if name == "writeable":
            return x.is_writeable
        if name not in ("c_contiguous", "contiguous", "f_contiguous") or x.layout is None:
            refuse(f".flags.{name} of this array", "Ask for it outside the compiled function")
        step = -1 if name == "f_contiguous" else 1
        return is_contiguous(x.dims[::step], x.layout[::step])

    def __getitem__(self, key: str) -> bool:
        return self.__getattr__(_LETTERS.get(key, key.lower()))


@arranges(np.ndarray.flat)
@dataclass(frozen=True)
class _Flat:
    base: Tracer

    def __getitem__(self, key: Any) -> Any:
        return self.base.flatten()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        elements = self.base.flatten()
        elements[key] = value
        self.base[...] = elements.reshape(self.base.shape)

    def __iter__(self) -> Iterator[Any]:
        yield from self.base.flatten()

    def __len__(self) -> int:
        return len(self.base.flatten())
