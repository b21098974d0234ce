"""One random program under one random schedule, checked against NumPy."""

from dataclasses import dataclass

import numpy as np

from fusetune.compiler.backend.host import host_target
from fusetune.compiler.errors import ArgumentError, TraceError
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.sizes import bind_sizes
from fusetune.compiler.ir.trees import unflatten
from fusetune.compiler.oracle.reference import Reference
from fusetune.compiler.schedule import Schedule
from support.guards import SIDES, GuardedKernel
from support.random_programs import RandomProgram, quietly, random_program
from support.random_schedules import random_schedule


@dataclass(frozen=True)
class Case:
    written: RandomProgram
    program: Program
    schedule: Schedule
    threads: int
    apart: str | None

    @staticmethod
    def drawn(draw):
        written, program = _traceable(draw)
        draw.section("threads")
        threads = draw.between(1, 3)
        schedule = random_schedule(draw, program, host_target(threads))
        draw.section("guards")
        return Case(written, program, schedule, threads, draw.one_of([None, *SIDES]))

    def check(self):
        kernel = GuardedKernel(self.program, self.schedule, host_target(self.threads), self.apart)
        function = self.written.function
        for call in self.written.calls:
            arrays, changed = self.written.arguments(call), self.written.arguments(call)
            try:
                bind_sizes(self.program, arrays)
                expected = quietly(function, *changed)
            except (ArgumentError, ValueError, IndexError):
                if not call:
                    raise
                continue  # at these sizes the function is an error, such as a max of nothing
            for number, (before, after) in enumerate(zip(arrays, changed, strict=True)):
                is_same = before.tobytes() == after.tobytes()
                assert is_same or number in self.program.updated, f"the write to x{number} is lost"
            assert_right(kernel, arrays, self._in_order(expected, changed))

    def _in_order(self, returned, arguments):
        """One array for each of the program's results, of which the updated arguments come last."""
        program, count = self.program, len(self.program.results)
        results = dict(
            zip(unflatten(program.interface.returns, range(count)), returned, strict=True)
        )
        results |= enumerate((arguments[n] for n in program.updated), count - len(program.updated))
        return [results[number] for number in range(count)]

    def __str__(self):
        written = self.written
        details = written.parameters, written.calls, self.schedule
        return "\n".join([written.source, *map(str, details), f"{self.threads} threads"])


def _traceable(draw):
    while True:
        written = random_program(draw, write_share=0.2)
        try:
            return written, quietly(written.traced)
        except TraceError as error:
            # A write that a reshape may or may not see, or a symbolic size that happens to be 1.
            if "reshape" not in str(error) and not _fails_at_larger_sizes(written):
                raise


def _fails_at_larger_sizes(written):
    try:
        quietly(written.function, *written.arguments({n: n + 7 for n in written.calls[0]}))
    except ValueError:
        return True
    return False


def assert_right(kernel, arrays, expected):
    reference = Reference.of(kernel.kernel.program, arrays, list(map(np.asarray, expected)))
    for side in SIDES:
        fault = reference.mismatch(kernel.run(arrays, side))
        assert fault is None, f"{fault}, for shapes {[each.shape for each in arrays]}"
