"""`fusetune build`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from fusetune.cli import options
from fusetune.cli.knobs import with_knob_flags
from fusetune.cli.output import print_json


@with_knob_flags
def build(
    source: options.SourceName,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the library's files.")],
    args: options.Args = None,
    target: Annotated[
        str,
        Option(
            metavar="NAME,...",
            help="native, x86-64, x86-64-v2, x86-64-v3, x86-64-v4, aarch64 or aarch64+dotprod.",
        ),
    ] = "native",
    shared: Annotated[bool, Option("--shared", help="Also link a .so, for fusetune.load.")] = False,
    name: Annotated[
        str | None,
        Option("--name", metavar="NAME", help="For files and symbols, if not the program's."),
    ] = None,
    contract: options.Contract = False,
    schedule: options.ScheduleFile = None,
    db: Annotated[
        str | None, Option(metavar="PATH|URL", help="Where the best schedule is.")
    ] = None,
    threads: options.Threads = None,
    cost_model: options.CostModelChoice = None,
    as_json: options.Json = False,
    *,
    knobs: dict[str, Any],
) -> None:
    """Write an object file and a C header, which need neither Python nor LLVM.

    They have the best stored schedule, else the cost model's. The flags after --json are knobs.
    """
    from fusetune.autotune.sources.arguments import load_program
    from fusetune.cli.scheduling import schedule_to_ship
    from fusetune.compiler.backend.host import host_target
    from fusetune.compiler.runtime.standalone.building import build_library, check_library
    from fusetune.compiler.runtime.standalone.cpus import named_targets

    targets = named_targets(target, host_target(threads))
    program = load_program(source, args, contract=contract)
    check_library(program, out, name)
    chosen = {
        each: schedule_to_ship(program, each, knobs, file=schedule, db=db, cost_model=cost_model)
        for each in targets
    }
    files = build_library(program, {n: own for n, (own, _) in chosen.items()}, out, name, shared)
    origins = {each.model or each.cpu: origin for each, (_, origin) in chosen.items()}
    if as_json:
        print_json({"name": program.name, "files": [*map(str, files)], "schedules": origins})
        return
    for cpu, origin in origins.items():
        print(f"For {cpu}: {origin}.")
    print(f"Wrote {', '.join(each.name for each in files)} to {out}.")
