"""Options that several commands take. Use them as annotations: `db: Db = None`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Db = Annotated[
    str | None,
    Option(
        "--db",
        metavar="PATH|URL",
        help="The database. By default FUSETUNE_DB, else a file in your data folder.",
    ),
]
DataFiles = Annotated[
    list[Path] | None,
    Option("--data", metavar="FILE", help="Read this data file, and a database only with --db."),
]
Json = Annotated[bool, Option("--json", help="Print JSON on stdout.")]
Threads = Annotated[
    int | None,
    Option("--threads", metavar="N", help="By default FUSETUNE_NUM_THREADS, else every core."),
]
CostModelChoice = Annotated[
    str | None,
    Option(
        "--cost-model",
        metavar="MODEL",
        help="'learned' (the default), 'analytical', a plugin's name or folder, or a model.json.",
    ),
]
Scheduler = Annotated[
    str | None,
    Option("--scheduler", metavar="ADDRESS", help="Measure on this Dask scheduler's workers."),
]
SuiteFile = Annotated[Path, Argument(metavar="SUITE", help="A suite's TOML file.")]
Out = Annotated[
    Path | None, Option("--out", metavar="DIR", help="The nights' folder, in place of the suite's.")
]
SourceName = Annotated[
    str,
    Argument(
        metavar="SOURCE",
        help="FILE.py:FUNCTION, PACKAGE.MODULE:FUNCTION, or a .mlir, .onnx or .pt2 file.",
    ),
]
ProgramFilter = Annotated[
    str | None,
    Argument(metavar="PROGRAM", help="A name, the start of a hash, or a source."),
]
# One option under two names, so that specs and files keep their order when they are mixed.
Args = Annotated[
    list[str] | None,
    Option(
        "--arg",
        "--input",
        metavar="ARG",
        help="The next argument: a spec such as 'f32[64,197]', a number, or a .npy, .npz or "
        ".safetensors file.",
    ),
]
Contract = Annotated[
    bool,
    Option("--contract", help="Let a*b+c become one FMA: faster, but not NumPy's bits."),
]
ScheduleFile = Annotated[
    Path | None, Option("--schedule", metavar="FILE.json", help="Use the schedule in this file.")
]
UseBest = Annotated[bool, Option("--best", help="Use the stored best schedule. --db implies it.")]
Lockfile = Annotated[
    Path | None,
    Option(
        "--lockfile",
        metavar="FILE",
        help="Look the schedule up here. By default FUSETUNE_LOCKFILE.",
    ),
]
Accepted = Annotated[
    list[str] | None,
    Argument(metavar="[WORKLOAD]...", help="After --accept: those to accept. By default all."),
]
