"""The native thread pool in `threads.ll`. Its symbol `run` runs a parallel loop."""

import ctypes
import os

from fusetune.compiler.backend.affinity import openmp_may_bind, process_cores
from fusetune.compiler.backend.host import MOST_THREADS
from fusetune.compiler.backend.jit import Library
from fusetune.compiler.runtime.cache import DiskCache
from fusetune.compiler.runtime.resident import Resident, llvm_text
from fusetune.compiler.target import Target

_SPIN_NANOSECONDS = 300_000
_CORE_SET_BYTES = 128
_LINUX_ONLY = (
    "@sched_getcpu()",
    "@sched_getaffinity(i32, i64, ptr)",
    "@sched_setaffinity(i32, i64, ptr)",
)


class _Pool(Resident):
    def address(self, symbol: str, cache: DiskCache | None = None) -> int:
        """Each new kernel asks, so workers get the cores that its threads were counted from."""
        if openmp_may_bind():  # otherwise they inherit their caller's
            bits = sum(1 << core for core in process_cores() if core < 8 * _CORE_SET_BYTES)
            cores = bits.to_bytes(_CORE_SET_BYTES, "little")
            ctypes.memmove(super().address("cores", cache), cores, len(cores))
        return super().address(symbol, cache)


def _values(target: Target) -> dict[str, object]:
    form = "declare i32 {}" if "linux" in target.triple else "define i32 {} {{ ret i32 -1 }}"
    return {
        "most_threads": MOST_THREADS,
        "spin_nanoseconds": _SPIN_NANOSECONDS,
        "architecture": llvm_text("threads_x86" if target.is_x86 else "threads_aarch64"),
        "linux_only": "\n".join(map(form.format, _LINUX_ONLY)),
    }


def _start(pool: Library) -> None:
    reset = ctypes.PYFUNCTYPE(None)(pool.address("reset"))
    reset()
    os.register_at_fork(after_in_child=reset)


POOL = _Pool("threads", ("run", "reset", "cores"), _values, _start)
