"""What `torch.compile(options=...)` may say, and the kernel that a program gets under that."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import torch

from fusetune.autotune.jit.settings import JitSettings
from fusetune.autotune.shipping.lockfile import LockfileChoice
from fusetune.autotune.shipping.lookup import Lookup
from fusetune.compiler.backend.host import MOST_THREADS
from fusetune.compiler.errors import ArgumentError
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.program import Program
from fusetune.compiler.runtime.cache import CacheChoice
from fusetune.compiler.runtime.kernel import Kernel
from fusetune.compiler.runtime.origin import Origin
from fusetune.compiler.schedule import Schedule
from fusetune.cost_models.protocol import CostModel


@dataclass(frozen=True)
class Options:
    seconds: float | None = None
    trials: int | None = None
    seed: int | None = None
    db: str | os.PathLike[str] | None = None
    threads: int | None = None
    cache: CacheChoice = True
    cost_model: str | os.PathLike[str] | CostModel | None = None
    schedule: Schedule | None = None
    lockfile: LockfileChoice = None
    require_tuned: bool | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        known = [each.name for each in fields(cls)]
        if unknown := [name for name in given if name not in known]:
            raise ArgumentError(f"fusetune has no option {unknown[0]!r}: it has {', '.join(known)}")
        return cls(**given)

    def __post_init__(self) -> None:
        for name, kinds in (("seconds", (int, float)), ("trials", int), ("seed", int)):
            number: Any = getattr(self, name)
            if number is not None and not (isinstance(number, kinds) and number >= 0):
                kind = "a whole number" if kinds is int else "a number"
                raise ArgumentError(f"{name} must be {kind} that is not negative, not {number!r}")
        if self.schedule is not None and self.tunes:
            raise ArgumentError("a schedule leaves nothing to tune: drop it, or seconds and trials")
        self._settings().disk_cache()  # which checks the others

    @property
    def tunes(self) -> bool:
        return self.seconds is not None or self.trials is not None

    def kernel(self, program: Program, known: tuple[Schedule, Origin] | None = None) -> Kernel:
        return self._settings().kernel(program, known)

    def tuned(self, program: Program, examples: Sequence[Array], share: float) -> Schedule:
        """Spend this share of the budget."""
        from fusetune.autotune.tuner import tune  # which imports the compiler

        return tune(
            program,
            *examples,
            trials=sys.maxsize if self.trials is None else round(self.trials * share),
            seconds=None if self.seconds is None else self.seconds * share,
            db=self.db,
            seed=self.seed,
            threads=self._settings().threads,
            cost_model=self.cost_model,
        ).schedule

    def _settings(self) -> JitSettings:
        threads = self.threads
        if threads is None and not os.environ.get("FUSETUNE_NUM_THREADS", "").strip():
            threads = min(torch.get_num_threads(), MOST_THREADS)
        lookup = Lookup(self.lockfile, self.cost_model, self.require_tuned, self.db, reads_db=True)
        return JitSettings(self.schedule, threads, lookup, self.cache, True, False)
