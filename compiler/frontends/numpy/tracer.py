"""The objects that stand for arrays while a function is traced, and the way from them to a rule."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Any, ClassVar, NoReturn, TypeVar

import numpy as np

from fusetune.compiler.frontends.numpy.memory import (
    Step,
    Storage,
    constant,
    is_row_ordered,
    strides_through,
)
from fusetune.compiler.frontends.numpy.recording import (
    EscapeError,
    active,
    builder,
    current,
    refuse,
)
from fusetune.compiler.frontends.numpy.slice_writes import own_copy
from fusetune.compiler.frontends.numpy.tables import INTERCEPTORS, RULES, TracingRule
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value, row_major
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.index import Expr
from fusetune.compiler.ir.structured import loop_name

ARITHMETIC = (
    "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul",
    "and", "or", "xor", "lshift", "rshift",
)  # fmt: skip
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "f": float, "c": complex}

Result = TypeVar("Result", bound="TracedArray")


class Kind(Enum):
    ARRAY = auto()
    SCALAR = auto()  # a NumPy scalar, which cannot be changed
    PYTHON = auto()  # a Python number, which is also weak in promotion


class Traced:
    """Hands every operator and NumPy call to `call`."""

    @property
    def known(self) -> Array | None:
        """The real array, if it does not depend on the arguments."""
        return None

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return call(getattr(np.ufunc, method), (ufunc, *args), kwargs)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        return call(function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if (known := self.known) is None:
            refuse(
                "the conversion of a traced value to a plain array",
                "Leave out np.asarray and np.array, convert with .astype, make arrays that you "
                "fill with np.zeros_like(x, shape=...), and pass tables in as arguments",
                EscapeError,
            )
        return np.array(known, dtype, copy=copy)


class TracedArray(Traced):
    """An array or a scalar. What only moves or keeps it can do so part by part."""

    form = ""  # in which a program takes or gives it: see `ir/forms.py`

    @property
    def parts(self) -> tuple[Tracer, ...]:
        """The plain tracers that it is made of."""
        raise NotImplementedError

    def rebuilt(self, parts: Iterable[Tracer]) -> TracedArray:
        """One like it, of other parts."""
        raise NotImplementedError

    @property
    def held(self) -> Value:
        """All of it in one tensor, as a program's result."""
        raise NotImplementedError

    def compacted(self) -> TracedArray:
        """The same, with `dims` that a program knows. Only a selection by a mask lacks those."""
        return self

    @property
    def dtype(self) -> np.dtype[Any]:
        raise NotImplementedError

    @property
    def dims(self) -> Shape:
        return self.parts[0].dims

    @property
    def layout(self) -> Shape | None:
        return self.parts[0].layout

    kind: Kind
    is_writeable: bool

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` takes the branch that it takes without tracing."""
        if self.kind is Kind.ARRAY:
            return np.ndarray
        return PYTHON_TYPES[self.dtype.kind] if self.kind is Kind.PYTHON else self.dtype.type

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def storages(self) -> set[Storage]:
        return {part.storage for part in self.parts}

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        member = getattr(np.ndarray, name, None)
        if member is None or name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"'{self.__class__.__name__}' object has no attribute '{name}'")
        if callable(member):
            return lambda *args, **kwargs: call(member, (self, *args), kwargs)
        return call(member, (self,))

    def __setattr__(self, name: str, _: Any) -> NoReturn:
        refuse(f"an assignment to .{name}", "Make a new array instead, as x = x.reshape(...) does")

    def __getitem__(self, key: Any) -> Any:
        return call(operator.getitem, (self, key))

    def __iter__(self) -> Iterator[Any]:
        return (self[number] for number in range(len(self)))

    def __len__(self) -> int:
        return operator.index(call(len, (self,)))

    def __copy__(self) -> Any:
        return self.copy("K") if self.kind is Kind.ARRAY else self

    def __deepcopy__(self, _: Any) -> Any:
        return self.__copy__()

    def __format__(self, _: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        first = self.parts[0]
        shape = (first.steps[-1] if first.steps else first.storage).shape
        return f"<traced {self.dtype}[{','.join(map(str, shape))}]>"

    def __bool__(self) -> bool:
        if (known := self.known) is None:
            refuse(
                "a branch on a value that is known only at run time",
                "Use np.where for if, np.maximum for max, and & | ~ for and, or, not",
                EscapeError,
            )
        return bool(known)

    def __float__(self) -> float:
        return float(self._number())

    def __complex__(self) -> complex:
        return complex(self._number())

    def __int__(self) -> int:
        return int(self._number())

    def __index__(self) -> int:
        return operator.index(self._number())

    def __hash__(self) -> int:
        return hash(self._number())

    def _number(self) -> Array:
        if (known := self.known) is None:
            refuse(
                "a use of a traced value as a plain number",
                "Keep it an array: use NumPy's functions for those of math, and .astype for casts",
                EscapeError,
            )
        return known


class Tracer(TracedArray):
    """Some view of one Storage."""

    def __init__(
        self,
        storage: Storage,
        steps: tuple[Step, ...] = (),
        kind: Kind = Kind.ARRAY,
        is_writeable: bool = True,
    ) -> None:
        vars(self).update(storage=storage, steps=steps, kind=kind, is_writeable=is_writeable)

    storage: Storage
    steps: tuple[Step, ...]

    @property
    def parts(self) -> tuple[Tracer, ...]:
        return (self,)

    def rebuilt(self, parts: Iterable[Tracer]) -> Tracer:
        (only,) = parts
        return only

    @property
    def held(self) -> Value:
        return self.value

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.storage.dtype

    @property
    def dims(self) -> Shape:
        shape = (self.steps[-1] if self.steps else self.storage).shape
        return tuple(n if isinstance(n, int) else builder().resolve(n) for n in shape)

    @property
    def layout(self) -> Shape | None:
        return (self.steps[-1] if self.steps else self.storage).strides

    @property
    def value(self) -> Value:
        known = self.known
        return self.storage.read(self.steps) if known is None else constant(known)

    @property
    def known(self) -> Array | None:
        contents = self.storage.contents
        if not isinstance(contents, np.ndarray) or not all(step.is_static for step in self.steps):
            return None
        for step in self.steps:
            contents = step.read_known(contents)
        return contents if self.is_writeable else np.broadcast_to(contents, contents.shape)

    def window(self, shape: Shape, indices: Shape, is_writeable: bool = True) -> Tracer:
        """The view whose element at (d0, d1, …) is `self[indices]`."""
        if self.kind is not Kind.ARRAY:
            return fresh(self.value).window(shape, indices, is_writeable)
        steps, layout = self.steps, self.layout
        strides = None if layout is None else strides_through(indices, layout, len(shape))
        if steps and (earlier := steps[-1].indices) is not None:
            point = {loop_name(axis): index for axis, index in enumerate(indices)}
            steps, indices = steps[:-1], tuple(ix.substitute(index, point) for index in earlier)
        steps = (*steps, Step(shape, indices, strides))
        return Tracer(self.storage, steps, is_writeable=self.is_writeable and is_writeable)

    def assign(self, value: Value) -> None:
        """Overwrite every element, with a value of this dtype and shape."""
        if self.kind is not Kind.ARRAY:
            raise TypeError(f"'{self.__class__.__name__}' object does not support item assignment")
        if not self.is_writeable:
            raise ValueError("assignment destination is read-only")
        current().before_write(self)
        self.storage.write(self.steps, value)


class Composite(TracedArray):
    """Made of several Tracers. A call that a subclass claims goes by its `rules` or is refused."""

    noun: ClassVar[str]  # for messages
    rules: ClassVar[dict[Any, TracingRule]]

    def __init_subclass__(cls) -> None:
        cls.rules = {}
        _COMPOSITES.append(cls)

    def __init__(self, parts: Iterable[Tracer]) -> None:
        first, *_ = parts = tuple(parts)
        vars(self).update(_parts=parts, kind=first.kind, is_writeable=first.is_writeable)

    _parts: tuple[Tracer, ...]

    @property
    def parts(self) -> tuple[Tracer, ...]:
        return self._parts

    def rebuilt(self, parts: Iterable[Tracer]) -> TracedArray:
        return type(self)(parts)

    @classmethod
    def claims(cls, argument: Any) -> bool:
        return type(argument) is cls

    @classmethod
    def of_array(cls, array: Array, is_captured: bool) -> TracedArray:
        """What stands for a real array that it claims."""
        raise NotImplementedError


_COMPOSITES: list[type[Composite]] = []


def _forward(function: Any, reflected: bool = False) -> Callable[..., Any]:
    return lambda *args: call(function, args[::-1] if reflected else args)


for _name in (*ARITHMETIC, *COMPARISONS, "neg", "pos", "abs", "invert"):
    setattr(Traced, f"__{_name}__", _forward(getattr(operator, f"__{_name}__")))
for _name in ARITHMETIC:
    setattr(Traced, f"__r{_name}__", _forward(getattr(operator, f"__{_name}__"), reflected=True))
    setattr(TracedArray, f"__i{_name}__", _forward(getattr(operator, f"__i{_name}__")))
for _name, _function in [
    ("divmod", divmod),
    ("round", round),
    ("setitem", operator.setitem),
    ("contains", operator.contains),
]:
    setattr(TracedArray, f"__{_name}__", _forward(_function))
TracedArray.__rdivmod__ = _forward(divmod, reflected=True)  # type: ignore[attr-defined]


def fresh(value: Value, kind: Kind = Kind.ARRAY, is_row_major: bool = False) -> Tracer:
    """An array that shares memory with no other."""
    strides = row_major(value.shape) if is_row_major or len(value.shape) < 2 else None
    return Tracer(Storage(own_copy(value), strides), kind=kind)


def settled(result: Result, operands: Iterable[Any]) -> Result:
    """`result` as NumPy gives what it computes from `operands`."""
    kind = Kind.ARRAY if result.ndim else Kind.SCALAR
    is_row_major = result.ndim < 2 or are_row_ordered(operands)
    parts = (fresh(part.value, kind, is_row_major) for part in result.parts)
    return result.rebuilt(parts)  # type: ignore[return-value]


def are_row_ordered(operands: Iterable[Any]) -> bool:
    return all(
        is_row_ordered(each.dims, each.layout)
        if isinstance(each, TracedArray)
        else is_row_ordered(each.shape, each.strides)
        for each in leaves(operands)
        if isinstance(each, TracedArray | np.ndarray)
    )


def leaves(nest: Iterable[Any]) -> Iterator[Any]:
    for item in nest:
        if type(item) in (tuple, list):
            yield from leaves(item)
        elif type(item) is slice:
            yield from (item.start, item.stop, item.step)
        else:
            yield item


def is_known(*nest: Any) -> bool:
    return not any(
        isinstance(each, Expr) or (isinstance(each, Traced) and each.known is None)
        for each in leaves(nest)
    )


def rule_for(function: Any) -> TracingRule | None:
    """Its plain rule, or else a composite's, as for a function that makes one."""
    tables = RULES, *(each.rules for each in _COMPOSITES)
    return next((table[function] for table in tables if function in table), None)


def _claimant(*nest: Any) -> type[Composite] | None:
    return next((each for each in _COMPOSITES if any(map(each.claims, leaves(nest)))), None)


def call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] = {}) -> Any:
    """Do what `function` does: by its rule, or for real if nothing depends on the arguments."""
    for intercept in INTERCEPTORS:
        if (found := intercept(function, args, kwargs)) is not NotImplemented:
            return found
    claimant = _claimant(*args, *kwargs.values())
    rule = claimant.rules.get(function) if claimant else rule_for(function)
    # It writes even to a read-only array, so `_plain` cannot keep a step from doing that for real.
    is_unstoppable = function is np.ufunc.at and active() and current().journals
    if is_known(*args, *kwargs.values()) and not is_unstoppable:
        try:
            result = _evaluate(function, args, kwargs, leave_views=rule is not None)
        except ValueError:
            if not (rule and active() and current().journals):
                raise
            result = _A_VIEW  # it may have been a write, which `_plain` forbids
        if result is not _A_VIEW:
            return result
    if rule is None:
        refuse(
            f"{name_of(function)} on {claimant.noun if claimant else 'traced values'}",
            "Write it with the functions that docs/numpy.md lists",
        )
    current().count_call()
    if not rule.computes:
        return _apply(function, rule, args, kwargs)
    options = dict(kwargs)
    out = options.pop("out", None)
    result = settled(_apply(function, rule, args, options), [*args, *options.values()])
    if out is None:
        return result
    out = out[0] if type(out) is tuple else out
    if out.dtype != result.dtype or out.ndim != result.ndim:
        refuse(
            f"{name_of(function)} with an out= of another dtype or rank than its result",
            "Assign the result: out[...] = result",
        )
    call(operator.setitem, (out, ..., result))
    return out


def name_of(function: Any) -> str:
    if owner := getattr(function, "__objclass__", None):
        return f"{owner.__name__}.{function.__name__}"
    module = getattr(function, "__module__", None) or ""
    return f"{module.replace('numpy', 'np')}.{function.__name__}".removeprefix("builtins.")


_A_VIEW = object()


def _apply(function: Any, rule: TracingRule, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    try:
        return rule.trace(*args, **kwargs)
    except TypeError:
        signature = inspect.signature(rule.trace)
        try:
            signature.bind(*args, **kwargs)
        except TypeError as mismatch:
            refuse(
                f"this call of {name_of(function)}: {mismatch}",
                f"It takes only {', '.join(signature.parameters)}",
            )
        raise


def _evaluate(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], leave_views: bool
) -> Any:
    """Run NumPy itself. A new array comes back as a Tracer, so that it can take traced values."""
    given: list[tuple[Any, Any]] = []
    run = function if callable(function) else function.__get__
    options = {name: _plain(item, given) for name, item in kwargs.items()}
    result = run(*_plain(list(args), given), **options)
    is_sequence = type(result) in (tuple, list)
    results = list(result) if is_sequence else [result]
    for number, each in enumerate(results):
        if type(each) is not np.ndarray:
            continue
        if same := [source for array, source in given if array is each]:
            results[number] = same[0]
        elif owners := [source for array, source in given if np.may_share_memory(array, each)]:
            owner = owners[0]
            if leave_views and isinstance(owner, TracedArray) and owner.parts[0].storage.is_ours:
                return _A_VIEW
            results[number] = captured(each) if active() else each
        elif active():
            results[number] = _of_array(each if each.base is None else each.copy("K"), False)
    return type(result)(results) if is_sequence else results[0]


def _plain(item: Any, given: list[tuple[Any, Any]]) -> Any:
    """`item` with real arrays in it. Each is added to `given`, beside what stood for it."""
    if type(item) in (tuple, list):
        return type(item)(_plain(each, given) for each in item)
    if not isinstance(item, np.ndarray):
        return item
    known: Any = item.known if isinstance(item, TracedArray) else item
    if known is not item and active() and any(map(current().is_outer, item.storages)):  # type: ignore[attr-defined]
        known = np.broadcast_to(known, known.shape)  # a step or an arm cannot write it for real
    given.append((known, item))
    return given[-1][0]


def captured(array: Array) -> Any:
    return _of_array(array, is_captured=True)


def _of_array(array: Array, is_captured: bool) -> TracedArray:
    if claimant := _claimant(array):
        return claimant.of_array(array, is_captured)
    return Tracer(Storage(array, is_captured=is_captured))
