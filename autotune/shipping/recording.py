"""FUSETUNE_RECORD=DIR: the programs that a run compiles, with their sizes and calls, and no data.

Each program is a file, without weights or the names of arguments. Each process has one for calls.
"""

import json
import os
import threading
import time
import uuid
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fusetune.compiler.errors import FormatError, PerformanceWarning
from fusetune.compiler.files import WriteError, full_path, replacing
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.sizes import Sizes
from fusetune.compiler.ir.trees import flat_tuple
from fusetune.compiler.runtime.kernel import Watch
from fusetune.compiler.runtime.standalone.signature import c_name
from fusetune.compiler.target import Target
from fusetune.db.choice import FAR_SIZES

FORMAT_VERSION = 1
PROGRAM_SUFFIX = ".program"
_SECONDS_BETWEEN_WRITES, _MOST_ROWS = 10, 10_000

_Key = tuple[str, int, Sizes]  # a program's file, its threads, and the sizes of a call


class Recorded(NamedTuple):
    """One workload: a program at the sizes that took most time, among those near each other."""

    file: str
    threads: int
    sizes: Sizes
    calls: int
    seconds: float


def recorder(program: Program, target: Target) -> Watch | None:
    if not (folder := os.environ.get("FUSETUNE_RECORD")):
        return None
    log = _logs.setdefault(place := full_path(folder), _Log(place))
    file, typical = log.add(program), program.typical_sizes

    def watch(sizes: Mapping[str, int], entry: Callable[..., int]) -> Callable[..., int]:
        key = file, target.threads, tuple((name, sizes.get(name, size)) for name, size in typical)

        def counted(*arrays: object) -> int:
            start = time.perf_counter()
            status = entry(*arrays)
            log.count(key, (file, target.threads, typical), time.perf_counter() - start)
            return status

        return counted

    return watch


def read_recording(folder: Path) -> list[Recorded]:
    """Of all processes together, the longest first."""
    totals = defaultdict[_Key, list[float]](lambda: [0, 0])
    for path in sorted(folder.glob("calls-*.json")):
        try:
            if (data := json.loads(path.read_bytes()))["version"] > FORMAT_VERSION:
                raise FormatError(f"{path} needs a newer fusetune")
            for row in data["calls"]:
                sizes = tuple((name, int(size)) for name, size in row["sizes"].items())
                total = totals[Path(row["program"]).name, int(row["threads"]), sizes]
                total[:] = total[0] + int(row["calls"]), total[1] + float(row["seconds"])
        except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError):
            raise FormatError(f"{path} is damaged") from None
    found = defaultdict[tuple[str, int], list[Recorded]](list)
    for (file, threads, sizes), (calls, seconds) in sorted(totals.items(), key=lambda n: -n[1][1]):
        own = found[file, threads]
        place = next((n for n, each in enumerate(own) if _are_near(each.sizes, sizes)), len(own))
        *head, more_calls, more_seconds = [*own, Recorded(file, threads, sizes, 0, 0)][place]
        own[place : place + 1] = [Recorded(*head, more_calls + int(calls), more_seconds + seconds)]  # type: ignore[call-arg,arg-type]
    if not found:
        raise FormatError(f"{folder} holds no recorded calls: run with FUSETUNE_RECORD={folder}")
    return sorted((each for own in found.values() for each in own), key=lambda n: -n.seconds)


def _are_near(sizes: Sizes, others: Sizes) -> bool:
    pairs = (
        (max(abs(a), 1), max(abs(b), 1)) for (_, a), (_, b) in zip(sizes, others, strict=False)
    )
    return all(max(pair) < FAR_SIZES * min(pair) for pair in pairs)


class _Log:
    def __init__(self, folder: Path) -> None:
        self._folder, self._has_warned = folder, False
        self.restart()

    def restart(self) -> None:
        self._name, self._lock = f"calls-{uuid.uuid4().hex[:12]}.json", threading.RLock()
        self._rows: dict[_Key, tuple[int, float]] = {}
        self._written = 0.0

    def add(self, program: Program) -> str:
        counts = len(program.arguments), len(program.results)
        interface = replace(
            program.interface,
            argument_names=tuple(f"arg{number}" for number in range(counts[0])),
            parameters=flat_tuple(counts[0]),
            returns=flat_tuple(counts[1]),
        )
        name = f"{c_name(program.name) or 'program'}-{program.hash[:12]}{PROGRAM_SUFFIX}"
        self._write(name, replace(program.without_weights(), interface=interface).to_json())
        return name

    def count(self, key: _Key, usual: _Key, seconds: float) -> None:
        """A process may be killed, or end with no handler, so the file is written as it goes."""
        with self._lock:
            if not self._rows:
                self._write_at_exit()
            key = key if key in self._rows or len(self._rows) < _MOST_ROWS else usual
            calls, so_far = self._rows.get(key, (0, 0))
            self._rows[key] = calls + 1, so_far + seconds
            is_due = time.monotonic() > self._written + _SECONDS_BETWEEN_WRITES
            if is_due or (not calls and key[2] == usual[2]):
                self.flush()

    def flush(self) -> None:
        with self._lock:
            rows = [
                {
                    "program": file,
                    "threads": threads,
                    "sizes": dict(sizes),
                    "calls": n,
                    "seconds": s,
                }
                for (file, threads, sizes), (n, s) in self._rows.items()
            ]
            self._written = time.monotonic()
            if rows:
                self._write(self._name, json.dumps({"version": FORMAT_VERSION, "calls": rows}))

    def _write_at_exit(self) -> None:
        """A child of multiprocessing runs only that module's handlers."""
        from multiprocessing.util import Finalize

        Finalize(None, self.flush, exitpriority=0)

    def _write(self, name: str, text: str) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with replacing(self._folder / name) as draft:
                draft.write_text(text + "\n")
        except (OSError, WriteError) as error:
            if not self._has_warned:
                self._has_warned = True
                warnings.warn(
                    f"FUSETUNE_RECORD records nothing: {error}", PerformanceWarning, stacklevel=1
                )


_logs: dict[Path, _Log] = {}


def _restart_all() -> None:
    for each in _logs.values():
        each.restart()


os.register_at_fork(after_in_child=_restart_all)
