"""Says what became of each fusion edge and loop, and where a knob was not applied as given."""

from collections.abc import Iterator
from typing import Any

from fusetune.compiler.backend.flow import FlowEntry
from fusetune.compiler.flow.independence import is_independent
from fusetune.compiler.flow.time_tiles import joined_name
from fusetune.compiler.fusion.control import Decision
from fusetune.compiler.fusion.reshapes import only_drops_unit_dims
from fusetune.compiler.ir.flow import Repeat
from fusetune.compiler.ir.loops import Compute, Loop, walk
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.structured import Reshape, all_nodes
from fusetune.compiler.lowering.commands import ForEach, all_commands
from fusetune.compiler.lowering.tails import allows
from fusetune.compiler.pipeline import Plan, TiledKernel, lower
from fusetune.compiler.planning.keys import unmatched_entries
from fusetune.compiler.schedule import Knobs, Schedule

_PLACES = {"inline": "into the body", "tile": "into the tile loops"}
_LIMITS = {
    "tile_sizes": "a tile as long as its loop, or along an ordered reduction, leaves it whole",
    "interchange": "only tiled loops have an order",
    "parallel": "the outermost tile loop is missing, or is a reduction that is not split",
    "split_reduction": "no reduction loop is tiled",
    "tile_tail": "no loop is tiled",
    "pad_inputs_only": "the tiles are not padded",
    "single_iter": "the tail is not continuous",
    "sweep": "no producer follows its reader by rows, or the tiles are padded or cut a reduction",
    "stream_stores": "only an op without a reduction streams, in steps of whole cache lines,"
    " and in rows that are long or end with a line",
    "prefetch": "no loop is tiled",
    "tail": "no loop can be vectorised",
    "vector_loop": "that loop is missing, has one step, or must run in order",
    "vector_width": "the vector loop is too short",
    "unroll": "the vector loop is too short, or the body too large",
    "row_loop": "rows need another parallel loop, and more than one of them",
    "rows": "no other parallel loop is that long, or the body is too large",
    "loop_order": "reductions stay inside, and ordered ones keep their order",
    "pack_paddings": "a scalar or a table is never copied",
    "hoist_paddings": "there is no copy, or fewer tile loops",
}
_STAGE_KNOBS = {
    "tail", "vector_loop", "vector_width", "unroll", "row_loop", "rows", "loop_order",
    "pack_paddings", "hoist_paddings", "single_iter",
}  # fmt: skip


def explain_plan(planned: Plan) -> list[str]:
    """Ops are named as in the unfused program."""
    schedule = planned.schedule
    lines = [_edge(decision) for decision in sorted(planned.partition.decisions, key=_by_edge)]
    fused = planned.partition.program
    lines += planned.partition.notes
    for node in fused.nodes:
        if isinstance(node, Reshape) and node.source in fused.producers:
            lines += [] if node.result in fused.results else [_kept(node, schedule)]
    for kernel in planned.kernels:
        lines += [f"kernel {kernel.plan.group.key}: {note}" for note in _notes(kernel, schedule)]
    return lines + list(_unmatched(planned))


def explain_loops(program: Program, planned: Plan) -> list[str]:
    """How each loop of the program runs, under the name of its step."""
    if not (outline := planned.partition.outline):
        return []
    entry = lower(planned).call
    commands = all_commands(entry.commands if isinstance(entry, FlowEntry) else ())
    on_threads = {each.step for each in commands if isinstance(each, ForEach) and each.is_parallel}
    kept = _loops(outline.program)

    def fate(old: Repeat) -> str:
        if joined_name(old.step, planned.schedule.steps_at_once) in kept:
            return f"{planned.schedule.steps_at_once} steps at a time share their tiles"
        if (new := kept.get(old.step)) is None and is_independent(old, program.local_symbols):
            return "widened: its steps are one more parallel loop of its ops"
        if new is None or new.count != old.count:
            return "folded into one op, whose values stay in registers"
        if old.step in on_threads:
            return "its steps run on threads"
        if old.step in outline.independent:
            return "its steps are independent, but run on one thread"
        return "its steps run in order"

    return [f"loop {step}: {fate(each)}" for step, each in _loops(program).items()]


def _loops(program: Program) -> dict[str, Repeat]:
    return {node.step: node for node in all_nodes(program.nodes) if isinstance(node, Repeat)}


def _unmatched(planned: Plan) -> Iterator[str]:
    for entry in unmatched_entries(planned.schedule, planned.partition.groups):
        yield f"the schedule's entry {entry} matches no kernel{' or op' * ('/' in entry)}"
    producers = {str(each.producer) for each in planned.partition.decisions}
    for edge in planned.schedule.edges:
        if edge != "*" and edge.partition("->")[0] not in producers:
            yield f"the schedule's entry {edge} matches no edge"


def _by_edge(decision: Decision) -> tuple[int, int, str]:
    return decision.producer, decision.consumer, decision.placement


def _edge(decision: Decision) -> str:
    producer, consumer, placement, outcome, reason = decision
    verdict = (
        f"{outcome} {_PLACES[placement]}" if outcome == "fused" else f"{outcome} ({placement})"
    )
    return f"%{producer} -> %{consumer}: {verdict}{f': {reason}' if reason else ''}"


def _kept(reshape: Reshape, schedule: Schedule) -> str:
    if schedule.reshape_folding == "none":
        reason = "reshape_folding is none"
    elif only_drops_unit_dims(reshape) and not schedule.fold_unit_dim_reshapes:
        reason = "it only drops unit dimensions, and fold_unit_dim_reshapes is off"
    else:
        reason = "no split of whole loops gives both shapes, or its reader gathers from it"
    return f"{reshape.result}, a reshape of {reshape.source}, is not folded: {reason}"


def _notes(kernel: TiledKernel, schedule: Schedule) -> Iterator[str]:
    plan = kernel.plan
    names = ["", *(f" for %{stage.op.id}" for stage in plan.stages)]
    for name, (key, used) in zip(names, plan.knobs.items(), strict=True):
        narrower = Knobs().overlaid(schedule.kernels.get(plan.group.key))
        overridden = narrower.overlaid(schedule.kernels.get(key)).given()
        applies = _STAGE_KNOBS if name else _LIMITS.keys() - _STAGE_KNOBS
        for knob, wanted in schedule.given().items():
            got = getattr(used, knob, None)
            if knob in applies and knob not in overridden and not _agrees(wanted, got):
                yield f"{knob} is {got}, not {wanted}{name}: {_LIMITS[knob]}"
    yield from kernel.notes
    if sweep := plan.sweep:
        ops = ", ".join(f"%{plan.stages[number].op.id}" for number in sorted(sweep.paces))
        rows = max(each.spare for each in sweep.windows.values()) + plan.sweep_rows
        yield f"{ops} sweep together in steps of {plan.sweep_rows}, and keep at most {rows}"
    if any(isinstance(each, Compute) and each.streams for each in walk(kernel.block)):
        yield "its results are streamed past the caches"
    for each in walk(kernel.block):
        if isinstance(each, Loop) and each.size and plan.tile_tail in ("continuous", "overlap"):
            if not allows(each, plan.tile_tail):
                yield f"loop {each.variable} is peeled: its tiles add up, or are stored by number"
        elif (
            isinstance(each, Compute)
            and (each.resumes or each.overwrites)
            and each.nest
            and each.nest.tail == "overlap"
        ):
            yield f"%{each.op.id} masks its tail: an overlap would update some results twice"


def _agrees(wanted: Any, got: Any) -> bool:
    """A list is cut or filled to fit each op, and that is no surprise."""
    if isinstance(wanted, tuple) and isinstance(got, tuple):
        return all(a == b for a, b in zip(wanted, got, strict=False))
    return bool(wanted == got)
