"""A subprocess that measures for us, so that a crash or a hang costs one candidate and no more.

It is started as a module and is sent only data, so the caller's script needs no `__main__` guard.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, Pipe
from typing import Any, Self

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fusetune.autotune.measure import Bench, Example
from fusetune.compiler.errors import FusetuneError
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.structured import Program
from fusetune.compiler.measurement import Measurement, Status
from fusetune.compiler.oracle.reference import Reference
from fusetune.compiler.pipeline import CODEGEN_VERSION
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target

_START_SECONDS = 120


class Worker:
    def __init__(
        self, program: Program, target: Target, examples: Sequence[Sequence[Array]]
    ) -> None:
        self.program, self.target = program, target
        self._examples = examples
        self._references: list[Reference] = []
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> int:
        """End the process, and give its exit status. The next request starts another."""
        if self._child is None:
            return 0
        (process, connection), self._child = self._child, None
        process.kill()
        connection.close()
        return process.wait()

    def build(self, schedules: Sequence[Schedule], timeout: float) -> None:
        """Compile and check them now, so that `measure` has only to time them."""
        self.measure(schedules, None, timeout)

    def measure(
        self,
        schedules: Sequence[Schedule],
        seconds: float | None,
        timeout: float,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> list[Measurement]:
        """Time them side by side for about `seconds`. `meanwhile` runs while they compile."""
        status: Status
        connection = (self._child or self._start())[1]
        try:
            connection.send(schedules)
            meanwhile()
            connection.send(seconds)
            if connection.poll(timeout):
                return list(connection.recv())
            status, message = "timeout", f"no answer within {timeout:.3g} s"
            self.stop()
        except (EOFError, OSError):
            code = self.stop()
            status = "crash"
            message = signal.strsignal(-code) or "" if code < 0 else f"exit status {code}"
        except BaseException:
            self.stop()  # or its answer would be taken for that of the next request
            raise
        where = self.target, CODEGEN_VERSION, status
        return [Measurement(self.program.hash, each, *where, message=message) for each in schedules]

    def _start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        ours, theirs = Pipe()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "PYTHONPATH": _import_path(), "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for us to handle
            )
        self._child = process, ours
        # The oracle runs while the process starts.
        self._references = self._references or [
            Reference.of(self.program, e) for e in self._examples
        ]
        try:
            packed = [list(map(_packed, arrays)) for arrays in self._examples]
            program = Program.from_json(self.program.to_json())  # less the user's classes
            ours.send_bytes(pickle.dumps((program, self.target, packed, self._references), 5))
            if ours.poll(_START_SECONDS) and ours.recv():
                return self._child
        except (EOFError, OSError):
            pass
        raise FusetuneError(f"the measuring process did not start (exit status {self.stop()})")


def _import_path() -> str:
    """Ours, less the script's folder, whose modules could shadow those that the worker needs."""
    return os.pathsep.join(filter(None, sys.path[0 if sys.flags.safe_path else 1 :]))


def _packed(array: Array) -> tuple[Array, tuple[int, ...], int, int]:
    """Pickle forgets strides, and times depend on them."""
    low, high = byte_bounds(array)
    return array, array.strides, array.ctypes.data - low, high - low


def _unpacked(array: Array, strides: tuple[int, ...], offset: int, size: int) -> Array:
    if not array.size:
        return array
    placed = np.ndarray(array.shape, array.dtype, np.empty(size, np.uint8), offset, strides)
    placed[...] = array
    return placed


def _serve(connection: Connection) -> None:
    threading.Thread(target=_end_with_parent, args=[os.getppid()], daemon=True).start()
    program, target, packed, references = pickle.loads(connection.recv_bytes())
    arrays: Any = ([_unpacked(*each) for each in example] for example in packed)
    bench = Bench(program, target, list(map(Example, arrays, references)))
    connection.send(True)
    while True:
        schedules = connection.recv()
        for schedule in schedules:
            bench.build(schedule)
        seconds = connection.recv()
        connection.send([] if seconds is None else bench.measure(schedules, seconds))


def _end_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


if __name__ == "__main__":
    with contextlib.suppress(EOFError, BrokenPipeError):
        _serve(Connection(int(sys.argv[1])))
