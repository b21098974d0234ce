"""The whole module: how to apply it, the payload, and the script."""

import textwrap
from collections.abc import Sequence

from fusetune.compiler.backend.linalg import print_mlir
from fusetune.compiler.backend.transform.payload import payload_of
from fusetune.compiler.backend.transform.script import ANY, FUNCTION, Script
from fusetune.compiler.backend.transform.stages import write_padding, write_vectors
from fusetune.compiler.backend.transform.tiles import Tiling
from fusetune.compiler.flow.stretches import Outline
from fusetune.compiler.ir.program import Program
from fusetune.compiler.planning.kernels import KernelPlan

# The flags of `mlir-opt` that apply the script, and those that then give what `mlir-runner` takes.
SCHEDULING = "--transform-interpreter", "--symbol-dce"
LOWERING = (
    "--eliminate-empty-tensors",
    "--one-shot-bufferize=bufferize-function-boundaries allow-return-allocs-from-loops "
    "function-boundary-type-conversion=identity-layout-map",
    *"""--canonicalize --cse --canonicalize --buffer-loop-hoisting --promote-buffers-to-stack
    --buffer-deallocation-pipeline --convert-bufferization-to-memref --convert-linalg-to-loops
    --lower-vector-multi-reduction --lower-vector-mask --convert-vector-to-scf=full-unroll
    --memref-expand --expand-strided-metadata --lower-affine --convert-scf-to-cf
    --convert-vector-to-llvm=vector-contract-lowering=outerproduct
    --convert-math-to-llvm --convert-math-to-libm --arith-expand --convert-to-llvm
    --reconcile-unrealized-casts""".split(),
)


def print_transform(fused: Program, plans: Sequence[KernelPlan], outline: Outline | None) -> str:
    """`plans` are of a call's kernels, and then of those that depend only on weights."""
    script, tilings = Script(), []
    script.line(
        f'{FUNCTION} = transform.structured.match ops {{["func.func"]}} in %root : ({ANY}) -> {ANY}'
    )
    script.cannot_say("elementwise fusion under a control callback. The payload has had it")
    for number, plan in enumerate(plans, 1):
        script.heading(f"Kernel {number}: tiles, fusion and tails.")
        _write_remarks(script, plan)
        tilings.append(tiling := Tiling(script, number, plan))
        tiling.write()
    script.heading("Peeled tiles get their fixed sizes.")
    _tidy(script)
    for tiling in tilings:
        script.heading(f"Kernel {tiling.number}: padding, packing and vectors.")
        for stage in range(len(tiling.ops)):
            write_padding(tiling, stage)
        for stage in range(len(tiling.ops)):
            write_vectors(tiling, stage)
    _write_vector_lowering(script)
    return "\n".join(
        [
            f"// Apply it with: mlir-opt {' '.join(SCHEDULING)}",
            print_mlir(*payload_of(fused, plans, outline)),
            'module @script attributes {transform.with_named_sequence, sym_visibility = "private"}'
            " {",
            f"  transform.named_sequence @__transform_main(%root: {ANY} {{transform.readonly}}) {{",
            textwrap.indent("\n".join([*script.lines, "transform.yield"]), "    "),
            "  }",
            "}",
        ]
    )


def _write_remarks(script: Script, plan: KernelPlan) -> None:
    remarks = {
        "threads. The outer tile loop is an scf.for, as peeling and hoisting take no scf.forall": (
            plan.parallel_loops
        ),
        "partial results for the tiles of a reduction": plan.split_reduction,
        "a sweep, in which producers keep their last rows": plan.sweep_rows,
        "stores that bypass the cache": plan.stream_stores,
        "prefetching of the next tile": plan.prefetch,
        "single_iter. Loops of one step fold away only if their bounds are fixed": plan.single_iter,
    }
    for text in filter(remarks.get, remarks):
        script.cannot_say(text)


def _tidy(script: Script) -> None:
    script.patterns(
        "canonicalization", "linalg.tiling_canonicalization", "scf.for_loop_canonicalization"
    )
    script.apply("apply_cse to")


def _write_vector_lowering(script: Script) -> None:
    script.heading("Products become contractions, and accumulators move into registers.")
    script.patterns("vector.transfer_permutation_patterns", "vector.reduction_to_contract")
    _tidy(script)
    script.patterns(
        "vector.lower_masked_transfers", "vector.transfer_permutation_patterns", "vector.sink_ops"
    )
    _tidy(script)
    (loops,) = script.op(f'structured.match ops {{["scf.for"]}} in {FUNCTION}', "loops")
    with script.for_each(loops) as loop:
        script.apply("apply_licm to", loop)
        script.apply("loop.hoist_loop_invariant_subsets", loop)
    script.patterns("vector.cast_away_vector_leading_one_dim", "canonicalization")
    script.apply("apply_cse to")
