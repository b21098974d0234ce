"""Gathers a suite's winners for its lock file, on every kind of CPU that has any."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fusetune.autotune.nightly.loading import load_unchecked
from fusetune.autotune.nightly.suite import Suite
from fusetune.autotune.shipping.carrying import winner_of
from fusetune.autotune.shipping.winners import Winner, shaping_sizes
from fusetune.compiler.errors import FusetuneError
from fusetune.compiler.ir.program import Program
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.db.store import Store

_LOADING_SECONDS = 600


class Locked(NamedTuple):
    winners: list[Winner]
    untuned: list[str]  # the workloads that have no entry


def gather_winners(suite: Suite, store: Store, earlier: Sequence[Winner]) -> Locked:
    """An earlier entry stays while its program is in the suite, or until it is replaced."""
    found, untuned = dict[object, Winner](), []
    for entry in suite.entries:
        try:
            program = load_unchecked(entry, suite.path.parent, _LOADING_SECONDS).program
        except FusetuneError as error:
            raise FusetuneError(f"{entry.name}: {error}") from None
        kept = [
            each for each in earlier if each.identity[:2] == (program.hash, shaping_sizes(program))
        ]
        own = {each.identity: each for each in (*kept, *_stored(program, store))}
        found.update(own.items())
        untuned += [entry.name] * (not own)
    return Locked([*found.values()], untuned)


def _stored(program: Program, store: Store) -> Iterable[Winner]:
    """The newest last, so that it stands for all machines of its kind."""
    sizes = shaping_sizes(program)
    bests = (store.best(program.hash, each, CODEGEN_VERSION, sizes) for each in store.targets())
    winners = [each for each in bests if each and each.role == "winner"]
    winners.sort(key=lambda each: (each.codegen_version, each.time))
    return (winner_of(program, each.schedule, each.target) for each in winners)
