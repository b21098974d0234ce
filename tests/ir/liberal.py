"""A stand-in for a right kernel that takes every liberty, and random programs to run on it."""

import numpy as np
from ir.sketch import build, d0, d1, matmul

from fusetune.compiler.fusion.fma import allow_fma
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.ops import evaluate
from fusetune.compiler.ir.scalar import apply, select
from fusetune.compiler.ir.structured import Operand
from fusetune.compiler.oracle.arithmetic import Plain

ELEMENTARY = ["exp", "log", "log1p", "sin", "cos", "tan", "tanh", "arcsin", "cosh", "erf"]
ELEMENTARY_PAIRS = ["power", "arctan2", "hypot", "logaddexp"]
UNARY = [*ELEMENTARY, "sqrt", "absolute", "negative", "floor", "sign", "square", "frexp_mantissa"]
BINARY = [
    *ELEMENTARY_PAIRS, *["add", "subtract", "multiply"] * 3, "divide", "maximum", "fmin",
    "remainder", "fmod", "floor_divide", "copysign", "heaviside",
]  # fmt: skip
SPECIAL = [0.0, -0.0, 1, -1, 2, 0.5, np.pi / 2, np.inf, -np.inf, np.nan, 1e-40, 1e-20, 2e19, -3e38]


def plain_runs(terms, run):
    """Runs of terms added one after another, and then joined without error."""
    sums = [
        np.cumsum(terms[..., start : start + run], -1)[..., -1]
        for start in range(0, terms.shape[-1], run)
    ]
    return np.sum(sums, 0, np.longdouble).astype(terms.dtype)


class Liberal(Plain):
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.products = {}

    def apply(self, name, dtype, args):
        if dtype.is_float and name in ("maximum", "fmin"):
            args = args[::-1]
        if name in ("add", "subtract") and id(args[0]) in self.products:
            _, factors = self.products[id(args[0])]
            return evaluate("fma", dtype, [*factors, args[1] if name == "add" else -args[1]])
        result = evaluate(name, dtype, args)
        if dtype.is_float and name == "multiply":
            self.products[id(result)] = result, args
        if name in ELEMENTARY + ELEMENTARY_PAIRS:
            off = result + self.rng.integers(-4, 5, result.shape) * np.spacing(result)
            return np.where(np.isfinite(off), off, result).astype(dtype.numpy)
        return result

    def fold(self, combiner, terms):
        terms = self.rng.permuted(terms, axis=-1)
        if combiner == "add" and terms.dtype.kind == "f":
            return plain_runs(terms, 32)
        return getattr(np, combiner).reduce(terms, -1, terms.dtype)

    def matmul(self, left, right):
        return plain_runs(left[:, :, None, :] * right.mT[:, None, :, :], 256)


def random_case(seed):
    """A program on square matrices, and arguments for it."""
    rng = np.random.default_rng(seed)
    shape, dtype = (int(rng.choice([1, 2, 5, 12])),) * 2, str(rng.choice(["f4", "f4", "f8"]))
    arrays = [rng.uniform(-1.5, 1.5, shape).round(rng.choice([1, 20])) for _ in range(3)]
    share = rng.choice([0, 0.1, 0.9])
    arrays = [np.where(rng.random(shape) < share, rng.choice(SPECIAL, shape), x) for x in arrays]

    def pick(options):
        return options[rng.integers(len(options))]

    def through_integers(x, y):
        narrow = pick([DType.I8, DType.I32])
        whole = apply("fmin", apply("fmax", x * 10, -120), 120).cast(narrow)
        return apply(pick(["add", "multiply", "bitwise_xor"]), whole, (y > 0).cast(narrow) + 99)

    def scalar(*values):
        x, y, z = (pick(values[-3:] if rng.random() < 0.7 else values) for _ in range(3))
        comparison = pick(["less", "greater_equal", "equal", "not_equal"])
        return pick([
            *[lambda: apply(pick(UNARY), x), lambda: apply(pick(BINARY), x, y)] * 3,
            lambda: x * y + z,
            lambda: select(apply(comparison, x, y), z, x),
            lambda: apply(pick(["isnan", "isinf", "signbit"]), x).cast(x.dtype),
            lambda: through_integers(x, y).cast(x.dtype),
        ])()  # fmt: skip

    def body(_, *values):
        for _ in range(rng.integers(1, 4)):
            values += (scalar(*values),)
        return values[-1]

    def function(b, *values):
        for _ in range(rng.integers(1, 6)):
            x = b.elementwise(shape, values[-3:], body)
            combiner = pick(["add", "add", "multiply", "maximum", "fmin"])
            kind = rng.integers(6)
            if kind == 0:
                x = b.broadcast(b.reduce(combiner, x, [pick([0, 1])], True), shape)
            elif kind == 1:
                x = matmul(b, x, pick(values))
            elif kind == 2:
                inputs, outputs = [Operand(x, (d0, d1))], [((d0, d1), combiner)]
                (x,) = b.generic(shape, inputs, outputs, lambda _, x: x, [1])
            values += (x,)
        return [*values[3:], b.reduce("add", x, [1], term=lambda _, x: (x > 0).cast(DType.I64))]

    arrays = [array.astype(dtype) for array in arrays]
    return allow_fma(build(function, *arrays)), arrays
