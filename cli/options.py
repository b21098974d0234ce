"""Options that several commands take. Use them as annotations: `db: Db = None`."""

from typing import Annotated

from typer import Option

Db = Annotated[
    str | None,
    Option(
        "--db",
        metavar="PATH|URL",
        help="The database. By default FUSETUNE_DB, else a file in your data folder.",
    ),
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
        help="'analytical', a plugin's name or folder, or a model.json.",
    ),
]
