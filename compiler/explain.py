"""Says what became of each fusion edge, and where a program-wide knob was not applied as given."""

from collections.abc import Iterator
from typing import Any

from fusetune.compiler.fusion.control import Decision
from fusetune.compiler.fusion.reshapes import only_drops_unit_dims
from fusetune.compiler.ir.loops import Compute, Loop, walk
from fusetune.compiler.ir.structured import Reshape
from fusetune.compiler.lowering.tails import allows
from fusetune.compiler.pipeline import Plan, TiledKernel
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
    for node in fused.nodes:
        if isinstance(node, Reshape) and node.source in fused.producers:
            lines += [] if node.result in fused.results else [_kept(node, schedule)]
    for kernel in planned.kernels:
        lines += [f"kernel {kernel.plan.group.key}: {note}" for note in _notes(kernel, schedule)]
    return lines + list(_unmatched(planned))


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
