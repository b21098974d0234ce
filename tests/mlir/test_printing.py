import numpy as np
import pytest
from support.printable import CASES, load, make_case, references
from support.stages import traced

import fusetune
from fusetune.compiler.backend.linalg import print_mlir
from fusetune.compiler.backend.linalg.syntax import literal
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.flow import Repeat
from fusetune.compiler.oracle.interpreter import interpret


@pytest.mark.parametrize("name", ["slices", "unbounded_loop", "empty_piece", "scans"])
def test_text(name, golden):
    golden(print_mlir(make_case(name)[0]).rstrip())


@pytest.mark.parametrize(
    ("bits", "dtype", "text"),
    [
        (0x3727C5AC, DType.F32, "1.0e-05"),
        (0x80000000, DType.F32, "-0.0"),
        (0x15AE43FD, DType.F32, "0x15AE43FD"),  # 7.038531e-26 rounds elsewhere through a double
        (0x7E01, DType.F16, "0x7E01"),
        (0xFF, DType.U8, "-1"),
    ],
)
def test_a_literal_keeps_its_bits(bits, dtype, text):
    assert literal(bits, dtype) == text


def test_a_library_call_is_an_error():
    def sorting(x):
        for _ in x:
            x = np.sort(x) * -2
        return x

    program = traced(sorting, "f32[?]")
    with pytest.raises(fusetune.FusetuneError, match=r"calls numpy\.sort, for which MLIR"):
        print_mlir(program)


def test_ops_fuse_within_loops():
    program = make_case("recurrence")[0]
    (before,), (after,) = (
        [node.body for node in each.nodes if isinstance(node, Repeat)]
        for each in (program, fusetune.fuse(program))
    )
    assert len(after.nodes) < len(before.nodes)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.one_in(2)
def test_round_trip(name, tmp_path):
    program, calls = make_case(name)
    path = tmp_path / "printed.mlir"
    path.write_text(print_mlir(program), "utf-8")
    again = load(path)
    for arrays, reference in references(program, calls):
        # MLIR's integers are signless, so unsigned arrays go in and out as their bits.
        given = zip(arrays, again.arguments, strict=True)
        results = interpret(again, [array.view(each.value.dtype.numpy) for array, each in given])
        pairs = zip(results, program.results, strict=True)
        assert reference.mismatch([got.view(value.dtype.numpy) for got, value in pairs]) is None
