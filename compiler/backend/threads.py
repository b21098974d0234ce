"""Loads the native thread pool in `threads.ll`, once for the process."""

import ctypes
import os
from pathlib import Path
from string import Template

from fusetune.compiler.backend.cache import DiskCache
from fusetune.compiler.backend.host import MOST_THREADS, host_target
from fusetune.compiler.backend.jit import Library, compiler_lock, to_object_code
from fusetune.compiler.target import Target

_SPIN_NANOSECONDS = 300_000

_pools: list[Library] = []


def pool_address(cache: DiskCache | None = None) -> int:
    """The address of the function that runs a parallel loop."""
    if not _pools:
        with compiler_lock:
            if not _pools:
                _pools.append(_load(cache))
    return _pools[0].address("run")


def pool_source(target: Target) -> str:
    return Template(Path(__file__).with_name("threads.ll").read_text()).substitute(
        most_threads=MOST_THREADS,
        spin_nanoseconds=_SPIN_NANOSECONDS,
        pause="@llvm.x86.sse2.pause()" if target.is_x86 else "@llvm.aarch64.hint(i32 1)",
    )


def _load(cache: DiskCache | None) -> Library:
    target = host_target(1)
    if not (code := cache.get("pool", target.key) if cache else None):
        code = to_object_code(pool_source(target), target)
        if cache:
            cache.put(code, "pool", target.key)
    pool = Library(code, "run", "reset")
    # Workers run this code until the process ends, so not even shutdown may free it.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(pool))
    reset = ctypes.PYFUNCTYPE(None)(pool.address("reset"))
    reset()
    os.register_at_fork(after_in_child=reset)
    return pool
