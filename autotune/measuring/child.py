"""A subprocess that runs one function for us, so that a crash or a hang there is just an error.

It is started as a module and is sent only data, so the caller's script needs no `__main__` guard.
"""

import fcntl
import math
import os
import pickle
import signal
import subprocess
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from fusetune.autotune.measuring.lock import machine_lock
from fusetune.compiler.backend.affinity import share_cores_with
from fusetune.compiler.errors import FusetuneError, cause_of

_HEARTBEAT_SECONDS = 0.1


class ChildError(FusetuneError):
    """The subprocess has failed."""


class ChildTimeoutError(ChildError):
    """The subprocess gave no answer in time."""


class Child:
    def __init__(self, serve: Callable[[Connection], None], **environment: str) -> None:
        self._connection, theirs = Pipe()
        lifeline, our_end = os.pipe()
        with theirs, open(lifeline):
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), lifeline],
                env={**os.environ, "PYTHONPATH": _import_path(), **environment},
                start_new_session=True,  # Ctrl-C is for us to handle
            )
            # However we end, the pipe closes, and SIGIO ends the child even in an endless loop.
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -self.process.pid)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        self.stop = weakref.finalize(self, _end, self.process, self._connection, our_end)
        share_cores_with(self.process.pid)
        self.send(serve)

    def send(self, message: object) -> None:
        data = pickle.dumps(message, 5)
        with suppress(OSError):  # `receive` will say why
            self._connection.send_bytes(data)

    def receive(self, timeout: float) -> Any:
        """Neither the child's wait for its turn on the machine counts, nor a pause of ours."""
        try:
            while self._poll(timeout):
                if isinstance(answer := self._connection.recv(), FusetuneError):
                    raise ChildError(str(answer))
                if answer is not None:
                    return answer
            raise ChildTimeoutError(f"no answer within {timeout:.3g} s")
        except (EOFError, OSError):
            self.stop()
            code = self.process.wait()
            raise ChildError(
                signal.strsignal(-code) or "" if code < 0 else f"exit status {code}"
            ) from None

    def _poll(self, timeout: float) -> bool:
        """In steps, of which a pause costs just one. The child may have been paused with us."""
        steps = math.ceil(timeout / _HEARTBEAT_SECONDS) or 1
        return any(self._connection.poll(timeout / steps) for _ in range(steps))


def taking_a_turn(connection: Connection, alone: bool = True) -> AbstractContextManager[None]:
    """The machine's lock, for a child."""

    @contextmanager
    def heartbeat() -> Iterator[None]:
        signal.signal(signal.SIGALRM, lambda *_: connection.send(None))
        signal.setitimer(signal.ITIMER_REAL, _HEARTBEAT_SECONDS, _HEARTBEAT_SECONDS)
        yield
        signal.setitimer(signal.ITIMER_REAL, 0)

    return machine_lock(alone, heartbeat())


def _end(process: subprocess.Popen[bytes], connection: Connection, lifeline: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)  # with what the user's code may have started
    process.wait()
    connection.close()
    os.close(lifeline)


def _import_path() -> str:
    """Ours, less the script's folder, whose modules could shadow those that the child needs."""
    return os.pathsep.join(filter(None, sys.path[0 if sys.flags.safe_path else 1 :]))


def _main(connection: Connection) -> None:
    # systemd sends SIGTERM to every process of a job, which is no fault of a candidate.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, we go first
    try:
        connection.recv()(connection)
    except MemoryError:
        connection.send(FusetuneError("out of memory"))
    except Exception as error:
        connection.send(FusetuneError(cause_of(error)))


if __name__ == "__main__":
    with suppress(OSError):  # the parent is gone
        _main(Connection(int(sys.argv[1])))
