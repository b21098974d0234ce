"""Runs the user's code, so that neither its output nor its errors pass for ours."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from fusetune.compiler.errors import FusetuneError
from fusetune.compiler.frontends.numpy.recording import is_library

_STDOUT, _STDERR = 1, 2


class SourceError(FusetuneError):
    """The user's code cannot be found, or fails."""


@contextmanager
def running_user_code() -> Iterator[None]:
    """What is printed goes to stderr, and what the user's code raises becomes one line."""
    sys.stdout.flush()
    saved = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)  # for C libraries and child processes
    try:
        with redirect_stdout(sys.stderr):
            yield
    except FusetuneError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, SyntaxError):
            place, cause = f"{error.filename}:{error.lineno or 1}", error.msg
        elif places := _users_lines(error):
            place, cause = places[-1], str(error)
        else:
            raise
        raise SourceError(f"{place}: {type(error).__name__}: {cause}".rstrip(": ")) from error
    finally:
        sys.stdout.flush()
        os.dup2(saved, _STDOUT)
        os.close(saved)


def _users_lines(error: BaseException) -> list[str]:
    return [
        f"{frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not is_library(frame.f_globals.get("__name__", ""), frame.f_code.co_filename)
    ]
