"""Gives a call's arguments to a function's parameters."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fusetune.compiler.frontends.python.syntax.primitives import END
from fusetune.compiler.frontends.python.syntax.source import Source
from fusetune.compiler.frontends.python.syntax.world import World


def bind(
    world: World,
    source: Source,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    default: Callable[[int | str], Any],
) -> dict[str, Any] | None:
    """None if they do not fit. `default` takes a position from the end or a name, or gives END."""
    code = source.code
    count, names = code.co_argcount, code.co_varnames
    named = names[: count + code.co_kwonlyargcount]
    collectors = iter(names[len(named) :])
    bound, others = dict(zip(names[:count], args, strict=False)), {}
    for name, value in kwargs.items():
        if name not in named[code.co_posonlyargcount :]:
            others[name] = value
        elif name in bound:
            return None
        else:
            bound[name] = value
    for position, name in enumerate(named):
        if name not in bound:
            bound[name] = default(position - count if position < count else name)
            if bound[name] is END:
                return None
    bound = {name: bound[name] for name in named}
    if code.co_flags & inspect.CO_VARARGS:
        bound[next(collectors)] = tuple(args[count:])
    elif len(args) > count:
        return None
    if code.co_flags & inspect.CO_VARKEYWORDS:
        bound[next(collectors)] = world.call(dict, tuple(others.items()))
    elif others:
        return None
    return bound
