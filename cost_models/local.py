"""What has been found out about this machine: its figures, and the model that was fitted to it.

Both lie in the cache folder, so a file that is missing or damaged counts as never written.
"""

import hashlib
import json
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from fusetune.compiler.backend.host import host_target
from fusetune.compiler.runtime.cache import open_cache
from fusetune.compiler.target import Target
from fusetune.compiler.version import CODEGEN_VERSION


def figures_file(target: Target) -> Path | None:
    return _file(target, "figures.json")


def calibrated_file() -> Path | None:
    """Another code generator makes code of other speeds, so it starts anew."""
    return _file(host_target(1), f"model-{CODEGEN_VERSION}.json")


def named_model() -> str | None:
    return os.path.expanduser(os.environ.get("FUSETUNE_COST_MODEL", "").strip()) or None


def stamp(file: Path | None) -> tuple[int, int, int] | None:
    """Changes whenever the file is replaced. None if there is no such file."""
    with suppress(OSError):
        if file:
            status = file.stat()
            return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def local_stamps(target: Target) -> tuple[object, ...]:
    """Changes whenever the default model may choose otherwise on this machine."""
    return stamp(figures_file(target)), stamp(calibrated_file())


def _file(target: Target, name: str) -> Path | None:
    cache = open_cache()
    return cache.folder / "machines" / _cpu_key(target) / name if cache else None


@lru_cache(16)
def _cpu_key(target: Target) -> str:
    """The same whatever threads and instructions are used."""
    cpu = target.triple, target.cpu, target.model, target.caches
    return hashlib.sha256(json.dumps(cpu).encode()).hexdigest()[:16]
