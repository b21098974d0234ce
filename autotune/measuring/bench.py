"""Compiles, checks and times schedules of one program. This runs in the worker process."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Literal, NamedTuple

from fusetune.autotune.measuring.fixed_loop import FIXED_LOOP, FixedLoop
from fusetune.autotune.shortening import CHECKED_STEPS, shortened, with_limit
from fusetune.autotune.timing import LONG_SLICES, SHORT_SLICES, shares_of_last, time_in_turn
from fusetune.autotune.workload import Workload
from fusetune.compiler.errors import CheckError, ScheduleError
from fusetune.compiler.fusion.isolation import ISOLATED
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.program import Program
from fusetune.compiler.lazy import cached_property
from fusetune.compiler.oracle.agreement import Agreement, coarsest_rounding
from fusetune.compiler.oracle.memory import bytes_of
from fusetune.compiler.oracle.reference import Reference
from fusetune.compiler.runtime.cache import DiskCache
from fusetune.compiler.runtime.kernel import Kernel
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.db.measurement import Measurement, Status, Timing

_KEPT_KERNELS, FEWEST_KEPT, _KEPT_PARTS = 256, 8, 48
_KEPT_BYTES = 256 << 20


Yardstick = tuple[Program, Schedule] | Literal["fixed loop"]


class Part(NamedTuple):
    """A schedule for one kernel of the workload, which is a program of its own."""

    program: Program
    schedule: Schedule


Candidate = Schedule | Part


class Benches:
    """That of a workload, and one for each kernel of it that is measured alone."""

    def __init__(
        self,
        workload: Workload,
        target: Target,
        yardstick: Yardstick | None,
        cache: DiskCache | None,
    ) -> None:
        self._whole = Bench(workload, target, yardstick, cache=cache)
        self._of_part = lru_cache(_KEPT_PARTS)(
            lambda program: Bench(Workload.of(program), target, (program, ISOLATED), kept=1)
        )

    def build(self, candidate: Candidate) -> None:
        bench, schedule = self._place(candidate)
        bench.build(schedule)

    def measure(self, candidates: Sequence[Candidate], seconds: float) -> list[Measurement]:
        """They are all of one program."""
        benches, schedules = zip(*map(self._place, candidates), strict=True)
        return Bench.measure(benches[0], schedules, seconds)

    def _place(self, candidate: Candidate) -> tuple["Bench", Schedule]:
        if isinstance(candidate, Part):
            return self._of_part(candidate.program), candidate.schedule
        return self._whole, candidate


class Bench:
    def __init__(
        self,
        workload: Workload,
        target: Target,
        yardstick: Yardstick | None = None,
        kept: int | None = None,
        cache: DiskCache | None = None,
    ) -> None:
        """The yardstick is timed beside every candidate, to show how fast the machine then is."""
        self.workload, self.program, self.target = workload, workload.program, target
        self._timed, self._cache = self._examples(workload.steps), cache
        self._yardstick_source = yardstick or (self.program, Schedule())
        self._best = [math.inf] * len(workload.examples)  # as a share of the yardstick's time
        # Each kernel may hold a packed copy of the weights.
        weights = bytes_of([each.result for each in self.program.weights], {})
        fitting = max(_KEPT_BYTES // max(weights, 1), FEWEST_KEPT)
        kept = kept or min(fitting, _KEPT_KERNELS)
        self.build = lru_cache(kept)(self._checked)

    def measure(self, schedules: Sequence[Schedule], seconds: float) -> list[Measurement]:
        """Time the schedules and the yardstick in turn, for about `seconds` in all."""
        built = list(map(self.build, schedules))
        kernels = [each for each in built if isinstance(each, Kernel)]
        # Nothing compiles after this.
        contestants: list[Kernel | FixedLoop] = [*kernels, self._yardstick] if kernels else []
        timings: dict[Kernel, list[Timing]] = {kernel: [] for kernel in kernels}
        references: dict[Kernel, list[float]] = {kernel: [] for kernel in kernels}
        for number, arrays in enumerate(self._timed if kernels else ()):
            calls = [partial(kernel.run, arrays) for kernel in contestants]
            to_beat = self._best[number] if len(kernels) == 1 else math.inf
            slices = LONG_SLICES if self._yardstick_source == FIXED_LOOP else SHORT_SLICES
            found = time_in_turn(calls, seconds, to_beat, slices)
            for kernel, samples, share in zip(kernels, found, shares_of_last(found), strict=False):
                self._best[number] = min(self._best[number], share)
                timings[kernel].append(self._timing(kernel, number, samples))
                references[kernel].append(statistics.median(samples) / share)

        def record(kernel: Kernel) -> Measurement:
            reference = statistics.geometric_mean(references[kernel])
            return self._record(kernel.schedule, "ok", "", tuple(timings[kernel]), reference)

        return [record(each) if isinstance(each, Kernel) else each for each in built]

    def _checked(self, schedule: Schedule) -> Kernel | Measurement:
        try:
            kernel = self._kernel(self.program, schedule)
        except ScheduleError as error:
            return self._record(schedule, "illegal", str(error))
        except Exception as error:
            return self._record(
                schedule, "compile_error", f"{type(error).__name__}: {error}"[:2000]
            )
        for arrays, reference in [*self._checks, *self._step_by_step(schedule)]:
            try:
                fault = reference.mismatch(kernel.run(arrays))
            except CheckError as error:
                fault = str(error)
            except MemoryError:
                return self._record(schedule, "crash", "out of memory")
            if fault:
                return self._record(schedule, "wrong_result", fault)
        return kernel

    @cached_property
    def _checks(self) -> Sequence[tuple[list[Array], Reference | Agreement]]:
        if references := self.workload.references:
            return list(zip(self._examples(CHECKED_STEPS), references, strict=True))
        default, epsilon = self._kernel(self.program, Schedule()), coarsest_rounding(self.program)
        return [(arrays, Agreement(default.run(arrays), epsilon)) for arrays in self._timed]

    def _step_by_step(self, schedule: Schedule) -> list[tuple[list[Array], Agreement]]:
        """The oracle runs too few steps to reach those that share their tiles."""
        if schedule.steps_at_once == 1 or not self.program.has_flow:
            return []
        plain = self._kernel(self.program, replace(schedule, steps_at_once=1))
        examples = self._examples(2 * schedule.steps_at_once + 1)
        return [(arrays, Agreement(plain.run(arrays))) for arrays in examples]

    def _kernel(self, program: Program, schedule: Schedule) -> Kernel:
        program = shortened(program) if self.program.has_flow else program
        return Kernel(program, schedule, self.target, self._cache)

    def _examples(self, steps: int | None) -> list[list[Array]]:
        examples = self.workload.examples
        return [with_limit(each, steps) for each in examples] if self.program.has_flow else examples

    @cached_property
    def _yardstick(self) -> Kernel | FixedLoop:
        if not isinstance(self._yardstick_source, str):
            return self._kernel(*self._yardstick_source)
        values = [*(each.value for each in self.program.arguments), *self.program.results]
        values += [each.result for each in self.program.weights]
        return FixedLoop(bytes_of(values, self.workload.sizes[0]), self.target)

    def _timing(self, kernel: Kernel, example: int, samples: list[float]) -> Timing:
        sizes = tuple(sorted(self.workload.timed_sizes[example].items()))
        kernels = () if self.program.has_flow else self._kernel_times(kernel, example, samples)
        # They are many, and more digits would only fill the database.
        return Timing(sizes, tuple(float(f"{each:.4g}") for each in samples), kernels)

    def _kernel_times(
        self, kernel: Kernel, example: int, samples: list[float]
    ) -> tuple[tuple[str, float], ...]:
        """A few more runs with a clock between the kernels show how they share the time."""
        arrays, shares = self._timed[example], [1.0]
        if len(kernel.keys) != 1:
            runs = [kernel.clocked(arrays)[0] for _ in range(min(len(samples), 5))]
            shares = [statistics.median(times) + 1e-9 for times in zip(*runs, strict=True)]
        scale = statistics.median(samples) / (sum(shares) or 1)
        return tuple((key, float(n * scale)) for key, n in zip(kernel.keys, shares, strict=True))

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
