"""A second way into the tracer, for code that NumPy's protocols do not reach.

`np.zeros(n)` takes no array, so nothing tells the tracer about it, and the plain array that it
makes cannot receive traced values. The same goes for `np.asarray`, `len`, `float` and `math.sqrt`.
So we run a copy of the function, in which these names lead to substitutes. No module is patched,
and other threads see nothing of it.
"""

import builtins
import dis
import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from fusetune.compiler.frontends.numpy.operands import array, cast
from fusetune.compiler.frontends.numpy.recording import active, is_library, refuse
from fusetune.compiler.frontends.numpy.sizes import Size
from fusetune.compiler.frontends.numpy.tables import RULES
from fusetune.compiler.frontends.numpy.tracer import (
    Kind,
    Traced,
    Tracer,
    call,
    captured,
    fresh,
    is_known,
    settled,
)
from fusetune.compiler.ir.dtypes import DType

MATH_FUNCTIONS = (
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "copysign", "cos", "cosh",
    "degrees", "exp", "exp2", "expm1", "fabs", "fmod", "log", "log10", "log1p", "log2", "pow",
    "radians", "sin", "sinh", "sqrt", "tan", "tanh",
)  # fmt: skip

# An object with any other special method would behave differently behind a substitute.
_HARMLESS_METHODS = frozenset({
    "__call__", "__delattr__", "__eq__", "__getattr__", "__getstate__", "__hash__", "__init__",
    "__init_subclass__", "__new__", "__post_init__", "__replace__", "__repr__", "__setattr__",
    "__setstate__",
})  # fmt: skip


def _convert(kind: Any, number: Any) -> Any:
    """`float(x)`, `int(x)` or `np.float32(x)`."""
    if kind is int and type(number) is Size:
        return number
    if kind in (int, float):
        return fresh(cast(array(number).reshape(()), kind).value, Kind.PYTHON)
    return settled(cast(number, kind), [number])


def _math(name: str, *numbers: Any) -> Any:
    numbers = tuple(_convert(float, each) for each in numbers)
    if name == "log" and len(numbers) == 2:
        return _math(name, numbers[0]) / _math(name, numbers[1])
    return _convert(float, getattr(np, name)(*numbers))


# Used when a call's arguments depend on those of the traced function.
_TRACED: dict[Any, Callable[..., Any]] = {
    len: lambda item: call(len, (item,)) if isinstance(item, Traced) else len(item),
    **{kind: partial(_convert, kind) for kind in (int, float, *(d.numpy.type for d in DType))},
    **{getattr(math, name): partial(_math, name) for name in MATH_FUNCTIONS},
    math.floor: lambda number: _convert(int, np.floor(number)),
    math.ceil: lambda number: _convert(int, np.ceil(number)),
}


class StandIn:
    """Passes for an object. Its calls and its attributes lead on to other substitutes."""

    def __init__(self, original: Any, substitutes: "Substitutes") -> None:
        vars(self).update(_original=original, _substitutes=substitutes)

    def __getattribute__(self, name: str) -> Any:
        if name in ("_original", "_substitutes", "__dict__"):
            return object.__getattribute__(self, name)
        if name == "dtype" and isinstance(self._original, type):
            return np.dtype(self._original)  # which is where NumPy looks, given `dtype=self`
        found = getattr(self._original, name)
        return found if name.startswith("__") else self._substitutes.of(found)

    def __setattr__(self, name: str, value: Any) -> None:
        if type(value) is StandIn:
            value = value._original
        elif type(value) is Tracer and value.known is not None:
            value = value.known
        setattr(self._original, name, value)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        original, known = self._original, is_known(*args, *kwargs.values())
        if isinstance(original, FunctionType) and _is_users(original):
            return self._substitutes.copy(original)(*args, **kwargs)
        if _is_plain_object(original):
            return self._substitutes.of(type(original).__call__)(self, *args, **kwargs)
        if original in _TRACED:
            return (original if known else _TRACED[original])(*args, **kwargs)
        if known or original in RULES:
            return call(original, args, kwargs)
        return original(*args, **kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        is_method = isinstance(self._original, FunctionType) and instance is not None
        return MethodType(self, instance) if is_method else self

    def __eq__(self, other: object) -> bool:
        return bool(self._original == (other._original if type(other) is StandIn else other))

    def __hash__(self) -> int:
        return hash(self._original)

    def __repr__(self) -> str:
        return repr(self._original)

    def __or__(self, other: Any) -> Any:
        return self._original | other

    __ror__ = __or__

    def __instancecheck__(self, item: Any) -> bool:
        return isinstance(item, self._original)

    def __subclasscheck__(self, kind: Any) -> bool:
        return issubclass(kind._original if type(kind) is StandIn else kind, self._original)


class _Globals(dict[str, Any]):
    """A module's globals and the builtins, as a copied function sees them."""

    def __init__(self, real: dict[str, Any], substitutes: "Substitutes") -> None:
        super().__init__(real)
        self._real, self._substitutes = real, substitutes

    def __getitem__(self, name: str) -> Any:
        return self._substitutes.of(
            self._real[name] if name in self._real else vars(builtins)[name]
        )


class Substitutes:
    """The substitutes of one trace."""

    def __init__(self) -> None:
        self._recording = active()
        self._globals: dict[int, _Globals] = {}
        self._copies: dict[FunctionType, FunctionType] = {}
        self._cells: list[tuple[str, CellType, Any]] = []

    def of(self, item: Any) -> Any:
        if active() is not self._recording or type(item) is StandIn or isinstance(item, Traced):
            return item
        if type(item) is np.ndarray:
            return captured(item)
        if type(item) is MethodType and _is_users(item.__func__):
            return MethodType(self.of(item.__func__), self.of(item.__self__))
        if type(item) is partial:
            keywords = {name: self.of(each) for name, each in item.keywords.items()}
            return partial(self.of(item.func), *map(self.of, item.args), **keywords)
        return StandIn(item, self) if _needs_substitute(item) else item

    def copy(self, function: FunctionType) -> FunctionType:
        """The function, with substitutes for its globals and its closure."""
        if function not in self._copies:
            self._copies[function] = function if _would_notice(function) else self._copy(function)
        return self._copies[function]

    def check_closures(self) -> None:
        for name, cell, contents in self._cells:
            if cell.cell_contents is not contents:
                refuse(f"an assignment to nonlocal {name}", "Pass it as an argument and return it")

    def _copy(self, function: FunctionType) -> FunctionType:
        real, code = function.__globals__, function.__code__
        if id(real) not in self._globals:
            self._globals[id(real)] = _Globals(real, self)
        assigned = {each.argval for each in _instructions(code) if each.opname == "STORE_DEREF"}
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        closure = tuple(
            cell if name in assigned else self._cell(name, cell) for name, cell in cells
        )
        defaults = tuple(map(self.of, function.__defaults__ or ()))
        copy = FunctionType(code, self._globals[id(real)], function.__name__, defaults, closure)
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy

    def _cell(self, name: str, cell: CellType) -> CellType:
        if cell == CellType() or (substitute := self.of(cell.cell_contents)) is cell.cell_contents:
            return cell
        self._cells.append((name, cell, cell.cell_contents))
        return CellType(substitute)


def _is_users(item: Any) -> bool:
    """Whether a function, or a module, comes from outside Python, NumPy and fusetune."""
    names = getattr(item, "__globals__", None) or getattr(item, "__dict__", {})
    is_built_in = isinstance(item, ModuleType) and not names.get("__file__")
    return not is_built_in and not is_library(
        names.get("__name__", ""), names.get("__file__") or ""
    )


def _is_plain_object(item: Any) -> bool:
    """An instance of a user's class that has only attributes and methods, such as a layer."""
    members = [pair for kind in type(item).__mro__[:-1] for pair in vars(kind).items()]
    special = {name for name, member in members if name.startswith("__") and callable(member)}
    functions = [member for _, member in members if isinstance(member, FunctionType)]
    return special <= _HARMLESS_METHODS and any(map(_is_users, functions))


def _needs_substitute(item: Any) -> bool:
    if isinstance(item, ModuleType):
        return item in (np, np.linalg, math) or _is_users(item)
    if isinstance(item, type | type(len)) and item in _TRACED:
        return True
    if isinstance(item, type | np.ufunc):
        return False
    if callable(item) and getattr(item, "__module__", None) in ("numpy", "numpy.linalg"):
        return True
    return _is_users(item) if isinstance(item, FunctionType) else _is_plain_object(item)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _would_notice(function: FunctionType) -> bool:
    """Whether it assigns globals, or asks `is` of something other than a literal such as None."""
    return any(
        each.opname in ("STORE_GLOBAL", "DELETE_GLOBAL")
        or (each.opname == "IS_OP" and before.opname != "LOAD_CONST")
        for before, each in pairwise(_instructions(function.__code__))
    )
