"""Native loops and branches in the world of `jit`: when they are tried, and what leaves them."""

import ast
import operator
import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from fusetune.compiler.errors import TraceError
from fusetune.compiler.frontends.numpy.library_calls import library_name, trace_library_call
from fusetune.compiler.frontends.numpy.memory import Storage
from fusetune.compiler.frontends.numpy.sizes import Size
from fusetune.compiler.frontends.numpy.tracer import TracedArray
from fusetune.compiler.frontends.origins import origin
from fusetune.compiler.frontends.python.native.lists import FULL, Growth
from fusetune.compiler.frontends.python.native.scopes import INTEGERS, Inside, all_cases
from fusetune.compiler.frontends.python.native.world import FEW_STEPS, NativeWorld
from fusetune.compiler.frontends.python.recorded_places import Places, store_all
from fusetune.compiler.frontends.python.recording.arrays import ArrayRecorder
from fusetune.compiler.frontends.python.recording.looking import SHORT
from fusetune.compiler.frontends.python.recording.operands import NoOperandError
from fusetune.compiler.frontends.python.recording.segments import Restart
from fusetune.compiler.frontends.python.recording.values import (
    PASS,
    Container,
    Cursor,
    Method,
    Variable,
    Virtual,
    current,
    is_constant,
    leaves,
)
from fusetune.compiler.frontends.python.syntax.world import Looping
from fusetune.compiler.ir import library
from fusetune.compiler.ir.flow import Define, Invoke, Repeat, Update
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.structured import Generic, Node, Scope, all_nodes

MOST_OPS, _MOST_OPS_IN_A_STEP = 400, 100  # that unrolling may come to
_MOST_STEPS_ON_A_GRID, _LARGE_GRID = 8, 1 << 16  # elements
_LONGEST_TABLE = 4096  # items of a list that each call turns into an array
_OPERATIONS_IN_A_CALL = 25
_UNROLLED = "it is short"
_SORTS = {"argsort": np.argsort, "argpartition": np.argpartition}  # as methods


class LoopRecorder(ArrayRecorder, NativeWorld):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._growths: dict[Any, Growth] = {}
        self._places = Places(self)

    @property
    def recording(self) -> Any:
        return self.work

    @property
    def branches(self) -> bool:
        """Outside loops Python branches, between kernels: then only the way taken is compiled."""
        if self.scopes or not (self.host.is_strict and self.frames):
            return bool(self.scopes)
        return not self.is_left(self.site_of(self.frames[-1].node, "branch"))

    def is_fixed(self, value: Any) -> bool:
        return is_constant(self.look(value))

    def is_unknown(self, value: Any) -> bool:
        if self.is_pending(value := current(value)):
            return self.work.tracers[value.name].known is None
        return self.kind(value) is np.ndarray and self.traced(value) is not None

    def is_original(self, value: Any) -> bool:
        return not self.is_pending(value) or self.work.pending[value.name].role != "local"

    def outlives(self, value: Any, scope: Inside) -> bool:
        older = (n for n in leaves(value) if not isinstance(n, Virtual) or n.birth < scope.objects)
        return [*older] == [*leaves(value)] and not any(map(self.is_pending, leaves(value)))

    def traced(self, value: Any) -> Any:
        if type(value := self.look(value)) is not Variable:
            return value
        found = self.enter(value)
        return None if found is PASS else found

    def as_size(self, value: Any) -> Any:
        """A count of steps is no reason to compile again, unless they are few."""
        if type(known := self.work.tracers.get(value.name)) is Size or self.is_pending(value):
            return known
        found = PASS if self.observe("{} > {}", value, FEW_STEPS) else self.pin(value)
        found = self.open_size(value) if found is PASS else found
        return self.traced(value) if found is PASS else found

    def is_left(self, site: Hashable) -> bool:
        return self.decide(lambda: self.host.is_left(site))

    def leave(self, site: Hashable, why: str) -> NoReturn:
        self.host.leave(site, False, why)
        raise Restart

    def is_worth_trying(self, node: ast.AST, length: int | None) -> bool:
        if self.scopes:
            return length is None or length > FEW_STEPS
        place = self.frames[-1].place
        is_librarys = origin(place.module, place.file) == "library" and place.module != self._home
        # After Ctrl-C a native loop has given its variables nothing, and a handler would see that.
        if self.interrupt_handlers or self.decide(lambda: self.host.is_careful):
            return False
        return length is None or length > (SHORT if is_librarys else FEW_STEPS)

    def why_unrolled(
        self, looping: Looping, count: Index, body: Scope, written: list[Storage], branches: bool
    ) -> str | None:
        """Unrolled steps fuse with each other, and numbers that Python computes can be sizes."""
        nodes = list(all_nodes(body.yielding(body.yields).nodes))
        own = [node for node in nodes if not (isinstance(node, Define) and node.message == FULL)]
        has_arrays = any(value.shape for node in nodes for value in node.reads + node.results)
        # The way to Python and back takes as long as some of its operations on numbers.
        draws = [
            n for n in nodes if isinstance(n, Invoke) and not n.is_direct and not n.results[0].shape
        ]
        if len(nodes) < _OPERATIONS_IN_A_CALL * len(draws) and not any(
            n.results[0].shape for n in nodes if isinstance(n, Generic)
        ):
            return f"it does little but call {draws[0].function}"
        if isinstance(looping.node, ast.While):
            is_first_try = looping.site is looping.node and not self.scopes
            return _UNROLLED if is_first_try and not has_arrays else None
        if not isinstance(count, int) or count > SHORT:
            return None
        has_effects = (
            bool(self.stored)
            or any(not isinstance(each, Container) for each in self._growths)
            or (any(map(self.work.is_visible, written)) and any(map(_writes_a_part, own)))
        )
        is_straight = not (branches or any(isinstance(n, Repeat | Invoke | Define) for n in own))
        if count > _MOST_STEPS_ON_A_GRID and any(map(self._writes_into_grid, own)):
            return None  # the compiler picks how many steps share their tiles
        room = _MOST_OPS_IN_A_STEP if self.scopes else MOST_OPS - len(self.work.builder.nodes)
        fits = is_straight and count * len(own) <= room and (self.scopes or not has_effects)
        return _UNROLLED if fits or count <= FEW_STEPS or not (has_arrays or self.scopes) else None

    def _writes_into_grid(self, node: Node) -> bool:
        sizes = (self.work.builder.estimate(each.size) for each in node.results)
        return _writes_a_part(node) and max(sizes) > _LARGE_GRID

    def after_outermost(self, site: Hashable) -> None:
        work, growths, self._growths = self.work, self._growths, {}
        places, self._places = self._places, Places(self)
        work.loops.append(site)
        for name in [name for name, recipe in work.pending.items() if recipe.role == "local"]:
            del work.pending[name], work.tracers[name]
        with work.active(), self._left_if_refused(site):
            if not all(self.observe(f"{name}.flags.writeable") for name in work.written.values()):
                self.refuse("an array is read-only")
            lists = [each for each in self._variables.values() if each.kind is list]
            for grown in (each for each in growths if type(each) is Variable):
                if any(
                    self.observe("{} is {}", grown, each) for each in lists if each is not grown
                ):
                    self.refuse("it appends to a list that it also knows by another name")
            dicts = [each for each in self._variables.values() if each.kind is dict]
            for own in (each for each in places.dicts if not isinstance(each, Virtual)):
                others = (each for each in dicts if all(each is not n for n in places.dicts))
                if any(self.observe("{} is {}", own, each) for each in others):
                    self.refuse("it assigns an item of a dict that it also knows by another name")
            work.shown.update(each.items for each in growths.values())
            endings = [each.ending() for each in growths.values()]
            endings += [[store_all, stores]] if (stores := places.stores()) else []
        for function, *args in endings:
            self.reason = ""
            self.effect(function, args, {})

    def before_effect(self) -> None:
        if self.scopes:
            self.refuse(self.reason or "it has an effect")

    def before_change(self, value: Virtual) -> None:
        if self.scopes and value.birth < self.scopes[-1].objects:
            self.refuse("it changes an object that is older than its step")

    def look(self, value: Any) -> Any:
        if self._growths and self._growth_of(value):
            self.refuse("it reads a list that it appends to")
        if self.first_stored and any(current(value) is each for each in self._places.dicts):
            self.refuse("it looks at all of a dict that it assigns an item of")
        return super().look(value)

    def call_in_scope(self, function: Any, args: list[Any], kwargs: Mapping[str, Any]) -> Any:
        """What only a native loop does with a list or a library. PASS for any other call."""
        if isinstance(function, Method):
            name, args = function.name, [current(function.owner), *args]
        else:
            name = getattr(function, "__name__", "") if is_constant(function) else ""
        if args and (found := self._on_list(function, name, args)) is not PASS:
            return found
        if (
            is_constant(function)
            and name
            and (found := self._places.access(function, args)) is not PASS
        ):
            return found
        if function is operator.getitem and (found := self._item_of_table(*args)) is not PASS:
            return found
        if function is getattr and len(args) == 2 and type(args[1]) is str:
            kind = self.kind(args[0])
            is_sort = kind is np.ndarray and args[1] in _SORTS
            return Method(*args) if is_sort or _draw_name(kind, args[1]) else PASS
        if isinstance(function, Method):
            if self.kind(args[0]) is np.ndarray and name in _SORTS:
                return self._call_library(f"numpy.{name}", None, args, kwargs)
            draw = _draw_name(self.kind(args[0]), name)
            return self._call_library(draw, args[0], args[1:], kwargs) if draw else PASS
        if isinstance(function, Virtual) or self.is_pending(function):
            return PASS
        found = self.decide(lambda: _library_call(self.real(function)))
        if found and found.partition(".")[0] in library.SOURCES:
            source, method = self.read("{}.__self__", function), found.partition(".")[2]
            self.guard("{}.__name__ == {}", function, method)
            draw = _draw_name(self.kind(source), method)
            return self._call_library(draw, source, args, kwargs) if draw else PASS
        if found:
            self.identify(function)
        return self._call_library(found, None, args, kwargs) if found else PASS

    def enter(self, value: Variable) -> Any:
        """A loop that writes to an array must see that, by whichever way it reads it."""
        tracers = self.work.tracers
        if self.scopes and value.kind is np.ndarray and value.name not in tracers:
            values, names = self.host.values, [n for n in tracers if n not in self.work.pending]
            same = self.decide(lambda: [n for n in names if values.get(n) is values[value.name]])
            if same:
                self.guard(f"{{}} is {same[0]}", value)
                tracers[value.name] = tracers[same[0]]
        return super().enter(value)

    def _item_of_table(self, owner: Any, key: Any) -> Any:
        """Of a list or a tuple of Python's numbers, at a position that changes."""
        kind = self.kind(owner) if not self._growth_of(owner) else None
        if kind not in (list, tuple) or not all(self.kind(n) in INTEGERS for n in all_cases(key)):
            return PASS
        if not any(map(self.is_pending, all_cases(key))):
            return PASS
        if isinstance(owner, Container):
            owner = tuple(owner.contents)
        if any(self.is_pending(each) or isinstance(each, Virtual) for each in leaves(owner)):
            return PASS
        table = self.read("{}({})", _as_table, owner)
        if table is PASS:
            return self.decline("it indexes a list that is long, or not of numbers of one type")
        item = self.call(operator.getitem, table, key)
        return self.call(Method(item, "item"))

    def _call_library(
        self, name: str, source: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        work = self.work
        if source is not None and f"handle of {source.name}" not in work.tracers:
            with work.outside():
                work.add_source(source.name, self.text)
        try:
            given, named, _ = self.operands(library.call, args, kwargs)
            handle = source and work.tracers[f"handle of {source.name}"]
            result = trace_library_call(name, given, named, handle)
        except (NoOperandError, TraceError) as error:
            self.refuse(getattr(error, "construct", None) or f"it calls {name}: {error}")
        if isinstance(result, TracedArray):
            return self.untraced(result)
        items = tuple(map(self.untraced, result))
        return items if type(result) is tuple else Cursor(items, len(items))

    def _growth_of(self, value: Any) -> Growth | None:
        is_list = isinstance(value := current(value), Container | Variable)
        return self._growths.get(value) if is_list else None

    def _on_list(self, function: Any, name: str, args: list[Any]) -> Any:
        target, growth = args[0], self._growth_of(args[0])
        is_append = len(args) == 2 and name == "append"
        if is_append and (function is list.append or isinstance(function, Method)):
            is_older = not isinstance(target, Virtual) or target.birth < self.scopes[0].objects
            is_in_loop = any(each.steps is not None for each in self.scopes)
            if not growth and is_older and is_in_loop and self.kind(target) is list:
                growth = Growth(self, target, self.decide(self.host.overflows))
                self._growths[target] = growth
            return growth.append(args[1], self.site) if growth else PASS
        if not growth:
            return PASS
        if function is getattr and type(args[1]) is str and args[1] == "append":
            return Method(target, "append")
        count = self.untraced(growth.count)
        if function is len:
            return self.call(operator.add, self._on_first_items(len, target), count)
        if function is operator.getitem and type(args[1]) is int and args[1] == -1:
            if not self.truth(self._on_first_items(len, target)):
                return growth.last()
            return self.choose(
                self.condition(count), growth.last, lambda: self._on_first_items(function, *args)
            )
        return PASS

    def _on_first_items(self, function: Any, *args: Any) -> Any:
        """On the list as it was before the loop."""
        growths, self._growths = self._growths, {}
        try:
            return self.call(function, *args)
        finally:
            self._growths = growths


def _as_table(numbers: Sequence[Any]) -> Any:
    """Raises for any others, and so serves as a guard."""
    if len(numbers) > _LONGEST_TABLE or {*map(type, numbers)} not in ({int}, {float}):
        raise ValueError
    return np.array(numbers, type(numbers[0]))


def _draw_name(kind: type | None, method: str) -> str | None:
    kinds = (getattr(sys.modules.get("numpy.random"), name, ()) for name in library.SOURCES)
    is_draw = kind in kinds and library.is_known(name := f"{kind.__name__}.{method}")  # type: ignore[union-attr]
    return name if is_draw else None


def _library_call(function: Any) -> str | None:
    """Looking runs no code of a user's."""
    if type(function).__module__.partition(".")[0] not in ("builtins", "numpy", "uarray"):
        return None
    owner = type(getattr(function, "__self__", None))
    return _draw_name(owner, getattr(function, "__name__", "")) or library_name(function)


def _writes_a_part(node: Node) -> bool:
    return isinstance(node, Update) or (isinstance(node, Generic) and node.body.uses("nonnegative"))
