"""`fusetune history`."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fusetune.autotune.words import counted, duration
from fusetune.cli.options import Args, Db, Json, ProgramFilter
from fusetune.cli.output import print_json, print_rows
from fusetune.compiler.errors import ArgumentError
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.version import CODEGEN_VERSION

if TYPE_CHECKING:
    from fusetune.db.measurement import Measurement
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
            help=f"Only the newest N. By default {_TABLE_ROWS} in the table, and else all.",
        ),
    ] = None,
    db: Db = None,
    as_json: Json = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV on stdout.")] = False,
    optuna: Annotated[
        Path | None, Option(metavar="FILE", help="Write them as studies, for optuna-dashboard.")
    ] = None,
) -> None:
    """List the stored measurements, oldest first."""
    from fusetune.autotune.reporting.history import as_frame, select_measurements, spreadsheet_safe
    from fusetune.db.rows import measurement_key
    from fusetune.db.store import Store

    if (forms := as_json + as_csv + bool(optuna)) > 1:
        raise ArgumentError("give just one of --json, --csv and --optuna")
    limit = limit or (None if forms else _TABLE_ROWS)
    with Store.open(db, create=False) as store:
        found, programs = select_measurements(store, program, args, limit)
    if optuna:
        from fusetune.autotune.reporting.studies import STUDIES_FILE, export_studies

        STUDIES_FILE.check(optuna)
        count = export_studies(optuna, found, programs)
        print(
            f"Wrote {counted(len(found), 'trial')} in {count} stud{'y' if count == 1 else 'ies'}."
        )
        print("Open them with: optuna-dashboard", shlex.quote(f"sqlite:///{optuna}"))
    elif as_json:
        ids = ({"id": measurement_key(each), "name": programs[each.program].name} for each in found)
        print_json([own | each.to_dict() for own, each in zip(ids, found, strict=True)])
    elif as_csv:
        spreadsheet_safe(as_frame(found, programs)).to_csv(
            sys.stdout, index=False, lineterminator="\r\n"
        )
    elif not found:
        print(f"{store} holds no measurements.")
    else:
        _print_table(found, programs)
        if len(found) == limit:
            print(f"These are the newest {limit}. --limit gives more.")


def _print_table(measurements: list["Measurement"], programs: dict[str, "StoredProgram"]) -> None:
    rows = [("when", "program", "machine", "role", "result", "knobs or cause")]
    rows += [
        (
            f"{each.time.astimezone():%Y-%m-%d %H:%M}",
            f"{programs[each.program].name} {each.program[:6]}",
            f"{each.target.cpu}×{each.target.threads}",
            each.role,
            _result(each),
            each.message.strip().partition("\n")[0] or _main_knobs(each.schedule),
        )
        for each in measurements
    ]
    print_rows(rows)


def _result(measurement: "Measurement") -> str:
    seconds, version = measurement.seconds, measurement.codegen_version
    result = measurement.status if seconds is None else duration(seconds)
    result += f" ({measurement.steps} steps)" * bool(measurement.steps)
    if version == CODEGEN_VERSION:
        return result
    return f"{result} ({'earlier' if version < CODEGEN_VERSION else 'later'} version)"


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
