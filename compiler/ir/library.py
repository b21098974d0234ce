"""The library functions that a program may call, and how an Invoke calls one.

A recipe is the JSON of `[arguments, keywords]`. An object in it stands for what JSON has not:

{"array": n}     the operand n; "scalar" and "number" give it as NumPy's or Python's scalar
"pairs": true    beside those: its last axis holds the parts of complex numbers
{"source": n}    the random generator that the operand is a handle of
{"tuple": […]}, {"dtype": "<f4"}
"""

import ctypes
import json
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from fusetune.compiler.errors import CheckError
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.dtypes import Array

_TRANSFORMS = "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"
FUNCTIONS = {
    "numpy": "sort argsort lexsort partition argpartition median percentile quantile",
    "numpy.fft": _TRANSFORMS,
    "numpy.linalg": "cholesky det eig eigh eigvals eigvalsh inv lstsq pinv qr slogdet solve svd",
    "scipy.fft": f"{_TRANSFORMS} dct idct dst idst dctn idctn dstn idstn",
    "scipy.linalg": "cho_solve cholesky eigh expm inv lu_solve solve solve_banded solve_triangular",
}
SOURCES = "Generator", "RandomState"  # of numpy.random
# One number from NumPy's C interface to its distributions: native code needs no Python for it.
# Each takes a handle and numbers. Here are the type codes of its result and of those.
DIRECT = "draw"
_IN_C = {
    "random_standard_uniform": "d", "random_standard_normal": "d", "random_exponential": "dd",
    "random_normal": "ddd", "random_uniform": "ddd", "random_interval": "qq",
    "random_bounded_uint64": "qqqqq",
}  # fmt: skip
_WRITE_COMPLEX = "numpy.fft.fft", "numpy.fft.ifft", "numpy.fft.rfft"
_WRITE_REAL = "numpy.fft.irfft", "Generator.random", "Generator.standard_normal"
_REENTRANT = type(threading.RLock())
_NO_DRAWS = "bit_generator", "bytes", "get_state", "seed", "set_state", "shuffle", "spawn"


def takes(function: str, values: Iterable[Value]) -> bool:
    """Whether a DIRECT function has a result, a handle and parameters of these types."""
    result, *parameters = list(_IN_C[function.partition(".")[2]])
    wanted = [(np.dtype(code), ()) for code in (result, "q", *parameters)]
    return [(each.dtype.numpy, each.shape) for each in values] == wanted


def is_known(function: str) -> bool:
    home, _, name = function.rpartition(".")
    if home in SOURCES:
        return name not in _NO_DRAWS and name[0] != "_" and name in vars(getattr(np.random, home))
    return name in (_IN_C if home == DIRECT else FUNCTIONS.get(home, "").split())


class _Handle:
    """The base of an array that holds its id, so that a program can be given a generator."""

    def __init__(self, source: Any) -> None:
        is_new = isinstance(source, np.random.Generator)
        self.source, self.bits = source, source.bit_generator if is_new else source._bit_generator
        self.first_state = self.bits.state if is_new else source.get_state(legacy=False)
        self.locks = 0  # how often the lock of `bits` has been taken for native draws
        self._number = np.array(id(self), np.int64)
        self.__array_interface__ = self._number.__array_interface__
        _handles[id(self)] = self


_handles = weakref.WeakValueDictionary[int, _Handle]()


def handle(source: Any) -> Array:
    return np.asarray(_Handle(source))


def is_handle(array: Array) -> bool:
    return isinstance(array.base, _Handle)


def after_call(arrays: Sequence[Array], has_failed: bool) -> None:
    """Lets go of its generators, and takes back the draws of a call that has failed."""
    bases: list[Any] = [each.base for each in arrays]
    for each in (base for base in bases if isinstance(base, _Handle)):
        if has_failed and isinstance(each.source, np.random.Generator):
            each.bits.state = each.first_state
        elif has_failed:
            each.source.set_state(each.first_state)
        while each.locks:
            each.locks -= 1
            each.bits.lock.release()


def native_draw(function: str, number: int) -> tuple[int, int] | None:
    """The addresses of a DIRECT function and of a handle's bits, until `after_call`."""
    found = _handles.get(number)
    if found is None or not isinstance(found.bits.lock, _REENTRANT):
        return None  # a draw through Python would wait for its own thread
    found.bits.lock.acquire()
    found.locks += 1
    address = ctypes.cast(_in_c(function), ctypes.c_void_p).value or 0
    return address, found.bits.ctypes.bit_generator.value


def symbols_of(values: Iterable[Value]) -> tuple[str, ...]:
    """Those that native code hands over with a call, so that these shapes can be found."""
    return (*sorted({name for each in values for n in each.shape for name in ix.variables(n)}),)


def call(function: str, recipe: str, operands: Sequence[Array]) -> Any:
    return _bound(function, recipe, operands)()


def call_into(function: str, recipe: str, operands: Sequence[Array], out: Sequence[Array]) -> None:
    prepared(function, recipe, operands, out)()


def prepared(
    function: str, recipe: str, operands: Sequence[Array], out: Sequence[Array]
) -> Callable[[], None]:
    """Makes the call on what the operands then hold. It fails for results unlike `out`."""
    first, place = out[0], _place_for(function, out[0])
    run = _bound(function, recipe, operands, place)
    is_drawn = function.partition(".")[0] in (*SOURCES, DIRECT) and not first.ndim

    def call_once() -> None:
        try:
            result = run()
        except Exception as error:
            raise CheckError(f"{function} has failed: {error}") from error
        if result is place:
            return
        if is_drawn and type(result) in (int, float):
            first[()] = result
            return
        if (
            type(result) is np.ndarray
            and result.shape == first.shape
            and result.dtype is first.dtype
        ):
            first[...] = result
            return
        results = list(held(result))
        if [(n.dtype, n.shape) for n in results] != [(n.dtype, n.shape) for n in out]:
            raise CheckError(f"{function} has given results of another shape or dtype")
        for own, each in zip(out, results, strict=True):
            own[...] = each

    return call_once


def held(result: Any) -> Iterator[Array]:
    """The arrays of real numbers that a program holds for it."""
    for each in map(np.asarray, result if isinstance(result, tuple) else [result]):
        yield each[..., None].view(each.real.dtype) if each.dtype.kind == "c" else each


def _place_for(function: str, result: Array) -> Array | None:
    """What to pass as `out`, so that the function allocates no result."""
    if function in _WRITE_COMPLEX:
        return result.view(f"c{2 * result.itemsize}")[..., 0]
    return result if function in _WRITE_REAL and result.ndim else None


def _bound(
    function: str, recipe: str, operands: Sequence[Array], out: Array | None = None
) -> Callable[[], Any]:
    home, _, name = function.rpartition(".")
    if home == DIRECT:
        return partial(_draw_in_c, _in_c(function), operands)
    run = getattr(getattr(np.random, home) if home in SOURCES else import_module(home), name)
    arguments, keywords = json.loads(recipe)

    def getter(item: Any) -> Callable[[], Any]:
        if type(item) is not dict:
            return lambda: item
        kind, detail = next(iter(item.items()))
        if kind == "tuple":
            parts = list(map(getter, detail))
            return lambda: tuple([each() for each in parts])
        if kind == "dtype":
            return partial(np.dtype, detail)
        array = operands[detail]
        if kind == "source":
            return lambda: _source(home, array.item())
        if "pairs" in item:
            array = np.ascontiguousarray(array).view(f"c{2 * array.itemsize}")[..., 0]
        return (
            array.item
            if kind == "number"
            else partial(array.__getitem__, () if kind == "scalar" else ...)
        )

    given, named = list(map(getter, arguments)), {key: getter(n) for key, n in keywords.items()}
    named |= {} if out is None else {"out": lambda: out}
    if not named:
        return lambda: run(*[each() for each in given])
    return lambda: run(*[each() for each in given], **{key: each() for key, each in named.items()})


def _source(kind: str, number: int) -> Any:
    """A number that is no handle's, as when a schedule is checked, serves as a seed."""
    found = _handles.get(number)
    return found.source if found else getattr(np.random, kind)(np.random.PCG64(abs(number)))


@cache
def _in_c(function: str) -> Any:
    name = function.partition(".")[2]
    result, *parameters = (np.ctypeslib.as_ctypes_type(np.dtype(code)) for code in _IN_C[name])
    library = ctypes.PyDLL(import_module("numpy.random._generator").__file__)
    return ctypes.PYFUNCTYPE(result, ctypes.c_void_p, *parameters)((name, library))


def _draw_in_c(function: Any, operands: Sequence[Array]) -> Any:
    number, *parameters = (each.item() for each in operands)
    found = _handles.get(number)
    bits = found.bits if found else np.random.PCG64(abs(number))
    with bits.lock:
        return function(bits.ctypes.bit_generator, *parameters)
