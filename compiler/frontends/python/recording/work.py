"""The array work of one segment: a Program that is being built, and NumPy's calls for the same."""

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fusetune.compiler.frontends.numpy.borders import VIEWS, forms_of, held_layout, tracer_for
from fusetune.compiler.frontends.numpy.masks.values import Selected
from fusetune.compiler.frontends.numpy.memory import Storage, dtype_of
from fusetune.compiler.frontends.numpy.orders import (
    axis_order,
    dense_order,
    dense_strides,
)
from fusetune.compiler.frontends.numpy.recording import Recording, refuse
from fusetune.compiler.frontends.numpy.rules.compaction import Mask
from fusetune.compiler.frontends.numpy.rules.updates import OUT_OF_BOUNDS
from fusetune.compiler.frontends.numpy.rules.views import transpose
from fusetune.compiler.frontends.numpy.separation import separate_results
from fusetune.compiler.frontends.numpy.sizes import Size
from fusetune.compiler.frontends.numpy.tracer import Kind, TracedArray, Tracer
from fusetune.compiler.frontends.python.recording.segments import (
    Argument,
    Computation,
    Recipe,
    Result,
    variables_in,
)
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Interface, Value
from fusetune.compiler.ir.checks import unchecked
from fusetune.compiler.ir.flow import Repeat, typical_points
from fusetune.compiler.ir.forms import form_of
from fusetune.compiler.ir.index import Expr, Index
from fusetune.compiler.ir.library import handle
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.structured import Node, loop, may_fail, typical_count
from fusetune.compiler.ir.trees import flat_tuple

_POINTS_IN_A_PYTHON_STEP = 60

TextFor: TypeAlias = Callable[[Any], str]  # gives a constant's name in the segment


class Look(NamedTuple):
    """An array as it is in this call, and what a program is to leave open of it."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    open_axes: tuple[int, ...] = ()
    has_open_strides: bool = False


class Work(Recording):
    has_fallback = True  # a check fails, and then NumPy does the work

    def __init__(self) -> None:
        super().__init__()
        self.tracers: dict[str, Any] = {}  # by variable. A real number may have one too.
        self.pending: dict[str, Recipe] = {}  # the variables that have no value yet
        self.recipes: list[Recipe] = []
        self.writes = 0
        self.written: dict[Storage, str] = {}  # the real arrays among those, and their variables
        self.may_write = True  # to a real array, in the call that is being traced
        self._arguments: list[Argument] = []
        self._forms: list[tuple[int, str]] = []  # of the arguments that have one
        self._real: dict[Storage, tuple[int, str, tuple[int, ...]]] = {}
        self._symbols: dict[str, str] = {}
        self.builder.may_assume = True
        self.loops: list[Hashable] = []  # the sites of the outermost native ones, and of branches
        self.selecting: list[tuple[Mask, Hashable]] = []  # each mask, and a site that selects by it
        self.shown: set[Storage] = set()  # besides the real ones: those that Python will see

    @property
    def has_loops(self) -> bool:
        """Or native branches. Then NumPy's calls are no second form, and Python is the fallback."""
        return bool(self.loops or self.journals)

    def add_array(self, name: str, look: Look, text_for: TextFor) -> None:
        """One that has no gaps is passed with its axes in the order that they have in memory."""
        form, rank = form_of(look.dtype), len(look.shape)
        dtype, sizes, steps = held_layout(look.dtype, look.shape, look.strides)
        text, order = _held_text(name, form, text_for), axis_order(sizes, steps)
        pairs = zip(sizes, steps, dense_strides(sizes, order), strict=True)
        shape = tuple(
            self._symbol(size, f"{name}.shape[{axis}]") if axis in look.open_axes else size
            for axis, size in enumerate(sizes)
        )
        identity = tuple(range(len(shape)))
        if all(size == 1 or stride == dense for size, stride, dense in pairs):
            text = text if order == identity else f"{text}.transpose({order})"
            whole = self._argument(
                Argument(text, tuple(map(order.index, look.open_axes))),
                form,
                dtype,
                tuple(shape[axis] for axis in order),
            )
            value = self.builder.view(whole, shape, tuple(map(loop, order)))
            layout = dense_strides(shape[:rank], order[:rank])
        else:
            unit = look.dtype.itemsize // dtype.itemsize
            strides = tuple(
                self._symbol(step, "") if look.has_open_strides and step > unit else step
                for step in steps
            )
            argument = Argument(text, look.open_axes, order if look.has_open_strides else None)
            value, order = self._argument(argument, form, dtype, shape, strides), identity
            layout = _in_order(look.strides, strides)
        tracer = self.tracers[name] = tracer_for(value, form, layout)
        self._real |= dict.fromkeys(tracer.storages, (len(self._arguments) - 1, name, order[:rank]))

    def add_scalar(self, name: str, kind: type, text_for: TextFor) -> None:
        form, (dtype, shape, _) = form_of(np.dtype(kind)), held_layout(np.dtype(kind), (), ())
        argument = Argument(_held_text(f"asarray({name})", form, text_for))
        value = self._argument(argument, form, dtype, shape)
        is_numpys = issubclass(kind, np.generic)
        self.tracers[name] = tracer_for(value, form, (), Kind.SCALAR if is_numpys else Kind.PYTHON)

    def add_size(self, name: str, size: int) -> None:
        """A program's symbols are sizes of its arguments, so an empty array carries this one."""
        symbol = self._symbol(size, name)
        self._argument(Argument(f"empty(({name}, 0))", (0,)), "", dtype_of(float), (symbol, 0))
        self.tracers[name] = Size(symbol)

    def add_source(self, name: str, text_for: TextFor) -> None:
        """A random generator."""
        value = self._argument(Argument(f"{text_for(handle)}({name})"), "", dtype_of(np.int64), ())
        self.tracers[f"handle of {name}"] = Tracer(Storage(value, ()))

    def is_visible(self, storage: Storage) -> bool:
        return storage in self._real or storage in self.shown

    def text_of(self, size: Size) -> str:
        return re.sub(r"\bn\d+", lambda found: self._symbols[found[0]], str(size.index))

    def is_real(self, tracer: TracedArray) -> bool:
        """Whether it lies in memory that was there before."""
        return tracer.parts[0].storage in self._real

    def variable_under(self, tracer: TracedArray) -> str | None:
        """That of the real array which it lies in."""
        return self._real[tracer.parts[0].storage][1] if self.is_real(tracer) else None

    def before_write(self, target: Tracer) -> None:
        """A program gives all of an argument anew, which is too much for a write to a part."""
        if owner := self.variable_under(target):
            sizes = (
                ix.product(map(self.builder.resolve, s))
                for s in (target.dims, target.storage.shape)
            )
            is_in_place = self.journals or (self.loops and target.storage in self.written)
            if not (is_in_place or (self.may_write and len(set(sizes)) == 1)):
                refuse("a write to a part of an array that is in memory", "")
            self.written[target.storage] = owner
        self.writes += 1

    def is_positive(self, size: Index) -> bool:
        """An open size is 2 or more."""
        names = ix.variables(size) & self._symbols.keys()
        raised = {n: ix.variable(n) + 2 for n in names}
        if self.builder.is_local(size):
            return self.builder.holds(size - 1)
        return super().is_positive(ix.substitute(size, raised))

    def plain_size(self, size: Expr) -> int:
        number = self.builder.estimate(size)
        self.builder.equate(size, number, "a size has changed")
        return number

    def may_fail(self, first_node: int) -> bool:
        return any(map(may_fail, self.builder.nodes[first_node:]))

    def selectors_of(self, wanted: Iterable[str]) -> set[Hashable]:
        """The sites that make the selections among these variables, which no kernel can give."""
        tracers = (self.tracers[name] for name in wanted if name in self.pending)
        with self.active():
            masks = [each.mask.key for each in tracers if type(each) is Selected]
            return {site for mask, site in self.selecting if mask.key in masks}

    def finish(self, wanted: Iterable[str], name: str) -> Computation | None:
        """Gives a value to each pending variable that is `wanted`."""
        if not (self._arguments or self.recipes):
            return None
        self.builder.line = str  # what follows stands on no line of the function
        with self.active():
            needed = self._needed(wanted)
            stored = [each for each in needed if self._is_stored(each)]
            self._check_aliases([self.tracers[each] for each in stored])
            results = [self._result(each) for each in stored]
            given = [_transposed(self.tracers[each.name], each.order) for each in results]
            updated = sorted({self._real[storage] for storage in self.written})
            new = [_transposed(self.tracers[owner], order) for _, owner, order in updated]
            program = self._program(name, given, new, [number for number, *_ in updated])
            if self.loops:
                _check_copies(program)
        made = {self.pending[each] for each in needed if each not in stored}
        before = self._constants() if any(each.role == "constant" for each in made) else ()
        after = (each for each in self.recipes if each in made and each.role == "view")
        parts = self._arguments, results, before, after, self.recipes
        return Computation(program, *map(tuple, (*parts, self.loops)))  # type: ignore[arg-type]

    def _check_aliases(self, stored: list[TracedArray]) -> None:
        """Python must not get two arrays for what may be one, or miss a write to one."""
        given = {storage for each in stored for storage in each.storages}
        rivals = (rival for storage in given for rival in storage.rivals)
        if any(each.is_stale for each in (*given, *self._real)):
            refuse("a write to an array that may be another", "")
        if any(each in given or self.is_visible(each) for each in rivals):
            refuse("a result that may be the same memory as another array", "")

    def _constants(self) -> Iterator[Recipe]:
        """The calls that make or change arrays which depend on no argument, and their views."""
        known: set[str] = set()
        for each in self.recipes:
            is_view_of_one = each.role == "view" and {*variables_in(each.line)} <= {
                *known,
                *each.targets,
            }
            if each.role == "constant" or is_view_of_one:
                known.update(each.targets)
                yield each

    def _needed(self, wanted: Iterable[str]) -> list[str]:
        """With what the views among them are views of."""
        needed: dict[str, None] = {}
        waiting = [each for each in wanted if each in self.pending][::-1]
        while waiting:
            if (name := waiting.pop()) not in needed:
                needed[name] = None
                if not self._is_stored(name):
                    used = variables_in(self.pending[name].line.partition(" = ")[2])
                    waiting += [each for each in used if each in self.pending]
        return list(needed)

    def _is_stored(self, name: str) -> bool:
        """Whether a kernel has to give it. NumPy makes views and constants at less cost."""
        return self.pending[name].role != "view" and self.tracers[name].known is None

    def _result(self, name: str) -> Result:
        tracer = self.tracers[name]
        return Result(name, dense_order(tracer) or (), tracer.kind)

    def _program(
        self, name: str, given: list[TracedArray], new: list[TracedArray], updated: list[int]
    ) -> Program:
        """`new` has the contents of the `updated` arguments."""
        values, contents = ([each.held for each in group] for group in (given, new))
        whole = map(self.builder.whole_of, values + contents)
        values += unchecked(self.builder.nodes, whole, self.builder.resolve)
        count = len(self._arguments)
        returns = 0 if len(given) == 1 else flat_tuple(len(given))
        names = tuple(f"argument {number}" for number in range(count))
        forms = tuple(self._forms), forms_of(given) + forms_of(new, len(values))
        interface = Interface(name, names, flat_tuple(count), returns, (), *forms)
        return separate_results(self.builder.finish(values + contents, interface, updated))

    def _argument(self, argument: Argument, form: str, *details: Any) -> Value:
        self._forms += [(len(self._arguments), form)] * bool(form)
        self._arguments.append(argument)
        return self.builder.argument(*details)

    def _symbol(self, size: int, text: str) -> Any:
        symbol = self.builder.symbol(size)
        self._symbols[str(symbol)] = text
        return symbol


def _check_copies(program: Program) -> None:
    """A loop that may fail works on copies, which can cost more than Python's few steps would."""
    updated = [program.arguments[number] for number in program.updated if program.has_flow]
    fails = any(map(may_fail, program.nodes))
    copied = sum(program.estimate(each.value.size) for each in updated if fails or each.strides)
    if copied and copied > _points_by_python(program.nodes, program):
        refuse("a loop that does less than copying its arrays would take", "")


def _points_by_python(nodes: Iterable[Node], program: Program) -> int:
    """Each op of a loop would be a step of Python's, but for those of a scatter."""

    def points(node: Node) -> int:
        if not isinstance(node, Repeat):
            return typical_points([node], program, _POINTS_IN_A_PYTHON_STEP)
        if any(getattr(each, "message", "") == OUT_OF_BOUNDS for each in node.body.nodes):
            return typical_points([node], program)
        steps = typical_count(node.count, program.typical_values)
        return steps * _points_by_python(node.body.nodes, program)

    return sum(map(points, nodes))


def _held_text(text: str, form: str, text_for: TextFor) -> str:
    """For an array of another form, it raises, and so serves as a guard."""
    return f"{text_for(VIEWS[form])}({text})" if form else text


def _transposed(tracer: TracedArray, order: Sequence[int]) -> TracedArray:
    return tracer.rebuilt(transpose(part, order) for part in tracer.parts)


def _in_order(example: Collection[int], strides: tuple[Any, ...]) -> tuple[Any, ...]:
    """Strides that only say which is longer. They never pass for those of a dense array."""
    symbol = next((each for each in strides if not isinstance(each, int)), None)
    if symbol is None:
        return tuple(example)
    ranks = sorted(map(abs, example))  # far apart, as no slice's step changes their order
    return tuple(
        symbol * (1 << 24 * (1 + ranks.index(abs(n)))) if abs(n) > 1 else n for n in example
    )
