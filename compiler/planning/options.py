"""The choices that are open for a program and for each kernel, as flat named options.

Cost models and the tuner both search by changing a few options of a plan at a time.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias, get_args

from fusetune.compiler.flow.time_tiles import largest_grid
from fusetune.compiler.fusion.blocking import longest_dependence
from fusetune.compiler.fusion.control import Decision
from fusetune.compiler.fusion.narrow_products import has_narrow_products
from fusetune.compiler.fusion.reshapes import only_drops_unit_dims
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.serialize import structure_key
from fusetune.compiler.ir.structured import Generic, Reshape
from fusetune.compiler.ir.work import body_work, is_contraction, widest_type
from fusetune.compiler.planning.caching import touched_bytes
from fusetune.compiler.planning.kernels import KernelPlan
from fusetune.compiler.planning.sweeps import sweep_of
from fusetune.compiler.planning.tiles import register_steps
from fusetune.compiler.schedule import PLACEMENTS, TAILS, Knobs, ReshapeFolding, Schedule
from fusetune.compiler.target import Target


class SizeRange(NamedTuple):
    """Any whole number from 1 to `most`, of which the magnitude matters."""

    most: int


Options: TypeAlias = dict[str, tuple[Any, ...] | SizeRange]
Choices: TypeAlias = dict[str, Any]

_LIMITS = (None, 2, 3, 4, 6, 8, 12, 16, 32)
_BLOCKS = (256, 512, 1024, 4096, 16384)
_STEPS_AT_ONCE = (1, 2, 4, 5, 8, 10)
_COSTLY = 16  # instructions of a producer for which a loop of its own may pay


def fusion_options(program: Program, decisions: tuple[Decision, ...]) -> Options:
    """Each producer that the default leaves apart, and each costly one, has a choice.

    Twins share theirs, under a name such as `edge.3,17,31`.
    """
    apart = {each.producer for each in decisions if each.outcome != "fused"}
    contested = [op for op in program.ops if op.id in apart or body_work(op.body) >= _COSTLY]
    readers = {each.producer for each in decisions}
    options: Options = {"operand_limit": _LIMITS, "merge_siblings": (True, False)}
    if any(each.outcome == "refused" for each in decisions):
        options["recompute"] = (0, 2, 4, 8, 20, 64)
    reshapes = [node for node in program.nodes if isinstance(node, Reshape)]
    if reshapes:
        options["reshape_folding"] = get_args(ReshapeFolding)
    if any(map(only_drops_unit_dims, reshapes)):
        options["fold_unit_dim_reshapes"] = (False, True)
    if program.weights and any(map(is_contraction, program.ops)):
        options["channels_last"] = (True, False)
    if (longest := longest_dependence(program)) >= 2 * _BLOCKS[0]:
        options["reduction_block"] = (0, *(each for each in _BLOCKS if 2 * each <= longest))
    if has_narrow_products(program):  # never "all", which changes results
        options["dot_products"] = ("paying", "none", "integers")
    for twins in _twins(program, [op for op in contested if op.id in readers]):
        name = f"edge.{','.join(str(op.id) for op in twins)}"
        options[name] = (None, *PLACEMENTS[bool(twins[0].reductions) :])
    return options


def loop_options(program: Program, target: Target) -> Options:
    """Steps gain by sharing their tiles only if their grid is too large for the nearer caches."""
    is_large = largest_grid(program) > target.caches[1] * target.threads
    return {"steps_at_once": _STEPS_AT_ONCE} if is_large else {}


def edges_in(option: str) -> list[str]:
    """The keys of `Schedule.edges` that an option sets."""
    return option[5:].split(",") if option.startswith("edge.") else []


def _twins(program: Program, ops: Sequence[Generic]) -> Iterable[list[Generic]]:
    """Ops are twins if they, and the ops that read them, have the same structure."""
    readers: dict[Value, list[Generic]] = {}
    for op in program.ops:
        for value in op.reads:
            readers.setdefault(value, []).append(op)
    found: dict[str, list[Generic]] = {}
    for op in ops:
        after = [reader for value in op.results for reader in readers.get(value, ())]
        found.setdefault(structure_key([op, *after]), []).append(op)
    return found.values()


def fusion_choices(schedule: Schedule, options: Options) -> Choices:
    def value(name: str) -> Any:
        return (
            schedule.edges.get(edges[0]) if (edges := edges_in(name)) else getattr(schedule, name)
        )

    return {name: value(name) for name in options}


def fusion_schedule(choices: Choices) -> Schedule:
    edges = {key: each for name, each in choices.items() if each for key in edges_in(name)}
    return Schedule(edges=edges, **{k: v for k, v in choices.items() if not edges_in(k)})


def kernel_options(plan: KernelPlan, program: Program, target: Target) -> Options:
    """These depend on the kernel's structure alone, so any plan of it gives the same."""
    root = plan.group.root
    options: Options = {
        "parallel": (False, True)[: min(target.threads, 2)],
        "split_reduction": (False, True)[: 1 + bool(root.reductions)],
        "tile_tail": TAILS,
        "single_iter": (False, True),
        "pad_inputs_only": (False, True),
    }
    size = touched_bytes(plan.group, program)
    if size > target.caches[1] * target.threads:
        options["prefetch"] = (False, True)
    # A result that L3 can keep is better there for whatever reads it next, which no trial times.
    if size > target.caches[2] // 2 and not root.reductions:
        options["stream_stores"] = (False, True)
    if sweep := sweep_of(plan.group):
        options["sweep"] = (0, 1, 2, 4, 8) if sweep.warm_up else (0, 1)
    extents = [program.estimate(bound) for bound in root.bounds]
    loops = tuple(n for n, extent in enumerate(extents) if extent > 1)
    options |= {f"tile.{n}": SizeRange(extents[n]) for n in loops}
    options["interchange"] = loops
    for number, op in enumerate(plan.group.ops):
        loops = tuple(n for n, bound in enumerate(op.bounds) if program.estimate(bound) > 1)
        parallel = tuple(n for n in loops if n not in op.reductions)
        lanes = target.lanes(widest_type(op))
        mapped = [n for n, each in enumerate(op.inputs[:4]) if each.map and len(loops) > 1]
        own: Options = {
            "vector_loop": loops,
            "vector_width": tuple(n for n in (lanes // 2, lanes, 2 * lanes) if 1 <= n <= 64),
            "unroll": (1, 2, 3, 4, 6, 8),
            "rows": (1, 2, 3, 4, 5, 6, 8, 12, 16) if len(loops) > 1 else (),
            "row_loop": parallel if len(loops) > 2 else (),
            "loop_order": parallel,
            "tail": tuple(tail for tail in TAILS if tail != "pad"),
            "hoist_paddings": (None, 0, 1, 2) if mapped else (),
            **{f"pack.{n}": (False, True) for n in mapped},
        }
        options |= {f"{number}/{name}": values for name, values in own.items() if loops}
    return {
        name: each for name, each in options.items() if isinstance(each, SizeRange) or len(each) > 1
    }


def kernel_choices(key: str, kernels: Mapping[str, Knobs], options: Options) -> Choices:
    """The value that explicit knobs give each option, where it is one that the option offers."""
    choices = {}
    for name, offered in options.items():
        stage, _, knob = name.rpartition("/")
        knobs = kernels.get(f"{key}/{stage}" if stage else key, Knobs())
        knob, _, position = knob.partition(".")
        value = getattr(knobs, {"tile": "tile_sizes", "pack": "pack_paddings"}.get(knob, knob))
        if isinstance(value, tuple):
            value = value[int(position or 0)] if len(value) > int(position or 0) else None
        if isinstance(offered, SizeRange):
            choices[name] = min(value or offered.most, offered.most)
        elif value in offered:
            choices[name] = value
    return choices


def changed_knobs(
    plan: KernelPlan, changes: Choices, options: Options, program: Program
) -> dict[str, Knobs]:
    """The plan's knobs after these changes. Knobs that were fitted to an old value are reset."""
    key, kernels = plan.group.key, plan.knobs
    for name, value in changes.items():
        stage, _, knob = name.rpartition("/")
        entry = f"{key}/{stage}" if stage else key
        knob, _, position = knob.partition(".")
        old = kernels[entry]
        if knob == "vector_loop":
            later = range(int(stage), len(plan.stages))
            kernels |= {f"{key}/{number}": Knobs() for number in later}
            kernels[key] = _without_tiles(kernels[key])
            kernels[entry] = Knobs(vector_loop=value)
        elif knob == "sweep":
            kernels = dict.fromkeys(kernels, Knobs())
            kernels[key] = replace(_without_tiles(old), sweep=value)
        elif knob == "tile":
            sizes = list(old.tile_sizes or plan.tile_sizes)
            offered = options[name]
            assert isinstance(offered, SizeRange)
            sizes[int(position)] = 0 if value >= 0.75 * offered.most else value
            kernels[entry] = replace(old, tile_sizes=sizes, tile_tail=plan.tile_tail)
        elif knob == "pack":
            packs = list(old.pack_paddings or plan.stages[int(stage)].packs)
            packs[int(position)] = value
            kernels[entry] = replace(old, pack_paddings=packs)
        elif knob in ("interchange", "loop_order"):
            order: Any = [value, *(n for n in getattr(old, knob) or () if n != value)]
            kernels[entry] = replace(old, **{knob: order})
        elif knob == "hoist_paddings":
            count = len(plan.stages[int(stage)].packs)
            kernels[entry] = replace(old, hoist_paddings=None if value is None else [value] * count)
        elif knob == "single_iter":
            kernels = {k: replace(each, single_iter=value) for k, each in kernels.items()}
        elif knob == "row_loop":
            kernels[entry] = replace(old, row_loop=value, rows=max(old.rows or 1, 2))
        else:
            kernels[entry] = replace(old, **{knob: value})
    return _with_whole_register_tiles(plan, kernels, program)


def _without_tiles(knobs: Knobs) -> Knobs:
    kept = "parallel", "sweep", "stream_stores", "prefetch"
    return Knobs(**{name: getattr(knobs, name) for name in kept})


def _with_whole_register_tiles(
    plan: KernelPlan, kernels: dict[str, Knobs], program: Program
) -> dict[str, Knobs]:
    """Round the tile sizes, so that only the last tile has a tail."""
    key = plan.group.key
    if (sizes := kernels[key].tile_sizes) is None:
        return kernels
    nests = []
    for number, stage in enumerate(plan.stages):
        knobs, nest = kernels[f"{key}/{number}"], stage.nest
        lanes, unroll = knobs.vector_width or nest.lanes, knobs.unroll or nest.unroll
        row_loop = nest.row_loop if knobs.row_loop is None else knobs.row_loop
        rows = knobs.rows or nest.rows
        nests.append(replace(nest, lanes=lanes, unroll=unroll, row_loop=row_loop, rows=rows))
    steps = register_steps(plan.group, nests, program)
    rounded = [size and max(round(size / n), 1) * n for size, n in zip(sizes, steps, strict=True)]
    return {**kernels, key: replace(kernels[key], tile_sizes=rounded)}
