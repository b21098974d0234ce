"""`fusetune show`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

from typer import Option

from fusetune.cli import options
from fusetune.cli.knobs import with_knob_flags
from fusetune.cli.output import print_json
from fusetune.compiler.schedule import Schedule

if TYPE_CHECKING:
    from fusetune.compiler.ir.program import Program
    from fusetune.compiler.target import Target

Listing: TypeAlias = Literal[
    "ir", "schedule", "plan", "fused", "mlir", "transform", "loops", "vector", "llvm", "asm"
]


@with_knob_flags
def show(
    source: options.SourceName,
    args: options.Args = None,
    emit: Annotated[Listing, Option(help="The stage to print.")] = "fused",
    explain: Annotated[
        bool, Option("--explain", help="Say what became of each loop, fusion edge and knob.")
    ] = False,
    contract: options.Contract = False,
    schedule: options.ScheduleFile = None,
    best: options.UseBest = False,
    db: options.Db = None,
    lockfile: options.Lockfile = None,
    threads: options.Threads = None,
    cost_model: options.CostModelChoice = None,
    as_json: options.Json = False,
    *,
    knobs: dict[str, Any],
) -> None:
    """Print a program at any stage of the compiler.

    The flags after --json are the knobs of a schedule. With none, the cost model chooses.
    """
    from fusetune.autotune.sources.arguments import load_program
    from fusetune.cli.scheduling import pick_schedule
    from fusetune.compiler import pipeline
    from fusetune.compiler.backend.host import host_target
    from fusetune.compiler.explain import explain_loops, explain_plan

    program, target = load_program(source, args, contract=contract), host_target(threads)
    chosen, origin = pick_schedule(
        program,
        target,
        knobs,
        file=schedule,
        best=best,
        db=db,
        lockfile=lockfile,
        cost_model=cost_model,
    )
    text = _render(emit, program, chosen, target).rstrip("\n")
    notes = None
    if explain:
        planned = pipeline.plan(program, chosen, target)
        notes = [*explain_loops(program, planned), *explain_plan(planned)]
        notes += [] if origin.kind == "given" else [f"schedule: {origin.words}", *origin.misses]
    if as_json:
        print_json({"emit": emit, "schedule": chosen.to_dict(), "text": text, "explain": notes})
    else:
        print(text, *([] if notes is None else ["", *notes]), sep="\n")


def _render(stage: Listing, program: "Program", schedule: Schedule, target: "Target") -> str:
    from fusetune.autotune.reporting.describing import describe, how_often
    from fusetune.compiler import pipeline
    from fusetune.compiler.backend.jit import to_assembly
    from fusetune.compiler.backend.linalg import print_mlir
    from fusetune.compiler.backend.math import expand
    from fusetune.compiler.backend.transform import print_transform
    from fusetune.compiler.flow.joining import join_stretches
    from fusetune.compiler.ir.loop_printer import print_block
    from fusetune.compiler.lowering.routine import Routine

    if stage == "ir":
        return str(program)
    if stage == "schedule":
        return schedule.to_json()
    if stage == "plan":
        return "\n".join(describe(program, schedule, target))
    if stage in ("mlir", "transform"):  # Linalg has no op for the dot product of words
        schedule = replace(schedule, dot_products="none")
    planned = pipeline.plan(program, schedule, target)
    if stage == "transform":
        plans = [each.plan for each in (*planned.kernels, *planned.setup)]
        return print_transform(planned.partition.program, plans, planned.partition.outline)
    if stage in ("fused", "mlir"):
        outline, fused = planned.partition.outline, planned.partition.program
        fused = join_stretches(outline, fused) if outline else fused
        return str(fused) if stage == "fused" else print_mlir(fused)
    if stage in ("llvm", "asm"):
        text = pipeline.emit(pipeline.lower(planned))
        return text if stage == "llvm" else to_assembly(text, target)
    lowered, parts = pipeline.lower(planned), planned.partition
    titles = [f"kernel {each.key}{how_often(parts.runs(each))}" for each in parts.groups]
    titles[:0] = ["once, before the first call"] * len(lowered.setup.routines)
    routines = lowered.setup.routines + lowered.call.routines
    if program.has_flow:  # whose entry inlines some kernels, and adds copies
        symbols = tuple(parts.program.typical_values)
        routines = tuple(
            Routine(each.block, symbols, each.plan.tile_tail, each.plan.single_iter)
            for each in planned.kernels
        )
    blocks = (
        each.with_tails() if stage == "loops" else each.vectorised(expand) for each in routines
    )
    return "\n\n".join(map("{}\n{}".format, titles, map(print_block, blocks)))
