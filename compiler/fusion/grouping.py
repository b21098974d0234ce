"""The first half of tile and fuse: which producers run inside which root's tile loops.

Roots are the ops that write a result, and those whose result some consumer left in memory. The
others are visited last first, and each joins every kernel that reads it and whose control agrees.
"""

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace

from fusetune.compiler.fusion.control import Advisor, ConsumerOperand, Decision, ask
from fusetune.compiler.fusion.layers import saves_traffic, why_apart
from fusetune.compiler.fusion.setup import fixed_values
from fusetune.compiler.fusion.siblings import can_merge, merge, merge_stages
from fusetune.compiler.fusion.volumes import stepped_over, why_too_deep
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.products import WeightProduct, is_epilogue, weight_product
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.serialize import structure_key
from fusetune.compiler.ir.structured import Generic, Operand, Reshape, loop_name
from fusetune.compiler.ir.work import is_contraction, is_large
from fusetune.compiler.lazy import cached_property

# A kernel is worth tiling along its shared loops if they give this many tiles.
_ENOUGH_TILES = 8
_MOST_STAGES = 48
_SEARCH_WINDOW = 8

# For each loop of an op, the root's loops that it follows.
Follows = dict[str, frozenset[int]]


@dataclass(frozen=True, eq=False)
class Group:
    """The ops of one kernel in execution order. The last is the root, and writes to memory."""

    ops: tuple[Generic, ...]
    shared_loops: frozenset[int]  # the root's loops along which tiles repeat no producer's work
    fixed: frozenset[Value] = frozenset()  # those of its inputs that are the same in every call

    @property
    def root(self) -> Generic:
        return self.ops[-1]

    @cached_property
    def product(self) -> tuple[int, WeightProduct] | None:
        """Which op is its one product with a weight, if tiles of the root are tiles of that."""
        products = ((n, weight_product(op, self.fixed)) for n, op in enumerate(self.ops))
        found = [(n, product) for n, product in products if product]
        if len(found) != 1:
            return None
        op = self.ops[found[0][0]]
        return found[0] if op is self.root or is_epilogue(self.root, op) else None

    @cached_property
    def key(self) -> str:
        return structure_key(self.ops)


@dataclass(eq=False)
class _GroupDraft:
    root: Generic
    position: int  # kernels with a higher one run earlier
    consumer_id: int
    shared_loops: frozenset[int]
    stages: list[Generic] = field(default_factory=list)
    # Of each input that is too large for a cache: the root's loops that it follows, and its size.
    large_inputs: list[tuple[frozenset[int], int]] = field(default_factory=list)


@dataclass(frozen=True)
class _Read:
    kernel: _GroupDraft
    op: Generic
    operand: Operand
    follows: Follows
    in_root: bool
    steps: int  # over a volume, from this read to the kernel's result


def group_ops(
    program: Program,
    control: Advisor,
    merge_siblings: bool,
    setup: Set[int] | None,
    stretches: Mapping[int, object],
) -> tuple[list[Group], list[Decision]]:
    """The kernels in execution order, and what became of each edge that is left.

    With no `setup`, weights and traffic count for nothing, as up to code generator 3. Ops of
    different `stretches` run at different times.
    """
    kernels: list[_GroupDraft] = []
    reads: dict[Value, list[_Read]] = {}
    decisions: list[Decision] = []
    in_memory = set(program.results)
    fixed = frozenset[Value]() if setup is None else fixed_values(program, setup)

    def note_reads(kernel: _GroupDraft, op: Generic, follows: Follows, in_root: bool) -> None:
        contracts, stepped = is_contraction(op), stepped_over(program, op)
        readers = (read for value in op.results for read in reads.get(value, ()))
        later = max((n.steps for n in readers if n.kernel is kernel and not in_root), default=0)
        for operand in op.inputs:
            if contracts and is_large(program, operand.value):
                followed = (follows.get(name, ()) for name in operand.variables)
                loops = frozenset().union(*followed) - {*kernel.root.reductions}
                kernel.large_inputs.append((loops, program.estimate(operand.value.size)))
            read = _Read(kernel, op, operand, follows, in_root, later + (operand.value in stepped))
            reads.setdefault(operand.value, []).append(read)

    for node in reversed(program.nodes):
        if isinstance(node, Reshape):
            in_memory.add(node.source)
            for read in reads.get(node.result, ()):
                whole = replace(read, operand=Operand(node.source, None), in_root=False)
                reads.setdefault(node.source, []).append(whole)
        if not isinstance(node, Generic):
            continue
        readers: dict[_GroupDraft, list[_Read]] = {}
        for read in (read for value in node.results for read in reads.get(value, ())):
            readers.setdefault(read.kernel, []).append(read)
        is_result = not in_memory.isdisjoint(node.results)
        uses = is_result + sum(map(len, readers.values()))
        host = _sibling_host(node, kernels, readers) if merge_siblings else None
        if host and setup and (host.consumer_id in setup) != (node.id in setup):
            host = None
        if host and stretches.get(host.consumer_id) is not stretches.get(node.id):
            host = None
        shared = is_result or len(readers) > 1
        left_in_memory = is_result
        for kernel, its_reads in readers.items():
            joins_root = shared and kernel is host
            follows = _follows(node, its_reads)
            loops = kernel.shared_loops & frozenset().union(*follows.values())
            if any(read.operand.map is None for read in its_reads):
                reason = "it is read through a reshape or a gather"
                decision = Decision(node.id, kernel.consumer_id, "tile", "illegal", reason)
            elif shared and not joins_root and _rounds_by_order(node):
                reason = "two copies of a float sum or product could round differently"
                decision = Decision(node.id, kernel.consumer_id, "tile", "illegal", reason)
            else:
                reader, tiled = its_reads[0], _in_tiles(kernel, follows)
                is_asked = setup is not None and not joins_root
                objection = (
                    why_apart(program, node, kernel.root, kernel.stages, tiled, fixed)
                    or why_too_deep(max(read.steps for read in its_reads))
                    if is_asked
                    else ""
                )
                operand = ConsumerOperand(
                    value=reader.operand.value,
                    map=reader.operand.map or (),
                    placement="tile",
                    consumer_id=kernel.consumer_id,
                    consumer_inputs=set(reader.op.reads),
                    uses=uses,
                    shared=shared and not joins_root,
                    repeats=1
                    if joins_root
                    else _repeats(program, kernel, node, loops, not is_asked),
                    _owner=lambda op=reader.op: op,  # type: ignore[misc]
                    objection=objection,
                )
                decision = ask(control, node, operand)
            decisions.append(decision)
            if decision.outcome == "fused" and not joins_root:
                kernel.stages.append(node)
                kernel.shared_loops = loops
                note_reads(kernel, node, follows, in_root=False)
            else:
                left_in_memory = True
            if kernel is host and not (joins_root and decision.outcome == "fused"):
                host = None
        if left_in_memory:
            if host:
                host.root = merge(node, host.root)
            else:
                loops = frozenset(n for n, bound in enumerate(node.bounds) if bound != 1)
                if node.is_ordered:
                    loops -= set(node.reductions)
                host = _GroupDraft(node, len(kernels), node.id, loops)
                kernels.append(host)
            own = {loop_name(number): frozenset([number]) for number in range(len(node.bounds))}
            note_reads(host, node, own, in_root=True)
    return [_finished(each, merge_siblings, fixed) for each in reversed(kernels)], decisions[::-1]


def _rounds_by_order(op: Generic) -> bool:
    return any(
        out.combiner in ("add", "multiply") and out.value.dtype.is_float for out in op.outputs
    )


def _finished(kernel: _GroupDraft, merge_siblings: bool, fixed: frozenset[Value]) -> Group:
    stages = kernel.stages[::-1]
    if merge_siblings:
        stages = merge_stages(stages, kernel.root)
    ops = (*stages, kernel.root)
    return Group(ops, kernel.shared_loops, fixed & {value for op in ops for value in op.reads})


def _sibling_host(
    op: Generic, kernels: list[_GroupDraft], readers: dict[_GroupDraft, list[_Read]]
) -> _GroupDraft | None:
    """A kernel whose root could compute `op` too, no later than anything that needs it."""
    first_reader = max((kernel.position for kernel in readers), default=0)
    for kernel in reversed(kernels[max(first_reader, len(kernels) - _SEARCH_WINDOW) :]):
        if all(read.in_root for read in readers.get(kernel, ())) and can_merge(op, kernel.root):
            return kernel
    return None


def _follows(op: Generic, reads: list[_Read]) -> Follows:
    follows: Follows = {}
    for read in reads:
        written = op.outputs[op.results.index(read.operand.value)].map
        # A remainder starts again and again, so a tile of it reaches across the dimension.
        calls = (call for index in read.operand.map or () for call in ix.all_calls(index))
        wrapped = {
            name for call in calls if call.function == "%" for name in ix.atom_variables(call)
        }
        for loop, index in zip(written, read.operand.map or (), strict=False):
            names = ix.variables(index) - wrapped
            roots = frozenset().union(*(read.follows.get(name, ()) for name in names))
            follows[str(loop)] = follows.get(str(loop), roots) & roots
    needs_whole = {loop_name(number) for number in op.reductions} | {"0"}
    return {name: roots for name, roots in follows.items() if name not in needs_whole}


def _repeats(
    program: Program, kernel: _GroupDraft, op: Generic, loops: frozenset[int], is_former: bool
) -> float:
    """How often work is repeated if the kernel takes `op` in, and is then tiled along `loops`."""
    extents = [program.estimate(bound) for bound in kernel.root.bounds]
    if len(kernel.stages) >= _MOST_STAGES:
        return math.inf
    narrows = loops != kernel.shared_loops
    whole = [size for followed, size in kernel.large_inputs if followed and not followed & loops]
    rows = math.prod(extents[n] for n in loops if n not in kernel.root.reductions)
    if narrows and whole and (is_former or not saves_traffic(program, op, sum(whole), rows)):
        return _ENOUGH_TILES  # each tile would fetch all of those inputs again
    if loops and not narrows and not _sweeps_rows(program, op):
        return 1
    # Narrow columns waste most of each cache line, so the last loop alone makes no good tiles.
    useful = [n for n in loops if n not in kernel.root.reductions or not kernel.root.parallel_loops]
    tiles = math.prod(extents[n] for n in useful if n != len(extents) - 1)
    return max(_ENOUGH_TILES / max(tiles, 1), 1)


def _in_tiles(kernel: _GroupDraft, follows: Follows) -> set[str]:
    """The loops of an op that the kernel's tiles would cut."""
    return {name for name, roots in follows.items() if roots & kernel.shared_loops}


def _sweeps_rows(program: Program, op: Generic) -> bool:
    """Whether `op` reduces the columns of a large input. Only a root can do that row by row."""
    reduced = set(map(loop_name, op.reductions))
    large = (each for each in op.inputs if is_large(program, each.value))
    return not is_contraction(op) and any(
        each.map and reduced & each.variables and not reduced & ix.variables(each.map[-1])
        for each in large
    )
