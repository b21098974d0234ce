"""Elementary functions, written in the scalar IR so that they inline and vectorise with any op."""

from functools import lru_cache, partial

from fusetune.compiler.backend.math import (
    exact,
    exponential,
    integers,
    logarithm,
    powers,
    special,
    trigonometry,
)
from fusetune.compiler.backend.math.floats import Rules
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.scalar import Body, BodyBuilder, Instruction, Scalar, apply

_FLOAT_PRIMITIVES = (
    "add", "subtract", "multiply", "divide", "negative", "absolute", "sqrt", "fma",
    "floor", "ceil", "trunc", "rint", "copysign",
    "less", "less_equal", "greater", "greater_equal", "equal", "not_equal",
)  # fmt: skip


def _widened(op: str, *args: Scalar) -> Scalar:
    """float16 is only stored: each instruction computes in a wider type and rounds back."""
    wide = DType.F64 if op == "fma" else DType.F32  # in float32, fma would round twice
    values = (
        arg.cast(wide) if arg.constant is None else arg.builder.constant(arg.constant, wide)
        for arg in args
    )
    result = apply(op, *values)
    return result.cast(DType.F16) if result.dtype == wide else result


_FLOAT_RULES: Rules = {
    **exact.RULES,
    **exponential.RULES,
    **logarithm.RULES,
    **powers.RULES,
    **special.RULES,
    **trigonometry.RULES,
}
_HALF_RULES = {op: partial(_widened, op) for op in (*_FLOAT_PRIMITIVES, *_FLOAT_RULES)}

# By the dtype of an instruction's first argument.
_RULES: dict[DType, Rules] = {
    **{dtype: integers.RULES for dtype in DType if dtype.is_integer},
    DType.BOOL: integers.BOOL_RULES,
    DType.F16: {**_HALF_RULES, **exact.FORMAT_RULES},
    DType.F32: _FLOAT_RULES,
    DType.F64: {**_FLOAT_RULES, "cast": exact.double_to_half},
}


def expand(body: Body) -> Body:
    """The same body, in primitives alone. `docs/numerics.md` lists them."""
    builder = BodyBuilder()
    return builder.finish(builder.inline(body, _rewrite))


def expand_once(op: str, args: list[Scalar]) -> Scalar:
    """Apply one rule. What it builds may hold instructions that have rules of their own."""
    return _RULES[args[0].dtype][op](*args)


def _is_primitive(instruction: Instruction, given: DType) -> bool:
    match instruction.op:
        case "bitwise_count":  # the primitive keeps its argument's dtype, where NumPy gives u8
            return instruction.dtype == given
        case "cast":
            return (given, instruction.dtype) != (DType.F64, DType.F16)
    return instruction.op not in _RULES[given]


def _rewrite(instruction: Instruction, args: list[Scalar]) -> Scalar | None:
    if not args or _is_primitive(instruction, args[0].dtype):
        return None
    # A rule sees which of its arguments are constants, and nothing else about them.
    leaves = tuple(
        arg.instruction
        if arg.instruction.op == "constant"
        else Instruction("input", arg.dtype, (), n)
        for n, arg in enumerate(args)
    )
    return args[0].builder.inline(
        _expansion(instruction.op, leaves),
        lambda each, _: args[each.attribute] if each.op == "input" else None,
    )[0]


@lru_cache(maxsize=1024)
def _expansion(op: str, leaves: tuple[Instruction, ...]) -> Body:
    builder = BodyBuilder()
    args = [builder.emit(leaf.op, leaf.dtype, attribute=leaf.attribute) for leaf in leaves]
    return expand(builder.finish([expand_once(op, args)]))
