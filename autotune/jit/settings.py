"""What the decorator was told, and the kernel that a program gets under that."""

from dataclasses import dataclass

from fusetune.autotune.shipping.lookup import Lookup
from fusetune.autotune.shipping.recording import recorder
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.errors import ScheduleError
from fusetune.compiler.ir.program import Program
from fusetune.compiler.runtime.cache import CacheChoice, DiskCache, open_cache
from fusetune.compiler.runtime.kernel import Kernel
from fusetune.compiler.runtime.origin import GIVEN, Origin
from fusetune.compiler.schedule import Schedule


@dataclass(frozen=True)
class JitSettings:
    schedule: Schedule | None
    threads: int | None
    lookup: Lookup
    cache: CacheChoice
    contract: bool
    strict: bool

    def __post_init__(self) -> None:
        if not isinstance(self.schedule, Schedule | None):
            kind = type(self.schedule).__name__
            raise ScheduleError(f"schedule must be a fusetune.Schedule, not {kind}")
        host_target(self.threads)  # checks the count, and loads LLVM ahead of the first call

    def disk_cache(self) -> DiskCache | None:
        return open_cache(self.cache)

    def kernel(self, program: Program, known: tuple[Schedule, Origin] | None = None) -> Kernel:
        target, cache = host_target(self.threads), self.disk_cache()
        if not (known := known or ((self.schedule, GIVEN) if self.schedule else None)):
            return self.lookup.kernel(program, target, cache)
        return Kernel(program, known[0], target, cache, known[1], recorder(program, target))
