"""The trace that is running in this thread, and how it fails."""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from types import FrameType
from typing import Any, NamedTuple, NoReturn

from fusetune.compiler.errors import TraceError
from fusetune.compiler.float_mode import default_float_mode
from fusetune.compiler.frontends.origins import is_library
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.builder import ProgramBuilder
from fusetune.compiler.ir.index import Expr, Index
from fusetune.compiler.ir.ranges import is_nonnegative

MOST_OPS = 8_000
_MANY_OPS = 400  # from which the source is read, to find the loops
MOST_CALLS = 30_000  # views and repeated ops add no op, yet take time to trace


class TraceValueError(TraceError, ValueError):
    pass


class TraceTypeError(TraceError, TypeError):
    pass


class TraceIndexError(TraceError, IndexError):
    pass


class TraceOverflowError(TraceError, OverflowError):
    pass


# What NumPy would reject too is reported under NumPy's type of error.
_MISTAKES: dict[type[Exception], type[TraceError]] = {
    ValueError: TraceValueError,
    TypeError: TraceTypeError,
    IndexError: TraceIndexError,
    OverflowError: TraceOverflowError,
}


class EscapeError(TraceError):
    """A traced value reached code that NumPy's protocols do not cover, such as `np.asarray`."""


class Journal(NamedTuple):
    births: int
    contents: dict[Any, Value]  # that each older storage had, before it was first written


class Recording:
    has_fallback = False  # whether Python does the work after a refusal or a failed check

    def __init__(self, is_blind: bool = False) -> None:
        self.is_blind = is_blind  # to the source: it sees only what is done to its tracers
        self.builder = ProgramBuilder()
        self.builder.line = lambda: users_line().removesuffix(": ")
        self.refusal: TraceError | None = None
        self.place: str | None = None  # in the source, if no frame of Python's shows that
        self._calls = 0
        self.births = 0  # of storages, which are numbered
        self.unjoined: list[Any] = []  # SliceWrites that may have slabs
        self.journals: list[Journal] = []  # of the loops and arms that are being traced

    @contextmanager
    def outside(self) -> Iterator[None]:
        """What is made here was there before any loop or branch."""
        births, self.births = self.births, -1 << 30
        with self.active(), self.builder.inside(None) if self.journals else nullcontext():
            yield
        self.births = births

    def is_outer(self, storage: Any) -> bool:
        """Whether it was there before the innermost loop or arm began."""
        return bool(self.journals) and storage.birth <= self.journals[-1].births

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _ACTIVE.set(self)
        try:
            with default_float_mode():
                yield
        finally:
            _ACTIVE.reset(token)

    def before_write(self, target: Any) -> None:
        """May refuse a write to a tracer."""

    def is_visible(self, storage: Any) -> bool:
        """Whether the caller could tell it from a copy."""
        return False

    def is_positive(self, size: Index) -> bool:
        """Whether it is in every call."""
        return is_nonnegative(size - 1, self.builder.ranges)

    def plain_size(self, size: Expr) -> int:
        refuse(
            f"a use of the dynamic size {size} as a plain number",
            "Give that dimension a fixed size, or use the size only in arithmetic and shapes",
            EscapeError,
        )

    def count_call(self) -> None:
        self._calls += 1
        if self.is_blind and len(self.builder.nodes) > _MANY_OPS:
            refuse("a long loop", "", EscapeError)
        if len(self.builder.nodes) > MOST_OPS or self._calls > MOST_CALLS:
            refuse(
                f"a function of more than {MOST_OPS:,} ops or {MOST_CALLS:,} NumPy calls",
                "A loop that cannot be native is unrolled: compile one step of it, or use jit",
            )


_ACTIVE: ContextVar[Recording | None] = ContextVar("recording", default=None)


def active() -> Recording | None:
    return _ACTIVE.get()


def current() -> Recording:
    return active() or refuse_stray()


def builder() -> ProgramBuilder:
    return current().builder


@contextmanager
def record(is_blind: bool = False) -> Iterator[Recording]:
    """Start a trace. A refusal ends it even if the function catches the error and carries on."""
    recording = Recording(is_blind)
    try:
        with recording.active():
            yield recording
    except Exception as error:
        if recording.refusal is None:
            frames = list(traceback.walk_tb(error.__traceback__))
            kind = next((ours for base, ours in _MISTAKES.items() if isinstance(error, base)), None)
            if kind is None or isinstance(error, TraceError) or _is_users(frames[-1][0]):
                raise
            raise kind(f"{recording.place or _place(reversed(frames))}{error}") from error
    if recording.refusal:
        raise recording.refusal


def refuse(construct: str, advice: str, kind: type[TraceError] = TraceError) -> NoReturn:
    error = kind(f"{users_line()}cannot compile {construct}. {advice}.")
    vars(error)["construct"] = f"no kernel has {construct}"
    if recording := active():
        recording.refusal = recording.refusal or error
    raise error


def refuse_stray() -> NoReturn:
    refuse(
        "a traced array outside the call and the thread that made it",
        "Return it from the function, or pass it as an argument, instead of keeping it",
    )


def users_line() -> str:
    recording = active()
    return (recording and recording.place) or _place(traceback.walk_stack(None))


def _is_users(frame: FrameType) -> bool:
    return not is_library(frame.f_globals.get("__name__", ""), frame.f_code.co_filename)


def _place(innermost_first: Iterable[tuple[FrameType, int]]) -> str:
    places = (f"{f.f_code.co_filename}:{line}: " for f, line in innermost_first if _is_users(f))
    return next(places, "")
