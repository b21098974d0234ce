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
    lockfile: options.Lockfile = None,
    require_tuned: Annotated[
        bool, Option("--require-tuned", help="Fail if a target gets no tuned schedule.")
    ] = False,
    threads: options.Threads = None,
    cost_model: options.CostModelChoice = None,
    as_json: options.Json = False,
    *,
    knobs: dict[str, Any],
) -> None:
    """Write an object file and a C header, which need neither Python nor LLVM.

    They have the nearest stored schedule, else the cost model's. The flags after --json are knobs.
    """
    from fusetune.autotune.sources.arguments import load_program
    from fusetune.cli.scheduling import checked_lookup, pick_schedule
    from fusetune.compiler.backend.host import host_target
    from fusetune.compiler.runtime.standalone.building import build_library, check_library
    from fusetune.compiler.runtime.standalone.cpus import named_targets

    targets = named_targets(target, host_target(threads))
    lookup = checked_lookup(lockfile, cost_model, db, True, require_tuned or None)
    program = load_program(source, args, contract=contract)
    check_library(program, out, name)
    chosen = {
        each: pick_schedule(
            program,
            each,
            knobs,
            file=schedule,
            best=False,
            db=db,
            lockfile=lockfile,
            cost_model=cost_model,
        )
        if schedule or knobs
        else lookup.schedule(program, each)
        for each in targets
    }
    files = build_library(program, {n: own for n, (own, _) in chosen.items()}, out, name, shared)
    origins = {each.model or each.cpu: str(origin) for each, (_, origin) in chosen.items()}
    if as_json:
        print_json({"name": program.name, "files": [*map(str, files)], "schedules": origins})
        return
    for cpu, origin in origins.items():
        print(f"For {cpu}: {origin}.")
    print(f"Wrote {', '.join(each.name for each in files)} to {out}.")
