"""Keeps a step within its time, whatever it is doing."""

import signal
import time
from collections.abc import Callable
from typing import TypeVar

from fusetune.db.interrupts import release_locks

T = TypeVar("T")

_AGAIN_SECONDS = 1.0  # in case it strikes in a finaliser, which swallows it


class _OutOfTime(BaseException):
    """Like an interrupt, it passes every handler of errors."""


def left_until(deadline: float) -> float:
    return deadline - time.monotonic()


def run_until(deadline: float, step: Callable[[], T]) -> T | None:
    """None if the deadline cuts the step off. Only the main thread can use it."""

    def strike(*_: object) -> None:
        raise _OutOfTime

    if (seconds := left_until(deadline)) < 1e-3:
        return None
    before = signal.signal(signal.SIGALRM, strike)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds, _AGAIN_SECONDS)
        result = step()
        signal.setitimer(signal.ITIMER_REAL, 0)
        return result
    except _OutOfTime as interrupt:
        signal.setitimer(signal.ITIMER_REAL, 0)
        release_locks(interrupt)
        return None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
