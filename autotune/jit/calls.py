"""One call of a jitted function, and the programs that can be traced from it."""

import inspect
import itertools
import math
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fusetune.compiler.errors import ArgumentError, TraceError
from fusetune.compiler.frontends.numpy.tracing import (
    Varying,
    named_nodes,
    strides_of,
    trace_call,
)
from fusetune.compiler.fusion.fma import allow_fma
from fusetune.compiler.ir import trees
from fusetune.compiler.ir.dtypes import Array, DType
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.sizes import bind_sizes
from fusetune.compiler.ir.structured import Value
from fusetune.compiler.ir.trees import Branch, Static, Tree
from fusetune.compiler.runtime.dispatch import LARGEST_INT, is_variable

# Something that a program may fix or leave open: a leaf's position, with an axis or one of these.
Slot: TypeAlias = tuple[int, int | str]
INT, FLOAT, STRIDES = "int", "float", "strides"


class Specialisation(NamedTuple):
    program: Program
    passed: tuple[int, ...]  # the leaves that are its arguments
    fixed: dict[Slot, Hashable]


class Invocation:
    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        leaves: Sequence[Any],
        contract: bool,
    ) -> None:
        self.function, self.contract = function, contract
        _, tree = trees.flatten((*args, *kwargs.values()), is_variable)
        assert isinstance(tree, Branch)
        positional = tree.children[: len(args)]
        named = dict(zip(kwargs, tree.children[len(args) :], strict=True))
        if named:
            positional, named = _in_declared_order(function, positional, named)
        declared, self.keywords = Branch("tuple", (*positional, *named.values())), (*named,)
        # Where each of our leaves is among those of the call as it was written.
        self.places = [node for _, node in trees.walk("", declared) if isinstance(node, int)]
        self.leaves = [leaves[place] for place in self.places]
        numbers = itertools.count()
        self.parameters = trees.with_leaves(declared, lambda _: next(numbers))
        self.as_written = declared
        self.slots: dict[Slot, Hashable] = {}
        looks = tuple(self._look(number, leaf) for number, leaf in enumerate(self.leaves))
        # Calls of one family differ only in the values of their slots.
        self.family: Hashable = self.parameters, self.keywords, looks

    def arrays(self, passed: Sequence[int]) -> list[Array]:
        return [np.asarray(self.leaves[number]) for number in passed]

    def fits(self, traced: Specialisation) -> bool:
        if not traced.fixed.items() <= self.slots.items():
            return False
        try:
            bind_sizes(traced.program, self.arrays(traced.passed))
        except ArgumentError:
            return False
        return True

    def trace(self, loose: Collection[Slot]) -> Specialisation:
        """A program for this call that leaves the `loose` slots open, or an error."""
        passed: list[int] = []
        examples: list[Any] = []

        def place(number: int) -> Tree:
            leaf = self.leaves[number]
            if type(leaf) in (int, float) and (number, type(leaf).__name__) not in loose:
                return Static(leaf, type(leaf).__name__)
            axes = [axis for axis in range(np.ndim(leaf)) if (number, axis) in loose]
            has_strides = (number, STRIDES) in loose
            passed.append(number)
            examples.append(Varying(leaf, axes, has_strides) if axes or has_strides else leaf)
            return len(passed) - 1

        parameters = trees.with_leaves(self.parameters, place)
        program = trace_call(self.function, parameters, examples, self.keywords)
        program = allow_fma(program) if self.contract else program
        bind_sizes(program, self.arrays(passed))
        ints = (a.value for a, e in zip(program.arguments, examples, strict=True) if type(e) is int)
        _check_magnitudes(program, dict.fromkeys(ints, LARGEST_INT))
        fixed = {slot: value for slot, value in self.slots.items() if slot not in loose}
        return Specialisation(program, tuple(passed), fixed)

    def described(self, fixed: Collection[Slot]) -> dict[str, object]:
        """What a program that fixes these slots takes each argument to be."""

        def describe(node: Tree) -> object:
            if isinstance(node, Branch):
                return node.kind, node.keys, node.cls, len(node.children)
            if isinstance(node, Static):
                return node
            leaf = self.leaves[node]
            values = [self.slots[slot] for slot in fixed if slot[0] == node]
            return type(leaf), str(getattr(leaf, "dtype", "")), np.ndim(leaf), values

        nodes = named_nodes(self.function, self.parameters, self.keywords)
        return {path: describe(node) for path, node in nodes}

    def _look(self, number: int, leaf: Any) -> object:
        """Enters a leaf's slots, and gives the rest of what matters about it."""
        if type(leaf) in (int, float):
            self.slots[number, type(leaf).__name__] = repr(leaf)
            return type(leaf), type(leaf) is int and abs(leaf) > LARGEST_INT
        if type(leaf) is not np.ndarray:
            return type(leaf)
        # Sizes of 0 and 1 decide broadcasting, and strides of 0 and 1 decide how to load.
        self.slots |= {(number, axis): n for axis, n in enumerate(leaf.shape) if n > 1}
        strides: Any = strides_of(leaf)
        if strides:
            strides = [s if n > 1 else 0 for s, n in zip(strides, leaf.shape, strict=True)]
            self.slots[number, STRIDES] = tuple(strides)
        layout = strides and tuple(s if abs(s) < 2 else None for s in strides)
        return leaf.dtype.str, tuple(min(n, 2) for n in leaf.shape), layout, leaf.flags.c_contiguous


def _in_declared_order(
    function: Callable[..., Any], positional: tuple[Tree, ...], named: dict[str, Tree]
) -> tuple[tuple[Tree, ...], dict[str, Tree]]:
    """So that `f(x, y=y)` and `f(y=y, x=x)` are the program of `f(x, y)`."""
    try:
        bound = inspect.signature(function, follow_wrapped=False).bind(*positional, **named)
    except (TypeError, ValueError):  # the function itself will say what is wrong
        return positional, named
    return bound.args, bound.kwargs


def _check_magnitudes(program: Program, largest: dict[Value, float]) -> None:
    """Python's ints never wrap around, so no scalar that is computed from these may."""
    for op in program.ops:
        if op.bounds or largest.keys().isdisjoint(op.reads):
            continue
        sizes: list[float] = []
        for name, dtype, args, attribute in op.body.instructions:
            given = [sizes[each] for each in args]
            if dtype is not DType.I64:
                sizes.append(1 if dtype is DType.BOOL else 2**62)
            elif name == "constant":
                sizes.append(abs(int(dtype.from_bits(attribute))))
            elif name == "input":
                sizes.append(largest.get(op.inputs[attribute].value, LARGEST_INT))
            elif name in ("multiply", "square"):
                sizes.append(given[0] * given[-1])
            elif name in ("power", "left_shift") or not given:
                sizes.append(math.inf if given else LARGEST_INT)
            else:
                sizes.append(sum(given))
            if sizes[-1] >= 2**63:
                raise TraceError("arithmetic on a Python int could exceed 64 bits")
        largest |= {value: sizes[n] for value, n in zip(op.results, op.body.yields, strict=True)}
