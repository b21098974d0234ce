"""Compiles, checks and times schedules of one program. This runs in the worker process."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from fusetune.autotune.timing import time_calls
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

_TRIAL_SECONDS, _REFERENCE_SECONDS = 0.03, 0.008
_ROUNDS, _ROUND_SECONDS = 9, 0.012
_HOPELESS = 2.5  # times the best so far


@dataclass(frozen=True)
class Example:
    arrays: Sequence[Array]
    reference: Reference


class Bench:
    def __init__(self, program: Program, target: Target, examples: Sequence[Example]) -> None:
        self.program, self.target, self.examples = program, target, examples
        self._fastest = [float("inf")] * len(examples)

    def measure(self, schedule: Schedule) -> Measurement:
        kernel = self._checked(schedule)
        if isinstance(kernel, Measurement):
            return kernel
        yardstick = self._yardstick  # so that nothing compiles once timing has begun
        timings = []
        for number, example in enumerate(self.examples):
            call, hopeless = partial(kernel.run, example.arrays), _HOPELESS * self._fastest[number]
            timings.append(
                self._timing(kernel, example, time_calls(call, _TRIAL_SECONDS, hopeless))
            )
            self._fastest[number] = min(self._fastest[number], timings[-1].seconds)
        return self._record(schedule, "ok", timings=tuple(timings), reference=self._time(yardstick))

    def compare(self, schedules: Sequence[Schedule]) -> list[Measurement]:
        """Time the schedules in turn, round after round. Each round gives each one a sample."""
        built = list(map(self._checked, schedules))
        kernels = [each for each in built if isinstance(each, Kernel)]
        yardstick, references = self._yardstick, []
        samples = {
            (kernel, n): list[float]() for kernel in kernels for n in range(len(self.examples))
        }
        for _ in range(_ROUNDS):
            references.append(self._time(yardstick))
            for (kernel, number), found in samples.items():
                if len(found) < 3 or found[-1] < _HOPELESS * self._fastest[number]:
                    call = partial(kernel.run, self.examples[number].arrays)
                    found.append(statistics.median(time_calls(call, _ROUND_SECONDS)))

        def record(kernel: Kernel) -> Measurement:
            examples = enumerate(self.examples)
            timings = tuple(self._timing(kernel, each, samples[kernel, n]) for n, each in examples)
            reference = statistics.median(references)
            return self._record(kernel.schedule, "ok", timings=timings, reference=reference)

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

    def _time(self, kernel: Kernel) -> float:
        calls = (partial(kernel.run, example.arrays) for example in self.examples)
        samples = (time_calls(call, _REFERENCE_SECONDS) for call in calls)
        return statistics.geometric_mean(map(statistics.median, samples))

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
