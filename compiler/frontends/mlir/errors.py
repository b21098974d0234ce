"""Errors that say where in the file they arose."""

from collections.abc import Iterator
from contextlib import contextmanager

from fusetune.compiler.errors import FusetuneError, InvalidProgramError


class MlirError(FusetuneError):
    """An MLIR file is damaged, or holds something that cannot be compiled."""


class RefusalError(Exception):
    """What is wrong with the op that is being read. `located` makes it an MlirError."""


@contextmanager
def located(place: str) -> Iterator[None]:
    try:
        yield
    except (RefusalError, InvalidProgramError) as error:
        raise MlirError(f"{place}: {error}") from None
