"""What has to go with a jitted function that is pickled by value."""

from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType
from typing import Any

from fusetune.autotune.tracing import undecorated
from fusetune.compiler.frontends.python.syntax.definitions import Definition
from fusetune.compiler.frontends.python.syntax.names import read_names
from fusetune.compiler.frontends.python.syntax.source import Source, source_of


def definitions_behind(function: Any) -> list[Definition]:
    """Its own, and those of the helpers from its module that it names."""
    found: dict[FunctionType, Definition] = {}
    waiting = [function]
    while waiting:
        each = undecorated(waiting.pop())
        if type(each) is FunctionType and each not in found:
            is_near = each.__globals__ is getattr(function, "__globals__", None)
            if is_near and isinstance(source := source_of(each.__code__), Source):
                found[each] = source.written
                waiting += _named_by(each, source)
    return list(found.values())


def renamed(function: Any, name: str) -> FunctionType:
    parts = function.__globals__, function.__name__, function.__defaults__, function.__closure__
    twin = FunctionType(function.__code__, *parts)
    twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, name
    return twin


def _named_by(function: FunctionType, source: Source) -> Iterator[Any]:
    yield from map(function.__globals__.get, read_names(source.node))
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is empty
            yield cell.cell_contents
