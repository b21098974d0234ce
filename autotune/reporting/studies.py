"""Stored measurements as Optuna's studies, which optuna-dashboard opens."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import fields
from pathlib import Path
from typing import Any

from fusetune.autotune.search.study import PastTrial, write_studies
from fusetune.compiler.files import OutputKind, replacing
from fusetune.compiler.schedule import Schedule
from fusetune.db.measurement import Measurement, drift_factors
from fusetune.db.rows import measurement_key
from fusetune.db.store import StoredProgram

_MARK = b"ftos"  # as SQLite's application id, which tells this file from a tuning database
STUDIES_FILE = OutputKind("a file of studies", b"SQLite format 3\0.{52}" + _MARK)


def export_studies(
    file: Path, measurements: Sequence[Measurement], programs: Mapping[str, StoredProgram]
) -> int:
    """One for each program, target and code generator, whose count it gives."""
    studies: dict[str, list[PastTrial]] = {}
    for each, drift in zip(measurements, drift_factors(measurements), strict=True):
        program, target = programs[each.program], each.target
        name = (
            f"{program.name[:100]}({program.signature[:200]}) {each.program[:8]} on {target.cpu}×"
            f"{target.threads} {target.key[:4]}, version {each.codegen_version}"
        )
        notes = {"id": measurement_key(each), "role": each.role, "status": each.status}
        notes |= {"message": each.message, "schedule": each.schedule.to_json()}
        seconds = each.seconds and each.seconds * drift
        studies.setdefault(name, []).append(
            PastTrial(dict(_choices(each.schedule)), seconds, each.time, notes)
        )
    with tempfile.TemporaryDirectory() as folder:
        write_studies(made := Path(folder, "studies.db"), studies)
        with closing(sqlite3.connect(made)) as connection:
            connection.execute(f"PRAGMA application_id = {int.from_bytes(_MARK)}")
        STUDIES_FILE.check(file)
        with replacing(file) as draft:
            shutil.copyfile(made, draft)
    return len(studies)


def _choices(schedule: Schedule) -> Iterator[tuple[str, Any]]:
    """Kernels go by their keys, and the entries of a list by their places."""
    own = {each.name: getattr(schedule, each.name) for each in fields(schedule)}
    del own["kernels"], own["edges"]
    own |= {f"edge {edge}": placement for edge, placement in schedule.edges.items()}
    for key, knobs in schedule.kernels.items():
        own |= {f"{key} {name}": value for name, value in knobs.given().items()}
    for name, value in own.items():
        if name.endswith("tile_sizes") and value:
            yield from ((f"{name}[{number}]", size) for number, size in enumerate(value))
        else:
            yield name, ",".join(map(str, value)) if isinstance(value, tuple) else value
