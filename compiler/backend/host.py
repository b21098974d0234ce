"""Finds out what machine this process runs on."""

import itertools
import math
import os
from dataclasses import replace
from functools import cache
from pathlib import Path

from fusetune.compiler.backend.affinity import process_cores
from fusetune.compiler.backend.jit import llvm_binding
from fusetune.compiler.errors import ArgumentError
from fusetune.compiler.target import Target

MOST_THREADS = 256
_USUAL_CACHES = {1: 32 << 10, 2: 512 << 10, 3: 8 << 20}


def host_target(threads: int | None = None) -> Target:
    threads = default_threads() if threads is None else threads
    if not isinstance(threads, int) or not 1 <= threads <= MOST_THREADS:
        raise ArgumentError(f"threads must be from 1 to {MOST_THREADS}, not {threads!r}")
    return replace(_cpu(), threads=threads)


def default_threads() -> int:
    """FUSETUNE_NUM_THREADS, else the cores that affinity and the cgroup's quota leave us."""
    if setting := os.environ.get("FUSETUNE_NUM_THREADS", "").strip():
        if not setting.isdecimal() or not 1 <= int(setting) <= MOST_THREADS:
            message = f"FUSETUNE_NUM_THREADS must be from 1 to {MOST_THREADS}, not {setting!r}"
            raise ArgumentError(message)
        return int(setting)
    return min(len(process_cores()), cgroup_cores(), MOST_THREADS)


def cgroup_cores(root: Path = Path("/")) -> int:
    """The tightest CPU quota on this process's cgroup or above it, rounded up."""
    quotas = [MOST_THREADS]
    mount = root / "sys/fs/cgroup"
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        # Version 1 may list its controllers in another order than its folder's name has them.
        names = {controllers, *controllers.split(",")}
        for hierarchy, level in itertools.product(names, (Path(group), *Path(group).parents)):
            folder = mount / hierarchy / str(level).lstrip("/")
            version_1 = [_read(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period")]
            quota, period = _read(folder / "cpu.max").split() or version_1
            if quota.isdecimal():
                quotas.append(math.ceil(int(quota) / int(period)))
    return min(quotas)


@cache
def _cpu() -> Target:
    llvm = llvm_binding()
    features = sorted(name for name, on in llvm.get_host_cpu_features().items() if on)
    sizes = dict(_USUAL_CACHES)
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        size = _read(folder / "size")
        if size.endswith("K") and _read(folder / "type") != "Instruction":
            sizes[int(_read(folder / "level"))] = int(size[:-1]) << 10
    details = (line.partition(":") for line in _read(Path("/proc/cpuinfo")).splitlines())
    model = next((value.strip() for name, _, value in details if name.strip() == "model name"), "")
    caches = sizes[1], sizes[2], sizes[3]
    return Target(
        llvm.get_process_triple(), llvm.get_host_cpu_name(), (*features,), caches, 1, model
    )


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
