"""The handlers by function, and the functions that only compute."""

import builtins
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fusetune.compiler.frontends.python.recording.arrays import ArrayRecorder
from fusetune.compiler.frontends.python.recording.looking import SCALAR_TYPES, SHORT, is_immutable
from fusetune.compiler.frontends.python.recording.values import (
    PASS,
    Container,
    is_constant,
    items_in,
    parts_of,
)
from fusetune.compiler.frontends.python.syntax import primitives

Handler = TypeVar("Handler", bound=Callable[..., Any])
Context: TypeAlias = ArrayRecorder

HANDLERS: dict[Any, Callable[..., Any]] = {}
PURE = frozenset({
    abs, ascii, bool, chr, complex, divmod, float, format, frozenset, int, issubclass, max, min,
    ord, pow, range, repr, round, set, sorted, str, sum, operator.index, primitives.join_text,
    np.broadcast_shapes, np.can_cast, np.dtype, np.finfo, np.iinfo, np.isdtype, np.issubdtype,
    np.promote_types, normalize_axis_index, normalize_axis_tuple, *SCALAR_TYPES,
    *filter(callable, (getattr(math, name) for name in dir(math) if name[0] != "_")),
    *(n for n in vars(builtins).values() if isinstance(n, type) and issubclass(n, BaseException)),
})  # fmt: skip


def handles(*functions: Any) -> Callable[[Handler], Handler]:
    def enter(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return enter


def compute(
    world: Context,
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] = {},
    template: str = "",
) -> Any:
    """A function that only computes: now if its arguments are known, else in each call."""
    given = [world.inert(each) for each in (*args, *kwargs.values())]
    if "key" in kwargs or any(each is PASS for each in given):
        return PASS
    args, kwargs = given[: len(args)], dict(zip(kwargs, given[len(args) :], strict=True))
    if all(is_constant(tuple(x.contents) if isinstance(x, Container) else x) for x in given):
        plain = [items_in(each) for each in given]
        try:
            with np.errstate(all="raise"):
                result = function(
                    *plain[: len(args)], **dict(zip(kwargs, plain[len(args) :], strict=True))
                )
        except Exception:
            return PASS
        if type(result) is list and len(result) <= SHORT and _is_lasting(tuple(result)):
            return Container(result)
        if _is_lasting(result):
            return result
    if template:
        return world.step(template, *args)
    return world.step(world.call_text(function, args, kwargs).replace("{", "{{").replace("}", "}}"))


def _is_lasting(value: Any) -> bool:
    """Whether one object can serve every call."""
    if (parts := parts_of(value)) is not None:
        return len(parts) <= SHORT and all(map(_is_lasting, parts))
    return is_immutable(type(value)) or isinstance(value, type)
