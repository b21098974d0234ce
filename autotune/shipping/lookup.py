"""The schedule that a program gets: an exact entry, else the nearest, else the cost model's choice.

A call that finds an entry, or its earlier choice in the cache, imports nothing of the compiler.
"""

import json
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import fusetune.cost_models
from fusetune.autotune.shipping.lockfile import LockfileChoice, Readable, read_lockfile
from fusetune.autotune.shipping.recording import recorder
from fusetune.autotune.shipping.winners import Machine, Winner, rough_distance, shaping_sizes
from fusetune.autotune.words import printable
from fusetune.compiler.errors import ArgumentError, FormatError, NotTunedError, PerformanceWarning
from fusetune.compiler.frontends.origins import level_of_user
from fusetune.compiler.ir.program import Program
from fusetune.compiler.runtime.cache import DiskCache, source_digest
from fusetune.compiler.runtime.kernel import Kernel
from fusetune.compiler.runtime.origin import Origin
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.cost_models.local import local_stamps, named_model, stamp
from fusetune.cost_models.protocol import CostModel
from fusetune.db import lookup as database
from fusetune.db.errors import StoreError

_warned: set[str] = set()


@dataclass(frozen=True)
class Lookup:
    """What is None comes from the environment."""

    lockfile: LockfileChoice = None
    cost_model: str | os.PathLike[str] | CostModel | None = None
    require_tuned: bool | None = None
    db: str | os.PathLike[str] | None = None
    reads_db: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.db, str | os.PathLike | None):
            raise ArgumentError(f"db must be a path or a URL, not {type(self.db).__name__}")
        if not isinstance(self.lockfile, str | os.PathLike | Readable | None):
            raise ArgumentError(f"lockfile must be a path, not {type(self.lockfile).__name__}")

    def kernel(self, program: Program, target: Target, cache: DiskCache | None = None) -> Kernel:
        schedule, origin = self.schedule(program, target, cache)
        return Kernel(program, schedule, target, cache, origin, recorder(program, target))

    def schedule(
        self, program: Program, target: Target, cache: DiskCache | None = None
    ) -> tuple[Schedule, Origin]:
        schedule, origin = self._found(program, target, cache)
        is_required = self.require_tuned
        if is_required is None:
            is_required = os.environ.get("FUSETUNE_REQUIRE_TUNED", "") not in ("", "0")
        if is_required and not origin.is_tuned:
            why = "; ".join(origin.misses) or "no lock file was named"
            call = printable(f"{program.name}({program.signature})")
            raise NotTunedError(f"{call} has no tuned schedule for {Machine.of(target)}: {why}")
        return schedule, origin

    def signatures(self) -> set[str]:
        """The dtypes and shapes of the arguments of each program that has an entry."""
        found = set[str]()
        with suppress(FormatError):
            found.update(
                each.arguments for each in (read_lockfile(self._file) if self._file else ())
            )
        with suppress(StoreError):
            found.update(database.stored_signatures(self.db) if self._uses_db else ())
        return found

    @property
    def _file(self) -> LockfileChoice:
        return self.lockfile or os.environ.get("FUSETUNE_LOCKFILE") or None

    @property
    def _names_db(self) -> bool:
        return self.db is not None or bool(os.environ.get("FUSETUNE_DB"))

    @property
    def _uses_db(self) -> bool:
        """Beside a lock file, what a user has tuned on the side must not count."""
        return self.reads_db and (self._names_db or not self._file)

    def _found(
        self, program: Program, target: Target, cache: DiskCache | None
    ) -> tuple[Schedule, Origin]:
        sizes, machine, misses = shaping_sizes(program), Machine.of(target), list[str]()
        locked: Sequence[Winner] = ()
        stored: Sequence[database.Namesake] = ()
        places = ["", ""]
        if self._file:
            with _noting(misses, is_named=True):
                locked, places[0] = read_lockfile(self._file), str(self._file)
        for each in locked:
            if each.identity == (program.hash, sizes, machine):
                return each.schedule, Origin("exact", f"tuned for it, in {places[0]}")
        if self._uses_db:
            with _noting(misses, self._names_db):
                places[1] = database.name_of(self.db)
                if best := database.best_schedule(
                    self.db, program.hash, target, CODEGEN_VERSION, sizes
                ):
                    return best, Origin("exact", f"tuned for it, in {places[1]}", (*misses,))
                stored = database.tuned_namesakes(
                    self.db,
                    program.name,
                    program.hash,
                    CODEGEN_VERSION,
                    lambda text, other: rough_distance(program, target, text, Machine.of(other)),
                )
                misses += [f"{places[1]} has no tuned program of that name"] * (not stored)

        model = named_model() if self.cost_model is None else self.cost_model
        version = stamp(Path(model)) if isinstance(model, str) and os.path.isfile(model) else None
        if self.cost_model is not None or (model and not version):
            cache = None  # nothing tells us when such a model changes
        code = [
            source_digest(Path(each).parent) for each in (fusetune.cost_models.__file__, __file__)
        ]
        key = "choice", program.hash, program.name, program.typical_sizes, target.key, code
        facts = local_stamps(target), version, repr((locked, stored, places, misses))
        if cache and (data := cache.get(*key, *facts)):
            text, kind, words, notes = json.loads(data)
            return Schedule.from_json(text), Origin(kind, words, (*notes,))

        from fusetune.autotune.shipping.nearest import nearest_or_chosen  # and so the compiler

        schedule, origin = nearest_or_chosen(
            program, target, self.cost_model, locked, stored, places
        )
        origin = origin._replace(misses=(*misses, *origin.misses))
        if cache:
            cache.put(json.dumps([schedule.to_json(), *origin]).encode(), *key, *facts)
        return schedule, origin


@contextmanager
def _noting(misses: list[str], is_named: bool) -> Iterator[None]:
    try:
        yield
    except (FormatError, StoreError) as error:
        misses.append(text := str(error))
        if is_named and text not in _warned:
            _warned.add(text)
            warnings.warn(text, PerformanceWarning, stacklevel=level_of_user())
