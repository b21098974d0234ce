"""Runs a function on tracers, and gathers what it did into a Program."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusetune.compiler.frontends.numpy.memory import Storage, dtype_of, element_strides
from fusetune.compiler.frontends.numpy.operands import array, check_class
from fusetune.compiler.frontends.numpy.recording import EscapeError, active, builder, record, refuse
from fusetune.compiler.frontends.numpy.stand_ins import StandIns
from fusetune.compiler.frontends.numpy.tracer import Kind, Traced, Tracer
from fusetune.compiler.frontends.specs import ArraySpec, Dynamic, example_shapes
from fusetune.compiler.ir import trees
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.structured import Interface, Program, Shape, row_major
from fusetune.compiler.ir.trees import Branch, Static, Tree


def trace(function: Callable[..., Any], *example_args: Any) -> Program:
    """The program that `function` runs for arguments like these. An ArraySpec may stand for one."""
    try:
        return _trace(function, example_args, with_stand_ins=False)
    except EscapeError:
        pass  # outside this block, a second failure is not chained to the first
    return _trace(function, example_args, with_stand_ins=True)


def inlined(function: Callable[..., Any]) -> Callable[..., Any] | None:
    """What to call in place of a compiled `function` while another is traced. Otherwise None."""
    recording = active()
    return recording.adapt(function) if recording else None


def _trace(function: Callable[..., Any], example_args: Any, with_stand_ins: bool) -> Program:
    with record() as recording:
        stand_ins = StandIns()
        if with_stand_ins:
            recording.adapt = stand_ins.of
        examples, parameters = trees.flatten(example_args, _is_example)
        specs = [each for each in examples if isinstance(each, ArraySpec)]
        shapes = iter(example_shapes(specs)[0])
        tracers = [
            _from_spec(each, next(shapes)) if isinstance(each, ArraySpec) else _from_example(each)
            for each in examples
        ]
        before = [each.value for each in tracers]
        arguments = map(recording.adapt, trees.unflatten(parameters, tracers))
        returned = recording.adapt(function)(*arguments)
        stand_ins.check_closures()
        results, returns = trees.flatten(returned, _is_result)
        _check_statics(returns)
        updated = [n for n, each in enumerate(tracers) if each.value != before[n]]
        values = [array(each).value for each in [*results, *(tracers[n] for n in updated)]]
        name = getattr(function, "__name__", type(function).__name__)
        interface = Interface(name, _argument_names(function, parameters), parameters, returns)
        return builder().finish(values, interface, updated)


def _is_example(item: Any) -> bool:
    return isinstance(item, ArraySpec) or trees.is_leaf(item)


def _is_result(item: Any) -> bool:
    return isinstance(item, Traced) or trees.is_leaf(item)


def _from_spec(spec: ArraySpec, typical: Sequence[int]) -> Tracer:
    sizes = zip(spec.shape, typical, strict=True)
    shape = tuple(builder().symbol(n) if isinstance(size, Dynamic) else n for size, n in sizes)
    return Tracer(Storage(builder().argument(spec.dtype, shape), row_major(shape)))


def _from_example(example: Any) -> Tracer:
    check_class(example)
    plain = np.asarray(example)
    value = builder().argument(dtype_of(plain.dtype), plain.shape, _strides(plain))
    if not isinstance(example, np.ndarray):
        kind = Kind.SCALAR if isinstance(example, np.generic) else Kind.PYTHON
        return Tracer(Storage(value, ()), kind=kind)
    return Tracer(Storage(value, element_strides(plain)), is_writeable=plain.flags.writeable)


def _strides(example: Array) -> Shape | None:
    """None if the array is row-major, or if each call has to copy it."""
    is_readable = example.flags.aligned and example.dtype.isnative
    return element_strides(example) if is_readable and not example.flags.c_contiguous else None


def _check_statics(tree: Tree) -> None:
    if isinstance(tree, Branch):
        for child in tree.children:
            _check_statics(child)
    elif isinstance(tree, Static) and not isinstance(tree.value, int | str | None):
        refuse(f"a result of type {tree.kind}", "Return arrays, or tuples, lists or dicts of them")


def _argument_names(function: Callable[..., Any], parameters: Tree) -> tuple[str, ...]:
    """A name for each array, such as `x`, `layers[3]` or `weights['bias']`."""
    assert isinstance(parameters, Branch)
    try:
        named = inspect.signature(function).bind(*parameters.children).arguments
    except (TypeError, ValueError):  # such as a ufunc, which has no signature
        named = {f"arg{number}": child for number, child in enumerate(parameters.children)}

    def names(path: str, tree: Any) -> list[str]:
        if type(tree) is tuple:
            tree = Branch("tuple", tree)
        if not isinstance(tree, Branch):
            return [path] * isinstance(tree, int)
        children = zip(tree.keys or range(len(tree.children)), tree.children, strict=True)
        return [name for key, child in children for name in names(f"{path}[{key!r}]", child)]

    return tuple(name for path, tree in named.items() for name in names(path, tree))
