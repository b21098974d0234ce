"""Runs a function on tracers, and gathers what it did into a Program."""

from __future__ import annotations

import inspect
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusetune.compiler.frontends.numpy.borders import forms_of, tracer_for
from fusetune.compiler.frontends.numpy.complex.values import is_complex
from fusetune.compiler.frontends.numpy.memory import dtype_of, element_strides
from fusetune.compiler.frontends.numpy.operands import array, check_class, weak_type
from fusetune.compiler.frontends.numpy.recording import builder, current, record, refuse
from fusetune.compiler.frontends.numpy.separation import separate_results
from fusetune.compiler.frontends.numpy.tracer import Kind, Traced, TracedArray, captured
from fusetune.compiler.frontends.specs import ArraySpec, Dynamic, example_shapes
from fusetune.compiler.ir import trees
from fusetune.compiler.ir.borders import Interface, Shape, Value, row_major
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.forms import COMPLEX, as_pairs, form_of
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.trees import Branch, Static, Tree


def trace_call(
    function: Callable[..., Any],
    parameters: Tree,
    examples: Sequence[Any],
    caller: Callable[..., Any] = operator.call,
) -> Program:
    """The program that `function` runs, when `caller` calls it on tracers."""
    nodes = named_nodes(function, parameters)
    with record(is_blind=caller is operator.call):
        specs = [each for each in examples if isinstance(each, ArraySpec)]
        shapes = iter(example_shapes(specs)[0])
        tracers = [
            _from_spec(each, next(shapes)) if isinstance(each, ArraySpec) else _from_example(each)
            for each in examples
        ]
        before = [[part.value for part in each.parts] for each in tracers]
        arguments = trees.unflatten(parameters, tracers)
        draws = _random_states(nodes)
        returned = caller(function, *arguments)
        _check_containers(nodes, named_nodes(function, _tree_of(arguments, tracers)))
        for path, state in _random_states(nodes).items():
            if state != draws[path]:
                refuse(f"a draw from {path}", "Draw outside the function, and pass the numbers in")
        builder().line = str  # what follows stands on no line of the function
        # A write counts even if it is undone, since another argument may share the memory.
        updated = [n for n, t in enumerate(tracers) if _has_changed(t, before[n])]
        results, returns = _results(returned, [tracers[n] for n in updated])
        results = list(map(_as_traced, results))
        values = [each.held for each in results]
        _check_shapes(function, values)
        name = getattr(function, "__name__", type(function).__name__)
        names = tuple(path for path, node in nodes if isinstance(node, int))
        interface = Interface(
            name, names, parameters, returns, (), forms_of(tracers), forms_of(results)
        )
        return separate_results(builder().finish(values, interface, updated))


def strides_of(example: Array) -> Shape | None:
    """None if the array is row-major, or if each call has to copy it."""
    is_readable = example.flags.aligned and example.dtype.isnative
    return element_strides(example) if is_readable and not example.flags.c_contiguous else None


def named_nodes(function: Callable[..., Any], parameters: Tree) -> list[tuple[str, Tree]]:
    """Every part of the arguments, under a name such as `x`, `layers[3]` or `self.bias`."""
    assert isinstance(parameters, Branch)
    try:
        named = inspect.signature(function).bind_partial(*parameters.children).arguments
    except (TypeError, ValueError):  # such as a ufunc, which has no signature
        named = {f"arg{number}": child for number, child in enumerate(parameters.children)}
    return [
        node
        for path, tree in named.items()
        for node in trees.walk(path, Branch("tuple", tree) if type(tree) is tuple else tree)
    ]


def _is_result(item: Any) -> bool:
    return isinstance(item, Traced) or trees.is_leaf(item)


def _has_changed(argument: TracedArray, before: Sequence[Value]) -> bool:
    parts = zip(argument.parts, before, strict=True)
    return any(part.value != old or part.storage.is_written for part, old in parts)


def _as_traced(result: Any) -> TracedArray:
    if isinstance(result, TracedArray):
        return result
    return captured(np.asarray(result)) if is_complex(result) else array(result)


def _from_spec(spec: ArraySpec, typical: Sequence[int]) -> TracedArray:
    sizes = zip(spec.shape, typical, strict=True)
    shape = tuple(builder().symbol(n) if isinstance(size, Dynamic) else n for size, n in sizes)
    value = builder().argument(spec.dtype, shape + (2,) * spec.is_complex)
    return tracer_for(value, COMPLEX * spec.is_complex, row_major(shape))


def _from_example(example: Any) -> TracedArray:
    check_class(example)
    plain = np.asarray(example)
    form = form_of(plain.dtype)
    held = as_pairs(plain) if form else plain
    value = builder().argument(dtype_of(held.dtype), held.shape, strides_of(held))
    if not isinstance(example, np.ndarray):
        return tracer_for(
            value, form, (), Kind.SCALAR if isinstance(example, np.generic) else Kind.PYTHON
        )
    return tracer_for(value, form, element_strides(plain), is_writeable=plain.flags.writeable)


def _tree_of(arguments: Any, tracers: Sequence[TracedArray]) -> Tree:
    """The arguments' tree as it is now. A leaf that is not one of `tracers` has the position -1."""
    positions = {id(each): number for number, each in enumerate(tracers)}
    leaves, tree = trees.flatten(arguments, lambda item: isinstance(item, Traced))
    return trees.with_leaves(tree, lambda number: positions.get(id(leaves[number]), -1))


def _check_shapes(function: Callable[..., Any], results: Sequence[Value]) -> None:
    if any(builder().is_local(size) for each in results for size in each.shape):
        if code := getattr(function, "__code__", None):
            current().place = f"{code.co_filename}:{code.co_firstlineno}: "
        refuse(
            "a result that a mask selects, since its shape depends on values",
            "Reduce it, or keep the shape with np.where(mask, x, 0), or use jit",
        )


def _check_containers(before: list[tuple[str, Tree]], after: list[tuple[str, Tree]]) -> None:
    """The function has worked on copies of them, so its caller would never see a change."""
    if before != after:
        old = dict(before)
        refuse(
            f"a change to {next(path for path, node in after if old.get(path) != node)}",
            "Update an array in place, as in w[...] = new, or return the new value",
        )


def _random_states(nodes: list[tuple[str, Tree]]) -> dict[str, str]:
    """Of the random generators among the arguments."""
    states = {}
    for path, node in nodes:
        if isinstance(node, Static) and type(node.value).__module__.startswith("numpy.random"):
            source = getattr(node.value, "bit_generator", node.value)
            states[path] = repr(source.__getstate__())
    return states


def _results(returned: Any, updated: Sequence[TracedArray]) -> tuple[list[Any], Tree]:
    """The program's results, and where they go. An updated argument is returned as itself."""
    leaves, tree = trees.flatten(returned, _is_result)
    for _, node in trees.walk("", tree):
        if isinstance(node, Static) and not isinstance(node.value, int | str | None):
            refuse(f"a result of type {node.kind}", "Return arrays, or containers of them")
    same = {id(each): number for number, each in enumerate(updated)}
    fresh = [each for each in leaves if id(each) not in same]
    positions = itertools.count()

    def place(number: int) -> Tree:
        if id(leaves[number]) in same:
            return len(fresh) + same[id(leaves[number])]
        position = next(positions)
        return Branch("number", (position,)) if weak_type(leaves[number]) else position

    return [*fresh, *updated], trees.with_leaves(tree, place)
