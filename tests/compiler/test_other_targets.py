"""Code for CPUs that the tests cannot run on is still vector code in its hot loops."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support.stages import AVX2, AVX512, NEON, traced

from fusetune.compiler import pipeline
from fusetune.compiler.backend.jit import to_assembly
from fusetune.compiler.runtime.threads import POOL
from fusetune.compiler.schedule import Schedule

# Float arithmetic on a whole register, and on a single element.
PATTERNS = {
    "avx2": (AVX2, r"\bv\w+p[sd]\s.*%ymm", r"\bv(add|sub|mul|div|fn?m\w+)s[sd]\s"),
    "avx512": (AVX512, r"\bv\w+p[sd]\s.*%zmm", r"\bv(add|sub|mul|div|fn?m\w+)s[sd]\s"),
    "neon": (NEON, r"\bf\w+\s+v\d+\.(4s|2d)", r"\bf(add|sub|mul|div|n?madd)\s+[sd]\d"),
}


def softmax(x):
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


PROGRAMS = {
    "elementwise": (lambda x, y: np.tanh(x) * y + np.sin(y), "f64[5003]", "f64[5003]"),
    "rows": (softmax, "f32[64,1024]"),
    "columns": (lambda x: (x * x).sum(0), "f32[100,1024]"),
    "stencil": (lambda x: x[2:, 1:] + x[:-2, :-1] * x[1:-1, 1:], "f32[66,513]"),
    "transpose": (lambda x, y: x + y.T, "f32[128,256]", "f32[256,128]"),
    "product": (np.matmul, "f32[96,200]", "f32[200,256]"),
}


def innermost_loops(assembly):
    """The text from each label to the jump back to it, where no other loop lies between."""
    labels, loops, last_end = {}, [], -1
    lines = assembly.splitlines()
    for number, line in enumerate(lines):
        if line.startswith(".LBB"):
            labels[line.partition(":")[0]] = number
        elif (start := labels.get(line.split()[-1] if line.split() else "")) is not None:
            loops += ["\n".join(lines[start:number])] if start > last_end else []
            last_end = number
    return loops


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("cpu", PATTERNS)
def test_the_inner_loops_use_whole_registers(cpu, name):
    target, vector, scalar = PATTERNS[cpu]
    loops = innermost_loops(assembly(*PROGRAMS[name], target=target))
    assert any(re.search(vector, loop) for loop in loops)
    assert not any(re.search(scalar, loop) for loop in loops)


def test_the_thread_pool_compiles_for_arm():
    assert re.search(r"\byield\b", to_assembly(POOL.source(NEON), NEON))


def assembly(function, *specs, target=AVX2, **knobs):
    planned = pipeline.plan(traced(function, *specs), Schedule(**knobs), target)
    return to_assembly(pipeline.emit(pipeline.lower(planned)), target)


def test_no_sse_only_instruction_gets_into_avx_code():
    zen = replace(AVX2, cpu="znver3", features=(*AVX2.features, "sse4a"))
    text = assembly(lambda x: (x / 255).sum(1), "u8[999,3]", target=zen, vector_loop=0)
    assert "%ymm" in text
    assert not re.search("insertq|extrq", text)


def test_unrolled_vectors_share_one_branch_to_the_c_library():
    planned = pipeline.plan(traced(np.sin, "f32[320]"), Schedule(unroll=4), AVX2)
    assert pipeline.emit(pipeline.lower(planned)).count("branch_weights") == 1
