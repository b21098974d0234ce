"""Each row of the table of scalar ops must be whole, and agree with the library that it names."""

from importlib import import_module

import numpy as np
import pytest

from fusetune.compiler.backend.linalg.scalars import legalised, op_name
from fusetune.compiler.backend.math import expand
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.ops import OPS, evaluate, for_dtype
from fusetune.compiler.ir.scalar import BodyBuilder, apply

PLAIN = [op for op in OPS.values() if op.arity and not op.is_internal]


def dtypes_of(op):
    return [dtype for dtype in DType if for_dtype(op.lowering, dtype) is not None]


def computing(body):
    """Each instruction that has arguments of one dtype, with that dtype."""
    plain = (each for each in body.instructions if OPS[each.op].arity)
    return [(each.op, body.instructions[each.args[0]].dtype) for each in plain]


@pytest.mark.parametrize("op", PLAIN, ids=lambda op: op.name)
def test_an_op_lowers_to_primitives_and_prints_as_mlir(op):
    for dtype in {each.numpy.kind: each for each in reversed(dtypes_of(op))}.values():
        builder = BodyBuilder()
        args = [builder.input(number, dtype) for number in range(op.arity)]
        body = builder.finish([apply(op.name, *args)])
        for name, given in computing(expand(body)):
            assert "." not in for_dtype(OPS[name].lowering, given)
        assert all(op_name(name, given) for name, given in computing(legalised(body)))


@pytest.mark.parametrize("op", [op for op in PLAIN if op.library], ids=lambda op: op.name)
def test_an_op_means_what_its_library_means(op):
    ufunc = getattr(import_module(op.library), op.name)
    for dtype in dtypes_of(op):
        args = [np.array([1, 2, 3, 0], dtype.numpy) for _ in range(op.arity)]
        given = [args[0], args[1].astype(int)] if op.name == "ldexp" else args
        with np.errstate(all="ignore"):
            got, wanted = evaluate(op.name, op.result or dtype, args), ufunc(*given)
        assert got.dtype.kind == wanted.dtype.kind
        np.testing.assert_allclose(got, wanted.astype(got.dtype), rtol=2e-3 ** (dtype.bits / 16))
