"""How every output is written.

It replaces only an earlier output of its own kind, which is known by its content. A command checks
that before its work, and again as it writes. Readers see the old file or the new one, never a part.
"""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fusetune.compiler.errors import FusetuneError

_START_BYTES = 1 << 18


class WriteError(FusetuneError):
    """A file cannot be written."""


@dataclass(frozen=True)
class OutputKind:
    name: str  # such as "a report"
    start: bytes  # a pattern for how such a file begins, whichever release wrote it
    is_long: bool = False  # whether the pattern may reach to its end

    def is_at(self, path: str | os.PathLike[str]) -> bool:
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            return bool(
                re.match(self.start, file.read(-1 if self.is_long else _START_BYTES), re.DOTALL)
            )

    def check(self, path: str | os.PathLike[str]) -> None:
        """Raises if writing to `path` would lose something else."""
        try:
            is_free = not os.path.exists(path) or (
                os.path.isfile(path) and not os.path.getsize(path)
            )
            if not (is_free or self.is_at(path)):
                raise in_the_way(path, f"{self.name} that fusetune wrote")
        except OSError as error:
            raise WriteError(f"cannot write {path}: {error.strerror}") from None

    def write(self, path: str | os.PathLike[str], text: str) -> None:
        self.check(path)
        write_text(path, text)


def in_the_way(path: str | os.PathLike[str], wanted: str) -> WriteError:
    return WriteError(f"{path} exists and is not {wanted}: move it away, or write elsewhere")


def full_path(path: str | os.PathLike[str]) -> Path:
    """With `~` expanded, and safe from code that changes the current folder."""
    return Path(os.path.expanduser(path)).absolute()


@contextmanager
def replacing(path: str | os.PathLike[str], disposable: bool = False) -> Iterator[Path]:
    """Gives a draft to write, which takes the file's place unless something fails.

    A `disposable` file, such as a cache's, is not waited for, and a link in its place is not
    followed. Its draft has its suffix, so that whoever clears such files clears a lost draft too.
    """
    final = Path(path if disposable else os.path.realpath(path))
    draft = final.parent / f".{uuid.uuid4().hex}{final.suffix if disposable else '.tmp'}"
    try:
        if final.exists() and not final.is_file():
            raise WriteError(f"cannot write {path}: it is not a regular file")
        try:
            yield draft
            if not disposable:
                with draft.open("rb") as file:
                    os.fsync(file.fileno())
                if final.exists():
                    draft.chmod(final.stat().st_mode)
            draft.replace(final)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise WriteError(f"cannot write {path}: {error.strerror or error}") from None


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, "utf-8", "backslashreplace")
