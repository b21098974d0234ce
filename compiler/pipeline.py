"""The compiler's steps, in order.

partition   Program → fused ops, grouped into kernels
plan        a kernel → its knobs, and loops over tiles. Cost models read this.
lower       loops over tiles → loops of vector instructions
emit        → LLVM text
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from fusetune.compiler.backend.emit import emit_module
from fusetune.compiler.backend.frame import Frame, lay_out
from fusetune.compiler.backend.math import expand
from fusetune.compiler.fusion.control import Advisor, Control, Decision, accept_all, scheduled
from fusetune.compiler.fusion.elementwise import fuse_elementwise
from fusetune.compiler.fusion.fma import allow_fma, contract_products, mark_products
from fusetune.compiler.fusion.grouping import Group, group_ops
from fusetune.compiler.fusion.reshapes import fold_reshapes
from fusetune.compiler.ir.loops import (
    Block,
    Fail,
    Loop,
    View,
    buffers,
    map_computes,
    walk,
)
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.structured import Value
from fusetune.compiler.lowering.collapse import collapse_loops
from fusetune.compiler.lowering.in_place import allow_overwriting
from fusetune.compiler.lowering.padding import pad_and_pack
from fusetune.compiler.lowering.piecewise import split_pieces
from fusetune.compiler.lowering.prefetching import prefetch_tiles
from fusetune.compiler.lowering.tails import split_tile_loops
from fusetune.compiler.lowering.tiling import tile_and_fuse
from fusetune.compiler.lowering.vectorise import vectorise
from fusetune.compiler.planning.buffers import assign_buffers, call_arrays
from fusetune.compiler.planning.kernels import KernelPlan, plan_kernel
from fusetune.compiler.planning.keys import unmatched_entries, with_current_keys
from fusetune.compiler.planning.nests import with_default_nests
from fusetune.compiler.schedule import Placement, ReshapeFolding, Schedule
from fusetune.compiler.target import Target


@dataclass(frozen=True)
class Partition:
    program: Program  # after elementwise fusion
    groups: tuple[Group, ...]
    decisions: tuple[Decision, ...]

    @cached_property
    def memory(self) -> Mapping[Value, View]:
        return assign_buffers(self.program, [group.root for group in self.groups])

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


@dataclass(frozen=True)
class Plan:
    schedule: Schedule  # as it was given, but under today's keys
    partition: Partition
    kernels: tuple[TiledKernel, ...]
    in_place: tuple[int, ...]  # the updated arguments that may share memory with their results

    def explicit(self, schedule: Schedule) -> Schedule:
        """`schedule`, which this plan was made from, with every knob of every kernel set."""
        knobs = {key: each for kernel in self.kernels for key, each in kernel.plan.knobs.items()}
        return replace(schedule, kernels=knobs)


@dataclass(frozen=True)
class Lowered:
    kernels: tuple[Block, ...]
    frame: Frame
    messages: tuple[str, ...]  # of the checks that can fail
    uses_threads: bool


def fuse(
    program: Program,
    control: Control | None = None,
    fold_unit_dim_reshapes: bool = False,
    reshape_folding: ReshapeFolding = "expansion",
) -> Program:
    """Fold reshapes, and fuse elementwise producers into their consumers where `control` agrees."""
    knobs = Schedule(reshape_folding=reshape_folding, fold_unit_dim_reshapes=fold_unit_dim_reshapes)
    program = fold_reshapes(program, knobs.reshape_folding, knobs.fold_unit_dim_reshapes)
    return fuse_elementwise(program, control or accept_all)[0]


def partition(
    program: Program, schedule: Schedule, target: Target, control: Advisor | None = None
) -> Partition:
    # What is worth computing again can only be judged once cheap producers have grown together.
    is_staged = schedule.recompute and not control
    first = [scheduled(replace(schedule, recompute=0))] if is_staged else []
    control = control or scheduled(schedule)
    program = fold_reshapes(program, schedule.reshape_folding, schedule.fold_unit_dim_reshapes)
    # Products are marked before fusion, as only then does the program show how often each is used.
    program = mark_products(program) if target.has_fma else program
    program, inlining = fuse_elementwise(program, *first, control)
    program = contract_products(program)
    groups, tiling = group_ops(program, control, schedule.merge_siblings)
    return Partition(program, tuple(groups), (*inlining, *tiling))


def tile_kernel(parts: Partition, group: Group, schedule: Schedule, target: Target) -> TiledKernel:
    knobs = plan_kernel(group, schedule, parts.program, target)
    block, notes = pad_and_pack(tile_and_fuse(knobs, parts.memory), knobs, parts.program, target)
    return TiledKernel(knobs, with_default_nests(block, parts.program, target), tuple(notes))


def plan(program: Program, schedule: Schedule, target: Target) -> Plan:
    parts = partition(program, schedule, target)
    if unmatched_entries(schedule, parts.groups):
        # Up to code generator 2 every product contracted, and that shows in a kernel's key.
        former = partition(allow_fma(program), schedule, target)
        schedule = with_current_keys(schedule, former.groups, parts.groups)
    tiled = [tile_kernel(parts, group, schedule, target) for group in parts.groups]
    blocks, in_place = allow_overwriting(
        parts.program, parts.memory, [each.block for each in tiled]
    )
    kernels = (
        replace(each, block=prefetch_tiles(block, parts.program, target))
        for each, block in zip(tiled, blocks, strict=True)
    )
    return Plan(schedule, parts, tuple(kernels), in_place)


def with_tails(kernel: TiledKernel) -> Block:
    # Tails come before vectors, which gain from constant tile sizes.
    block = split_tile_loops(kernel.block, kernel.plan.tile_tail, kernel.plan.single_iter)
    return map_computes(block, split_pieces)


def lower(planned: Plan) -> Lowered:
    # Collapsing comes after pieces, as it needs addresses without their clamps.
    blocks = (map_computes(with_tails(kernel), collapse_loops) for kernel in planned.kernels)
    kernels = tuple(vectorise(block, expand) for block in blocks)
    statements = [statement for block in kernels for statement in walk(block)]
    messages = tuple(dict.fromkeys(each.message for each in statements if isinstance(each, Fail)))
    program = planned.partition.program
    frame = lay_out(
        call_arrays(program),
        [name for name, _ in program.typical_sizes],
        list(map(buffers, kernels)),
        bool(messages),
    )
    threaded = any(isinstance(each, Loop) and each.parallel for each in statements)
    return Lowered(kernels, frame, messages, threaded)


def emit(lowered: Lowered) -> str:
    return emit_module(lowered.kernels, lowered.frame, lowered.messages)
