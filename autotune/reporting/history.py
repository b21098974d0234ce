"""Stored measurements as a table."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from fusetune.autotune.sources.selection import select_programs
from fusetune.compiler.errors import ArgumentError
from fusetune.db.measurement import Measurement
from fusetune.db.rows import measurement_key
from fusetune.db.store import Store, StoredProgram

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = {
    **dict.fromkeys(["id", "name", "signature", "program"], "string"),
    "time": "datetime64[us, UTC]",
    **dict.fromkeys(["cpu", "target"], "string"),
    **dict.fromkeys(["threads", "codegen_version"], "int64"),
    **dict.fromkeys(["run", "role", "status"], "string"),
    **dict.fromkeys(["seconds", "reference"], "float64"),
    **dict.fromkeys(["message", "schedule"], "string"),
}
_LIKE_A_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def history(
    program: str | None = None,
    *,
    db: str | os.PathLike[str] | None = None,
    limit: int | None = None,
) -> "pd.DataFrame":
    """A row for each stored measurement, oldest first. A limit keeps the newest.

    `program` is a name or the start of a hash.
    """
    if limit is not None and limit < 1:
        raise ArgumentError(f"limit must be at least 1, not {limit}")
    with Store.open(db, create=False) as store:
        return as_frame(*select_measurements(store, program, None, limit))


def select_measurements(
    store: Store, program: str | None, args: Sequence[str] | None, limit: int | None
) -> tuple[list[Measurement], dict[str, StoredProgram]]:
    chosen = select_programs(store, program, args)
    hashes = [None] if program is None else [each.hash for each in chosen]
    found = [each for hash in hashes for each in store.measurements(hash, limit=limit)]
    programs = {each.hash: each for each in store.programs()}  # a run may be adding some
    return sorted(found, key=lambda each: each.time)[-(limit or 0) :], programs


def as_frame(
    measurements: Sequence[Measurement], programs: Mapping[str, StoredProgram]
) -> "pd.DataFrame":
    import pandas as pd

    rows = [
        {
            **vars(each),
            "id": measurement_key(each),
            "name": programs[each.program].name,
            "signature": programs[each.program].signature,
            "cpu": each.target.model or each.target.cpu,
            "target": each.target.key,
            "threads": each.target.threads,
            "seconds": each.seconds,
            "schedule": each.schedule.to_json(),
        }
        for each in measurements
    ]
    return pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)


def spreadsheet_safe(frame: "pd.DataFrame") -> "pd.DataFrame":
    """An apostrophe keeps a spreadsheet from running a text as a formula."""
    texts = (name for name, kind in _COLUMNS.items() if kind == "string")
    return frame.assign(
        **{n: frame[n].str.replace(_LIKE_A_FORMULA, r"'\1", regex=True) for n in texts}
    )
