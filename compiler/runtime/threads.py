"""The native thread pool in `threads.ll`. Its symbol `run` runs a parallel loop."""

import ctypes
import os

from fusetune.compiler.backend.host import MOST_THREADS
from fusetune.compiler.backend.jit import Library
from fusetune.compiler.runtime.resident import Resident
from fusetune.compiler.target import Target

_SPIN_NANOSECONDS = 300_000
_LINUX_ONLY = (
    "@sched_getcpu()",
    "@sched_getaffinity(i32, i64, ptr)",
    "@sched_setaffinity(i32, i64, ptr)",
)


def _values(target: Target) -> dict[str, object]:
    pause = "@llvm.x86.sse2.pause()" if target.is_x86 else "@llvm.aarch64.hint(i32 1)"
    form = "declare i32 {}" if "linux" in target.triple else "define i32 {} {{ ret i32 -1 }}"
    return {
        "most_threads": MOST_THREADS,
        "spin_nanoseconds": _SPIN_NANOSECONDS,
        "pause": pause,
        "linux_only": "\n".join(map(form.format, _LINUX_ONLY)),
    }


def _start(pool: Library) -> None:
    reset = ctypes.PYFUNCTYPE(None)(pool.address("reset"))
    reset()
    os.register_at_fork(after_in_child=reset)


POOL = Resident("threads", ("run", "reset"), _values, _start)
