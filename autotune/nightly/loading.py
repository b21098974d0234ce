"""Runs a workload's own code in a subprocess, where it can harm no other workload."""

import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, TypeVar

from fusetune.autotune.measuring.child import Child, ChildError, taking_a_turn
from fusetune.autotune.nightly.settings import Entry
from fusetune.autotune.sources.arguments import file_in, load_workload, numpy_seconds
from fusetune.autotune.sources.functions import is_in_file
from fusetune.autotune.workload import Workload, program_of

T = TypeVar("T")


def load_entry(entry: Entry, folder: Path, timeout: float) -> tuple[Workload, float | None]:
    """Also gives the time of the function itself on this machine, if there is one."""
    with loading(entry, folder, _with_own_time) as answer:
        return answer(timeout)


def load_unchecked(entry: Entry, folder: Path, timeout: float) -> Workload:
    """For what needs no oracle, which takes far longer than loading does."""
    with loading(entry, folder, unchecked) as answer:
        return answer(timeout)


@contextmanager
def loading(
    entry: Entry, folder: Path, load: Callable[[Entry, Path, Connection], T]
) -> Iterator[Callable[[float], T]]:
    """Starts `load` in a subprocess, and gives what waits for its result."""

    def answer(timeout: float) -> T:
        try:
            return child.receive(timeout)  # type: ignore[no-any-return]
        except ChildError as error:
            raise ChildError(f"cannot load it: {error}") from None

    child = Child(_serve)
    try:
        child.send((load, entry, folder))
        yield answer
    finally:
        child.stop()


def unchecked(entry: Entry, folder: Path, _: Connection) -> Workload:
    vars(workload := workload_of(entry, folder))["references"] = []
    return workload


def workload_of(entry: Entry, folder: Path) -> Workload:
    """Its paths start from `folder`, wherever its code then goes."""

    def full(path: str) -> str:
        return str(folder / os.path.expanduser(path))

    source = full(entry.source) if is_in_file(entry.source) else entry.source
    args = [full(each) if file_in(each) else each for each in entry.args]
    workload = load_workload(source, args, entry.ranges)
    return replace(workload, program=program_of(workload.program, contract=entry.contract))


class Shelf:
    """Keeps workloads in a scratch file, since a suite's arrays may not all fit in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._places = file, dict[str, int]()

    def __setitem__(self, name: str, workload: Workload) -> None:
        place = self._file.seek(0, os.SEEK_END)
        pickle.dump(workload, self._file, 5)
        self._file.flush()
        self._places[name] = place

    def __getitem__(self, name: str) -> Workload:
        self._file.seek(self._places[name])
        workload: Workload = pickle.load(self._file)
        return workload


def _with_own_time(entry: Entry, folder: Path, parent: Connection) -> tuple[Workload, float | None]:
    workload = workload_of(entry, folder)
    with taking_a_turn(parent):
        return workload, numpy_seconds(workload)


def _serve(connection: Connection) -> None:
    load, entry, folder = connection.recv()
    os.chdir(folder)
    connection.send(load(entry, folder, connection))
