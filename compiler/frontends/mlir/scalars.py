"""The `arith`, `math` and `affine` ops, with MLIR's meaning where that is not NumPy's."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from fusetune.compiler.frontends.mlir import bfloat16
from fusetune.compiler.frontends.mlir.errors import RefusalError
from fusetune.compiler.frontends.mlir.function import Item, Reader, Rule
from fusetune.compiler.frontends.mlir.pairs import PAIRS
from fusetune.compiler.frontends.mlir.syntax import AffineMap, Op, Origin
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.ops import OPS, for_dtype
from fusetune.compiler.ir.scalar import MAY_CONTRACT, Scalar, apply, select

ScalarFunction: TypeAlias = Callable[..., Scalar]


def _signed(x: Scalar) -> Scalar:
    """An integer has no sign of its own, and a set `i1` is -1 to an op that gives it one."""
    return -x.cast(DType.I8) if x.dtype == DType.BOOL else x.bitcast(x.dtype.signed)


def _unsigned(x: Scalar) -> Scalar:
    return x.cast(DType.U8) if x.dtype == DType.BOOL else x.bitcast(x.dtype.unsigned)


def _converted(x: Scalar, dtype: DType) -> Scalar:
    """Narrowing keeps the low bits, for `i1` too."""
    if dtype == DType.BOOL != x.dtype:
        return (x & 1).differs(0)
    return (
        x.bitcast(dtype)
        if x.dtype.bits == dtype.bits and x.dtype.is_integer and dtype.is_integer
        else x.cast(dtype)
    )


def _unchanged(x: Scalar) -> Scalar:
    """For a cast, which is all in how the argument is read and the result converted."""
    return x


def _ceil_divide(a: Scalar, b: Scalar) -> Scalar:
    return apply("floor_divide", a, b) + apply("remainder", a, b).differs(0).cast(a.dtype)


def _round(x: Scalar) -> Scalar:
    whole = apply("trunc", x)
    return select(abs(x - whole) >= 0.5, whole + apply("copysign", 1, x), whole)


def _float_power(x: Scalar, n: Scalar) -> Scalar:
    if n.constant is not None and 1 <= n.constant <= 4:
        return reduce(operator.mul, [x] * int(n.constant))
    size = apply("power", abs(x).cast(DType.F64), _signed(n).cast(DType.F64)).cast(x.dtype)
    return select((n & 1).differs(0), apply("copysign", size, x), size)


def _integer_power(x: Scalar, n: Scalar) -> Scalar:
    power = apply("power", x, select(n < 0, n & 1, n))
    return select((n < 0) & abs(x).differs(1), 0, power)


def _ones(x: Scalar) -> Scalar:
    return x.builder.emit("bitwise_count", DType.U8, x)


def _leading_zeros(x: Scalar) -> Scalar:
    for step in range(x.dtype.bits.bit_length() - 1):
        x |= x >> (1 << step)
    return _ones(~x)


def _from_the_table(like: DType) -> dict[str, ScalarFunction]:
    """The ops that are one instruction on this kind of dtype. A comparison is more than a name."""
    return {
        spelling.partition(".")[2]: partial(apply, op.name)
        for op in OPS.values()
        for column in (op.mlir, op.read_from)
        if op.arity and not op.is_internal
        if (spelling := for_dtype(column, like)) and " " not in spelling
    }


def _named(table: str) -> dict[str, ScalarFunction]:
    """Each word is `op=instruction`, or a name that the two share."""
    pairs = (word.partition("=") for word in table.split())
    return {op: partial(apply, instruction or op) for op, _, instruction in pairs}


_PLAIN: dict[str, ScalarFunction] = {
    **_from_the_table(DType.F32),
    "select": select,
    "round": _round,
    "fpowi": _float_power,
    "rsqrt": lambda x: 1 / apply("sqrt", x),
    "clampf": lambda x, low, high: apply(
        "maximum_signed_zero", apply("minimum_signed_zero", x, high), low
    ),
    "isnormal": lambda x: apply("isfinite", x) & (abs(x) >= np.finfo(x.dtype.numpy).tiny),
    "extf": _unchanged,
    "truncf": _unchanged,
}
_SIGNED: dict[str, ScalarFunction] = {
    **_from_the_table(DType.I32),
    "extsi": _unchanged,
    "trunci": _unchanged,
    "sitofp": _unchanged,
    "index_cast": _unchanged,
    "ceildivsi": _ceil_divide,
    "ipowi": _integer_power,
}
_UNSIGNED: dict[str, ScalarFunction] = {
    **{op: rule for op, rule in _from_the_table(DType.U32).items() if op not in _SIGNED},
    "ceildivui": _ceil_divide,
    "ctpop": _ones,
    "ctlz": _leading_zeros,
    "cttz": lambda x: _ones(~x & (x - 1)),
    **dict.fromkeys(["extui", "uitofp", "index_castui"], _unchanged),
}
# As these are no detour through bytes, a reduction with one of them has a combiner.
_ON_BITS = _named("""
    andi=bitwise_and ori=bitwise_or xori=bitwise_xor
    addi=bitwise_xor subi=bitwise_xor muli=bitwise_and maxui=bitwise_or minui=bitwise_and
    maxsi=bitwise_and minsi=bitwise_or
""") | {"ctlz": operator.invert, "cttz": operator.invert}

# These give a bf16 as it is, with no rounding.
_EXACT = """
    absf bitcast ceil clampf copysign floor maximumf maxnumf minimumf minnumf negf remf round
    roundeven select trunc unrealized_conversion_cast
""".split()
# These are cheaper, for sources that leave open which of two zeros is the greater.
_EXTREMES = {"arith.maximumf": "maximum", "arith.minimumf": "minimum"}
_CONVERSIONS = {"truncf": _unchanged, "sitofp": _signed, "uitofp": _unsigned}
_CONTRACTING = ("arith.addf", "arith.subf", "arith.mulf")
_ORDERS = ("less", "less_equal", "greater", "greater_equal")


def _compare_integers(predicate: int, a: Scalar, b: Scalar) -> Scalar:
    """The predicates are eq, ne, then the four orders signed, then unsigned."""
    read = _unsigned if predicate >= 6 else _signed
    return apply(("equal", "not_equal", *_ORDERS, *_ORDERS)[predicate], read(a), read(b))


def _compare_floats(predicate: int, a: Scalar, b: Scalar) -> Scalar:
    """The predicates are false, oeq, ogt, oge, olt, ole, one, ord, and then unordered ones."""
    never, ordered = a.builder.constant(0, DType.BOOL), a.equals(a) & b.equals(b)
    holds = [never, a.equals(b), a > b, a >= b, a < b, a <= b, (a < b) | (a > b), ordered]
    # ueq, ugt, uge, ult, ule, une, uno and true are each the opposite of one of those.
    return holds[predicate] if predicate < 8 else ~holds[(6, 5, 4, 3, 2, 1, 7, 0)[predicate - 8]]


def _bitcast(op: Op, x: Scalar) -> Scalar:
    x = bfloat16.to_bits(x) if op.operands[0].type.is_bfloat16 else x
    dtype = DType.U16 if op.type.is_bfloat16 else op.type.dtype
    if x.dtype.bits != dtype.bits or (x.dtype == DType.BOOL) != (dtype == DType.BOOL):
        raise RefusalError("the two types must have the same width")
    return bfloat16.from_bits(x) if op.type.is_bfloat16 else x.bitcast(dtype)


def _compute(op: Op, *args: Scalar) -> Scalar:
    name, dtype = op.name.partition(".")[2], op.type.dtype
    if op.attributes.get("roundingmode"):
        raise RefusalError("only rounding to the nearest even number is supported")
    match name:
        case "cmpi":
            return _compare_integers(op.attributes["predicate"], *args)
        case "cmpf":
            return _compare_floats(op.attributes["predicate"], *args)
        case "bitcast" | "unrealized_conversion_cast":
            return _bitcast(op, *args)
        case "fptosi" | "fptoui":
            return _converted(
                args[0].cast(dtype.signed if name == "fptosi" else dtype.unsigned), dtype
            )
        case "truncf" | "sitofp" | "uitofp" if op.type.is_bfloat16:
            return _CONVERSIONS[name](*args)  # it is rounded from its own type
        case "fma" if op.type.is_bfloat16:
            return bfloat16.fma(*args)
    if dtype == DType.BOOL and name in _ON_BITS:
        return _ON_BITS[name](*args)
    if name in _SIGNED:
        return _converted(_SIGNED[name](*map(_signed, args)), dtype)
    if name in _UNSIGNED:
        return _converted(_UNSIGNED[name](*map(_unsigned, args)), dtype)
    return _PLAIN[name](*args).cast(dtype)


def _base_as_in_c(x: Scalar, y: Scalar) -> Scalar:
    """NumPy may take `sqrt` for an exponent of 0.5, where `pow` drops the sign of -inf and -0."""
    return select(y.equals(0.5) & (x.equals(-math.inf) | x.equals(0)), abs(x), x)


def _with_flags(op: Op, result: Scalar) -> Scalar:
    allows = re.search(r"\b(contract|fast)\b", op.attributes.get("fastmath", ""))
    if allows and op.name in _CONTRACTING and result.dtype in (DType.F32, DType.F64):
        name, dtype, _, _ = result.instruction
        return result.builder.emit(name, dtype, *result.args, attribute=MAY_CONTRACT)
    return result


def _elementwise(reader: Reader, op: Op, *args: Scalar | Value) -> list[Item]:
    """These ops take whole tensors as well as scalars."""
    if (
        len(op.results) != 1 + (op.name in PAIRS)
        or any(name.type.kind != op.type.kind for name in op.operands[-1:])
        or op.type.kind == "memref"
    ):
        raise RefusalError("this op is supported on scalars and tensors only")
    shapes = [each.shape for each in args if isinstance(each, Value)]
    for shape in shapes[1:]:
        for size, other in zip(shapes[0], shape, strict=True):
            reader.equate(size, other)

    def element(number: int, at: Shape) -> Scalar:
        given = [reader.element(a, at) if isinstance(a, Value) else a for a in args]
        if op.name == "math.powf" and reader.known(given[1]) in (None, 0.5):
            given[0] = _base_as_in_c(*given)
        if op.name in _EXTREMES and reader.origin in (Origin.ONNX, Origin.TORCH):
            return apply(_EXTREMES[op.name], *given)
        result = PAIRS[op.name](*given)[number] if op.name in PAIRS else _compute(op, *given)
        if op.type.is_bfloat16:
            return result if op.name.partition(".")[2] in _EXACT else reader.rounded(result)
        return _with_flags(op, result)

    results = (partial(element, number) for number in range(len(op.results)))
    return [reader.generate(shapes[0], each) if shapes else each(()) for each in results]


def constant_item(reader: Reader, op: Op, value: Any) -> Item:
    if op.type.kind == "scalar":
        return reader.body.constant(value, op.type.dtype)
    if value is None or op.type.kind != "tensor":
        raise RefusalError("the file does not hold its elements, as dense or as a resource")
    return reader.constant(value)


def applied(reader: Reader, affine_map: AffineMap, args: Sequence[Scalar]) -> list[Scalar]:
    given = dict(zip(affine_map.variables, args, strict=True))
    return [reader.computed(each, given) for each in affine_map.results]


def _affine(reader: Reader, op: Op, *args: Scalar) -> Item:
    values = applied(reader, op.attributes["map"], args)
    return reduce(partial(apply, "minimum" if op.name == "affine.min" else "maximum"), values)


_OTHERS = ("cmpi", "cmpf", "bitcast", "fptosi", "fptoui")

RULES: dict[str, Rule] = {
    **{
        f"{dialect}.{name}": _elementwise
        for dialect in ("arith", "math")
        for name in (*_PLAIN, *_SIGNED, *_UNSIGNED, *_OTHERS)
    },
    "tensor.bitcast": _elementwise,
    "builtin.unrealized_conversion_cast": _elementwise,
    **dict.fromkeys(PAIRS, _elementwise),
    "arith.constant": lambda reader, op: constant_item(reader, op, op.attributes["value"]),
    **dict.fromkeys(["affine.apply", "affine.min", "affine.max"], _affine),
}
