"""`fusetune replay`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from fusetune.autotune.words import duration, listed
from fusetune.cli.options import Db, Json, Scheduler
from fusetune.cli.output import ERROR, print_json
from fusetune.compiler.errors import ArgumentError

if TYPE_CHECKING:
    from fusetune.autotune.nightly.suite import Entry, Suite

_SECONDS, _TIMEOUT = 0.3, 600


def replay(
    key: Annotated[
        str | None, Argument(metavar="ID", help="The start of a stored measurement's id.")
    ] = None,
    suite: Annotated[
        Path | None, Option(metavar="FILE", help="The suite that --workload is in.")
    ] = None,
    name: Annotated[
        str | None,
        Option("--workload", metavar="NAME", help="Use its source and inputs, not random data."),
    ] = None,
    db: Db = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Compile, check and time a stored candidate or a suite's workload again, and store nothing.

    Without an ID, the workload gets its best schedule. The exit status is 1 if it fails.
    """
    from fusetune.autotune.measuring.machines import open_machines
    from fusetune.autotune.nightly.loading import load_entry
    from fusetune.autotune.nightly.suite import load_suite
    from fusetune.autotune.tuner import stored_winner
    from fusetune.autotune.workload import Workload
    from fusetune.compiler.schedule import Schedule
    from fusetune.db.store import Store

    if (suite is None) != (name is None) or not (key or suite):
        raise ArgumentError("give a measurement's ID, or --suite with --workload, or all three")
    loaded = load_suite(suite, db) if suite else None
    with Store.open(loaded.db if loaded else db, create=False) as store:
        stored = store.measurement(key) if key else None
        if loaded:
            entry = _entry(loaded, name)
            workload, threads = load_entry(entry, loaded.path.parent, _TIMEOUT)[0], entry.threads
        if stored:
            threads = stored.target.threads
            workload = workload if loaded else Workload.of(store.program(stored.program))
            if workload.program.hash != stored.program:
                raise ArgumentError(f"{name} has changed since: leave out --suite and --workload")
        with open_machines(scheduler) as machines:
            targets = machines.targets(threads)
            target = stored.target if stored and stored.target in targets else targets[0]
            stored = stored or stored_winner(store, workload, target)
            with machines.worker(workload, target) as worker:
                schedule = stored.schedule if stored else Schedule()
                (found,) = worker.measure([schedule], _SECONDS, _TIMEOUT)
    if as_json:
        print_json({"name": workload.program.name, **found.to_dict()})
    else:
        print(f"{workload.program.name} on {target}\n{schedule.to_json()}")
        print(f"{found.status}: {duration(found.seconds) if found.seconds else found.message}")
    if found.status != "ok":
        raise Exit(ERROR)


def _entry(suite: "Suite", name: str | None) -> "Entry":
    entries = {each.name: each for each in suite.entries}
    if name not in entries:
        raise ArgumentError(f"{suite.path} has no workload {name!r}; it has {listed([*entries])}")
    return entries[name]
