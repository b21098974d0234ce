"""Runs a function, or a loop's steps, along recorded paths, and records the ones that are new."""

import logging
import math
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fusetune.autotune.jit import residue, worth
from fusetune.autotune.jit.kernels import Kernels
from fusetune.autotune.jit.paths import Experience, Node, Trunk
from fusetune.autotune.jit.residue import MISS, RESULT
from fusetune.autotune.jit.sites import Site
from fusetune.compiler.errors import (
    FusetuneError,
    InvalidProgramError,
    PerformanceWarning,
    TraceError,
)
from fusetune.compiler.frontends.origins import origin
from fusetune.compiler.frontends.python.entries import record_step
from fusetune.compiler.frontends.python.native.lists import FULL
from fusetune.compiler.frontends.python.recorded import RecordedWorld
from fusetune.compiler.frontends.python.recording.segments import Computation, Restart, Segment
from fusetune.compiler.frontends.python.syntax.excerpts import ITEM, REST, Excerpt, Flow
from fusetune.compiler.frontends.python.syntax.world import Frame, Place
from fusetune.compiler.ir.dtypes import Array

MOST_ALTERNATIVES = 32  # segments at one place
_MOST_RECORDINGS = 200
_MOST_OVERFLOWS = 4
_STEP_BY_STEP = "its steps are compiled one at a time"

_log = logging.getLogger("fusetune")


class Surroundings(NamedTuple):
    """What the regions of one function share."""

    kernels: Kernels
    complain: Callable[[str], None]  # of what makes calls slow
    watch: Callable[[Segment, Site | None, list[Array]], None] | None = None


class Region:
    def __init__(
        self,
        record: Callable[[RecordedWorld], NoReturn],
        plain: Callable[[Any, Any], Any],
        place: Place,
        around: Surroundings,
        is_loop: bool = False,
    ) -> None:
        self.record, self.plain, self.place = record, plain, place
        self.around, self.is_loop = around, is_loop
        self.root, self.experience = Node(), Experience()
        self.loops: dict[Hashable, LoopRunner] = {}
        self.has_kernels = self.was_idle = self.has_given_up = False
        self._recording: set[int] = set()  # threads

    def __call__(self, args: Any, kwargs: Any) -> Any:
        for function in self.root.functions:
            if (result := function(args, kwargs)) is not MISS:
                return result
        return self.start(args, kwargs)

    def start(self, args: Any, kwargs: Any) -> Any:
        """For a call that no first segment takes."""
        kind = () if self.is_loop else tuple(map(_kind_of, (*args, *kwargs.values())))
        is_full = self.has_given_up or len(self.root.functions) >= MOST_ALTERNATIVES
        self.was_idle = is_full or self.experience.is_idle(kind)
        if self.was_idle or (thread := threading.get_ident()) in self._recording:
            return self.plain(args, kwargs)
        self._recording.add(thread)
        try:
            ending = _Recording(self, self.root, {"v0": args, "v1": kwargs}, kind).finish()
        finally:
            self._recording.discard(thread)
        return ending()

    def resume(self, node: Node | None, values: dict[str, Any]) -> Any:
        while node:
            for function in node.functions:
                if (following := function(values)) is not MISS:
                    node = following
                    break
            else:
                return _Recording(self, node, values, None).finish()()
        return _result(values)

    def forget_paths(self) -> None:
        self.root = Node()
        for each in self.loops.values():
            each.region.forget_paths()


class LoopRunner:
    """Runs the rest of a loop: step by step if that has kernels, and else as Python does."""

    def __init__(
        self, region: Region, rest: Callable[[dict[str, Any]], tuple[int, Any]], why: str
    ) -> None:
        self.region, self._rest = region, rest
        why = why.removeprefix(f"{_STEP_BY_STEP}, since ")  # that of a loop inside it
        self.reason = f"{_STEP_BY_STEP}{', since ' * bool(why)}{why}"

    def __call__(self, iterator: Any, state: dict[str, Any]) -> tuple[int, Any]:
        region = self.region
        region.was_idle = False
        for state[ITEM] in iter(int, 1) if iterator is None else iterator:
            if (ending := region(state, None))[0] > Flow.CONTINUE:
                return ending  # type: ignore[no-any-return]
            if region.was_idle:
                state[REST] = iterator
                return self._rest(state)
        return int(Flow.EXHAUSTED), None


class _Over(BaseException):
    """The call has ended. `ending` returns or raises as it did."""

    def __init__(self, ending: Callable[[], Any]) -> None:
        self.ending = ending


class _Recording:
    """The rest of one call, from where it has left the recorded paths."""

    def __init__(self, region: Region, node: Node, values: dict[str, Any], kind: Hashable) -> None:
        self.region, self.node, self.values, self._kind = region, node, values, kind
        self.name, self.kernels = region.place.function, 0
        self.is_strict = region.around.kernels.settings.strict
        self._trunk = node.trunk or Trunk()
        self._left: dict[Hashable, str] = {}  # and why
        self._loops: list[LoopRunner] = []
        self._reason = ""
        self.is_careful = self._has_learned = self._has_failed = False
        self._seconds_in_effects = 0.0

    def finish(self) -> Callable[[], Any]:
        region, start = self.region, time.perf_counter()
        while True:
            given = dict(self.values) if self.node.parent is None else None
            try:
                region.record(RecordedWorld(self, self.node.past, region.place))
            except Restart:
                for name in self.values.keys() - (self.node.variables or {"v0", "v1"}):
                    del self.values[name]  # the next try may give the name to something else
            except _Over as over:
                self._conclude(time.perf_counter() - start - self._seconds_in_effects)
                return over.with_traceback(None).ending
            except KeyboardInterrupt as interrupt:
                if not (self.node.on_interrupt and self.node.segment):
                    raise
                self.values[str(self.node.segment.target)] = interrupt
                self.node = self.node.on_interrupt
            except Exception as error:
                is_ours = isinstance(error, InvalidProgramError | TraceError)
                is_users = isinstance(error, FusetuneError | PerformanceWarning) and not is_ours
                if is_users or self.is_strict or (self.is_careful and self.node.parent):
                    raise
                _log.warning("fusetune has a fault in following %s", region.place, exc_info=True)
                if given and self.node.parent is None:
                    region.has_given_up = True
                    return partial(region.plain, given["v0"], given["v1"])
                self.is_careful = True

    def run(self, segment: Segment) -> bool:
        if self.is_strict and segment.reason:
            raise TraceError(f"{segment.shown}: cannot be compiled whole: {segment.reason}")
        region, node = self.region, self.node
        site = self._site(segment, segment.computation) if segment.computation else None
        if watch := region.around.watch:
            watch(segment, site, self._arrays(segment))
        self._reason = self._reason or (segment.reason and f"{segment.shown}: {segment.reason}")
        on_error = Node(node, segment, True, self._trunk) if segment.catches else None
        following = segment.target and Node(node, segment, False, self._trunk, on_error)
        interrupt = node.on_interrupt and node.segment and (node.on_interrupt, node.segment.target)
        links = residue.Links(following, on_error, interrupt, region.resume)  # type: ignore[arg-type]
        self._keep(
            function := residue.whole_function(segment, site, node.variables, links), segment
        )
        remainder = residue.remainder_function(segment, site, list(self.values), links)
        start = time.perf_counter()
        try:
            reached = remainder(self.values)
        except BaseException as error:
            self._kind = None  # an error says nothing about other calls
            self._has_learned |= self._has_failed  # and they may get through the native loop
            raise _Over(partial(_raise, [error])) from None
        finally:
            self._seconds_in_effects += time.perf_counter() - start
        if reached is None:
            raise _Over(partial(_result, self.values))
        if reached is MISS and site and site.failure:
            node.functions = tuple(each for each in node.functions if each is not function)
            self._do_without_loops(site)
        assert reached is not MISS, "a program does not fit the call that it was recorded from"
        self.node = reached
        if reached is node.on_interrupt:
            raise Restart
        return bool(reached.has_raised)

    def seen(self, site: Hashable, value: Hashable, patience: int = 3) -> list[Any] | None:
        values = self.region.experience.values.setdefault(site, [])
        patience -= self.region.is_loop
        if len(values) < patience and value not in values:
            values.append(value)
        return values if len(values) >= patience else None

    def prefers_fixed_sizes(self, arrays: Sequence[Array]) -> bool:
        return self.region.around.kernels.may_be_tuned_for(arrays)

    def is_left(self, site: Hashable) -> bool:
        return site in self._left or site in self.region.experience.left

    def leave(self, site: Hashable, for_good: bool, why: str = "") -> None:
        self._has_learned |= for_good and site not in self.region.experience.left
        self._left[site] = why
        if for_good:
            self.region.experience.left.add(site)

    def why_left(self, site: Hashable) -> str:
        return self._left.get(site, "")

    def overflows(self) -> int:
        return self.region.experience.overflows

    def loop(
        self,
        site: Hashable,
        excerpts: tuple[Excerpt, Excerpt],
        frame: Frame,
        kept: frozenset[str] | None,
        is_watched: bool,
        why_not_native: str,
    ) -> LoopRunner:
        (step, rest), names, loops = excerpts, frame.globals, self.region.loops
        if (key := (site, id(names), is_watched)) not in loops:
            record = partial(record_step, step, names, kept, is_watched)
            body = Region(
                record,
                lambda state, _: step.run(names, state),
                frame.place,
                self.region.around,
                True,
            )
            loops[key] = LoopRunner(body, partial(rest.run, names), why_not_native)
        self._loops.append(loops[key])
        return loops[key]

    def _do_without_loops(self, site: Site) -> NoReturn:
        """A native loop has failed, and so changed nothing. Python shows what the failure means."""
        experience = self.region.experience
        if site.failure == FULL and experience.overflows < _MOST_OVERFLOWS:
            experience.overflows += 1
            raise Restart
        for each in site.computation.loops:
            self.leave(each, False, f"as native code it has failed: {site.failure}")
        self.is_strict, self._has_failed = False, True
        raise Restart

    def _site(self, segment: Segment, work: Computation) -> Site:
        region = self.region
        site = Site(work, region.around.kernels, self._is_worth_a_kernel(segment, work))
        if site.compiles:
            self.kernels += 1
            self._trunk.gain += max(worth.gain(work), worth.ANY_GAIN)
            region.has_kernels = True
            arrays = self._arrays(segment)
            launch: Any = site.admit(tuple(arrays))
            settings = region.around.kernels.settings
            if launch and not (settings.strict or settings.schedule) and worth.is_in_doubt(work):
                site.compiles = not self._numpy_wins(segment, site, partial(launch, arrays))
        return site

    def _is_worth_a_kernel(self, segment: Segment, work: Computation) -> bool:
        kernels = self.region.around.kernels
        if work.loops:
            return True
        if self.is_strict or (kernels.settings.schedule and worth.calls_in(work)):
            return bool(work.program.results)
        if self.node.parent is None and segment.target is None and not self.region.is_loop:
            return bool(worth.calls_in(work))
        # Steps of a loop, writes to a row and a library's small steps come by the thousand.
        places = (each.place for each in work.recipes if each.role == "computes")
        is_frequent = self.region.is_loop or segment.writes_array
        is_frequent |= all(origin(each.module, each.file) == "library" for each in places)
        return worth.gain(work) >= (worth.CLEAR_GAIN if is_frequent else worth.ANY_GAIN)

    def _numpy_wins(self, segment: Segment, site: Site, kernel: Callable[[], object]) -> bool:
        program = site.computation.program
        if program.updated:  # which cannot be tried. NumPy's one call does it in place.
            in_place = site.kernel(self._arrays(segment)).in_place
            return worth.calls_in(site.computation) == 1 and not {*program.updated} <= {*in_place}
        by_numpy = partial(residue.numpy_function(segment, self.values), self.values)
        try:
            with np.errstate(all="ignore"):
                return worth.numpy_wins(kernel, by_numpy)
        except (FusetuneError, MemoryError):
            return False

    def _arrays(self, segment: Segment) -> list[Array]:
        arguments = segment.computation.arguments if segment.computation else ()
        return [eval(each.text, dict(segment.constants), self.values) for each in arguments]

    def _keep(self, function: Callable[..., Any], segment: Segment) -> None:
        node, region = self.node, self.region
        if self.is_careful:
            region.has_given_up = self._has_learned = True
            return
        node.functions = (*node.functions, function)
        if node.parent is None:
            self._trunk.function = function
        if len(node.functions) >= MOST_ALTERNATIVES:
            if segment.blame:
                self.leave(segment.blame, for_good=True)
            else:
                region.has_given_up |= node.parent is not None
                self._complain(f"too many kinds of call reach {segment.shown}, so others run plain")

    def _conclude(self, seconds: float) -> None:
        region, trunk = self.region, self._trunk
        if any(each.region.has_kernels for each in self._loops):
            trunk.gain, region.has_kernels = math.inf, True
        if worth.pays(trunk.gain, len(self.node.past)):
            region.experience.recordings += 1
        elif not self.is_strict:
            region.root.functions = tuple(
                f for f in region.root.functions if f is not trunk.function
            )
            region.was_idle = True
            if self._kind is not None:
                region.experience.note_idle(self._kind, seconds)
                if not region.has_kernels:
                    self._complain(
                        f"nothing was compiled: {self._reason or 'it has too little array work'}"
                    )
        if region.experience.recordings >= _MOST_RECORDINGS and not region.has_given_up:
            region.has_given_up = True
            self._complain("its calls take too many ways, so it now runs plain")
        if self._has_learned or (region.has_given_up and self.node.parent):
            region.root = Node()

    def _complain(self, problem: str) -> None:
        if not self.region.is_loop:
            self.region.around.complain(problem)


def _kind_of(value: Any) -> Any:
    if type(value) is np.ndarray:
        return value.dtype, value.size.bit_length() // 3
    return type(value)


def _result(values: dict[str, Any]) -> Any:
    """The others are let go now, as an error or a recording may hold the dict in a cycle."""
    result = values[RESULT]
    values.clear()
    return result


def _raise(errors: list[BaseException]) -> NoReturn:
    raise errors.pop()  # so that no frame of its traceback holds it
