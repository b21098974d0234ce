"""`fusetune lock`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from fusetune.autotune.words import counted, listed, printable
from fusetune.cli.options import Json
from fusetune.cli.output import ERROR, FAILED_WORKLOAD, print_error, print_json


def lock(
    suite: Annotated[
        Path,
        Argument(metavar="SUITE", help="A suite's TOML file, or the folder of a recorded run."),
    ],
    db: Annotated[
        str | None, Option(metavar="PATH|URL", help="The database, in place of the suite's.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The lock file, in place of the suite's.")
    ] = None,
    check: Annotated[
        bool, Option("--check", help="Write nothing, and fail if the file is out of date.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a suite's winners into one text file, to commit and to ship.

    The exit status is 4 if a workload has no tuned schedule.
    """
    from fusetune.autotune.nightly.locking import gather_winners
    from fusetune.autotune.nightly.suite import load_workloads
    from fusetune.autotune.shipping.lockfile import LOCK_FILE, lockfile_text, read_lockfile
    from fusetune.db.store import Store

    loaded = load_workloads(suite, db)
    LOCK_FILE.check(file := out or loaded.lockfile)
    earlier = read_lockfile(file) if LOCK_FILE.is_at(file) else ()
    with Store.open(loaded.db, create=False) as store:
        winners, untuned = gather_winners(loaded, store, earlier)
    old, new = (
        {each.identity: lockfile_text([each]) for each in own} for own in (earlier, winners)
    )
    changes = {
        "added": [str(each) for each in winners if each.identity not in old],
        "changed": [
            str(n) for n in winners if old.get(n.identity, new[n.identity]) != new[n.identity]
        ],
        "removed": [str(each) for each in earlier if each.identity not in new],
    }
    if not check and winners:
        LOCK_FILE.write(file, lockfile_text(winners))
    if as_json:
        print_json({"file": str(file), "entries": len(winners), **changes, "untuned": untuned})
    elif winners:
        for change, entries in changes.items():
            for each in entries:
                print(f"{change}: {printable(each)}")
        print(
            f"{'Would write' if check else 'Wrote'} {counted(len(winners), 'schedule')} to {file}."
        )
    if untuned:
        print_error(f"{store} holds no tuned schedule of {listed(untuned)}: run a night, or `tune`")
        raise Exit(FAILED_WORKLOAD)
    if check and old != new:
        print_error(f"{file} is out of date")
        raise Exit(ERROR)
