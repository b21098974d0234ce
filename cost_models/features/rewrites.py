"""What sweeps and streamed stores change about an op."""

import math
from collections.abc import Iterator, Sequence

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.loops import Buffer, Compute, walk
from fusetune.compiler.pipeline import TiledKernel
from fusetune.compiler.target import Target
from fusetune.cost_models.features.accesses import Access
from fusetune.cost_models.features.tiles import TiledOp


def streamed_buffers(op: TiledOp, accesses: Sequence[Access]) -> Iterator[Buffer]:
    """Those that it does write past the caches."""
    along = op.nest.vector_loop
    for each in accesses if op.compute.streams else ():
        if each.is_written and along is not None and each.strides[along] == 1:
            yield each.buffer


def sweep_features(
    kernel: TiledKernel, ops: Sequence[TiledOp], target: Target
) -> Iterator[dict[str, float]]:
    """For each op."""
    sweep = kernel.plan.sweep
    computes = (each for each in (walk(kernel.block) if sweep else ()) if isinstance(each, Compute))
    rings = {view.buffer for each in computes for view in each.outputs if view.ring}
    for op in ops:
        compute, tiles = op.compute, op.kinds[0]
        if not sweep or compute.stage is None or compute.stage not in sweep.paces:
            yield dict.fromkeys(("ring_places", "sweep_rows", "warm_up", "windows_over_l1"), 0)
            continue
        size = sum(ix.evaluate(each.size, tiles.values) * each.dtype.itemsize for each in rings)
        places = sum(view.buffer in rings for view in compute.inputs + compute.outputs)
        rows = tiles.extents[sweep.paces[compute.stage].loop]
        yield {
            "ring_places": places * rows * math.fsum(each.number for each in op.kinds),
            "sweep_rows": kernel.plan.sweep_rows,
            "warm_up": sweep.warm_up / max(op.loops[-1].extent if op.loops else 0, 1),
            "windows_over_l1": size / target.caches[0],
        }
