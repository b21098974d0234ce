"""How MLIR spells types, literals, strings and affine maps."""

import re
from collections.abc import Iterable

import numpy as np

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape
from fusetune.compiler.ir.dtypes import Array, DType
from fusetune.compiler.ir.index import Call, Index
from fusetune.compiler.ir.structured import Constant, loop_name

_MOST_LISTED_ELEMENTS = 64
_AFFINE_CALLS = {"//": "floordiv", "%": "mod"}


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def scalar_type(dtype: DType) -> str:
    """Integers are signless: it is the ops that are signed or unsigned."""
    return "i1" if dtype == DType.BOOL else str(dtype if dtype.is_float else dtype.signed)


def tensor_type(dtype: DType, shape: Shape) -> str:
    sizes = "".join(f"{size if isinstance(size, int) else '?'}x" for size in shape)
    return f"tensor<{sizes}{scalar_type(dtype)}>"


def quoted(text: str) -> str:
    data = text.encode("utf-8", "backslashreplace")
    escaped = re.sub(rb'[^ -~]|["\\]', lambda found: b"\\%02X" % found[0][0], data)
    return f'"{escaped.decode()}"'


def symbol(name: str) -> str:
    return f"@{name if name.isascii() and name.isidentifier() else quoted(name)}"


def literal(bits: int, dtype: DType) -> str:
    if dtype == DType.BOOL:
        return "true" if bits else "false"
    if dtype.is_integer:
        return str(dtype.signed.from_bits(bits))
    number = dtype.from_bits(bits)
    text = re.sub(r"^(-?\d+)e", r"\1.0e", str(number))
    # MLIR reads a decimal as a double and rounds again, which can miss.
    is_exact = np.isfinite(number) and dtype.to_bits(float(text)) == bits
    return text if is_exact else f"0x{bits:0{dtype.bits // 4}X}"


def elements(constant: Constant) -> str:
    dtype, size = constant.result.dtype, constant.array.size

    def nested(bits: Array) -> str:
        return f"[{listed(map(nested, bits))}]" if bits.ndim else literal(int(bits), dtype)

    if not size:
        return "dense<>"
    if constant.is_splat:
        return f"dense<{literal(int.from_bytes(constant.data, 'little'), dtype)}>"
    if size <= _MOST_LISTED_ELEMENTS or dtype == DType.BOOL:  # whose packing depends on the version
        return f"dense<{nested(constant.array.view(dtype.unsigned.numpy))}>"
    return f'dense<"0x{constant.data.hex().upper()}">'


def is_affine(index: Index) -> bool:
    """Whether an affine map can hold it, given that its variables are all loops."""
    return all(len(monomial) <= 1 for monomial, _ in ix.terms(index)) and all(
        call.function in _AFFINE_CALLS and isinstance(call.right, int) and is_affine(call.left)
        for call in ix.calls(index)
    )


def affine_map(rank: int, indices: Shape) -> str:
    return (
        f"affine_map<({listed(map(loop_name, range(rank)))}) -> ({listed(map(_affine, indices))})>"
    )


def _affine(index: Index) -> str:
    def term(atoms: ix.Monomial, factor: int) -> str:
        if not atoms:
            return str(factor)
        text = atoms[0]
        if isinstance(text, Call):
            text = f"(({_affine(text.left)}) {_AFFINE_CALLS[text.function]} {text.right})"
        return text if factor == 1 else f"{text} * {factor}"

    constant_last = sorted(ix.terms(index), key=lambda each: not each[0])
    return " + ".join(term(*each) for each in constant_last) or "0"
