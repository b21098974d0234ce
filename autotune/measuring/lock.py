"""One timing at a time on a machine, whichever job or user it is for."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from fusetune.compiler.errors import FusetuneError

_USUAL_FILE = "/tmp/fusetune.lock"  # not TMPDIR, which differs from job to job


@contextmanager
def machine_lock(
    alone: bool = True, waiting: AbstractContextManager[object] | None = None
) -> Iterator[None]:
    """Timing needs the machine alone, while compiles may share it. It ends with the process."""
    file = _open()
    try:
        with waiting or nullcontext():
            fcntl.flock(file, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield
    finally:
        os.close(file)


def check_lock() -> None:
    """Raises if the lock could never be had."""
    os.close(_open())


def _open() -> int:
    path = os.path.expanduser(os.environ.get("FUSETUNE_LOCK") or _USUAL_FILE)
    try:
        # In /tmp, Linux refuses O_CREAT for a file that another user made.
        with suppress(FileExistsError):
            new = os.open(path, os.O_CREAT | os.O_EXCL)
            os.fchmod(new, 0o444)
            return new
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise FusetuneError(
            f"cannot open the lock {path} ({error.strerror}): name another file in FUSETUNE_LOCK"
        ) from None
