"""What a recording gives: Python text over the variables v0, v1, … and the constants c0, c1, …

A segment reads and checks without changing anything, so it can be given up at any guard. Then it
does its array work, and one thing that the world may notice. Users' text is never in it.
"""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from fusetune.compiler.frontends.numpy.tracer import Kind
from fusetune.compiler.frontends.python.syntax.excerpts import Excerpt
from fusetune.compiler.frontends.python.syntax.world import Frame, Place
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.program import Program

_VARIABLE = re.compile(r"(?<![\w.])v\d+\b")


def variables_in(*lines: str) -> list[str]:
    return list(dict.fromkeys(_VARIABLE.findall("\n".join(lines))))


class Recipe(NamedTuple):
    """A NumPy call as the function makes it."""

    targets: tuple[str, ...]
    line: str
    place: Place
    shown: Place  # the user's own line that leads there
    role: str  # "computes", "scalar", "view" or "constant"; "local" inside a native loop


class Argument(NamedTuple):
    text: str  # gives an array
    open_axes: tuple[int, ...] = ()
    order: tuple[int, ...] | None = None  # of its axes in memory, if its strides may vary


class Result(NamedTuple):
    name: str
    order: tuple[int, ...]  # the program gives it with its axes in this order
    kind: Kind


@dataclass(frozen=True)
class Computation:
    """A segment's array work, in two forms that do the same."""

    program: Program  # its arguments are all the arrays that were looked at
    arguments: tuple[Argument, ...]
    results: tuple[Result, ...]
    before: tuple[Recipe, ...]  # what else is needed, around a kernel
    after: tuple[Recipe, ...]
    recipes: tuple[Recipe, ...]
    loops: tuple[Hashable, ...]  # the sites of its native loops, which leave it no second form


@dataclass(frozen=True)
class Segment:
    answers: tuple[Any, ...]  # to the recorder's questions, with which it can come this way again
    constants: dict[str, Any]
    reads: tuple[str, ...]  # with the guards among them, which say `return MISS`
    computation: Computation | None
    making: tuple[str, ...]  # of the virtual objects that escape
    effect: str  # an expression
    writes_array: bool  # whether the effect is a write to a part of an array
    target: str | None  # gets its value or its error; None if it ends the call
    live: frozenset[str]
    catches: bool  # whether the function would see an error of the effect
    handling: str | None  # the error that is being handled
    quiet: str | None  # the settings of the `np.errstate` around the effect
    place: Place
    shown: Place
    reason: str  # why it is left to Python; "" if it only returns or raises
    blame: tuple[Any, ...] | None  # the outermost call of a library that it lies in


class Restart(BaseException):
    """The segment has to be recorded anew, as the host now knows better."""


class Host(Protocol):
    """Keeps what recordings learn, and runs their segments."""

    values: dict[str, Any]  # of the variables, in this call
    name: str
    is_strict: bool
    is_careful: bool  # after a fault of ours: the rest of this call is left to Python
    kernels: int  # that this call has come to

    def run(self, segment: Segment) -> bool:
        """Gives whether the effect raised. It does not return if the call is over."""

    def seen(self, site: Hashable, value: Hashable, patience: int = 3) -> list[Any] | None:
        """Notes a value. Gives those that the site has had, if it keeps changing."""

    def prefers_fixed_sizes(self, arrays: Sequence[Array]) -> bool: ...

    def is_left(self, site: Hashable) -> bool:
        """Whether what happens there is known to be better left to Python."""

    def leave(self, site: Hashable, for_good: bool, why: str = "") -> None: ...

    def why_left(self, site: Hashable) -> str: ...

    def overflows(self) -> int:
        """How often a list has outgrown its room in a native loop."""

    def loop(
        self,
        site: Hashable,
        excerpts: tuple[Excerpt, Excerpt],
        frame: Frame,
        kept: frozenset[str] | None,
        is_watched: bool,
        why_not_native: str,
    ) -> Callable[..., Any]: ...
