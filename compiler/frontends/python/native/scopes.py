"""Evaluates an arm or a body in a scope of the builder, and then takes back all that it did."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from fusetune.compiler.errors import InvalidProgramError, TraceError
from fusetune.compiler.frontends.numpy.memory import Storage
from fusetune.compiler.frontends.numpy.recording import Journal, Recording
from fusetune.compiler.frontends.numpy.slice_writes import SliceWrites
from fusetune.compiler.frontends.python.native.aliases import (
    RESULT,
    Origins,
)
from fusetune.compiler.frontends.python.recording.values import BIRTHS, Either, current
from fusetune.compiler.frontends.python.syntax.world import (
    UNBOUND,
    Raised,
    World,
)
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.builder import Draft
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index

NUMBERS = frozenset[type](
    {bool, int, float, complex, np.complex64, np.complex128, *(n.numpy.type for n in DType)}
)
INTEGERS = frozenset(each for each in NUMBERS if each is int or issubclass(each, np.integer))

_MOST_SCOPES = 3000  # that are traced for one outermost loop, in all its passes


class NotNativeError(Exception):
    """This loop or branch has to stay Python's."""


class DeadEndError(Exception):
    """An arm that only raises."""


REFUSALS = NotNativeError, TraceError, Raised, InvalidProgramError, DeadEndError


@dataclass(eq=False)
class Inside:
    """An arm, or a pass through a body."""

    draft: Draft
    births: int  # of storages
    objects: int  # the births of virtual objects
    steps: Index | None = None  # that a loop takes if nothing ends it
    contents: dict[Storage, Value] = field(default_factory=dict)  # of older storages, at its end
    made: dict[int, Any] = field(default_factory=dict)  # real objects that are its own


class Scopes(World):
    """Its first methods say what a subclass has to know of its values."""

    def __init__(self) -> None:
        super().__init__()
        self.scopes: list[Inside] = []
        self.has_had_flow = False  # and so may have Eithers
        self._origins, self._branches = Origins(0), 0
        # Attributes and items that are assigned in a loop are carried as its variables are.
        self.stored: dict[str, Any] = {}
        self.first_stored: dict[str, Any] = {}
        self._site: Hashable = None  # of the outermost loop or branch
        self._scopes_left, self._results = 0, set[Storage]()
        self._written: dict[Hashable, list[Storage]] = {}  # when each loop was last traced

    @property
    def recording(self) -> Recording:
        raise NotImplementedError

    @property
    def branches(self) -> bool:
        """Whether a branch on data becomes a native one here."""
        raise NotImplementedError

    def kind(self, value: Any) -> type | None:
        raise NotImplementedError

    def is_fixed(self, value: Any) -> bool:
        """Whether it is the same in every call."""
        raise NotImplementedError

    def is_unknown(self, value: Any) -> bool:
        """Whether only the program can tell what it holds."""
        raise NotImplementedError

    def is_original(self, value: Any) -> bool:
        """Whether an array was there before the outermost loop or branch."""
        raise NotImplementedError

    def outlives(self, value: Any, scope: Inside) -> bool:
        """Whether something that is no array, number or tuple is still good after this scope."""
        raise NotImplementedError

    def traced(self, value: Any) -> Any:
        """What stands for an array or a number in the program, or None."""
        raise NotImplementedError

    def untraced(self, tracer: Any) -> Any:
        raise NotImplementedError

    def is_left(self, site: Hashable) -> bool:
        raise NotImplementedError

    def leave(self, site: Hashable, why: str) -> NoReturn:
        """Begins anew, without a native loop or branch there."""
        raise NotImplementedError

    def after_outermost(self, site: Hashable) -> None:
        """May refuse it yet."""

    def refuse(self, why: str) -> NoReturn:
        raise NotNativeError(why)

    def site_of(self, node: Any, kind: str = "loop") -> Hashable:
        """A loop that stands for a comprehension has the same as that."""
        place = getattr(node, "lineno", 0), getattr(node, "col_offset", 0)
        return kind, *(frame.node for frame in self.frames[:-1]), self.frames[-1].source, *place

    @contextmanager
    def _left_if_refused(self, site: Hashable) -> Iterator[None]:
        try:
            yield
        except REFUSALS as error:
            self.recording.refusal = None
            self.leave(site, reason_of(error))

    @contextmanager
    def _outermost(self, site: Hashable) -> Iterator[None]:
        recording = self.recording
        with recording.active(), self._left_if_refused(site):
            while recording.unjoined:
                recording.unjoined.pop().whole()
            self._origins, self.has_had_flow = Origins(recording.births), True
            self._site, self._scopes_left = site, _MOST_SCOPES
            yield

    def _new_scope(self, steps: Index | None = None, is_certain: bool = False) -> Inside:
        self._scopes_left -= 1
        if self._scopes_left < 0:
            self.leave(self._site, "it has too many ways through it")
        draft = self.recording.builder.draft(is_certain)
        return Inside(draft, self.recording.births, next(BIRTHS), steps)

    @contextmanager
    def _inside(self, scope: Inside) -> Iterator[None]:
        """It goes on where it has ended before. Afterwards all is as it was."""
        recording, frame, state, quiet = (
            self.recording,
            self.frames[-1],
            self._state(),
            self.quiet[:],
        )
        node, journal = frame.node, Journal(scope.births, {})
        self.scopes.append(scope)
        recording.journals.append(journal)
        try:
            with recording.builder.inside(scope.draft):
                for storage, value in scope.contents.items():
                    storage.hold(value)
                yield
                scope.contents = {storage: storage.peek(()) for storage in journal.contents}
        finally:
            for storage, value in journal.contents.items():
                storage.contents = SliceWrites(value)
            del self.scopes[-1], recording.journals[-1]
            self._set_state(state)
            frame.node, self.quiet[:] = node, quiet

    def _state(self) -> dict[str, Any]:
        return {**self.frames[-1].variables, **self.stored, RESULT: self.frames[-1].result}

    def _in(self, state: Mapping[str, Any], name: str) -> Any:
        return state.get(name, self.first_stored.get(name, UNBOUND))

    def _set_state(self, state: Mapping[str, Any]) -> None:
        frame = self.frames[-1]
        frame.result = state[RESULT]
        self.stored = {name: state[name] for name in self.first_stored if name in state}
        frame.variables.clear()
        frame.variables.update(
            (n, v) for n, v in state.items() if " " not in n and v is not UNBOUND
        )


def all_cases(value: Any, in_tuples: bool = False) -> Iterator[Any]:
    value = current(value)
    if type(value) is Either or (in_tuples and type(value) is tuple):
        for each in value if isinstance(value, tuple) else value.cases:
            yield from all_cases(each, in_tuples)
    else:
        yield value


def reason_of(error: Exception) -> str:
    error = error.error if isinstance(error, Raised) else error
    return getattr(error, "construct", None) or str(error)
