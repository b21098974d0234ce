"""Machines whose times are made up, for tests of what is done with times."""

import random

from fusetune.autotune.measuring.fixed_loop import FIXED_LOOP
from fusetune.autotune.measuring.machines import Machines
from fusetune.autotune.measuring.worker import Measurer
from fusetune.compiler import pipeline
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.db.measurement import Measurement, Timing


class InventedMachines(Machines):
    """A program takes a millisecond for each op. The machine's speed changes all the time."""

    def __init__(self):
        self.kinds, self.chance = [host_target()], random.Random(0)
        self.slowdown = lambda program, schedule: 1  # of a candidate, but not of the yardstick
        self.shared = 1  # the slowdown of all but the fixed loop
        self.measured = []

    def targets(self, threads=None):
        return self.kinds

    def worker(self, workload, target, yardstick=None):
        return _InventedWorker(self, workload, target, yardstick)


class _InventedWorker(Measurer):
    def __init__(self, machines, *details):
        super().__init__(*details)
        self.machines = machines

    def stop(self):
        pass

    def measure(self, schedules, seconds, timeout):
        drift = self.machines.chance.uniform(1, 2) / 1000
        return [self._measured(each, drift) for each in schedules]

    def measure_apart(self, schedules, seconds, timeout, meanwhile):
        for each in schedules:
            yield from self.measure([each], seconds, timeout)

    def _measured(self, schedule, drift):
        machines, program = self.machines, self.workload.program
        machines.measured.append((program.name, self.target, schedule))
        if (slowdown := machines.slowdown(program, schedule)) is None:
            return self.failed([schedule], "crash", "Segmentation fault")[0]
        seconds = len(program.ops) * drift * slowdown * machines.shared
        samples = tuple(seconds * machines.chance.uniform(0.99, 1.01) for _ in range(7))
        keys = [each.key for each in pipeline.partition(program, schedule, self.target).groups]
        timings = tuple(
            Timing((*sizes.items(),), samples, tuple((k, seconds / len(keys)) for k in keys))
            for sizes in self.workload.sizes
        )
        reference = drift
        if self.yardstick != FIXED_LOOP:
            reference *= len((self.yardstick or (program, Schedule()))[0].ops) * machines.shared
        where = program.hash, schedule, self.target, CODEGEN_VERSION
        return Measurement(*where, "ok", timings, reference)
