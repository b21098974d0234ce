"""Measures in a subprocess, so that a crash or a hang costs one candidate and no more."""

import gc
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Self

from fusetune.autotune.measuring.bench import Benches, Candidate, Part, Yardstick
from fusetune.autotune.measuring.child import Child, ChildError, ChildTimeoutError, taking_a_turn
from fusetune.autotune.measuring.lock import check_lock
from fusetune.autotune.workload import Workload
from fusetune.compiler.errors import FusetuneError
from fusetune.compiler.runtime.cache import DiskCache
from fusetune.compiler.target import Target
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.db.measurement import Measurement, Status

_START_SECONDS = 120

Meanwhile = Callable[[], object]  # runs while candidates compile


class Measurer(ABC):
    """What measures the schedules of one workload, on one kind of machine."""

    def __init__(
        self, workload: Workload, target: Target, yardstick: Yardstick | None = None
    ) -> None:
        self.workload, self.target, self.yardstick = workload, target, yardstick

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def width(self) -> int:
        """How many schedules `measure_apart` can work on at once."""
        return 1

    @abstractmethod
    def stop(self) -> None:
        """End the processes. The next request starts fresh ones."""

    @abstractmethod
    def measure(
        self, schedules: Sequence[Candidate], seconds: float | None, timeout: float
    ) -> list[Measurement]:
        """Time them side by side, for about `seconds`."""

    @abstractmethod
    def measure_apart(
        self, schedules: Sequence[Candidate], seconds: float, timeout: float, meanwhile: Meanwhile
    ) -> Iterator[Measurement]:
        """Time each on its own, and give them as they are done."""

    def build(self, schedules: Sequence[Candidate], timeout: float) -> None:
        """Compile and check them now, so that `measure` has only to time them."""
        self.measure(schedules, None, timeout)

    def failed(
        self, schedules: Sequence[Candidate], status: Status, message: str
    ) -> list[Measurement]:
        parts = (e if isinstance(e, Part) else Part(self.workload.program, e) for e in schedules)
        outcome = self.target, CODEGEN_VERSION, status
        return [Measurement(p.hash, schedule, *outcome, message=message) for p, schedule in parts]


class Worker(Measurer):
    _child: Child | None = None
    cache: DiskCache | None = None  # for code that the next process will need too

    def stop(self) -> None:
        child, self._child = self._child, None
        if child:
            child.stop()

    def measure(
        self,
        schedules: Sequence[Candidate],
        seconds: float | None,
        timeout: float,
        meanwhile: Meanwhile = lambda: None,
    ) -> list[Measurement]:
        child = self._child or self._start()
        try:
            child.send(schedules)
            meanwhile()
            child.send(seconds)
            return list(child.receive(timeout))
        except ChildError as error:
            self.stop()
            is_late = isinstance(error, ChildTimeoutError)
            return self.failed(schedules, "timeout" if is_late else "crash", str(error))
        except BaseException:
            self.stop()  # or its answer would be taken for that of the next request
            raise

    def measure_apart(
        self, schedules: Sequence[Candidate], seconds: float, timeout: float, meanwhile: Meanwhile
    ) -> Iterator[Measurement]:
        for schedule in schedules:
            yield from self.measure([schedule], seconds, timeout, meanwhile)

    def _new_child(self) -> Child:
        return Child(_serve, OPENBLAS_NUM_THREADS="1")

    def _start(self) -> Child:
        check_lock()
        child = self._child = self._new_child()
        try:
            # The oracle runs as it starts.
            child.send((self.workload, self.target, self.yardstick, self.cache))
            child.receive(_START_SECONDS)
        except BaseException as error:
            self.stop()
            if isinstance(error, ChildError):
                raise FusetuneError(f"the measuring process did not start: {error}") from None
            raise
        return child


class ThriftyWorker(Worker):
    """Takes its process from `spares`, and leaves it there if no kernel has done wrong in it."""

    def __init__(
        self, workload: Workload, target: Target, yardstick: Yardstick | None, spares: list[Child]
    ) -> None:
        super().__init__(workload, target, yardstick)
        self._spares, self._is_sound = spares, True

    def __exit__(self, error: object = None, *_: object) -> None:
        if self._child and self._is_sound and error is None:
            self._child.send(None)
            self._spares.append(self._child)
            self._child = None
        self.stop()

    def measure(
        self,
        schedules: Sequence[Candidate],
        seconds: float | None,
        timeout: float,
        meanwhile: Meanwhile = lambda: None,
    ) -> list[Measurement]:
        found = super().measure(schedules, seconds, timeout, meanwhile)
        self._is_sound &= all(each.status in ("ok", "illegal") for each in found)
        return found

    def _new_child(self) -> Child:
        while self._spares:
            with suppress(IndexError):  # another thread may have taken the last
                if (child := self._spares.pop()).process.poll() is None:
                    return child
        return super()._new_child()


def _serve(connection: Connection) -> None:
    gc.freeze()  # the modules stay, and need not be looked through again
    while True:
        _serve_one_workload(connection, Benches(*connection.recv()))
        gc.collect()


def _serve_one_workload(connection: Connection, bench: Benches) -> None:
    connection.send(True)
    while (schedules := connection.recv()) is not None:
        with taking_a_turn(connection, alone=False):
            for schedule in schedules:
                bench.build(schedule)
        measurements = []
        if (seconds := connection.recv()) is not None:
            with taking_a_turn(connection):
                measurements = bench.measure(schedules, seconds)
        connection.send(measurements)
