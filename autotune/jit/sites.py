"""Where a segment calls its kernel. It also guards the dtypes, shapes and layouts of its arrays."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from fusetune.autotune.jit.kernels import Kernels
from fusetune.compiler.errors import ArgumentError
from fusetune.compiler.frontends.numpy.orders import axis_order
from fusetune.compiler.frontends.python.recording.segments import Computation
from fusetune.compiler.fusion.fma import allow_fma
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.sizes import bind_sizes
from fusetune.compiler.runtime.arguments import misfits
from fusetune.compiler.runtime.calls import fingerprinter
from fusetune.compiler.runtime.dispatch import MOST_KEYS
from fusetune.compiler.runtime.kernel import Kernel
from fusetune.db.choice import FAR_SIZES

_TINY = 4096  # elements, up to which one schedule is as good as another


class Site:
    def __init__(self, computation: Computation, kernels: Kernels, compiles: bool) -> None:
        if kernels.settings.contract:
            computation = replace(computation, program=allow_fma(computation.program))
        self.computation, self.compiles, self._kernels = computation, compiles, kernels
        self.has_kernel = compiles  # also once NumPy has proved faster
        self.launchers: dict[Hashable, Any] = {}
        self.fingerprint = fingerprinter(kernels.settings.disk_cache())
        self._programs: list[Program] = []  # the same one, for sizes that are far apart
        self.failure = ""  # the last of a native loop

    def note_failure(self, error: Exception) -> None:
        self.failure = str(error) or type(error).__name__

    def admit(self, arrays: tuple[Array, ...]) -> Callable[..., Any] | bool:
        """For arrays that `launchers` has no launcher for. False if they do not fit."""
        key = self.fingerprint(arrays) or tuple((a.dtype, a.shape, a.strides) for a in arrays)
        if key not in self.launchers:
            if len(self.launchers) >= MOST_KEYS:
                self.launchers.clear()
            self.launchers[key] = self._fits(arrays) and (
                not self.compiles or self._launcher(arrays)
            )
        return self.launchers[key]  # type: ignore[no-any-return]

    def kernel(self, arrays: Sequence[Array]) -> Kernel:
        program = self.computation.program
        sizes = bind_sizes(program, arrays)
        is_tiny = sum(each.size for each in arrays) <= _TINY

        used = {name for op in program.ops for name in op.variables}  # not a mere count of steps
        used = used if program.has_flow else set(sizes)

        def is_near(other: Program) -> bool:
            if is_tiny and sum(other.estimate(n.value.size) for n in other.arguments) <= _TINY:
                return True
            typical = (pair for pair in other.typical_sizes if pair[0] in used)
            gaps = (math.log(max(sizes[name], 1) / max(size, 1)) for name, size in typical)
            return all(abs(gap) < math.log(FAR_SIZES) for gap in gaps)

        if not (near := next(filter(is_near, self._programs), None)):
            typical = tuple((name, sizes[name]) for name, _ in program.typical_sizes)
            self._programs.append(near := replace(program, typical_sizes=typical))
        return self._kernels.get(near)

    def _launcher(self, arrays: Sequence[Array]) -> Callable[..., Any]:
        orders = [each.order for each in self.computation.results]
        return self.kernel(arrays).launcher(arrays, orders)

    def _fits(self, arrays: Sequence[Array]) -> bool:
        program = self.computation.program
        try:
            if misfits(program, arrays):
                return False
        except ArgumentError:
            return False
        for argument, array in zip(self.computation.arguments, arrays, strict=True):
            # Sizes of 0 and 1 broadcast, and decide the layout of results.
            if any(array.shape[axis] < 2 for axis in argument.open_axes):
                return False
            if argument.order and not _has_gaps_in_order(array, argument.order):
                return False
        return not (program.typical_sizes and self._kernels.may_be_tuned_for(arrays))


def _has_gaps_in_order(array: Array, order: tuple[int, ...]) -> bool:
    is_dense = array.transpose(order).flags.c_contiguous
    return not is_dense and axis_order(array.shape, array.strides) == order
