"""`fusetune.jit`: a function that compiles itself for the arguments that it meets."""

import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from typing import Any, overload

from fusetune.autotune.jit.calls import FLOAT, INT, Invocation
from fusetune.autotune.jit.options import JitSettings
from fusetune.autotune.jit.variants import PerformanceWarning, Variant, Variants
from fusetune.autotune.tracing import undecorated
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.backend.jit import compiler_lock
from fusetune.compiler.errors import ArgumentError
from fusetune.compiler.frontends.numpy import inlined
from fusetune.compiler.ir import trees
from fusetune.compiler.runtime.aliasing import OverlapError
from fusetune.compiler.runtime.cache import CacheChoice
from fusetune.compiler.runtime.dispatch import Dispatcher, Key, Launcher, adapted, leaves_of
from fusetune.compiler.runtime.kernel import Kernel
from fusetune.compiler.schedule import Schedule
from fusetune.cost_models.protocol import CostModel


class Jitted(Dispatcher):
    __qualname__: str
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], options: JitSettings) -> None:
        if not callable(function) or isinstance(function, type | staticmethod):
            raise ArgumentError(
                f"jit takes a function, not a {type(function).__name__}: give options by name, "
                "and put @staticmethod or @classmethod above it"
            )
        update_wrapper(self, undecorated(function))
        super().__init__()
        self._options, self._variants = options, Variants()

    @property
    def kernels(self) -> list[Kernel]:
        """What has been compiled so far."""
        return [each.kernel for each in self._variants.all]

    def tune(
        self,
        /,
        *args: Any,
        trials: int = 64,
        seconds: float | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> Kernel:
        """Tune for this call and store the measurements. Calls like it use the winner at once."""
        from fusetune.autotune.tuner import run_tuning
        from fusetune.autotune.workload import Workload
        from fusetune.cost_models.plugins import load_cost_model
        from fusetune.db.store import Store

        call = Invocation(
            self.__wrapped__, args, kwargs, leaves_of(args, kwargs), self._options.contract
        )
        with compiler_lock:
            traced = self._variants.trace(call, fix_shapes=True)
        options = self._options
        workload = Workload(traced.program, None, [call.arrays(traced.passed)])
        target, model = host_target(options.threads), load_cost_model(options.cost_model)
        with Store.open(options.db) as store:
            outcome = run_tuning(
                workload, store, target, model, trials=trials, seconds=seconds, seed=seed
            )
        if outcome.interrupted:
            raise KeyboardInterrupt
        with compiler_lock:
            kernel = options.kernel(traced.program, outcome.schedule)
            self._variants.add(Variant(call.family, traced, kernel))
            self._launchers.clear()
        return kernel

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> str:
        """By name, as a function is, so that a pool of processes can take it."""
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<fusetune.jit of {self.__wrapped__!r}>"

    def _new_launcher(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], key: Key, leaves: Sequence[Any]
    ) -> Launcher:
        if function := inlined(self.__wrapped__):
            return lambda _: function(*args, **kwargs)
        call = Invocation(self.__wrapped__, args, kwargs, leaves, self._options.contract)
        with compiler_lock:
            _, traced, kernel = self._variants.find(call) or self._compile(call)
            passed = [call.places[number] for number in traced.passed]
            pinned = [call.places[number] for number, kind in traced.fixed if kind in (INT, FLOAT)]
            launcher = adapted(kernel.launcher(call.arrays(traced.passed)), leaves, passed, pinned)
            if traced.program.updated:
                launcher = _or_numpy(launcher, self.__wrapped__, call.as_written, call.keywords)
            return self._remember(key, launcher)

    def _call_without_key(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function := inlined(self.__wrapped__):
            return function(*args, **kwargs)
        return super()._call_without_key(args, kwargs)

    def _compile(self, call: Invocation) -> Variant:
        traced = self._variants.trace(call)
        variant = Variant(call.family, traced, self._options.kernel(traced.program))
        if self._variants.add(variant):
            self._launchers.clear()  # which would keep the old one's code in memory
        self._variants.count(call, traced)
        return variant


class _Method(partial[Any]):
    """A jitted function with its `self`."""

    func: Jitted

    def tune(self, /, *args: Any, **kwargs: Any) -> Kernel:
        return Jitted.tune(self.func, *self.args, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name not in ("__name__", "__qualname__", "kernels"):
            raise AttributeError(name)
        return getattr(self.func, name)


def _or_numpy(
    launch: Launcher, function: Callable[..., Any], parameters: trees.Tree, keywords: Sequence[str]
) -> Launcher:
    """Where a written argument overlaps another, the order of NumPy's own steps decides."""

    def launcher(leaves: Sequence[Any]) -> Any:
        try:
            return launch(leaves)
        except OverlapError as error:
            warnings.warn(f"{error}, so it runs uncompiled", PerformanceWarning, stacklevel=3)
        values = trees.unflatten(parameters, leaves)
        count = len(values) - len(keywords)
        return function(*values[:count], **dict(zip(keywords, values[count:], strict=True)))

    return launcher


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
) -> Any:
    """Compile a NumPy function on its first call, and again when its arguments look different.

    It gets `schedule`, else the best one in `db`, else the choice of `cost_model`.
    """
    options = JitSettings(schedule, threads, db, cost_model, cache, contract)
    return partial(Jitted, options=options) if function is None else Jitted(function, options)
