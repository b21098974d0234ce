"""Builds a Program op by op. Front ends go through here, so every program has one normal form."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias, TypeVar

from fusetune.compiler.errors import InvalidProgramError
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Argument, Interface, Requirement, Shape, Value
from fusetune.compiler.ir.dtypes import Array, DType
from fusetune.compiler.ir.flow import Require, Update, rebuilt
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.ranges import Span, ends, is_nonnegative, simplify
from fusetune.compiler.ir.scalar import READS_LOOPS, BodyBuilder, Scalar
from fusetune.compiler.ir.structured import (
    DEFINED,
    Barrier,
    Constant,
    Generic,
    Node,
    Operand,
    Output,
    Reshape,
    Scope,
    Weight,
    identity_map,
    literal,
    loop,
    loop_name,
    reduced_map,
    typical_value,
)

# Called with a BodyBuilder and then a Scalar for each input that has a map.
BuildBody: TypeAlias = Callable[..., Scalar | Sequence[Scalar]]


T = TypeVar("T")


def identity_of(node: Node) -> object:
    """Equal for nodes that give the same."""
    if isinstance(node, Generic):
        return replace(node, outputs=()), tuple(each[1:] for each in node.outputs)
    if isinstance(node, Update):
        return node.target, node.part, node.window
    return (node.source, node.result.shape) if isinstance(node, Reshape) else object()


class Draft(NamedTuple):
    """A scope that is being built."""

    nodes: list[Node]
    built: dict[object, Any]
    ranges: dict[str, Span]
    doubts: int

    def scope(self, parameters: Sequence[Value], yields: Sequence[Value]) -> Scope:
        return Scope(tuple(parameters), tuple(self.nodes), tuple(yields))


class ProgramBuilder:
    """An op that was built before is not built again, and views fold into their readers' maps."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.layer = ""  # of a model: the name that the next ops get
        self.line: Callable[[], str] = str  # gives FILE:LINE of the source that is being read
        self._layers: dict[Value, str] = {}
        self._lines: dict[Value, str] = {}
        self._arguments: list[Argument] = []
        self._strided: set[Value] = set()
        self._views: dict[Value, Operand] = {}
        self._built: dict[object, Any] = {}
        self._producers: dict[Value, Node] = {}
        self._typical_sizes: dict[str, int] = {}
        self._equal_symbols: dict[str, Index] = {}
        self._requirements: list[Requirement] = []
        self._values = self._locals = 0
        self.ranges: dict[str, Span] = {}  # of the local symbols that the next op may use
        self.has_flow = False
        self._outermost, self._typical_locals = self.nodes, dict[str, int]()
        self._doubts = 0  # the scopes around the next op that may not run for every step

    # Whether a call that breaks a requirement finds another program, so that asking much is safe.
    may_assume = False

    @property
    def is_in_scope(self) -> bool:
        return self.nodes is not self._outermost

    def draft(self, is_certain: bool = False) -> Draft:
        """Of a body or an arm that begins here. `is_certain` is for a loop with no way out."""
        self.has_flow = True
        return Draft([], dict(self._built), dict(self.ranges), self._doubts + (not is_certain))

    @contextmanager
    def inside(self, draft: Draft | None) -> Iterator[None]:
        """Adds the next nodes to this draft. None stands for the program itself."""
        outer = Draft(self.nodes, self._built, self.ranges, self._doubts)
        self.nodes, self._built, self.ranges, self._doubts = draft or (self._outermost, {}, {}, 0)
        try:
            yield
        finally:
            self.nodes, self._built, self.ranges, self._doubts = outer

    def local_symbol(self, prefix: str, count: Index) -> str:
        """One that takes values from 0 to `count - 1`, from here to the end of the scope."""
        self._locals += 1
        name, span = f"{prefix}{self._locals - 1}", Span(0, self.resolve(count))
        around = {each: self._typical_locals[each] for each in self.ranges}
        self._typical_locals[name] = typical_value(name, span, self._typical_sizes | around)
        self.ranges[name] = span
        return name

    def is_local(self, index: Index) -> bool:
        """Whether only the running program knows it."""
        return not self._typical_locals.keys().isdisjoint(ix.variables(index))

    def simplified(self, index: Index) -> Index:
        return simplify(self.resolve(index), self._resolved_ranges())

    def holds(self, condition: Index, message: str = "") -> bool:
        """Whether `condition >= 0` here: by proof, or as a requirement that is now made of calls.

        A `message` says that a call cannot get past this place without it.
        """
        condition, ranges = self.resolve(condition), self._resolved_ranges()
        if is_nonnegative(condition, ranges):
            return True
        names = ix.variables(condition) & ranges.keys()
        is_exact = message and not self._doubts and not ix.calls(condition)
        is_exact = is_exact and not any(self.is_local(each.size) for each in ranges.values())
        if any(name.startswith(DEFINED) for name in names) or not (self.may_assume or is_exact):
            return False
        least, _ = ends(condition, ranges)
        if self.estimate(least) < 0:
            return False
        for name in () if self.may_assume else sorted(names):
            least = ix.maximum(least, -ranges[name].size)
        if not isinstance(least, int):
            self._requirements.append(Requirement(least, message or "a loop's range has changed"))
        return True

    def once(self, key: object, make: Callable[[], T]) -> T:
        """What `make` has given for this key, in this scope or one around it."""
        if key not in self._built:
            self._built[key] = make()
        return self._built[key]  # type: ignore[no-any-return]

    def producer(self, value: Value) -> Node | None:
        return self._producers.get(value)

    def is_view(self, value: Value) -> bool:
        return value in self._views

    def unviewed(self, value: Value) -> Value:
        """The tensor itself, for a view that shows it as it is."""
        identity = identity_map(len(value.shape))
        source, indices = self.through_view(Operand(value, identity))
        units = (
            0 if size == 1 else index for size, index in zip(value.shape, identity, strict=True)
        )
        is_whole = [*map(self.resolve, source.shape)] == [*map(self.resolve, value.shape)]
        return source if is_whole and indices in (identity, tuple(units)) else value

    def append(self, node: Node) -> tuple[Value, ...]:
        """Adds a node that has its values already. An equal op may serve in its place."""
        self.has_flow |= isinstance(node, Barrier)
        key = identity_of(node)
        return self._built.get(key) or self._add(key, node)

    def symbol(self, typical_size: int) -> Index:
        """A size that each call decides. It must be a dimension or a stride of an argument."""
        name = f"n{len(self._typical_sizes)}"
        self._typical_sizes[name] = typical_size
        return ix.variable(name)

    def resolve(self, size: Index) -> Index:
        """`size`, in the light of every `equate` so far."""
        return ix.substitute(size, self._equal_symbols)

    def estimate(self, size: Index) -> int:
        """`size` in a typical call."""
        return ix.evaluate(self.resolve(size), self._typical_sizes | self._typical_locals)

    def equate(self, one: Index, other: Index, message: str) -> bool:
        """Demand that two sizes agree. False if they never can."""
        one, other = self.resolve(one), self.resolve(other)
        if isinstance(one - other, int):
            return one == other
        for size, rest in sorted([(one, other), (other, one)], key=str, reverse=True):
            name = ix.as_atom(size)
            is_free = name not in ix.variables(rest) and not self.is_local(rest)
            if name in self._typical_sizes and is_free:
                known = self._equal_symbols.items()
                self._equal_symbols = {k: ix.substitute(v, {name: rest}) for k, v in known}
                self._equal_symbols[name] = rest
                return True
        return self.require(one - other, message) and self.require(other - one, message)

    def require(self, condition: Index, message: str) -> bool:
        """Demand `condition >= 0` of every call. False if it never holds."""
        condition = self.resolve(condition)
        if isinstance(condition, int):
            return condition >= 0
        if not (self.is_in_scope or self.is_local(condition)):
            self._requirements.append(Requirement(condition, message))
        elif not self.holds(condition, message):
            self.once(condition, lambda: self.append(Require(condition, message)))
        return True

    def argument(self, dtype: DType, shape: Shape, strides: Shape | None = None) -> Value:
        value = self.new_value(dtype, shape)
        self._arguments.append(Argument(value, strides))
        if strides is not None:
            self._strided.add(value)
        return value

    def constant(self, array: Array) -> Value:
        dtype = DType.of(array.dtype)
        bits = array.view(f"u{dtype.itemsize}")
        is_splat = bits.size and (not any(bits.strides) or bits.min() == bits.max())
        data = (bits.flat[:1] if is_splat else bits).tobytes()
        key = dtype, array.shape, data
        return (self._built.get(key) or self._add(key, literal(self.new_value(*key[:2]), data)))[0]

    def weight(self, array: Array) -> Value:
        """A row-major array, which is not copied."""
        value = self.new_value(DType.of(array.dtype), array.shape)
        return self._add(value, Weight(value, array))[0]

    def view(self, value: Value, shape: Shape, indices: Shape) -> Value:
        """The tensor whose element at (d0, d1, …) is `value[indices]`.

        Slices, transposes and broadcasts are views. They cost no op.
        """
        if (shape, indices) == (value.shape, identity_map(len(shape))):
            return value
        result = self.new_value(value.dtype, shape)
        self._views[result] = self.through_view(Operand(value, indices))
        return result

    def through_view(self, operand: Operand) -> Operand:
        """The same elements, read from the tensor that holds them."""
        if operand.value not in self._views:
            return operand
        if operand.map is None:
            return Operand(self.dense(operand.value), None)
        point = {loop_name(axis): index for axis, index in enumerate(operand.map)}
        return self._views[operand.value].substitute(point)

    def whole_of(self, value: Value) -> Value:
        """The tensor that a transposed view shows all of. Any other is itself."""
        source, indices = self._views.get(value, (value, None))
        is_transposed = indices is not None and {*indices} == {*identity_map(len(value.shape))}
        return source if is_transposed and self.resolve(source.size - value.size) == 0 else value

    def broadcast(self, value: Value, shape: Shape) -> Value:
        """NumPy's broadcast, for a shape that is known to fit."""
        missing = len(shape) - len(value.shape)
        axes = enumerate(map(self.resolve, value.shape), missing)
        return self.view(value, shape, tuple(0 if n == 1 != shape[a] else loop(a) for a, n in axes))

    def reshape(self, value: Value, shape: Shape) -> Value:
        if shape == value.shape:
            return value
        value = self.dense(value)
        if isinstance(earlier := self._producers.get(value), Reshape):
            return self.reshape(earlier.source, shape)
        key = value, shape
        known = self._built.get(key)
        return (known or self._add(key, Reshape(value, self.new_value(value.dtype, shape))))[0]

    def generic(
        self,
        bounds: Shape,
        inputs: Sequence[Operand],
        outputs: Sequence[tuple[Shape, str | None]],
        build: BuildBody,
        reductions: Sequence[int] = (),
    ) -> tuple[Value, ...]:
        """Add an op. Each of `outputs` is a map and a combiner."""
        body = BodyBuilder()
        mapped = [(n, value) for n, (value, indices) in enumerate(inputs) if indices is not None]
        built = build(body, *(body.input(number, value.dtype) for number, value in mapped))
        yields = [built] if isinstance(built, Scalar) else built
        operands = tuple(map(self.through_view, inputs))
        op = Generic(bounds, tuple(sorted(reductions)), operands, (), body.finish(yields)).tidied()
        key = op, tuple(outputs)
        if key in self._built:
            return self._built[key]  # type: ignore[no-any-return]
        sizes = dict(zip(identity_map(len(bounds)), bounds, strict=True))
        results = tuple(
            Output(
                self.new_value(y.dtype, tuple(sizes.get(i, 1) for i in indices)), indices, combiner
            )
            for y, (indices, combiner) in zip(yields, outputs, strict=True)
        )
        return self._add(key, replace(op, outputs=results))

    def elementwise(self, shape: Shape, values: Sequence[Value], build: BuildBody) -> Value:
        """An op with one result of this shape, to which each of `values` broadcasts."""
        identity = identity_map(len(shape))
        inputs = [Operand(self.broadcast(value, shape), identity) for value in values]
        return self.generic(shape, inputs, [(identity, None)], build)[0]

    def reduce(
        self,
        combiner: str,
        value: Value,
        axes: Sequence[int],
        keepdims: bool = False,
        term: BuildBody = lambda _, element: element,
    ) -> Value:
        identity = identity_map(len(value.shape))
        output = reduced_map(len(identity), axes, keepdims), combiner
        return self.generic(value.shape, [Operand(value, identity)], [output], term, axes)[0]

    def finish(
        self, results: Sequence[Value], interface: Interface, updated: Sequence[int] = ()
    ) -> Program:
        """The last `len(updated)` of `results` are the new contents of those arguments."""
        owners: set[Value] = set()
        fresh = [self._fresh(value, owners) for value in results]
        conditions = (each._replace(condition=self.resolve(each[0])) for each in self._requirements)
        program = Program(
            tuple(self._arguments),
            tuple(fresh),
            interface,
            tuple(updated),
            tuple(dict.fromkeys(each for each in conditions if not is_nonnegative(each[0], {}))),
            tuple(
                item for item in self._typical_sizes.items() if item[0] not in self._equal_symbols
            ),
            nodes=(),
        )
        return self.normalised(program.with_nodes(self.nodes))

    def new_value(self, dtype: DType, shape: Shape) -> Value:
        self._values += 1
        return Value(self._values - 1, dtype, tuple(shape))

    def _add(self, key: object, node: Node) -> tuple[Value, ...]:
        (self._outermost if isinstance(node, Constant | Weight) else self.nodes).append(node)
        if self.layer and isinstance(node, Generic):
            self._layers.update(dict.fromkeys(node.results, self.layer))
        if isinstance(node, Generic) and (line := self.line()):
            self._lines.update(dict.fromkeys(node.results, line))
        self._producers.update(dict.fromkeys(node.results, node))
        self._built[key] = node.results
        return node.results

    def _resolved_ranges(self) -> dict[str, Span]:
        return {name: span.substitute(self._equal_symbols) for name, span in self.ranges.items()}

    def dense(self, value: Value) -> Value:
        """`value`, stored in row-major order."""
        return self.copy(value) if value in self._strided or value in self._views else value

    def copy(self, value: Value) -> Value:
        return self.elementwise(value.shape, [value], lambda _, element: element)

    def _fresh(self, value: Value, owners: set[Value]) -> Value:
        """`value`, in memory that an op writes and that no other result shares."""
        node = self._producers.get(value)
        owner = node.source if isinstance(node, Reshape) else value
        if owner in owners or not isinstance(self._producers.get(owner), Generic | Barrier):
            self._built.clear()  # two equal results need two copies
            value = owner = self.copy(value)
        owners.add(owner)
        return value

    def normalised(self, program: Program) -> Program:
        """Number the values in order, and leave one name for sizes that must agree."""
        renamed: dict[Value, Value] = {}
        names = {name: f"{name[0]}{number}" for number, name in enumerate(program.local_symbols)}
        local = {old: ix.variable(new) for old, new in names.items()}

        def resolve(index: Index) -> Index:
            return ix.substitute(self.resolve(index), local)

        def sizes(shape: Shape) -> Shape:
            return tuple(map(resolve, shape))

        def define(value: Value) -> Value:
            renamed[value] = Value(len(renamed), value.dtype, sizes(value.shape))
            return renamed[value]

        def rebuild(node: Node) -> Node:
            if isinstance(node, Barrier):
                node = rebuilt(node, lambda v: renamed.get(v) or define(v), inner, resolve)
                own = (each for each in ("step", "symbol") if hasattr(node, each))
                return replace(node, **{each: names[getattr(node, each)] for each in own})  # type: ignore[type-var]
            if isinstance(node, Constant | Weight):
                return replace(node, result=define(node.result))
            if isinstance(node, Reshape):
                return Reshape(renamed[node.source], define(node.result))
            op = replace(
                node,
                bounds=sizes(node.bounds),
                inputs=tuple(each._replace(value=renamed[each.value]) for each in node.inputs),
                outputs=tuple(each._replace(value=define(each.value)) for each in node.outputs),
            )
            maps = (index for each in op.inputs for index in each.map or ())
            has_symbols = self._equal_symbols or local
            if not (has_symbols or any(map(ix.calls, maps)) or op.body.uses(*READS_LOOPS)):
                return op
            ranges = op.ranges
            return op.with_indices(lambda index: simplify(resolve(index), ranges)).tidied()

        def inner(scope: Scope) -> Scope:
            parameters, nodes = (*map(define, scope.parameters),), (*map(rebuild, scope.nodes),)
            return Scope(parameters, nodes, tuple(renamed[value] for value in scope.yields))

        for condition, message in program.requirements:
            if isinstance(condition, int):
                raise InvalidProgramError(message)
        arguments = tuple(
            Argument(define(value), strides and sizes(strides))
            for value, strides in program.arguments
        )
        nodes = list(map(rebuild, program.nodes))
        results = tuple(renamed[value] for value in program.results)
        layers, lines = (
            tuple((renamed[value].id, text) for value, text in each.items() if value in renamed)
            for each in (self._layers, self._lines)
        )
        interface = replace(program.interface, layers=layers, lines=lines)
        program = replace(program, arguments=arguments, results=results, interface=interface)
        return program.with_nodes(nodes)
