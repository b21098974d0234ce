"""The LLVM text of each pure vector instruction.

No instruction carries a fast-math flag, so LLVM changes no result.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from fusetune.compiler.backend.writer import LlvmWriter
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.loops import Let
from fusetune.compiler.ir.ops import OPS, for_dtype


class Register(NamedTuple):
    text: str
    dtype: DType
    lanes: int

    def __str__(self) -> str:
        return f"{llvm_type(self.dtype, self.lanes)} {self.text}"


_FLOATS = {DType.F16: "half", DType.F32: "float", DType.F64: "double"}


def llvm_type(dtype: DType, lanes: int = 1) -> str:
    element = "i1" if dtype == DType.BOOL else _FLOATS.get(dtype) or f"i{dtype.bits}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def type_suffix(dtype: DType, lanes: int) -> str:
    element = "i1" if dtype == DType.BOOL else f"{'f' if dtype.is_float else 'i'}{dtype.bits}"
    return element if lanes == 1 else f"v{lanes}{element}"


def literal(bits: int, dtype: DType, lanes: int = 1) -> str:
    if lanes > 1:
        return f"splat ({llvm_type(dtype)} {literal(bits, dtype)})"
    if dtype == DType.F16:
        return f"0xH{bits:04X}"
    if dtype == DType.F32:  # LLVM spells a float as the double of the same value
        (bits,) = struct.unpack("<Q", struct.pack("<d", float(dtype.from_bits(bits))))
    if dtype.is_float:
        return f"0x{bits:016X}"
    return str(bits if dtype == DType.BOOL else int(dtype.signed.from_bits(bits)))


def numbers(element: str, values: Sequence[int]) -> str:
    return f"<{', '.join(f'{element} {value}' for value in values)}>"


def write_instruction(out: LlvmWriter, let: Let, args: Sequence[Register]) -> str:
    """Write the instruction, and give the LLVM value of its result."""
    op, dtype, lanes = let.op, let.dtype, let.lanes
    result = llvm_type(dtype, lanes)
    if op in OPS and args and (name := for_dtype(OPS[op].lowering, args[0].dtype)):
        if name.startswith("@"):
            return out.call(result, f"llvm.{name[1:]}.{type_suffix(dtype, lanes)}", args)
        return out.value(f"{name} {args[0]}, {args[1].text}")
    match op:
        case "constant":
            return literal(let.attribute, dtype)
        case "ramp":
            return numbers("i64", [lane * let.attribute for lane in range(lanes)])
        case "splat":
            return splat(out, args[0], lanes)
        case "build":
            vector = "poison"
            for lane, element in enumerate(args):
                vector = out.value(f"insertelement {result} {vector}, {element}, i32 {lane}")
            return vector
        case "shuffle" if lanes == 1:
            return out.value(f"extractelement {args[0]}, i32 {let.attribute[0]}")
        case "shuffle":
            picks = f"<{lanes} x i32> {numbers('i32', let.attribute)}"
            return out.value(f"shufflevector {args[0]}, {args[-1]}, {picks}")
        case "select":
            return out.value(f"select {args[0]}, {args[1]}, {args[2]}")
        case "negative":
            zero = f"{result} zeroinitializer"
            return out.value(f"fneg {args[0]}" if dtype.is_float else f"sub {zero}, {args[0].text}")
        case "absolute" if dtype.is_signed:
            return out.call(result, f"llvm.abs.{type_suffix(dtype, lanes)}", [args[0], "i1 false"])
        case "absolute":
            return args[0].text
        case "invert":
            return out.value(f"xor {args[0]}, {literal(dtype.to_bits(-1), dtype, lanes)}")
        case "bitcast":
            return out.value(f"bitcast {args[0]} to {result}")
        case "cast":
            return cast(out, args[0], dtype)
    raise AssertionError(f"{op} is no primitive")


def splat(out: LlvmWriter, value: Register, lanes: int) -> str:
    if not value.text.startswith("%"):
        return f"splat ({value})"
    vector = llvm_type(value.dtype, lanes)
    first = out.value(f"insertelement {vector} poison, {value}, i32 0")
    return out.value(
        f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
    )


def cast(out: LlvmWriter, value: Register, dtype: DType) -> str:
    source, result = value.dtype, llvm_type(dtype, value.lanes)
    if llvm_type(source) == llvm_type(dtype):
        return value.text
    if dtype == DType.BOOL:
        return out.value(f"{'fcmp une' if source.is_float else 'icmp ne'} {value}, zeroinitializer")
    if source.is_float and dtype.is_float:
        name = "fpext" if dtype.bits > source.bits else "fptrunc"
    elif dtype.is_float:
        name = "sitofp" if source.is_signed else "uitofp"
    elif source.is_float and dtype not in (DType.I32, DType.I64, DType.U64):
        # As C compilers do, so that a value just out of range wraps around as in NumPy.
        wider = DType.I64 if dtype == DType.U32 else DType.I32
        return cast(out, Register(cast(out, value, wider), wider, value.lanes), dtype)
    elif source.is_float:
        converted = out.value(f"{'fptosi' if dtype.is_signed else 'fptoui'} {value} to {result}")
        return out.value(f"freeze {result} {converted}")
    elif dtype.bits < source.bits:
        name = "trunc"
    else:
        name = "sext" if source.is_signed else "zext"
    return out.value(f"{name} {value} to {result}")


def any_lane(out: LlvmWriter, condition: Register) -> str:
    if condition.lanes == 1:
        return condition.text
    return out.call("i1", f"llvm.vector.reduce.or.v{condition.lanes}i1", [condition])


def call_libm(out: LlvmWriter, function: str, vectors: Sequence[Sequence[Register]]) -> list[str]:
    """Each vector has a mask, a usual result, and arguments for the C library in the masked lanes.

    They share one cold branch. With one each, LLVM would compute the vectors one after another.
    """
    needed = "false"
    for rare, *_ in vectors:
        needed = out.value(f"or i1 {needed}, {any_lane(out, rare)}")
    with out.branch(needed, rarely=True) as skipped:
        patched = [_patched(out, function, rare, usual, args) for rare, usual, *args in vectors]
        taken = out.block
    return [
        out.value(
            f"phi {llvm_type(old.dtype, old.lanes)} [{old.text}, %{skipped}], [{new}, %{taken}]"
        )
        for (_, old, *_), new in zip(vectors, patched, strict=True)
    ]


def _patched(
    out: LlvmWriter, function: str, rare: Register, usual: Register, args: Sequence[Register]
) -> str:
    dtype, lanes = usual.dtype, usual.lanes
    wide = [Register(cast(out, arg, DType.F64), DType.F64, lanes) for arg in args]
    exact = "poison"
    for lane in range(lanes):
        parts = [
            w.text if lanes == 1 else out.value(f"extractelement {w}, i32 {lane}") for w in wide
        ]
        one = out.call("double", function, [f"double {part}" for part in parts])
        into = f"{llvm_type(DType.F64, lanes)} {exact}"
        exact = one if lanes == 1 else out.value(f"insertelement {into}, double {one}, i32 {lane}")
    narrow = Register(cast(out, Register(exact, DType.F64, lanes), dtype), dtype, lanes)
    return out.value(f"select {rare}, {narrow}, {usual}")
