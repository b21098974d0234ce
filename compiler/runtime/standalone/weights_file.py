"""The file of a library's weights: a head of 64 bytes, and each array at a multiple of 64."""

import hashlib
from collections.abc import Sequence
from typing import IO

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.structured import Weight
from fusetune.compiler.target import CACHE_LINE

FORMAT_VERSION = 1


class WeightsFile:
    def __init__(self, program_hash: str, weights: Sequence[Weight]) -> None:
        """The head leaves the numbers out, so a library takes those of a model trained anew."""
        self._weights, self.offsets, self.size = weights, dict[int, int](), CACHE_LINE
        for each in weights:
            self.offsets[each.id] = self.size
            size = ix.evaluate(each.result.size, {}) * each.result.dtype.itemsize
            self.size += -(-size // CACHE_LINE) * CACHE_LINE
        layout = hashlib.sha256(f"{program_hash} {self.offsets}".encode()).hexdigest()
        self.head = f"fusetune weights {FORMAT_VERSION}\n{layout}".encode()[:CACHE_LINE]

    def write(self, file: IO[bytes]) -> None:
        file.write(self.head)
        for each in self._weights:
            file.write(each.array.tobytes())
            file.write(bytes(-file.tell() % CACHE_LINE))
