"""Loads a workload from one tree of a repository, and from no other."""

import os
import sys
from multiprocessing.connection import Connection
from pathlib import Path

from fusetune.autotune.nightly.loading import unchecked
from fusetune.autotune.nightly.settings import Entry
from fusetune.autotune.sources.user_code import SourceError
from fusetune.autotune.workload import Workload
from fusetune.compiler.frontends.origins import origin


def load_from(
    tree: Path, working: Path, entry: Entry, folder: Path, parent: Connection
) -> Workload:
    """In a subprocess. The tree's packages come before any that is installed."""

    def is_working(file: str, module: str = "") -> bool:
        return (
            Path(os.path.realpath(file)).is_relative_to(working) and origin(module, file) == "user"
        )

    inside = (Path(os.path.realpath(n)).relative_to(working) for n in sys.path if is_working(n))
    sys.path[:0] = [str(tree / each) for each in (*inside, Path(), Path("src"))]
    known, workload = set(sys.modules), unchecked(entry, folder, parent)
    for name in sys.modules.keys() - known if tree != working else ():
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        if isinstance(file, str) and is_working(file, name):
            raise SourceError(f"it imports {file} from the working tree")
    return workload
