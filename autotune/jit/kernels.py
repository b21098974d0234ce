"""The kernels of one jitted function, and the schedule that each gets."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from fusetune.autotune.jit.settings import JitSettings
from fusetune.compiler.backend.jit import compiler_lock
from fusetune.compiler.ir.dtypes import Array, DType
from fusetune.compiler.ir.program import Program
from fusetune.compiler.lazy import cached_property
from fusetune.compiler.runtime.kernel import Kernel
from fusetune.compiler.runtime.origin import TUNED
from fusetune.compiler.schedule import Schedule

MOST_KERNELS = 64  # that are remembered. Code that is in use keeps its own.


class Kernels:
    def __init__(self, settings: JitSettings) -> None:
        self.settings = settings
        self.all: dict[Hashable, Kernel] = {}

    def get(self, program: Program, schedule: Schedule | None = None) -> Kernel:
        """A `schedule` that was just tuned takes the place of the one that the program has had."""
        weights = tuple(each.array.tobytes() for each in program.weights)
        seen = (
            program.interface.returns,
            program.interface.argument_forms,
            program.interface.result_forms,
        )
        key = program.hash, weights, program.typical_sizes, seen
        with compiler_lock:
            if schedule or key not in self.all:
                kernel = self.settings.kernel(program, (schedule, TUNED) if schedule else None)
                self.all = dict([*self.all.items(), (key, kernel)][-MOST_KERNELS:])
                if schedule:
                    self._tuned.add(program.signature)
            return self.all[key]

    @contextmanager
    def not_requiring_tuned(self) -> Iterator[None]:
        """For the kernels that are about to be tuned."""
        usual = self.settings
        self.settings = replace(usual, lookup=replace(usual.lookup, require_tuned=False))
        try:
            yield
        finally:
            self.settings = usual

    def may_be_tuned_for(self, arrays: Sequence[Array]) -> bool:
        """Whether some program has been tuned for just these dtypes and shapes."""
        texts = (f"{DType.of(each.dtype)}[{','.join(map(str, each.shape))}]" for each in arrays)
        return ", ".join(texts) in self._tuned

    @cached_property
    def _tuned(self) -> set[str]:
        with compiler_lock:  # it imports and opens files, which a fork must not copy half done
            return set() if self.settings.schedule else self.settings.lookup.signatures()
