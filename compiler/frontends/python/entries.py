"""Where a recording begins: at a call of a function, or at a step of a loop."""

import ast
import operator
from types import FunctionType
from typing import Any, NoReturn

import numpy as np

from fusetune.compiler.frontends.python.recorded import RecordedWorld
from fusetune.compiler.frontends.python.recording.values import Variable, current
from fusetune.compiler.frontends.python.syntax import primitives
from fusetune.compiler.frontends.python.syntax.excerpts import Excerpt, Flow
from fusetune.compiler.frontends.python.syntax.names import read_names, walk_all
from fusetune.compiler.frontends.python.syntax.source import Source, source_of
from fusetune.compiler.frontends.python.syntax.statements import Statements
from fusetune.compiler.frontends.python.syntax.world import Frame, Raised


def record_call(function: Any, world: RecordedWorld) -> NoReturn:
    """The first two variables hold the arguments and the keywords."""
    args, named = _arguments(world)
    values, counts = _in_declared_order(function, args, named), _counts(function, args, named)
    for each in values:
        _enter(world, each, values if any(each is count for count in counts) else None)
    try:
        result = world.call(function, *args, **named)
    except Raised as raised:
        result = Raised(raised.error)
    if isinstance(result, Raised):
        world.end_with((result.error,), primitives.throw)
    world.end_with(result)


def record_step(
    step: Excerpt,
    names: dict[str, Any],
    kept: frozenset[str] | None,
    is_watched: bool,
    world: RecordedWorld,
) -> NoReturn:
    """The first variable holds the dict of the loop's variables."""
    state, _ = world.variable(), world.variable()
    state.kind, node = dict, step.statements[0]
    cells = {name: world.call(operator.getitem, state, name) for name in step.cells}
    frame = Frame(step.source, names, {}, cells, node)
    world.frames.append(frame)
    evaluator = Statements(world, frame)
    evaluator.take_variables(node, step.variables, state)
    try:
        ending = (
            evaluator.attempt(lambda: evaluator.block(step.statements))
            if is_watched
            else evaluator.block(step.statements)
        )
        ending = world.cases(ending, lambda each: each)  # a native loop may have returned, or not
    except Raised as raised:
        ending = Raised(raised.error)
    if kept is not None:
        evaluator.keep_only(kept)
    evaluator.settle(step.assigned)
    changed = tuple((n, frame.variables[n]) for n in step.assigned if n in frame.variables)
    gone = tuple(name for name in step.assigned if name not in frame.variables)
    if isinstance(ending, Raised):
        world.end_with((state, changed, gone, None, ending.error), _end_step)
    returned = frame.result if ending is Flow.RETURN else None
    world.end_with((state, changed, gone, int(ending), returned), _end_step)


def _end_step(
    state: dict[str, Any], changed: Any, gone: Any, flow: int | None, value: Any
) -> tuple[int, Any]:
    state.update(changed)
    for name in gone:
        state.pop(name, None)
    if flow is None:
        raise value
    return flow, value


def _arguments(world: RecordedWorld) -> tuple[list[Any], dict[str, Any]]:
    positional, keywords = world.variable(), world.variable()
    count, names = world.decide(lambda: (len(world.real(positional)), (*world.real(keywords),)))
    world.guard("len({}) == {}", positional, count)
    world.guard("tuple({}) == {}" if names else "not {}", keywords, names)
    args = [world.read("{}[{}]", positional, number) for number in range(count)]
    return args, {name: world.read("{}[{}]", keywords, name) for name in names}


def _in_declared_order(function: Any, args: list[Any], named: dict[str, Any]) -> list[Any]:
    """So that `f(x, y=y)` and `f(y=y, x=x)` are the program of `f(x, y)`."""
    declared = getattr(getattr(function, "__code__", None), "co_varnames", ())
    order = sorted(
        named, key=lambda name: declared.index(name) if name in declared else len(declared)
    )
    return [*args, *(named[name] for name in order)]


def _counts(function: Any, args: list[Any], named: dict[str, Any]) -> list[Any]:
    """The arguments that bound a `range` which the function itself loops over."""
    source = source_of(function.__code__) if type(function) is FunctionType else None
    if not isinstance(source, Source):
        return []
    loops = (each.iter for each in walk_all(source.body) if isinstance(each, ast.For))
    calls = (
        n for n in walk_all(loops) if isinstance(n, ast.Call) and ast.unparse(n.func) == "range"
    )
    names = read_names(*(each for call in calls for each in call.args[:2]))
    given = (
        dict(zip(source.code.co_varnames[: source.code.co_argcount], args, strict=False)) | named
    )
    return [value for name, value in given.items() if name in names]


def _enter(world: RecordedWorld, value: Any, beside: list[Any] | None) -> None:
    """As `trace` takes it, so that both come to one program: an int is a constant.

    A count of steps is not, unless it is about the size of an array that it stands `beside`.
    """

    def is_a_size() -> bool:
        arrays = (each for each in map(world.real, beside or ()) if type(each) is np.ndarray)
        return any(abs(size - world.real(value)) <= 2 for each in arrays for size in each.shape)

    kind, value = world.kind(value), current(value)
    if type(value) is Variable:
        if kind is float or world.is_array(value):
            world.enter(value)
        elif kind is int and beside and not world.decide(is_a_size):
            world.as_size(value)
        elif kind is int:
            world.pin(value)
