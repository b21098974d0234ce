"""A program's object code, with all that is needed to call it and nothing of the compiler."""

import io
import json
from typing import NamedTuple

import numpy as np

from fusetune.compiler.backend.jit import to_object_code
from fusetune.compiler.float_mode import default_float_mode
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.program import Program
from fusetune.compiler.runtime.cache import DiskCache
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target


class MachineCode(NamedTuple):
    object_code: bytes
    constants: list[Array]
    scratch_bytes: Index
    entry: str
    symbols: list[str]
    messages: list[str]  # of the checks that can fail
    keys: list[str]  # of its kernels
    uses_threads: bool
    in_place: list[int]  # the updated arguments that may serve as their own results

    def to_bytes(self) -> bytes:
        """A line of JSON, then the object code and the constants."""
        object_code, constants, scratch_bytes, *plain = self
        types = [(each.dtype.str, each.shape) for each in constants]
        header = json.dumps([len(object_code), types, str(scratch_bytes), *plain]).encode()
        return b"".join([header, b"\n", object_code, *(each.tobytes() for each in constants)])

    @staticmethod
    def from_bytes(data: bytes) -> "MachineCode":
        stream = io.BytesIO(data)
        length, types, scratch_bytes, *plain = json.loads(stream.readline())
        object_code = stream.read(length)
        constants = [np.empty(shape, dtype) for dtype, shape in types]
        for each in constants:
            stream.readinto(each.reshape(-1).view(np.uint8).data)
        return MachineCode(object_code, constants, ix.parse(scratch_bytes), *plain)


def machine_code(
    program: Program, schedule: Schedule, target: Target, cache: DiskCache | None
) -> MachineCode:
    if cache is None:
        return _generate(program, schedule, target)
    key = "code", program.hash, program.typical_sizes, schedule.to_json(), target.key
    if stored := cache.get(*key):
        return MachineCode.from_bytes(stored)
    code = _generate(program, schedule, target)
    cache.put(code.to_bytes(), *key)
    return code


@default_float_mode()
def _generate(program: Program, schedule: Schedule, target: Target) -> MachineCode:
    # Importing the compiler takes longer than all of a first call that finds its code on disk.
    from fusetune.compiler import pipeline
    from fusetune.compiler.backend.emit import ENTRY
    from fusetune.compiler.planning.buffers import constants

    planned = pipeline.plan(program, schedule, target)
    lowered = pipeline.lower(planned)
    return MachineCode(
        to_object_code(pipeline.emit(lowered), target),
        [each.array.copy() for each in constants(planned.partition.program)],
        lowered.frame.scratch_bytes,
        ENTRY,
        list(lowered.frame.symbols),
        list(lowered.messages),
        [group.key for group in planned.partition.groups],
        lowered.uses_threads,
        list(planned.in_place),
    )
