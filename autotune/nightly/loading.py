"""Runs a workload's own code in a subprocess, where it can harm no other workload."""

import os
import pickle
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO

from fusetune.autotune.measuring.child import Child, ChildError, taking_a_turn
from fusetune.autotune.nightly.suite import Entry
from fusetune.autotune.sources.arguments import load_workload, numpy_seconds
from fusetune.autotune.workload import Workload


def load_entry(entry: Entry, folder: Path, timeout: float) -> tuple[Workload, float | None]:
    """Also gives the time of the function itself on this machine, if there is one."""
    child = Child(_serve)
    try:
        child.send((folder, entry.source, entry.args, entry.ranges))
        workload, seconds = child.receive(timeout)
    except ChildError as error:
        raise ChildError(f"cannot load it: {error}") from None
    finally:
        child.stop()
    return workload, seconds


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


def _serve(connection: Connection) -> None:
    folder, *call = connection.recv()
    os.chdir(folder)
    workload = load_workload(*call)
    with taking_a_turn(connection):
        seconds = numpy_seconds(workload)
    connection.send((workload, seconds))
