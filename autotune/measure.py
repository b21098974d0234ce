"""Compiles, checks and times schedules of one program. This runs in the worker process."""

import math
import operator
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

from fusetune.autotune.timing import time_in_turn
from fusetune.compiler.errors import CheckError, ScheduleError
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.sizes import bind_sizes
from fusetune.compiler.ir.structured import Program
from fusetune.compiler.kernel import Kernel
from fusetune.compiler.measurement import Measurement, Status, Timing
from fusetune.compiler.oracle.reference import Reference
from fusetune.compiler.pipeline import CODEGEN_VERSION
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target

_KEPT_KERNELS = 256


@dataclass(frozen=True)
class Example:
    arrays: Sequence[Array]
    reference: Reference


class Bench:
    def __init__(self, program: Program, target: Target, examples: Sequence[Example]) -> None:
        self.program, self.target, self.examples = program, target, examples
        self._best = [math.inf] * len(examples)  # as a share of the yardstick's time
        self.build = lru_cache(_KEPT_KERNELS)(self._checked)

    def measure(self, schedules: Sequence[Schedule], seconds: float) -> list[Measurement]:
        """Time the schedules and the yardstick in turn, for about `seconds` in all."""
        built = list(map(self.build, schedules))
        kernels = [each for each in built if isinstance(each, Kernel)]
        contestants = [*kernels, self._yardstick] if kernels else []  # nothing compiles after this
        timings: dict[Kernel, list[Timing]] = {kernel: [] for kernel in kernels}
        references: dict[Kernel, list[float]] = {kernel: [] for kernel in kernels}
        for number, example in enumerate(self.examples if kernels else ()):
            calls = [partial(kernel.run, example.arrays) for kernel in contestants]
            to_beat = self._best[number] if len(kernels) == 1 else math.inf
            *found, yardstick = time_in_turn(calls, seconds, to_beat)
            for kernel, samples in zip(kernels, found, strict=True):
                share = statistics.median(map(operator.truediv, samples, yardstick))
                self._best[number] = min(self._best[number], share)
                timings[kernel].append(self._timing(kernel, example, samples))
                references[kernel].append(statistics.median(samples) / share)

        def record(kernel: Kernel) -> Measurement:
            reference = statistics.geometric_mean(references[kernel])
            return self._record(kernel.schedule, "ok", "", tuple(timings[kernel]), reference)

        return [record(each) if isinstance(each, Kernel) else each for each in built]

    def _checked(self, schedule: Schedule) -> Kernel | Measurement:
        try:
            kernel = Kernel(self.program, schedule, self.target)
        except ScheduleError as error:
            return self._record(schedule, "illegal", str(error))
        except Exception as error:
            return self._record(
                schedule, "compile_error", f"{type(error).__name__}: {error}"[:2000]
            )
        for example in self.examples:
            try:
                fault = example.reference.mismatch(kernel.run(example.arrays))
            except CheckError as error:
                fault = str(error)
            if fault:
                return self._record(schedule, "wrong_result", fault)
        return kernel

    @cached_property
    def _yardstick(self) -> Kernel:
        """Timed beside every candidate, it shows how fast the machine is at that moment."""
        return Kernel(self.program, Schedule(), self.target)

    def _timing(self, kernel: Kernel, example: Example, samples: list[float]) -> Timing:
        """A few more runs with a clock between the kernels show how they share the time."""
        shares = [1.0]
        if len(kernel.keys) != 1:
            runs = [kernel.kernel_seconds(example.arrays) for _ in range(min(len(samples), 5))]
            shares = [statistics.median(times) + 1e-9 for times in zip(*runs, strict=True)]
        scale = statistics.median(samples) / (sum(shares) or 1)
        kernels = tuple((key, float(n * scale)) for key, n in zip(kernel.keys, shares, strict=True))
        sizes = tuple(sorted(bind_sizes(self.program, example.arrays).items()))
        return Timing(sizes, tuple(samples), kernels)

    def _record(
        self,
        schedule: Schedule,
        status: Status,
        message: str = "",
        timings: tuple[Timing, ...] = (),
        reference: float | None = None,
    ) -> Measurement:
        where = self.program.hash, schedule, self.target, CODEGEN_VERSION
        return Measurement(*where, status, timings, reference, message)
