"""The compiler's steps, in order.

outline     a Program with loops or branches → its stretches, as one flat program for what follows
partition   Program → fused ops, grouped into kernels
plan        a kernel → its knobs, and loops over tiles. Cost models read this.
lower       kernels → routines, and the places of their buffers
emit        each distinct routine → loops of vector instructions → LLVM text
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from fusetune.compiler.backend.emit import emit_routine
from fusetune.compiler.backend.entry import emit_entry
from fusetune.compiler.backend.flow import FlowEntry, emit_flow_entry
from fusetune.compiler.backend.frame import Frame, lay_out, lay_out_kept
from fusetune.compiler.backend.workspace import lay_out_commands
from fusetune.compiler.backend.writer import LlvmModule
from fusetune.compiler.flow.folding import fold_array_loop
from fusetune.compiler.flow.hoisting import hoist_invariants
from fusetune.compiler.flow.joining import join_stretches
from fusetune.compiler.flow.rewriting import rewrite_loops
from fusetune.compiler.flow.stretches import Outline, Stretch, cut_into_stretches
from fusetune.compiler.flow.time_tiles import join_steps
from fusetune.compiler.flow.widening import widen_loop
from fusetune.compiler.fusion.blocking import block_reductions
from fusetune.compiler.fusion.control import Advisor, Control, Decision, accept_all, scheduled
from fusetune.compiler.fusion.dot_products import use_dot_products
from fusetune.compiler.fusion.elementwise import fuse_elementwise
from fusetune.compiler.fusion.fma import allow_fma, contract_products, mark_products
from fusetune.compiler.fusion.grouping import Group, group_ops
from fusetune.compiler.fusion.layouts import choose_layouts
from fusetune.compiler.fusion.reshapes import fold_reshapes
from fusetune.compiler.fusion.setup import fixed_values, setup_ops, sparing
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.loops import (
    Block,
    View,
)
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.work import points
from fusetune.compiler.lazy import cached_property
from fusetune.compiler.lowering.in_place import allow_overwriting
from fusetune.compiler.lowering.padding import pad_and_pack
from fusetune.compiler.lowering.placing import Kernels, place_values
from fusetune.compiler.lowering.prefetching import prefetch_tiles
from fusetune.compiler.lowering.routine import Routine
from fusetune.compiler.lowering.tiling import tile_and_fuse
from fusetune.compiler.planning.buffers import assign_buffers, call_arrays, constants, fixed_arrays
from fusetune.compiler.planning.kernels import KernelPlan, plan_kernel
from fusetune.compiler.planning.keys import unmatched_entries, with_current_keys
from fusetune.compiler.planning.nests import with_default_nests
from fusetune.compiler.schedule import Placement, ReshapeFolding, Schedule
from fusetune.compiler.target import Target

_ENTRY = "fusetune_entry"


@dataclass(frozen=True)
class Partition:
    program: Program  # after elementwise fusion
    groups: tuple[Group, ...]
    decisions: tuple[Decision, ...]
    setup: tuple[Group, ...]  # the kernels that depend only on weights
    outline: Outline | None
    stretches: Mapping[int, Stretch]  # of the outline, by the ids of the ops
    notes: tuple[str, ...]  # on the rewrites that change the algorithm

    def runs(self, group: Group) -> int:
        """How often a kernel runs in a typical call."""
        return self.stretches[group.root.id].runs if self.outline else 1

    @cached_property
    def memory(self) -> Mapping[Value, View]:
        roots = ([group.root for group in each] for each in (self.setup, self.groups))
        return assign_buffers(self.program, *roots)

    @property
    def edges(self) -> dict[str, Placement]:
        """The `Schedule.edges` that make the same decisions."""
        fused = (each for each in reversed(self.decisions) if each.outcome == "fused")
        return {"*": "materialise", **{f"{e.producer}->{e.consumer}": e.placement for e in fused}}


@dataclass(frozen=True)
class TiledKernel:
    plan: KernelPlan
    block: Block
    notes: tuple[str, ...]
    packing: Block  # of its weights, once


@dataclass(frozen=True)
class Plan:
    schedule: Schedule  # as it was given, but under today's keys
    partition: Partition
    kernels: tuple[TiledKernel, ...]
    setup: tuple[TiledKernel, ...]
    in_place: tuple[int, ...]  # the updated arguments that may share memory with their results
    target: Target

    def explicit(self, schedule: Schedule) -> Schedule:
        """`schedule`, which this plan was made from, with every knob of every kernel set."""
        knobs = {key: each for kernel in self.kernels for key, each in kernel.plan.knobs.items()}
        return replace(schedule, kernels=knobs)


@dataclass(frozen=True)
class Entry:
    """A function that is called from outside."""

    name: str
    routines: tuple[Routine, ...]
    frame: Frame
    in_steps: bool = False  # whether a call runs just one of the routines

    @property
    def uses_threads(self) -> bool:
        return any(each.uses_threads for each in self.routines)

    @property
    def scratch_bytes(self) -> Index:
        return self.frame.scratch_bytes


@dataclass(frozen=True)
class Lowered:
    call: Entry | FlowEntry
    setup: Entry  # fills the kept block
    kept_bytes: int
    in_place: tuple[int, ...]  # the updated arguments that may share memory with their results

    @property
    def entries(self) -> list[Entry | FlowEntry]:
        return [self.call, self.setup] if self.kept_bytes else [self.call]

    @property
    def spent_arrays(self) -> list[list[int]]:
        """For each routine of the setup: the places of the arrays that nothing reads after it."""
        steps = enumerate(self.setup.routines + self.call.routines)
        last = {buffer.name: number for number, each in steps for buffer in each.buffers}
        arrays = self.setup.frame.arrays
        return [
            [place for place, name in enumerate(arrays) if last.get(name) == number]
            for number in range(len(self.setup.routines))
        ]

    @property
    def routines(self) -> list[Routine]:
        """The distinct ones."""
        return [*{each.name: each for entry in self.entries for each in entry.routines}.values()]

    @property
    def labels(self) -> dict[str, str]:
        """What a profiler calls each routine: `kernel3` after the first that it serves."""
        found = {each.name: "setup" for each in self.setup.routines}
        for each in sorted(self.call.routines, key=lambda each: -each.number or -math.inf):
            found[each.name] = f"kernel{each.number}" if each.number else "copy"
        return found


def fuse(
    program: Program,
    control: Control | None = None,
    fold_unit_dim_reshapes: bool = False,
    reshape_folding: ReshapeFolding = "expansion",
) -> Program:
    """Fold reshapes, and fuse elementwise producers into their consumers where `control` agrees."""
    knobs = Schedule(reshape_folding=reshape_folding, fold_unit_dim_reshapes=fold_unit_dim_reshapes)
    outline = cut_into_stretches(program) if program.has_flow else None
    program = outline.flat if outline else program
    program = fold_reshapes(program, knobs.reshape_folding, knobs.fold_unit_dim_reshapes)
    program = fuse_elementwise(program, control or accept_all)[0]
    return join_stretches(outline, program) if outline else program


def outline_of(program: Program, steps_at_once: int = 1) -> Outline:
    """It depends on no other knob, so it stays with the program."""
    known: dict[int, Outline] = vars(program).setdefault("outlines", {})
    if steps_at_once not in known:
        # Hoisting comes first, as what it moves need not suit the others.
        for rewrite in (hoist_invariants, fold_array_loop, widen_loop):
            program = rewrite_loops(program, rewrite)
        if steps_at_once > 1:
            program = rewrite_loops(program, partial(join_steps, steps=steps_at_once))
        known[steps_at_once] = cut_into_stretches(program)
    return known[steps_at_once]


def partition(
    program: Program,
    schedule: Schedule,
    target: Target,
    control: Advisor | None = None,
    *,
    minds_weights: bool = True,
) -> Partition:
    outline = outline_of(program, schedule.steps_at_once) if program.has_flow else None
    program = outline.flat if outline else program
    # What is worth computing again can only be judged once cheap producers have grown together.
    is_staged = schedule.recompute and not control
    first = [scheduled(replace(schedule, recompute=0))] if is_staged else []
    control = control or scheduled(schedule)
    program = fold_reshapes(program, schedule.reshape_folding, schedule.fold_unit_dim_reshapes)
    program, notes = block_reductions(program, schedule.reduction_block)
    program, dots = use_dot_products(program, schedule.dot_products, target)
    notes += dots
    # Products are marked before fusion, as only then does the program show how often each is used.
    program = mark_products(program) if target.has_fma else program
    setup = setup_ops(program) if minds_weights else frozenset()
    controls = [sparing(setup, each) for each in (*first, control)]
    program, inlining = fuse_elementwise(program, *controls)
    program = contract_products(program)
    if program.weights and minds_weights and schedule.channels_last:
        program = choose_layouts(program, fixed_values(program, setup), schedule.short_rows)
    stretches = outline.stretches_of(program) if outline else {}
    groups, tiling = group_ops(
        program, controls[-1], schedule.merge_siblings, setup if minds_weights else None, stretches
    )
    each_call, once = ([g for g in groups if (g.root.id in setup) == n] for n in (False, True))
    return Partition(
        program, tuple(each_call), (*inlining, *tiling), tuple(once), outline, stretches, (*notes,)
    )


def tile_kernel(parts: Partition, group: Group, schedule: Schedule, target: Target) -> TiledKernel:
    knobs = plan_kernel(group, schedule, parts.program, target)
    *blocks, notes = pad_and_pack(tile_and_fuse(knobs, parts.memory), knobs, parts.program, target)
    block, packing = (with_default_nests(each, parts.program, target) for each in blocks)
    return TiledKernel(knobs, block, tuple(notes), packing)


def plan(program: Program, schedule: Schedule, target: Target) -> Plan:
    parts = partition(program, schedule, target)
    if unmatched_entries(schedule, parts.groups):
        schedule, parts = _as_stored(program, schedule, target, parts)
    tiled = [tile_kernel(parts, group, schedule, target) for group in parts.groups]
    blocks, in_place = allow_overwriting(
        parts.program, parts.memory, [each.block for each in tiled]
    )
    kernels = (
        replace(each, block=prefetch_tiles(block, each.plan.prefetch, parts.program, target))
        for each, block in zip(tiled, blocks, strict=True)
    )
    setup = (tile_kernel(parts, group, Schedule(), target) for group in parts.setup)
    return Plan(schedule, parts, tuple(kernels), tuple(setup), in_place, target)


def _as_stored(
    program: Program, schedule: Schedule, target: Target, parts: Partition
) -> tuple[Schedule, Partition]:
    """The kernels that a schedule of an earlier code generator names, under today's keys.

    Up to 2 every product contracted, up to 3 weights had no say in fusion, and up to 4 there were
    no dot products.
    """
    plain = replace(schedule, dot_products="none")
    former = partition(allow_fma(program), plain, target, minds_weights=False)
    same = partition(program, plain, target, minds_weights=False)
    renamed = with_current_keys(schedule, former.groups, same.groups)
    if not unmatched_entries(renamed, same.groups):
        return renamed, same
    return with_current_keys(schedule, former.groups, parts.groups), parts


def lower(planned: Plan) -> Lowered:
    program = planned.partition.program
    symbols = tuple(name for name, _ in program.typical_sizes)

    def routine(kernel: TiledKernel, number: int = 0) -> Routine:
        tails = kernel.plan.tile_tail, kernel.plan.single_iter
        return Routine(kernel.block, symbols, *tails, planned.target, number)

    def packing(kernel: TiledKernel) -> list[Routine]:
        return [Routine(kernel.packing, ())] if kernel.packing else []

    def entry(name: str, routines: list[Routine], arrays: list[str]) -> Entry:
        used = [each.buffers for each in routines]
        return Entry(name, tuple(routines), lay_out(arrays, kept, used, program.estimate))

    calls = [routine(each, number) for number, each in enumerate(planned.kernels, 1)]
    once: list[Routine] = []
    for kernel in planned.setup:
        once += [*packing(kernel), replace(routine(kernel), symbols=())]
    once += [each for kernel in planned.kernels for each in packing(kernel)]
    kept, kept_bytes = lay_out_kept(buffer for each in calls for buffer in each.buffers)
    setup = replace(entry("fusetune_setup", once, fixed_arrays(program)), in_steps=True)
    if outline := planned.partition.outline:
        call, in_place = _flow_entry(planned, outline, calls)
        return Lowered(call, setup, 0, in_place)
    return Lowered(entry(_ENTRY, calls, call_arrays(program)), setup, kept_bytes, planned.in_place)


def _flow_entry(
    planned: Plan, outline: Outline, routines: Sequence[Routine]
) -> tuple[FlowEntry, tuple[int, ...]]:
    parts, flat, source = planned.partition, outline.flat, outline.program
    fused, kernels = parts.program, Kernels({}, {})
    for group, routine in zip(parts.groups, routines, strict=True):
        size = sum(points(op, fused) for op in group.ops)
        kernels.routines.setdefault(parts.stretches[group.root.id], []).append((routine, size))
    before, after = ([*(n.value for n in each.arguments), *each.results] for each in (flat, fused))
    kernels.buffers.update(
        zip(before, (parts.memory[value].buffer for value in after), strict=True)
    )
    placed = place_values(outline, kernels, planned.target)
    fixed = [parts.memory[each.result].buffer for each in constants(fused)]
    arrays = [*placed.arguments, *placed.results, *fixed, *placed.weights]
    space = lay_out_commands(placed.commands, arrays, ix.variable("threads"), source)
    symbols = tuple(name for name, _ in source.typical_sizes)
    return FlowEntry(_ENTRY, placed.commands, space, symbols, placed.adoptions), placed.in_place


def emit_entries(
    module: LlvmModule, lowered: Lowered, checks: Mapping[str, list[str]]
) -> list[list[list[str]]]:
    """`checks` has the messages of each routine. Gives those of each entry's routines in turn."""
    if isinstance(lowered.call, FlowEntry):
        return [emit_flow_entry(module, lowered.call, checks)]
    entries = [lowered.call, lowered.setup][: len(lowered.entries)]
    for entry in entries:
        emit_entry(module, entry.name, entry.routines, entry.frame, entry.in_steps)
    return [[checks[each.name] for each in entry.routines] for entry in entries]


def emit(lowered: Lowered) -> str:
    """All of it in one module."""
    module = LlvmModule()
    emit_entries(
        module, lowered, {each.name: emit_routine(module, each) for each in lowered.routines}
    )
    return str(module)
