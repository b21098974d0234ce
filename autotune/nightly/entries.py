"""Makes one named workload of each file of a glob, and of each program of a recorded run."""

import glob
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from fusetune.autotune.nightly.settings import (
    MOST_WORKLOADS,
    ConfigurationError,
    Entry,
    faults_in,
    is_folder,
)
from fusetune.autotune.shipping.recording import PROGRAM_SUFFIX, read_recording
from fusetune.autotune.sources.functions import split_source
from fusetune.compiler.backend.host import default_threads
from fusetune.compiler.errors import FormatError


def single_entries(file: Path, entries: list[Entry], folder: Path) -> tuple[Entry, ...]:
    return _named(file, list(_expanded(entries, folder)))


def _expanded(entries: list[Entry], folder: Path) -> Iterator[tuple[int, Entry]]:
    """A glob that matches nothing stays as it is, and fails as any missing file does."""
    for number, entry in enumerate(entries, 1):
        if is_folder(entry.source, folder):
            yield from ((number, each) for each in _recorded(entry, folder))
            continue
        place, function = split_source(entry.source)
        pattern = os.path.expanduser(place)
        is_glob = glob.has_magic(place) and not (folder / pattern).exists()
        files = sorted(glob.glob(pattern, root_dir=folder, recursive=True)) if is_glob else []
        for file in files:
            name = entry.name and f"{entry.name}/{os.path.splitext(file)[0]}"
            source = f"{file}:{function}" if function else file
            yield number, entry.model_copy(update={"source": source, "name": name})
        if not files:
            yield number, entry


def _recorded(entry: Entry, folder: Path) -> Iterator[Entry]:
    """They share the entry's weight by the time that they took."""
    try:
        if entry.args:
            raise FormatError(f"{entry.source} is a recorded run, which takes no args")
        found = read_recording(folder / os.path.expanduser(entry.source))
    except (FormatError, OSError) as error:
        raise ConfigurationError(str(error)) from None
    total, entries = sum(each.seconds for each in found) or 1, dict[str, Entry]()
    for file, threads, sizes, _, seconds in found:
        threads = entry.threads or min(max(threads, 1), default_threads())
        open_sizes = ",".join(f"{name}={size}" for name, size in sizes)
        words = file.removesuffix(PROGRAM_SUFFIX), open_sizes, f"on {threads}"
        name = f"{entry.name}/" * bool(entry.name) + " ".join(filter(None, words))
        weight = entry.weight * max(seconds / total, 1e-6) + getattr(entries.get(name), "weight", 0)
        source = os.path.join(entry.source, file) + f":{open_sizes}" * bool(sizes)
        own = {"source": source, "name": name, "weight": weight, "threads": threads}
        entries[name] = entry.model_copy(update=own)
    yield from entries.values()


def _named(file: Path, entries: list[tuple[int, Entry]]) -> tuple[Entry, ...]:
    """Without a name, the function's or the file's; if others have that too, a longer one.

    The order has no say, or a new workload could be held to another's baseline.
    """
    if len(entries) > MOST_WORKLOADS:
        raise faults_in(file, [f"workload: there are {len(entries)}, more than {MOST_WORKLOADS}"])
    uses, named, faults = Counter(_short_name(each) for _, each in entries), dict[str, Entry](), []
    for number, entry in entries:
        if uses[name := _short_name(entry)] > 1 and not entry.name:
            threads = f" on {entry.threads}" * bool(entry.threads)
            name = f"{entry.source}({', '.join(entry.args)}){threads}"
            name += " contracted" * entry.contract
        if name in named:
            faults.append(f"workload[{number}].name: {name!r} is taken; give it another")
        named[name] = entry.model_copy(update={"name": name})
    if faults:
        raise faults_in(file, faults)
    return tuple(named.values())


def _short_name(entry: Entry) -> str:
    place, function = split_source(entry.source)
    return entry.name or function or Path(place).stem
