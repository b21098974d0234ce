"""A kernel's tile loops, one after another, with their tails and the producers inside them."""

from collections.abc import Sequence

from fusetune.compiler.backend.linalg.generic import windows
from fusetune.compiler.backend.transform.payload import tag_of
from fusetune.compiler.backend.transform.script import ANY, FUNCTION, Script
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.structured import Generic, loop, loop_name
from fusetune.compiler.planning.kernels import KernelPlan


def is_plain(op: Generic) -> bool:
    """Whether it has points, and upstream can cut any of its parallel loops."""
    return not any(isinstance(bound, int) and bound <= 0 for bound in op.bounds)


def can_tile(op: Generic, number: int) -> bool:
    """Upstream takes a tile's slices from the maps at its corners, so they must be plain sums."""
    maps = (axis.at for each in op.inputs for axis in windows(op, each) or ())
    moving = (at for at in maps if loop_name(number) in ix.variables(at))
    is_rising = all(
        not ix.calls(at) and all(atoms and n > 0 for atoms, n in ix.terms(at)) for at in moving
    )
    return is_plain(op) and is_rising and not (op.is_ordered and number in op.reductions)


def steps_of(size: int, extent: Index, is_continuous: bool) -> list[int]:
    """Those of a loop, and of the loops that take what it leaves."""
    halves = [1 << power for power in reversed(range((size - 1).bit_length()))] * is_continuous
    if isinstance(extent, int):
        return [size, *(each for each in halves if extent % size & each)]
    return [size, *halves]


class Tiling:
    def __init__(self, script: Script, number: int, plan: KernelPlan) -> None:
        self.script, self.number, self.plan = script, number, plan
        self.ops, root = plan.group.ops, plan.group.root
        self.loops = [n for n in plan.tile_order if can_tile(root, n)]
        if len(self.loops) < len(plan.tile_order):
            script.cannot_say(
                "tiles along a loop that an input follows backwards, or by a division"
            )
        # For each tiled loop of the root: the ops that run on its tiles, and their loops along it.
        self.cuts: dict[int, dict[int, set[int]]] = {}
        inside = set(range(len(self.ops)))
        for each in self.loops:
            self.cuts[each] = self._cut_by(each, inside)
            inside = set(self.cuts[each])

    def write(self) -> None:
        tail = self.plan.tile_tail
        if tail == "overlap" and self.loops:
            self.script.cannot_say("a last tile that overlaps the one before. Here it is shorter")
        self._nest(FUNCTION, self.loops)

    def _cut_by(self, number: int, candidates: set[int]) -> dict[int, set[int]]:
        cuts = {len(self.ops) - 1: {number}}
        for stage in sorted(candidates, reverse=True)[1:]:
            if own := self._loops_along(self.ops[stage], cuts):
                cuts[stage] = own
        return cuts

    def _loops_along(self, op: Generic, cuts: dict[int, set[int]]) -> set[int]:
        """Those of a producer that its readers' tiles cut. None of them if it stays outside."""
        loops, slices = set[int](), set[object]()
        for stage, reader in enumerate(self.ops):
            names = set(map(loop_name, cuts.get(stage, ())))
            for operand in (each for each in reader.inputs if each.value in op.results):
                axes = windows(reader, operand) or []
                written = zip(op.outputs[op.results.index(operand.value)].map, axes, strict=False)
                along = [index for index, axis in written if ix.variables(axis.at) & names]
                own = {n for n in range(len(op.bounds)) if loop(n) in along}
                if not own or any(axis.step > 1 for axis in axes):
                    return set()
                loops |= own
                slices.add((*(axis.offset for axis in axes), *along))
        if len(slices) > 1:
            self.script.cannot_say(
                "one tile, with its halo, of a producer that is read at several offsets. "
                "Upstream would compute it for each, so it stays outside the loop"
            )
        return loops if len(slices) == 1 and all(can_tile(op, n) for n in loops) else set()

    def _nest(self, scope: str, loops: Sequence[int]) -> None:
        if not loops:
            return
        (number, *inner), root, tail = loops, self.plan.group.root, self.plan.tile_tail
        size, extent = self.plan.tile_sizes[number], root.bounds[number]
        steps = steps_of(size, extent, tail == "continuous")
        for position, step in enumerate(steps, 1):
            tiles = self._tile_and_fuse(scope, number, step)
            is_exact = step == 1 or extent % size == 0 or 1 < position == len(steps)
            if is_exact or tail not in ("peel", "continuous"):
                self._nest(tiles, inner)
            else:
                whole, scope = self.script.peel(tiles)
                self._nest(whole, inner)
                if position == len(steps):
                    self._nest(scope, inner)

    def _tile_and_fuse(self, scope: str, number: int, step: int) -> str:
        script, (last, *stages) = self.script, self.cuts[number]
        sizes = [step * (n == number) for n in range(len(self.ops[last].bounds))]
        tags = [tag for stage in stages for tag in self._tags(stage)]
        producers = [script.match(tag, scope) for tag in tags]
        _, tiles = script.tile(script.match(tag_of(self.number, last), scope), sizes)
        for producer in producers:
            script.patterns("tensor.merge_consecutive_insert_extract_slice", scope=tiles)
            script.apply("apply_cse to", tiles)
            script.apply("apply_dce to", scope)
            text = f"structured.fuse_into_containing_op {producer} into {tiles}"
            _, tiles = script.op(text, "fused", "loop", given=(ANY, ANY))
        if producers:
            script.apply("apply_cse to", tiles)
            script.apply("apply_dce to", scope)
        return tiles

    def _tags(self, stage: int) -> list[str]:
        """Of an op, and of the fills that its reductions start from."""
        tag, op = tag_of(self.number, stage), self.ops[stage]
        starts = (n for n, each in enumerate(op.outputs) if each.combiner and not op.is_ordered)
        return [tag, *(f"{tag}.start{n}" for n in starts)]
