"""Ops that work on each element alone."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch

from fusetune.compiler.frontends.torch.table import Call, UnsupportedError, rule, widened
from fusetune.compiler.frontends.torch.tensors import DTYPES, TORCH_DTYPES
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Expr
from fusetune.compiler.ir.ops import OPS, for_dtype
from fusetune.compiler.ir.scalar import BodyBuilder, Scalar, apply, checked, select

Formula = Callable[..., Scalar]
_MOST_FACTORS = 8  # of a power that is written as a product


def scalar(body: BodyBuilder, number: Any, dtype: DType) -> Scalar:
    """A Python number or a size."""
    if isinstance(number, Expr):
        return body.index(number).cast(dtype)
    if isinstance(number, complex) or (dtype.is_integer and not math.isfinite(number)):
        raise UnsupportedError(f"{dtype} cannot hold {number}")
    return body.constant(number, dtype)


def pointwise(call: Call, formula: Formula, *operands: Any, dtype: DType | None = None) -> Value:
    """`formula` of tensors and numbers in `dtype`, which is by default that of the result."""
    common = dtype or widened(call.dtype)

    def build(body: BodyBuilder, *elements: Scalar) -> Scalar:
        read = iter(elements)
        result = formula(
            *(
                next(read).cast(common) if isinstance(x, Value) else scalar(body, x, common)
                for x in operands
            )
        )
        for op, _, args, _ in body.instructions:
            if args and for_dtype(OPS[op].lowering, body.instructions[args[0]].dtype) is None:
                raise UnsupportedError(f"there is no {op} of {common}")
        return result.cast(call.dtype)

    tensors = [each for each in operands if isinstance(each, Value)]
    return call.builder.elementwise(call.shape, tensors, build)


def _promoted(*operands: Any) -> DType:
    """The dtype in which PyTorch compares these."""

    def example(x: Any) -> Any:
        if isinstance(x, Value):
            return torch.empty([1] if x.shape else [], dtype=TORCH_DTYPES[x.dtype], device="meta")
        return 1 if isinstance(x, Expr) else x

    common = torch.result_type(example(operands[0]), example(operands[-1]))
    if common not in DTYPES:
        raise UnsupportedError(f"fusetune has no {common}")
    return DTYPES[common]


def _formula(names: str, formula: Formula) -> None:
    rule(names)(lambda call, *operands: pointwise(call, formula, *operands))


def _test(name: str, formula: Formula) -> None:
    rule(name)(lambda call, *xs: pointwise(call, formula, *xs, dtype=_promoted(*xs)))


def _logical(name: str, formula: Formula) -> None:
    rule(name)(lambda call, *xs: pointwise(call, formula, *xs, dtype=DType.BOOL))


def _dividing(name: str, a: Scalar, b: Scalar) -> Scalar:
    if not a.dtype.is_float and not b.constant:
        b = checked(b.differs(0), b, "an integer is divided by zero")
    return apply(name, a, b)


def _sign(x: Scalar) -> Scalar:
    """It is 0 for a NaN."""
    return x if x.dtype == DType.BOOL else (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


def _rsqrt(x: Scalar) -> Scalar:
    return 1 / apply("sqrt", x)


def _lgamma(x: Scalar) -> Scalar:
    """Unlike SciPy's, it is ∞ at -∞, and finite at the smallest float64."""
    is_tiny = abs(x) < 2.0**-1022
    scaled = select(is_tiny, x * 2.0**64, select(x.equals(-math.inf), math.inf, x))
    return apply("gammaln", scaled) + select(is_tiny, x.like(64 * math.log(2)), 0)


for _name in """
    ceil copysign cos cosh erf erfc exp exp2 expm1 floor fmax fmin gcd hypot i0 log log10 log1p
    log2 logaddexp logaddexp2 maximum minimum nextafter reciprocal sin sinh sqrt tan tanh trunc
    bitwise_and bitwise_or bitwise_xor
""".split():
    _formula(_name, partial(apply, _name))
for _name in ("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh"):
    _formula(_name, partial(apply, f"arc{_name[1:]}"))
_formula("abs", abs)
_formula("neg", operator.neg)
_formula("mul", operator.mul)
_formula("true_divide", operator.truediv)
_formula("bitwise_not", operator.invert)
_formula("bitwise_left_shift __lshift__", operator.lshift)
_formula("bitwise_right_shift __rshift__", operator.rshift)
_formula("floor_divide", partial(_dividing, "floor_divide"))
_formula("remainder", partial(_dividing, "remainder"))
_formula("fmod", partial(_dividing, "fmod"))
_formula("round.default", lambda x: apply("rint", x) if x.dtype.is_float else x)
_formula("sign sgn", _sign)
_formula("rsqrt", _rsqrt)
_formula("sigmoid", partial(apply, "expit"))
_formula("lgamma", _lgamma)
_formula("digamma", partial(apply, "psi"))
_formula("erfinv", lambda x: apply("copysign", apply("erfinv", x), x))
_formula("special_erfcx", partial(apply, "erfcx"))
_formula("special_ndtri", partial(apply, "ndtri"))
_formula("silu", lambda x: x * apply("expit", x))
_formula("relu", lambda x: select(x < 0, 0, x))
_test("eq", Scalar.equals)
_test("ne", Scalar.differs)
for _name in ("lt", "le", "gt", "ge"):
    _test(_name, getattr(operator, _name))
for _name in ("isnan", "isinf"):
    _test(_name, partial(apply, _name))
_test("signbit", lambda x: apply("signbit", x) if x.dtype.is_float else x < 0)
_logical("logical_and", operator.and_)
_logical("logical_or", operator.or_)
_logical("logical_xor", operator.xor)
_logical("logical_not", operator.invert)


def _sum(combine: Formula, call: Call, a: Any, b: Any, alpha: Any = 1) -> Value:
    return pointwise(call, lambda a, b, k: combine(a, b if alpha == 1 else k * b), a, b, alpha)


rule("add")(partial(_sum, operator.add))
rule("sub")(partial(_sum, operator.sub))


@rule("div")
def divide(call: Call, a: Any, b: Any, rounding_mode: str | None = None) -> Value:
    def formula(a: Scalar, b: Scalar) -> Scalar:
        if rounding_mode == "trunc":
            return apply("trunc", a / b) if a.dtype.is_float else _dividing("quotient", a, b)
        return _dividing("floor_divide", a, b) if rounding_mode else a / b

    return pointwise(call, formula, a, b)


@rule("pow")
def power(call: Call, base: Any, exponent: Any) -> Value:
    def formula(x: Scalar, y: Scalar) -> Scalar:
        if isinstance(exponent, int | float):
            if abs(exponent) == 0.5:
                return apply("sqrt", x) if exponent > 0 else _rsqrt(x)
            if exponent in range(-2 * x.dtype.is_float, _MOST_FACTORS + 1):
                product = reduce(operator.mul, [x] * abs(int(exponent)) or [x.like(1)])
                return product if exponent >= 0 else 1 / product
        if not x.dtype.is_signed:
            return apply("power", x, y)
        # Only 1 and -1 have a negative power that is not cut to 0.
        odd = select((y & 1).equals(1), x, 1)
        return select(y < 0, select(abs(x).equals(1), odd, 0), apply("power", x, abs(y)))

    return pointwise(call, formula, base, exponent)


@rule("where.self")
def where(call: Call, condition: Value, chosen: Value, otherwise: Value) -> Value:
    def build(_: BodyBuilder, condition: Scalar, *sides: Scalar) -> Scalar:
        return select(condition.cast(DType.BOOL), *(each.cast(call.dtype) for each in sides))

    return call.builder.elementwise(call.shape, [condition, chosen, otherwise], build)


@rule("clamp")
def clamp(call: Call, x: Value, min: Any = None, max: Any = None) -> Value:
    limits = {op: each for op, each in (("maximum", min), ("minimum", max)) if each is not None}

    def formula(x: Scalar, *ends: Scalar) -> Scalar:
        for op, end in zip(limits, ends, strict=True):
            x = apply(op, x, end)
        return x

    return pointwise(call, formula, x, *limits.values())


@rule("hardtanh")
def hardtanh(call: Call, x: Value, low: Any = -1, high: Any = 1) -> Value:
    if x.dtype.is_integer and not x.dtype.is_signed:
        raise UnsupportedError("its limits may be negative, and its tensor is unsigned")
    return clamp(call, x, low, high)


@rule("leaky_relu")
def leaky_relu(call: Call, x: Value, slope: Any = 0.01) -> Value:
    return pointwise(call, lambda x, slope: select(x > 0, x, x * slope), x, slope)


@rule("elu")
def elu(call: Call, x: Value, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Value:
    def formula(x: Scalar, alpha: Scalar, scale: Scalar, input_scale: Scalar) -> Scalar:
        return select(x > 0, x, alpha * apply("expm1", x * input_scale)) * scale

    return pointwise(call, formula, x, alpha, scale, input_scale)


@rule("gelu")
def gelu(call: Call, x: Value, approximate: str = "none") -> Value:
    def formula(x: Scalar) -> Scalar:
        if approximate == "tanh":
            inner = math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))
            return 0.5 * x * (1 + apply("tanh", inner))
        return 0.5 * x * (1 + apply("erf", x * math.sqrt(0.5)))

    return pointwise(call, formula, x)
