"""Writes a file so that readers see the old one or the new one, never a part."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fusetune.compiler.errors import FusetuneError


class WriteError(FusetuneError):
    """A file cannot be written."""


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
