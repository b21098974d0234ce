"""Random schedules, over every knob."""

from typing import get_args

from fusetune.compiler import pipeline
from fusetune.compiler.schedule import PLACEMENTS, TAILS, Knobs, ReshapeFolding, Schedule

_TILE_SIZES = (0, 0, 1, 2, 3, 4, 5, 8, 8, 12, 16, 33, 64, 200)
# Large ones are rare, since they take long to compile.
_WIDTHS = (1, 2, 2, 4, 4, 4, 8, 8) * 3 + (16, 16, 32, 64)
_COPIES = (1, 1, 2, 2, 3) * 3 + (4, 7)


def _flag(draw):
    return draw.chance(0.6)


def _loops(draw):
    return draw.shuffled(range(4))[: draw.between(1, 4)]


KNOBS = {
    "tile_sizes": lambda draw: draw.several(lambda: draw.one_of(_TILE_SIZES), 0, 4),
    "interchange": _loops,
    "parallel": _flag,
    "split_reduction": _flag,
    "sweep": lambda draw: draw.one_of([0, 1, 1, 2, 5]),
    "stream_stores": _flag,
    "prefetch": _flag,
    "tail": lambda draw: draw.one_of(TAILS),
    "tile_tail": lambda draw: draw.one_of(TAILS),
    "single_iter": _flag,
    "vector_loop": lambda draw: draw.below(4),
    "vector_width": lambda draw: draw.one_of(_WIDTHS),
    "unroll": lambda draw: draw.one_of(_COPIES),
    "row_loop": lambda draw: draw.below(3),
    "rows": lambda draw: draw.one_of(_COPIES),
    "loop_order": _loops,
    "pad_inputs_only": lambda draw: draw.chance(0.3),
    "pack_paddings": lambda draw: draw.several(lambda: _flag(draw), 0, 3),
    "hoist_paddings": lambda draw: draw.several(lambda: draw.below(4), 0, 3),
}
PROGRAM_KNOBS = {
    "operand_limit": lambda draw: draw.below(6),
    "reshape_folding": lambda draw: draw.one_of(get_args(ReshapeFolding)),
    "fold_unit_dim_reshapes": _flag,
    "recompute": lambda draw: draw.one_of([2, 8, 64]),
    "merge_siblings": _flag,
    "channels_last": _flag,
    "short_rows": lambda draw: draw.one_of([0, 4, 1000]),
    "reduction_block": lambda draw: draw.one_of([1, 2, 8, 50]),
    "dot_products": lambda draw: draw.one_of(["none", "integers", "integers"]),
    "steps_at_once": lambda draw: draw.between(1, 3),
}


def random_schedule(draw, program, target):
    draw.section("share of knobs")
    share = draw.one_of([0, 0.15, 0.3, 0.3, 0.6])

    def chosen(section, share):
        return draw.section(section) and draw.chance(share)

    def knobs(table, owner=""):
        # Most knobs do little unless there are tiles.
        shares = {name: share * (2.5 if name == "tile_sizes" else 1) for name in table}
        return {
            name: make(draw) for name, make in table.items() if chosen(owner + name, shares[name])
        }

    edges = {"*": draw.one_of(("tile", *PLACEMENTS))} if chosen("edges", 0.5) else {}
    for op in program.ops:
        for key in [str(op.id), *(f"{value.id}->{op.id}" for value in op.reads)]:
            if chosen(f"edge {key}", share / 3):
                edges[key] = draw.one_of(PLACEMENTS)
    common = {**knobs(KNOBS), **knobs(PROGRAM_KNOBS), "edges": edges}
    kernels = {}
    for place, group in enumerate(pipeline.partition(program, Schedule(**common), target).groups):
        for part in ["", *(f"/{number}" for number in range(len(group.ops)))]:
            if chosen(owner := f"kernel {place}{part} ", 0.2):
                kernels[group.key + part] = Knobs(**knobs(KNOBS, owner))
    return Schedule(**common, kernels=kernels)
