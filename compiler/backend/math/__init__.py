"""Elementary functions, written in the scalar IR so that they inline and vectorise with any op."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from importlib import import_module

from fusetune.compiler.backend.math.exact import DEPEND_ON_THE_FORMAT, double_to_half
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.ops import OPS, for_dtype
from fusetune.compiler.ir.scalar import Body, BodyBuilder, Instruction, Scalar, apply


def _widened(op: str, *args: Scalar) -> Scalar:
    """float16 is only stored: each instruction computes in a wider type and rounds back."""
    wide = DType.F64 if op == "fma" else DType.F32  # in float32, fma would round twice
    values = (
        arg.cast(wide) if arg.constant is None else arg.builder.constant(arg.constant, wide)
        for arg in args
    )
    result = apply(op, *values)
    return result.cast(DType.F16) if result.dtype == wide else result


def expand(body: Body) -> Body:
    """The same body, in primitives alone: the ops that the table lowers straight to LLVM."""
    builder = BodyBuilder()
    return builder.finish(builder.inline(body, _rewrite))


@cache
def rule_for(op: str, given: DType, dtype: DType) -> Callable[..., Scalar] | None:
    """What builds an op from others, which may have rules of their own. None for a primitive."""
    if OPS[op].arity is None:
        return double_to_half if (op, given, dtype) == ("cast", DType.F64, DType.F16) else None
    file, _, name = (for_dtype(OPS[op].lowering, given) or "").rpartition(".")
    rule = getattr(import_module(f"{__name__}.{file}"), name) if file else None
    return (
        partial(_widened, op) if given == DType.F16 and rule not in DEPEND_ON_THE_FORMAT else rule
    )


def _rewrite(instruction: Instruction, args: list[Scalar]) -> Scalar | None:
    if not args or not (rule := rule_for(instruction.op, args[0].dtype, instruction.dtype)):
        return None
    # A rule sees which of its arguments are constants, and nothing else about them.
    leaves = tuple(
        arg.instruction
        if arg.instruction.op == "constant"
        else Instruction("input", arg.dtype, (), n)
        for n, arg in enumerate(args)
    )
    return args[0].builder.inline(
        _expansion(rule, leaves),
        lambda each, _: args[each.attribute] if each.op == "input" else None,
    )[0]


@lru_cache(maxsize=1024)
def _expansion(rule: Callable[..., Scalar], leaves: tuple[Instruction, ...]) -> Body:
    builder = BodyBuilder()
    args = [builder.emit(leaf.op, leaf.dtype, attribute=leaf.attribute) for leaf in leaves]
    return expand(builder.finish([rule(*args)]))
