"""Short ways to build the programs of these tests."""

import numpy as np

from fusetune.compiler.ir.borders import Interface
from fusetune.compiler.ir.builder import ProgramBuilder
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.structured import Operand, identity_map
from fusetune.compiler.ir.trees import flat_tuple
from fusetune.compiler.ir.verifier import verify

d0, d1, d2 = identity_map(3)


def finish(builder, results, updated=()):
    interface = Interface("f", tuple("abcdefgh"), flat_tuple(0), flat_tuple(len(results)))
    program = builder.finish(results, interface, updated)
    verify(program)
    return program


def build(function, *arrays):
    """`function` takes a builder and a Value for each array, and gives one or more Values."""
    builder = ProgramBuilder()
    results = function(builder, *(builder.argument(DType.of(a.dtype), a.shape) for a in arrays))
    return finish(builder, results if type(results) in (tuple, list) else [results])


def pointwise(function, *arrays):
    """`function` takes a Scalar for each array."""
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return build(lambda b, *xs: b.elementwise(shape, xs, lambda _, *x: function(*x)), *arrays)


def matmul(builder, left, right):
    bounds = left.shape[0], right.shape[1], left.shape[1]
    inputs = [Operand(left, (d0, d2)), Operand(right, (d2, d1))]
    return builder.generic(bounds, inputs, [((d0, d1), "add")], lambda _, x, y: x * y, [2])[0]


def take(builder, table, indices):
    inputs = [Operand(table, None), Operand(indices, (d0,))]

    def body(scalars, index):
        return scalars.emit("gather", table.dtype, index, attribute=0)

    return builder.generic(indices.shape, inputs, [((d0,), None)], body)[0]


def uniform(*shape, dtype="f4", low=-1.5, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, 1.5, shape).astype(dtype)
