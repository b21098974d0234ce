"""`fusetune db merge`, `export` and `prune`."""

import re
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from fusetune.autotune.words import counted, seconds_in
from fusetune.cli.options import Args, Db, Json, ProgramFilter
from fusetune.cli.output import print_json
from fusetune.compiler.errors import ArgumentError

_LONGEST_AGE = 100 * 365 * 86400

app = Typer(rich_markup_mode=None, help="Move results between databases, and bound their size.")


@app.command()
def merge(
    sources: Annotated[list[str], Argument(metavar="PATH|URL", help="The databases to read.")],
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Add to the database what it lacks of others. Doing that twice changes nothing."""
    from fusetune.db.store import Store
    from fusetune.db.upkeep import copy

    with ExitStack() as stack:
        others = [stack.enter_context(Store.open(each, create=False)) for each in sources]
        store = stack.enter_context(Store.open(db))
        measurements, nights = map(sum, zip(*(copy(each, store) for each in others), strict=True))
    _say("Added {} to", store, measurements, nights, as_json)


@app.command()
def export(
    out: Annotated[Path, Argument(metavar="FILE", help="The SQLite file to make.")],
    program: ProgramFilter = None,
    args: Args = None,
    since: Annotated[
        str | None, Option(metavar="AGE", help="Only what is newer, such as 7d.")
    ] = None,
    winners: Annotated[
        bool, Option("--winners", help="Only the winners and their contests.")
    ] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Copy the database, or a part of it, to a new file that can be used or merged elsewhere."""
    from fusetune.autotune.sources.selection import select_programs
    from fusetune.compiler.files import replacing
    from fusetune.db.store import Store
    from fusetune.db.upkeep import copy

    if out.exists():
        raise ArgumentError(f"{out} exists: choose another name, or use `fusetune db merge`")
    if not out.parent.is_dir():
        raise ArgumentError(f"cannot write {out}: there is no folder {out.parent}")
    with Store.open(db, create=False) as store:
        chosen = [each.hash for each in select_programs(store, program, args)]
        with replacing(out) as draft, Store.open(draft) as new:
            counts = copy(store, new, chosen if program else None, _ago(since), winners)
    _say("Wrote {} to", out, *counts, as_json)


@app.command()
def prune(
    keep: Annotated[
        int | None,
        Option(min=0, max=2**31, metavar="N", help="Keep the newest N of each program and CPU."),
    ] = None,
    older_than: Annotated[
        str | None, Option(metavar="AGE", help="Delete what is older, such as 90d.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count what would go.")] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Delete old measurements and shrink the file. The best schedules always stay."""
    from fusetune.db import upkeep
    from fusetune.db.store import Store

    if keep is None and older_than is None:
        raise ArgumentError("say what to delete, such as --keep 2000 or --older-than 90d")
    with Store.open(db, create=False) as store:
        counts = upkeep.prune(store, keep, _ago(older_than), dry_run)
    _say("Would delete {} from" if dry_run else "Deleted {} from", store, *counts, as_json)


def _ago(age: str | None) -> datetime | None:
    if age is None:
        return None
    if re.search(r"\d\s*m\b", age, re.IGNORECASE):
        raise ArgumentError(f"{age!r} could mean minutes or months: write min, or count in days")
    return datetime.now(UTC) - timedelta(seconds=min(seconds_in(age), _LONGEST_AGE))


def _say(action: str, place: object, measurements: int, nights: int, as_json: bool) -> None:
    if as_json:
        print_json({"measurements": measurements, "nights": nights, "db": str(place)})
    else:
        what = f"{counted(measurements, 'measurement')} and {counted(nights, 'night')}"
        print(f"{action.format(what)} {place}.")
