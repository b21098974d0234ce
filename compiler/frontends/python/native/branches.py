"""A branch on data: both arms are traced. An arm that only raises becomes a check."""

import ast
import operator
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from fusetune.compiler.errors import TraceError
from fusetune.compiler.frontends.numpy.operands import cast
from fusetune.compiler.frontends.numpy.python_numbers import python_operation
from fusetune.compiler.frontends.numpy.sizes import Size
from fusetune.compiler.frontends.numpy.tracer import Kind, Tracer, fresh
from fusetune.compiler.frontends.python.native import forms
from fusetune.compiler.frontends.python.native.aliases import (
    Aliasing,
)
from fusetune.compiler.frontends.python.native.forms import LOST
from fusetune.compiler.frontends.python.native.meeting import Meeting, carriers, is_live, is_same
from fusetune.compiler.frontends.python.native.scopes import (
    DeadEndError,
    Inside,
    NotNativeError,
    all_cases,
    reason_of,
)
from fusetune.compiler.frontends.python.recording.values import Either, current
from fusetune.compiler.frontends.python.syntax.world import (
    UNBOUND,
    Raised,
)
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.flow_builder import close_branch, define
from fusetune.compiler.ir.scalar import checked

_VALUE = "the value"  # beside the variables


class Branches(Meeting):
    def condition(self, value: Any) -> Any:
        if type(value := current(value)) is Either:
            return self.cases(value, self.condition, is_use=True)
        if not (self.branches and self.is_unknown(value)):
            return self.truth(value)
        with self.recording.active():
            tracer = self.traced(value)
            if type(tracer) is Size:
                return self.untraced(python_operation(operator.ne, [tracer, 0]))
            if type(tracer) is not Tracer or any(size != 1 for size in tracer.dims):
                return self.truth(value)
            if tracer.kind is Kind.PYTHON and tracer.dtype == bool:
                return value
            number = tracer if not tracer.ndim else tracer[(0,) * tracer.ndim]
            return self.untraced(fresh(cast(number, bool).value, Kind.PYTHON))

    def choose(
        self,
        condition: Any,
        then: Callable[[], Any],
        otherwise: Callable[[], Any],
        live: Collection[str] | None = None,
    ) -> Any:
        if type(condition) is bool:
            return then() if condition else otherwise()
        if self.scopes:
            return self._branch(self.traced(condition).value, (then, otherwise), live)
        with self._outermost(site := self.site_of(self.frames[-1].node, "branch")):
            found = self._branch(self.traced(condition).value, (then, otherwise), live)
        self.after_outermost(site)
        return found

    def cases(self, value: Any, action: Callable[[Any], Any], is_use: bool = False) -> Any:
        if type(either := current(value)) is not Either:
            return action(either)

        def attempt(number: int) -> Any:
            try:
                return self.cases(either.cases[number], action, is_use)
            except (NotNativeError, TraceError, Raised) as error:
                if not (is_use and self.scopes):
                    raise
                self.recording.refusal = None
                raise DeadEndError(reason_of(error)) from None

        def from_on(number: int) -> Any:
            if number == len(either.cases) - 1:
                is_there = True
            elif self.branches and self.is_unknown(either.tag):
                with self.recording.active():
                    test = forms.is_tag(self.traced(either.tag).value, number)
                    is_there = self.untraced(fresh(test, Kind.PYTHON))
            else:
                is_there = self.truth(self.call(operator.eq, either.tag, number))
            if is_there is True and not self.scopes and not self.branches:
                either.chosen = number
            return self.choose(is_there, partial(attempt, number), partial(from_on, number + 1))

        return from_on(0)

    def loaded(self, value: Any, unbound: Callable[[], Any]) -> Any:
        def checked_case(case: Any) -> Any:
            if case is LOST:
                self.refuse("a value that a loop or a branch cannot carry is used after it")
            return unbound() if case is UNBOUND else case

        is_doubtful = any(each is LOST or each is UNBOUND for each in all_cases(value))
        return self.cases(value, checked_case, is_use=True) if is_doubtful else value

    def before_raising(self, node: ast.AST) -> None:
        if self.scopes and self.handlers and not self.recording.has_fallback:
            self.refuse("an error is raised on data, and caught")
        if self.scopes:
            raise DeadEndError(f"{self.frames[-1].place.file}:{node.lineno}: {ast.unparse(node)}")  # type: ignore[attr-defined]

    def _branch(
        self, condition: Value, actions: Sequence[Callable[[], Any]], live: Collection[str] | None
    ) -> Any:
        builder, before, births = self.recording.builder, self._state(), self.recording.births
        self._branches += 1
        arms, ends = list[Inside](), list[dict[str, Any]]()
        for number, action in enumerate(actions):
            arms.append(self._new_scope())
            try:
                with self._inside(arms[-1]):
                    value = action()
                    ends.append({**self._state(), _VALUE: value})
            except DeadEndError as dead_end:
                self._fail_if(condition, not number, str(dead_end))
                return actions[1 - number]()

        names = [name for name in ends[0] | ends[1] if is_live(name, live)]
        differing = [n for n in names if not is_same(*(self._in(end, n) for end in ends))]
        aliasing, pictures = Aliasing(births), []
        for arm, end in zip(arms, ends, strict=True):
            pictures.append({n: self._picture_of(end, n, arm, builder.ranges) for n in differing})
            aliasing.note(pictures[-1])
        joined = {name: self._joined(*(each[name].form for each in pictures)) for name in differing}
        written, scopes = list(arms[0].contents | arms[1].contents), []
        for arm, own in zip(arms, pictures, strict=True):
            with self._inside(arm):
                scopes.append(arm.draft.scope((), carriers(own, joined, written)))
        results = close_branch(builder, condition, *scopes)
        state = {name: self._in(ends[0], name) for name in names}
        state |= self._received(joined, written, results, aliasing)
        self._set_state(
            {n: v for n, v in before.items() if all(e.get(n) is v for e in ends)} | state
        )
        return state[_VALUE]

    def _fail_if(self, condition: Value, is_true: bool, message: str) -> None:
        builder = self.recording.builder
        if self.scopes:
            builder.elementwise(
                (), [condition], lambda _, c: checked(~c if is_true else c, c, message)
            )
        else:  # where nothing would keep such an op
            bad = builder.elementwise(
                (), [condition], lambda _, c: (c if is_true else ~c).cast(DType.I64)
            )
            define(builder, bad, 0, message)
