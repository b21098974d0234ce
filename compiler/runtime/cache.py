"""A bounded folder of checksummed entries. Whatever goes wrong with it is a miss."""

import hashlib
import json
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from fusetune.compiler.backend.jit import LLVMLITE_VERSION
from fusetune.compiler.errors import ArgumentError
from fusetune.compiler.files import WriteError, replacing
from fusetune.compiler.version import CODEGEN_VERSION

CacheChoice = bool | str | os.PathLike[str]

_MAGIC = b"fusetune cache 1\n"
_SUFFIX = ".fusetune"  # no other file is ever removed
_HEAD = len(_MAGIC) + hashlib.sha256().digest_size


@dataclass(frozen=True)
class DiskCache:
    folder: Path
    most_bytes: int = 256 << 20
    most_entries: int = 2000

    def get(self, *key: object) -> bytes | None:
        path = self._path(key)
        with suppress(OSError):
            # An entry is code that we run, so another user's does not count.
            if path.is_file() and path.stat().st_uid in (os.geteuid(), 0):
                stored = path.read_bytes()
                if stored[:_HEAD] == _head(path, data := stored[_HEAD:]):
                    with suppress(OSError):
                        os.utime(path)
                    return data
        return None

    def put(self, data: bytes, *key: object) -> None:
        if len(data) > self.most_bytes // 2:
            return
        path = self._path(key)
        with suppress(OSError, WriteError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            with replacing(path, disposable=True) as draft:
                draft.write_bytes(_head(path, data) + data)
            self._trim()

    def _path(self, key: object) -> Path:
        versions = CODEGEN_VERSION, LLVMLITE_VERSION, np.__version__, sys.version, sys.abiflags
        text = json.dumps([key, versions, source_digest(Path(__file__).parents[1])])
        return self.folder / (hashlib.sha256(text.encode()).hexdigest()[:40] + _SUFFIX)

    def _trim(self) -> None:
        """Keep those that were used last."""
        entries = []
        for name in os.listdir(self.folder):
            if name.endswith(_SUFFIX):
                with suppress(OSError):  # another process may be trimming too
                    status = os.stat(path := os.path.join(self.folder, name))
                    entries.append((status.st_mtime_ns, status.st_size, path))
        total = 0
        for count, (_, size, path) in enumerate(sorted(entries, reverse=True), 1):
            total += size
            if total > self.most_bytes or count > self.most_entries:
                with suppress(OSError):
                    os.unlink(path)


def open_cache(choice: CacheChoice = True) -> DiskCache | None:
    """`choice` is a folder, False for none, or True for FUSETUNE_CACHE, else the user's own."""
    if choice is True:
        setting = os.environ.get("FUSETUNE_CACHE", "")
        choice = setting.lower() not in ("0", "off") and (setting or user_cache_path("fusetune"))
    if choice is False:
        return None
    if not isinstance(choice, str | os.PathLike) or not os.fspath(choice) or "\0" in str(choice):
        raise ArgumentError(f"cache must be True, False or a folder, not {choice!r}")
    return DiskCache(Path(os.path.abspath(os.path.expanduser(choice))))


@cache
def source_digest(package: Path) -> str:
    """Changes with every release and every edit of the code in this folder."""
    digest = hashlib.sha256()
    for folder, inner, names in os.walk(package):
        inner[:] = sorted(set(inner) - {"__pycache__"})
        for name in sorted(names):
            if name.endswith((".py", ".pyc", ".ll", ".json")):
                with suppress(OSError), open(os.path.join(folder, name), "rb", 0) as file:
                    digest.update(file.read())
    return digest.hexdigest()


def _head(path: Path, data: bytes) -> bytes:
    """The name is in the checksum, so an entry under another's name is damaged too."""
    return _MAGIC + hashlib.sha256(path.name.encode() + data).digest()
