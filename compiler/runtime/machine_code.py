"""A program's object code, with all that is needed to call it and nothing of the compiler."""

import io
import json
from typing import NamedTuple

import numpy as np

from fusetune.compiler.backend.frame import MOST_CHECKS
from fusetune.compiler.float_mode import default_float_mode
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.program import Program
from fusetune.compiler.runtime.cache import DiskCache
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target


class EntryCode(NamedTuple):
    symbol: str
    scratch_bytes: Index
    messages: list[list[str]]  # of the checks that can fail, for each routine

    def message(self, status: int) -> str:
        routine, check = divmod(status, MOST_CHECKS)
        return self.messages[routine][check - 1]


class MachineCode(NamedTuple):
    objects: list[bytes]
    constants: list[Array]
    entries: list[EntryCode]  # that of a call, and that which fills the kept block if there is one
    kept_bytes: int
    spent: list[list[int]]  # by each step of the setup: places among the constants and weights
    weights: list[int]  # the ids of those that it reads
    symbols: list[str]
    keys: list[str]  # of its kernels
    uses_threads: bool
    in_place: list[int]  # the updated arguments that may serve as their own results
    labels: dict[str, str]  # by its symbol: what a profiler calls each object after the first

    def to_bytes(self) -> bytes:
        """A line of JSON, then the object code and the constants."""
        objects, constants, *plain = self
        types = [(each.dtype.str, each.shape) for each in constants]
        header = json.dumps([[*map(len, objects)], types, *plain], default=str).encode()
        return b"".join([header, b"\n", *objects, *(each.tobytes() for each in constants)])

    @staticmethod
    def from_bytes(data: bytes) -> "MachineCode":
        stream = io.BytesIO(data)
        lengths, types, entries, *plain = json.loads(stream.readline())
        objects = list(map(stream.read, lengths))
        constants = [np.empty(shape, dtype) for dtype, shape in types]
        for each in constants:
            stream.readinto(each.reshape(-1).view(np.uint8).data)
        entries = [EntryCode(name, ix.parse(str(size)), texts) for name, size, texts in entries]
        return MachineCode(objects, constants, entries, *plain)


def machine_code(
    program: Program, schedule: Schedule, target: Target, cache: DiskCache | None
) -> MachineCode:
    if cache is None:
        return _generate(program, schedule, target, None)
    held = program.typical_sizes, program.interface.argument_forms  # a schedule may go by both
    key = "code", program.hash, *held, schedule.to_json(), target.key
    if stored := cache.get(*key):
        return MachineCode.from_bytes(stored)
    code = _generate(program, schedule, target, cache)
    cache.put(code.to_bytes(), *key)
    return code


@default_float_mode()
def _generate(
    program: Program, schedule: Schedule, target: Target, cache: DiskCache | None
) -> MachineCode:
    # Importing the compiler takes longer than all of a first call that finds its code on disk.
    from fusetune.compiler import pipeline
    from fusetune.compiler.planning.buffers import constants
    from fusetune.compiler.runtime.objects import entries_object, routine_object

    planned = pipeline.plan(program, schedule, target)
    lowered, fused = pipeline.lower(planned), planned.partition.program
    routines, labels = lowered.routines, lowered.labels
    is_lone = len(routines) == 1 and not program.has_flow  # and so stored with its program
    built = {
        each.name: routine_object(each, target, None if is_lone else cache) for each in routines
    }
    checks = {name: each.messages for name, each in built.items()}
    entries, messages = entries_object(lowered, checks, target)
    return MachineCode(
        [entries, *(each.code for each in built.values())],
        [each.array.copy() for each in constants(fused)],
        [
            EntryCode(entry.name, entry.scratch_bytes, texts)
            for entry, texts in zip(lowered.entries, messages, strict=True)
        ],
        lowered.kept_bytes,
        lowered.spent_arrays,
        [each.id for each in (program if program.has_flow else fused).weights],
        [name for name, _ in program.typical_sizes],
        [group.key for group in planned.partition.groups],
        any(each.uses_threads for each in lowered.entries),
        list(lowered.in_place),
        {name: labels[name] for name in built},
    )
