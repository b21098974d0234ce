"""`fusetune.jit`: the same function, with its array work in kernels."""

import os
import sys
import warnings
from collections.abc import Callable
from functools import partial, update_wrapper
from types import FunctionType
from typing import TYPE_CHECKING, Any, overload

from fusetune.autotune.jit.kernels import Kernels
from fusetune.autotune.jit.pickling import definitions_behind, renamed
from fusetune.autotune.jit.regions import Region, Surroundings
from fusetune.autotune.jit.residue import MISS
from fusetune.autotune.jit.settings import JitSettings
from fusetune.autotune.shipping.lockfile import LockfileChoice
from fusetune.autotune.shipping.lookup import Lookup
from fusetune.autotune.tracing import undecorated
from fusetune.compiler.errors import ArgumentError, PerformanceWarning
from fusetune.compiler.frontends.numpy.recording import active
from fusetune.compiler.frontends.origins import level_of_user
from fusetune.compiler.frontends.python.entries import record_call
from fusetune.compiler.frontends.python.syntax.definitions import Definition, receive
from fusetune.compiler.frontends.python.syntax.world import Place, Transparent
from fusetune.compiler.lazy import cached_property
from fusetune.compiler.runtime.cache import CacheChoice
from fusetune.compiler.runtime.kernel import Kernel
from fusetune.compiler.schedule import Schedule
from fusetune.cost_models.protocol import CostModel

if TYPE_CHECKING:
    from fusetune.autotune.reporting.profiles import Profile

_MOST_UNSEEN = 32  # calls that run plain, after one that had nothing to compile


class Jitted(Transparent):
    __qualname__: str
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], settings: JitSettings) -> None:
        if not callable(function) or isinstance(function, type | staticmethod):
            raise ArgumentError(
                f"jit takes a function, not a {type(function).__name__}: give options by name, "
                "and put @staticmethod or @classmethod above it"
            )
        function = undecorated(function)
        update_wrapper(self, function, updated=("__dict__",) * isinstance(function, FunctionType))
        self._kernels, self._has_warned = Kernels(settings), False
        self._idle_calls = self._unseen_calls = 0
        self._region = self._new_region(Surroundings(self._kernels, self._warn))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._unseen_calls > 0:
            self._unseen_calls -= 1
            return self.__wrapped__(*args, **kwargs)
        region = self._region
        for function in region.root.functions:
            if (result := function(args, kwargs)) is not MISS:
                return result
        if active():  # `trace` is running
            return self.__wrapped__(*args, **kwargs)
        result = region.start(args, kwargs)
        if region.was_idle and not region.has_kernels:  # even a look at the arguments is a loss
            self._idle_calls += 1
            self._unseen_calls = min(4 * (self._idle_calls - 2), _MOST_UNSEEN)
        return result

    @property
    def kernels(self) -> list[Kernel]:
        """What has been compiled so far."""
        return list(self._kernels.all.values())

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """By source line: what this call runs as kernels, what stays in Python, and why."""
        from fusetune.autotune.jit.rehearsal import explanation

        return explanation(self._new_region, self._kernels, args, kwargs)

    def profile(self, /, *args: Any, **kwargs: Any) -> "Profile":
        """Time each kernel of this call, and set it against the machine's limits."""
        from fusetune.autotune.jit.rehearsal import profile_of

        return profile_of(self._new_region, self._kernels, args, kwargs)

    def tune(
        self,
        /,
        *args: Any,
        trials: int = 64,
        seconds: float | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> Kernel:
        """Tune each kernel of this call and store the measurements. Gives the slowest kernel."""
        from fusetune.autotune.jit.rehearsal import tune_kernels

        try:
            return tune_kernels(
                self._new_region, self._kernels, args, kwargs, trials, seconds, seed
            )
        finally:
            self._region.forget_paths()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name, as a function is, where another process can find that. Else as its parts."""
        function, name = self.__wrapped__, str(getattr(self, "__qualname__", ""))
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is self:
            if self.__module__ != "__main__" or not isinstance(function, FunctionType):
                return name
            function = self._twin
        return _restored, (function, name, self._kernels.settings, definitions_behind(function))

    @cached_property
    def _twin(self) -> FunctionType:
        """The plain function under a name that pickle finds. cloudpickle sends it whole."""
        return renamed(self.__wrapped__, f"{self.__qualname__}._twin")

    def __repr__(self) -> str:
        return f"<fusetune.jit of {self.__wrapped__!r}>"

    def _new_region(self, around: Surroundings) -> Region:
        function = self.__wrapped__
        code = getattr(function, "__code__", None)
        name = getattr(function, "__name__", type(function).__name__)
        file, line = (code.co_filename, code.co_firstlineno) if code else ("<unknown>", 1)
        place = Place(file, line, name, str(self.__module__))
        return Region(partial(record_call, function), lambda a, k: function(*a, **k), place, around)

    def _warn(self, problem: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = f"{self._region.place.function}: {problem}. See its .explain()."
            warnings.warn(message, PerformanceWarning, stacklevel=level_of_user())


class _Method(partial[Any]):
    """A jitted function with its `self`."""

    func: Jitted

    def __getattr__(self, name: str) -> Any:
        if name in ("tune", "explain", "profile"):
            return partial(getattr(self.func, name), *self.args)
        if name in ("__self__", "__func__"):
            return self.func if name == "__func__" else self.args[0]
        if name not in ("__name__", "__qualname__", "kernels"):
            raise AttributeError(name)
        return getattr(self.func, name)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Method and self.func is other.func and self.args[0] is other.args[0]

    def __hash__(self) -> int:
        return hash((self.func, id(self.args[0])))


def _restored(
    function: Any, name: str, settings: JitSettings, definitions: list[Definition]
) -> Jitted:
    receive(definitions)
    jitted = Jitted(function, settings)
    jitted.__qualname__ = name
    return jitted


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> Jitted: ...


@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...


def jit(  # type: ignore[misc]
    function: Callable[..., Any] | None = None,
    /,
    *,
    schedule: Schedule | None = None,
    threads: int | None = None,
    db: str | os.PathLike[str] | None = None,
    cost_model: str | os.PathLike[str] | CostModel | None = None,
    cache: CacheChoice = True,
    contract: bool = False,
    strict: bool = False,
    lockfile: LockfileChoice = None,
    require_tuned: bool | None = None,
) -> Any:
    """The same function, with its array work compiled. What cannot be compiled runs in Python.

    A kernel gets `schedule`, else the nearest one in `lockfile` or `db`, else the choice of
    `cost_model`, which `require_tuned` makes an error. Under `strict`, a call that is not one
    kernel from start to end raises TraceError.
    """
    lookup = Lookup(lockfile, cost_model, require_tuned, db, reads_db=True)
    settings = JitSettings(schedule, threads, lookup, cache, contract, strict)
    return partial(Jitted, settings=settings) if function is None else Jitted(function, settings)
