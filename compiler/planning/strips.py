"""Default tiles for a sweep: long strips, narrow enough for the windows to stay in a cache."""

import math

from fusetune.compiler.fusion.grouping import Group
from fusetune.compiler.ir.loops import Nest
from fusetune.compiler.ir.program import Program
from fusetune.compiler.planning.sweeps import Sweep, sweep_of
from fusetune.compiler.planning.tiles import even_size
from fusetune.compiler.schedule import Knobs
from fusetune.compiler.target import Target

_STRIPS_FOR_EACH_THREAD = 4
# Strips read and compute their halos twice, which soon costs more than windows that outgrow L2.
_FEWEST_HALOS, _ENOUGH_HALOS = 4, 16
_ROWS_OF_AN_IMAGE = 4
_SHORTEST_ROW = 128  # vectors


def rows_of_sweep(group: Group, knobs: Knobs, program: Program, target: Target) -> int:
    """By default 0 if tiles are given, or whole stages fit L2. An image fills register tiles."""
    is_open = knobs.sweep is None and knobs.tile_sizes is None
    if not (sweep := (knobs.sweep or is_open) and sweep_of(group)):
        return 0
    size = sum(program.estimate(value.size) * value.dtype.itemsize for value in sweep.windows)
    is_image = sweep.warm_up and all(len(value.shape) == 2 for value in sweep.windows)
    return knobs.sweep or (0 if size <= target.caches[1] else _ROWS_OF_AN_IMAGE if is_image else 1)


def choose_strips(
    group: Group,
    sweep: Sweep,
    rows: int,
    nest: Nest,
    threaded: bool,
    program: Program,
    target: Target,
) -> list[int]:
    root, along = group.root, sweep.paces[sweep.last].loop
    extents = [max(program.estimate(bound), 1) for bound in root.bounds]
    sizes = [
        1 if n < along and n in root.parallel_loops else size for n, size in enumerate(extents)
    ]
    across = [n for n in root.parallel_loops if n > along and n in group.shared_loops]
    row = math.prod(sizes[n] for n in root.parallel_loops if n != along)
    held = sum((rows + each.spare) * value.dtype.itemsize for value, each in sweep.windows.items())
    held += sum(rows * value.dtype.itemsize for value in root.results)
    narrowest = max(_FEWEST_HALOS * sweep.warm_up, 1)
    least = [
        max(min(_ENOUGH_HALOS * sweep.warm_up, extent // _STRIPS_FOR_EACH_THREAD), narrowest)
        for extent in extents
    ]
    if nest.vector_loop is not None and nest.vector_loop != along:
        least[nest.vector_loop] = _SHORTEST_ROW * nest.lanes
    excess = max(row * held / (target.caches[1] // 2), 1)
    for n in across:  # the outer ones first
        most = max(int(extents[n] / excess), least[n])
        sizes[n] = min(even_size(extents[n], most, nest.step(n)), extents[n])
        excess = max(excess * sizes[n] / extents[n], 1)
    strips = math.prod(-(-extent // size) for extent, size in zip(extents, sizes, strict=True))
    wanted = _STRIPS_FOR_EACH_THREAD * target.threads if threaded else 1
    sizes[along] = max(-(-extents[along] // -(-wanted // strips)), narrowest)
    return [0 if size >= extent else size for size, extent in zip(sizes, extents, strict=True)]
