"""Writes a call down as it is evaluated, and has each segment run as soon as it is whole.

All that a recording learns about the call comes through `decide`. So with the answers of the
segments that have run, a later call is evaluated up to where it left the recorded paths, without
doing anything a second time.
"""

import operator
import weakref
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any, NoReturn, TypeVar

import numpy as np

from fusetune.compiler.errors import ArgumentError, InvalidProgramError, TraceError
from fusetune.compiler.frontends.origins import origin
from fusetune.compiler.frontends.python.recording.segments import (
    Computation,
    Host,
    Restart,
    Segment,
    variables_in,
)
from fusetune.compiler.frontends.python.recording.values import (
    PASS,
    Container,
    Cursor,
    Fleeting,
    Making,
    Quiet,
    Variable,
    Virtual,
    current,
    parts_of,
)
from fusetune.compiler.frontends.python.recording.work import Work
from fusetune.compiler.frontends.python.syntax.world import Place, Raised, World
from fusetune.compiler.ir.sizes import bind_sizes

T = TypeVar("T")

FIXED_SIZES = "fixed sizes"  # as a site: the segment is to leave no size open
NAMES = {"asarray": np.asarray, "empty": np.empty}  # that a segment's text may use


class Recorder(World):
    def __init__(
        self, host: Host, past: Iterable[tuple[Sequence[Any], bool]], place: Place
    ) -> None:
        """`past` has the answers of each segment that has run, and whether its effect raised."""
        super().__init__()
        self.host, self._place, self._home = host, place, place.module
        self.segments = self.numeric_branches = 0
        self.reason = ""  # why the call in hand is left to Python
        self._past = deque((deque(answers), raised) for answers, raised in past)
        self._constants: dict[str, Any] = dict(NAMES)
        self._constant_names: dict[int, str] = {}
        self._variables = weakref.WeakValueDictionary[str, Variable]()
        self._count = 0
        self._visits = Counter[Hashable]()
        self._begin()

    @property
    def is_live(self) -> bool:
        return not self._past

    @property
    def site(self) -> tuple[Any, ...]:
        """Where in the code this is, and through which calls."""
        return tuple(frame.node for frame in self.frames)

    def visit(self) -> Hashable:
        """Tells each time that this site asks from the others in the same call."""
        self._visits[site := self.site] += 1
        return site, self._visits[site]

    def decide(self, question: Callable[[], T]) -> T:
        if self._past:
            return self._past[0][0].popleft()  # type: ignore[no-any-return]
        self._answers.append(answer := question())
        return answer

    def variable(self) -> Variable:
        made = self._variables[f"v{self._count}"] = Variable(f"v{self._count}")
        self._count += 1
        return made

    def real(self, value: Any) -> Any:
        """What a value is in this call. Only a question may ask."""
        value = current(value)
        return self.host.values[value.name] if type(value) is Variable else value

    def is_pending(self, value: Any) -> bool:
        return type(value) is Variable and value.name in self.work.pending

    def step(self, template: str, *operands: Any) -> Any:
        """Computes something that changes nothing. Gives PASS if it raises in this call."""
        text, result = self._fill(template, operands), self.variable()

        def works() -> bool:
            try:
                self.host.values[result.name] = self._evaluate(text)
            except Exception:
                return False
            return True

        if not self.decide(works):
            return PASS
        self._reads.append(f"{result.name} = {text}")
        return result

    def read(self, template: str, *operands: Any) -> Any:
        """A step that gives the same object until the next effect."""
        text = self._fill(template, operands)
        return current(self.once(text, lambda: self.step(template, *operands)))

    def once(self, key: str, find: Callable[[], T]) -> T:
        """For what stays the same until the next effect."""
        if key not in self._known:
            self._known[key] = find()
        return self._known[key]  # type: ignore[no-any-return]

    def observe(self, template: str, *operands: Any) -> bool:
        """Whether a condition holds. The segment serves only calls that agree."""
        text = self._fill(template, operands)
        if (key := f"if {text}") not in self._known:
            holds = self._known[key] = self.decide(lambda: bool(self._evaluate(text)))
            self._reads.append(f"if {'not ' * holds}({text}): return MISS")
        return self._known[key]  # type: ignore[no-any-return]

    def guard(self, template: str, *operands: Any) -> None:
        self._reads.append(f"if not ({self._fill(template, operands)}): return MISS")

    def decline(self, reason: str) -> Any:
        self.reason = reason
        return PASS

    def call_text(
        self,
        function: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        virtual: Callable[[Virtual], str] | None = None,
    ) -> str:
        texts = [self.text(each, virtual) for each in (function, *args)]
        named = (f"{self.text(name)}: {self.text(each, virtual)}" for name, each in kwargs.items())
        return (
            f"{texts[0]}({', '.join(texts[1:] + ['**{' + ', '.join(named) + '}'] * bool(kwargs))})"
        )

    def text(self, value: Any, virtual: Callable[[Virtual], str] | None = None) -> str:
        """Without `virtual`, a list is written out, for a reader that will not keep it."""
        value = current(value)
        if type(value) is Variable:
            return value.name
        if isinstance(value, Virtual):
            if virtual:
                return virtual(value)
            assert isinstance(value, Container)
            return f"[{', '.join(map(self.text, value.contents))}]"
        if value is None or type(value) is bool:
            return repr(value)
        if (parts := parts_of(value)) is not None and not _is_as_written(value):
            listed = "".join(f"{self.text(each, virtual)}, " for each in parts)
            return f"{'slice' * (type(value) is slice)}({listed})"
        name = self._constant_names.setdefault(id(value), f"c{len(self._constant_names)}")
        self._constants[name] = value
        return name

    def effect(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Leaves a call to Python. As it may change anything, the array work is done first."""
        self.before_effect()
        making: list[str] = []
        text = self._escaping(making, lambda each: self.call_text(function, args, kwargs, each))
        for reference in self.fleeting:
            if (value := reference()) and not value.escaped:
                self._escaping(making, partial(self.text, value))
            else:  # names must not depend on when garbage is collected
                self.variable()
        result = self.variable()
        writes_array = function is operator.setitem and getattr(args[0], "kind", None) is np.ndarray
        if self._end(making, text, result.name, writes_array):
            raise Raised(result)
        return result

    def before_effect(self) -> None:
        """May refuse it."""

    def before_change(self, value: Virtual) -> None:
        """May refuse a change to a virtual object."""

    def end_with(self, value: Any, function: Any = None) -> NoReturn:
        """The call gives `value`, or what `function` makes of its parts."""
        making: list[str] = []
        text = self._escaping(making, lambda each: self.text(value, each))
        self.reason = ""
        self._end(making, f"{self.text(function)}(*{text})" if function else text, None)
        raise AssertionError("a call went on after its end")

    def _end(
        self, making: list[str], effect: str, target: str | None, writes_array: bool = False
    ) -> bool:
        self._known.clear()
        self.segments += 1
        if self._past:
            answers, raised = self._past.popleft()
            assert not answers, "a replay has taken another way"
        else:
            raised = self.host.run(self._segment(making, effect, target, writes_array))
        self._begin()
        return raised

    def _segment(
        self, making: list[str], effect: str, target: str | None, writes_array: bool
    ) -> Segment:
        handling = self.text(self.handling[-1]) if self.handling else None
        made = variables_in(*making)
        live = [
            name
            for name in (sorted(self._variables, key=lambda n: int(n[1:])) if target else ())
            if name in self.host.values or name in self.work.pending or name in made
        ]
        depth = self._own_depth + 1
        return Segment(
            answers=tuple(self._answers),
            reads=tuple(self._reads),
            computation=self._computation([*made, *variables_in(effect), *live]),
            making=tuple(making),
            effect=effect,
            writes_array=writes_array,
            target=target,
            live=frozenset(live),
            catches=bool(target and (self.handlers or self._began_watched)),
            handling=handling,
            quiet=self.quiet_text(),
            constants=self._constants.copy(),
            place=self.place,
            shown=self.shown,
            reason=self.reason,
            blame=self.site[:depth] if depth < len(self.frames) else None,
        )

    @property
    def place(self) -> Place:
        if self.frames:
            self._place = self.frames[-1].place
        return self._place

    @property
    def shown(self) -> Place:
        return self.frames[self._own_depth].place if self.frames else self.place

    @property
    def _own_depth(self) -> int:
        """Of the innermost frame that is a user's, or from the jitted function's own module."""
        places = [each.place for each in self.frames]
        are_own = (n.module == self._home or origin(n.module, n.file) == "user" for n in places)
        return max(compress(range(len(places)), are_own), default=0)

    def quiet_text(self) -> str | None:
        settings: dict[str, str] = {}
        for each in self.quiet:
            settings = each.settings if "all" in each.settings else settings | each.settings
        return self.call_text(np.errstate, (), settings) if settings else None

    def _computation(self, wanted: list[str]) -> Computation | None:
        """A program with open sizes assumes things of them, which this very call may belie."""
        try:
            found = self.work.finish(wanted, self.host.name)
            if found is None:
                return None
            arrays = [self._evaluate(each.text) for each in found.arguments]
            bind_sizes(found.program, arrays)
            if not (found.program.typical_sizes and self.host.prefers_fixed_sizes(arrays)):
                return found
        except TraceError as error:
            if not self.work.loops:
                raise
            for site in self.work.loops:
                self.host.leave(site, False, getattr(error, "construct", str(error)))
            raise Restart from None
        except (ArgumentError, InvalidProgramError):
            if self.host.is_left(FIXED_SIZES):
                raise
        self.host.leave(FIXED_SIZES, for_good=False)
        raise Restart

    def _escaping(self, making: list[str], write: Callable[[Callable[[Virtual], str]], str]) -> str:
        """Adds the lines that make real the virtual objects in a text."""
        unfilled: list[Virtual] = []

        def line(call: Making) -> str:
            return self.call_text(call[0], call[1:], {}, escape)

        def escape(value: Virtual) -> str:
            text, variable = line(value.making()), self.variable()
            if isinstance(value, Cursor):  # which is moved along what it is made of
                fill()
            making.append(f"{variable.name} = {text}")
            if not isinstance(value, Quiet):  # which may have been entered
                value.escaped = variable
            unfilled.append(value)
            return variable.name

        def fill() -> None:
            while unfilled:
                if filling := unfilled.pop(0).filling():
                    making.append(line(filling))

        text = write(escape)
        fill()
        return text

    def _begin(self) -> None:
        self.work, recorder = Work(), weakref.proxy(self)  # a cycle would keep arrays alive
        self.work.builder.line = lambda: str(recorder.shown)
        self.fleeting: list[weakref.ref[Fleeting]] = []
        self._answers: list[Any] = []
        self._reads: list[str] = []
        self._known: dict[str, Any] = {}
        self._began_watched = self.handlers > 0

    def _fill(self, template: str, operands: Sequence[Any]) -> str:
        return template.format(*map(self.text, operands))

    def _evaluate(self, text: str) -> Any:
        return eval(text, self._constants, self.host.values)


def _is_as_written(value: Any) -> bool:
    """Whether a tuple or a slice holds no stand-in, even for something that is now known."""
    parts = parts_of(value)
    return (
        all(map(_is_as_written, parts))
        if parts is not None
        else not isinstance(value, Variable | Virtual)
    )
