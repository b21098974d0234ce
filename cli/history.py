"""`fusetune history`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from fusetune.cli.options import Args, Db, Json, ProgramFilter
from fusetune.cli.output import duration, print_json
from fusetune.compiler.schedule import Schedule

if TYPE_CHECKING:
    from fusetune.compiler.measurement import Measurement
    from fusetune.db.store import StoredProgram

_TABLE_ROWS = 30
_MAIN_KNOBS = ("operand_limit", "tile_sizes", "tail", "vector_width", "unroll", "rows", "parallel")


def history(
    program: ProgramFilter = None,
    args: Args = None,
    limit: Annotated[
        int | None,
        Option(
            min=1,
            max=2**31,
            metavar="N",
            help=f"Only the newest N. By default {_TABLE_ROWS}, or all with --json.",
        ),
    ] = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List the stored measurements, oldest first."""
    from fusetune.cli.selection import select_programs
    from fusetune.db.store import Store

    limit = limit or (None if as_json else _TABLE_ROWS)
    with Store.open(db, create=False) as store:
        chosen = select_programs(store, program, args)
        hashes = [None] if program is None else [each.hash for each in chosen]
        found = [each for hash in hashes for each in store.measurements(hash, limit=limit)]
        programs = {each.hash: each for each in store.programs()}  # a run may be adding some
    found = sorted(found, key=lambda each: each.time)[-(limit or 0) :]
    if as_json:
        print_json([{"name": programs[each.program].name, **each.to_dict()} for each in found])
    elif not found:
        print(f"{store} holds no measurements.")
    else:
        _print_table(found, programs)
        if len(found) == limit:
            print(f"These are the newest {limit}. --limit gives more.")


def _print_table(measurements: list["Measurement"], programs: dict[str, "StoredProgram"]) -> None:
    """One line for each, however narrow the terminal, so that grep serves."""
    rows = [("when", "program", "machine", "role", "result", "knobs or cause")]
    rows += [
        (
            f"{each.time.astimezone():%Y-%m-%d %H:%M}",
            f"{programs[each.program].name} {each.program[:6]}",
            f"{each.target.cpu}×{each.target.threads}",
            each.role,
            each.status if each.seconds is None else duration(each.seconds),
            each.message.strip().partition("\n")[0] or _main_knobs(each.schedule),
        )
        for each in measurements
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _main_knobs(schedule: Schedule) -> str:
    """Where kernels differ, their values stand side by side."""
    levels = [each.given() for each in (schedule, *schedule.kernels.values())]
    values = {
        name: dict.fromkeys(_text(each[name]) for each in levels if name in each)
        for name in _MAIN_KNOBS
    }
    return " ".join(f"{name}={'/'.join(texts)}" for name, texts in values.items() if texts)


def _text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
