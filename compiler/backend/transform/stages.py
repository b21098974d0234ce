"""What one op does within a tile: padding and packing, register tiles, and vectors."""

from string import ascii_lowercase

from fusetune.compiler.backend.linalg.generic import windows
from fusetune.compiler.backend.linalg.syntax import listed, literal, scalar_type
from fusetune.compiler.backend.transform.payload import tag_of
from fusetune.compiler.backend.transform.script import FUNCTION, Script
from fusetune.compiler.backend.transform.tiles import Tiling, is_plain
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.structured import Generic, identity_map, loop_name
from fusetune.compiler.lowering.padding_values import padding_values


def why_not_regular(op: Generic) -> str:
    """Upstream pads and vectorises only an op that reads each operand along whole loops."""
    loops = identity_map(len(op.bounds))
    slices = [windows(op, each) for each in op.inputs]
    if op.is_ordered:
        return "it is a scan"
    if None in slices or op.body.uses("check"):
        return "it gathers or checks"
    moving = [[axis.at for axis in each or () if axis.at != 0] for each in slices]
    if not all({*each} <= {*loops} and len({*each}) == len(each) for each in moving):
        return "it reads through a window or a diagonal"
    named = {at for each in (*moving, *(out.map for out in op.outputs)) for at in each}
    return "" if named >= {*loops} and is_plain(op) else "one of its loops has no operand"


def write_padding(tiling: Tiling, stage: int) -> None:
    script, plan, op = tiling.script, tiling.plan, tiling.ops[stage]
    own, tag = plan.stages[stage], tag_of(tiling.number, stage)
    around = [number for number in tiling.loops if stage in tiling.cuts[number]]
    cut = sorted({n for number in around for n in tiling.cuts[number][stage]})
    if any(
        pack and each.value in plan.group.fixed
        for pack, each in zip(own.packs, op.inputs, strict=True)
    ):
        script.cannot_say("weights that are packed once, before the first call")
    if not cut or not (any(own.packs) or plan.tile_tail == "pad"):
        if any(own.packs):
            script.cannot_say(f"packing in {tag}, which works on no tile")
        return
    values = padding_values(op, cut)
    is_static = all(isinstance(bound, int) for n, bound in enumerate(op.bounds) if n not in cut)
    why = why_not_regular(op) or "no value leaves its result as it is" * (values is None)
    if why := why or "a loop that is not tiled has no fixed length" * (not is_static):
        script.cannot_say(f"padding or packing in {tag}, since {why}")
        return
    if plan.pad_inputs_only:
        script.cannot_say("pad_inputs_only. Upstream pads the outputs too")
    numbers = [*(values or ()), *[0] * len(op.outputs)]
    typed = (
        _typed(n, value.dtype) for n, value in zip(numbers, op.reads + op.results, strict=True)
    )
    settings = (
        f"padding_values = [{listed(typed)}], padding_dimensions = {list(range(len(op.bounds)))}, "
        f'nofold_flags = {list(map(int, own.packs))}, copy_back_op = "linalg.copy"'
    )
    script.op(f"structured.pad {script.match(tag)} {{{settings}}}", "padded", "pad", "copy")
    for position, operand in enumerate(op.inputs):
        if own.packs[position] and not any(operand.value in each.results for each in tiling.ops):
            _write_hoisting(tiling, stage, position, around)


def _write_hoisting(tiling: Tiling, stage: int, position: int, around: list[int]) -> None:
    """By default out of the outermost loop that would repeat the copy."""
    script, hoists = tiling.script, tiling.plan.stages[stage].hoists
    names = tiling.ops[stage].inputs[position].variables
    repeating = (
        n
        for n, each in enumerate(around)
        if names.isdisjoint(map(loop_name, tiling.cuts[each][stage]))
    )
    count = (
        min(hoists[position], len(around)) if hoists else len(around) - next(repeating, len(around))
    )
    if count and not all(isinstance(each, int) for each in tiling.plan.group.root.bounds):
        script.cannot_say("hoisting out of loops of open length, on which upstream crashes")
    elif count:
        script.comment("A copy stays where it is if upstream's analysis cannot lift it.")
        ops = script.match(tag_of(tiling.number, stage))
        with script.for_each(ops) as each, script.if_possible(each) as padded:
            (pad,) = script.op(f"get_producer_of_operand {padded}[{position}]", "pad")
            script.op(f"structured.hoist_pad {pad} by {count} loops", "hoisted")


def write_vectors(tiling: Tiling, stage: int) -> None:
    script, op, nest = tiling.script, tiling.ops[stage], tiling.plan.stages[stage].nest
    tag, along = tag_of(tiling.number, stage), nest.vector_loop
    if along is None or nest.lanes == 1:
        return
    has_bools = any(value.dtype == DType.BOOL for value in op.reads + op.results)
    if why := why_not_regular(op) or "its vectors would hold bools as bits" * has_bools:
        script.cannot_say(f"vectors in {tag}, since {why}")
        return
    if nest.tail in ("overlap", "pad"):
        script.cannot_say(f"the tail '{nest.tail}' of a vector loop. Here it is peeled and masked")
    sizes = [nest.step(number) for number in range(len(op.bounds))]
    if (whole := sizes[along] & -sizes[along]) < sizes[along]:
        script.cannot_say(f"unroll={nest.unroll}. LLVM takes such a long vector apart into scalars")
        sizes[along] = whole
    order = [*nest.order, *(n for n in range(len(sizes)) if n not in nest.order)]
    has_partial_sums = along in op.reductions and all(each.combiner for each in op.outputs)
    outer = [0 if n == along and has_partial_sums else size for n, size in enumerate(sizes)]
    with script.for_each(script.match(tag)) as each:
        tile, *handles = script.tile(each, outer, order) if any(outer) else [each]
        loops = dict(zip((n for n in order if outer[n]), handles, strict=True))
        if has_partial_sums:
            loops[along] = _write_partial_sums(script, tile, op, sizes, along)
        elif nest.tail == "continuous":
            _write_halves(script, loops[along], tag, sizes, along)
            loops = {n: loops[n] for n in order[: order.index(along)]}  # the others are gone
        else:
            _vectorise(script, tile, sizes, along)
        for number, handle in reversed(loops.items()):
            if sizes[number] > 1 and (number != along or nest.tail != "mask"):
                with script.if_possible(handle) as same:  # not if the step divides the range
                    script.peel(same)
    if nest.tail == "continuous" and not has_partial_sums:
        _vectorise_all(script, tag, FUNCTION, sizes, along)


def _write_partial_sums(
    script: Script, tile: str, op: Generic, sizes: list[int], along: int
) -> str:
    """Each lane gets an accumulator. Gives the loop."""
    steps = [size * (n == along) for n, size in enumerate(sizes)]
    text = f"structured.tile_reduction_using_for {tile} by tile_sizes = {steps}"
    count = len(op.outputs)
    fills, merges = ([name + n for n in ascii_lowercase[:count]] for name in ("fill", "merge"))
    *handles, loop = script.op(text, *fills, "step", *merges, "loop")
    _vectorise(script, handles.pop(count), sizes, along)
    for handle in handles:
        with script.if_possible(handle) as same:
            script.apply("structured.vectorize", same)
    return loop


def _write_halves(script: Script, loop: str, tag: str, sizes: list[int], along: int) -> None:
    """What the loop leaves runs in steps of half its size, and so on."""
    half = 1 << (sizes[along] - 1).bit_length() - 1
    smaller = [half if n == along else size for n, size in enumerate(sizes)]
    with script.if_possible(loop) as same, script.for_each(script.peel(same)[1]) as rest:
        steps = [half * (n == along) for n in range(len(sizes))]
        _, inner = script.tile(script.match(tag, rest), steps)
        if half > 1:
            _write_halves(script, inner, tag, smaller, along)
        _vectorise_all(script, tag, rest, smaller, along)


def _vectorise_all(script: Script, tag: str, scope: str, sizes: list[int], along: int) -> None:
    with script.for_each(script.match(tag, scope)) as op:
        _vectorise(script, op, sizes, along)


def _vectorise(script: Script, op: str, sizes: list[int], along: int) -> None:
    """Upstream's registers run along an op's last loop."""
    order = sorted(range(len(sizes)), key=lambda number: (number == along, sizes[number] > 1))
    if order != sorted(order):
        (op,) = script.op(f"structured.interchange {op} iterator_interchange = {order}", "turned")
    with script.if_possible(op) as same:
        script.apply(f"structured.vectorize {same} vector_sizes", str([sizes[n] for n in order]))


def _typed(number: float, dtype: DType) -> str:
    text = literal(dtype.to_bits(number), dtype)
    return text if dtype == DType.BOOL else f"{text} : {scalar_type(dtype)}"
