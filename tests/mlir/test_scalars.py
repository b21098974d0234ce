"""MLIR's arithmetic, against Python's own integers and floats."""

import itertools
import math
import operator

import numpy as np
import pytest

from fusetune.compiler.oracle.interpreter import interpret


def function(lines, given, results):
    """Applies each of `lines` to the tensors %a and %b, whose type is T there."""
    tensor = f"tensor<?x{given}>"
    types = ", ".join(f"tensor<?x{each}>" for each in results)
    body = "\n".join(f"%{n} = {line.replace('T', tensor)}" for n, line in enumerate(lines))
    names = ", ".join(f"%{n}" for n in range(len(lines)))
    header = f"func.func @f(%a: {tensor}, %b: {tensor}) -> ({types})"
    return f"{header} {{\n{body}\nreturn {names} : {types}\n}}"


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


SIGNED = {
    "addi": operator.add, "subi": operator.sub, "muli": operator.mul, "maxsi": max, "minsi": min,
    "andi": operator.and_, "ori": operator.or_, "xori": operator.xor, "divsi": truncated,
    "remsi": lambda a, b: a - b * truncated(a, b), "floordivsi": operator.floordiv,
    "ceildivsi": lambda a, b: -(-a // b), "cmpi eq,": operator.eq, "cmpi ne,": operator.ne,
    "cmpi slt,": operator.lt, "cmpi sle,": operator.le, "cmpi sgt,": operator.gt,
    "cmpi sge,": operator.ge,
}  # fmt: skip
UNSIGNED = {
    "divui": operator.floordiv, "remui": operator.mod, "ceildivui": lambda a, b: -(-a // b),
    "maxui": max, "minui": min, "cmpi ult,": operator.lt, "cmpi ule,": operator.le,
    "cmpi ugt,": operator.gt, "cmpi uge,": operator.ge,
}  # fmt: skip


@pytest.mark.parametrize("bits", [1, 8, 64])
def test_integers_take_their_sign_from_the_op(build, bits):
    half, whole = 1 << bits - 1, 1 << bits
    numbers = {n for n in (-half, -7, -2, -1, 0, 1, 2, 7, half - 1) if -half <= n < half}
    pairs = list(itertools.product(sorted(numbers), repeat=2))
    a, b = np.array(pairs, bool if bits == 1 else f"i{bits // 8}").T
    ops = SIGNED | UNSIGNED
    types = ["i1" if "cmp" in name else f"i{bits}" for name in ops]
    results = build(function([f"arith.{name} %a, %b : T" for name in ops], f"i{bits}", types))(a, b)
    for (name, compute), got in zip(ops.items(), results, strict=True):
        for (x, y), result in zip(pairs, got, strict=True):
            if not (("div" in name or "rem" in name) and (y == 0 or (x, y) == (-half, -1))):
                want = compute(x, y) if name in SIGNED else compute(x % whole, y % whole)
                assert int(result) % whole == want % whole, (name, x, y)


def test_shifts_powers_and_bit_counts(build):
    ops = {
        "arith.shli %a, %b": operator.lshift,
        "arith.shrsi %a, %b": operator.rshift,
        "arith.shrui %a, %b": lambda a, b: a % 65536 >> b,
        "math.ipowi %a, %b": operator.pow,
        "math.ipowi %b, %a": lambda a, b: b**a if a >= 0 else int(b == 1),
        "math.absi %a": lambda a, _: abs(a),
        "math.ctpop %a": lambda a, _: (a % 65536).bit_count(),
        "math.ctlz %a": lambda a, _: 16 - (a % 65536).bit_length(),
        "math.cttz %a": lambda a, _: (a & -a).bit_length() - 1 if a else 16,
    }
    pairs = list(itertools.product([-32768, -5, -1, 0, 1, 12, 300], [1, 2, 15]))
    kernel = build(function([f"{op} : T" for op in ops], "i16", ["i16"] * len(ops)))
    for (name, compute), got in zip(ops.items(), kernel(*np.int16(pairs).T), strict=True):
        assert got.view("u2").tolist() == [compute(*pair) % 65536 for pair in pairs], name


@pytest.mark.parametrize(
    ("given", "values", "casts"),
    [
        (
            "i1",
            np.array([True, False]),
            {
                "extsi i32": [-1, 0],
                "extui i32": [1, 0],
                "sitofp f32": [-1, 0],
                "uitofp f32": [1, 0],
            },
        ),
        (
            "i8",
            np.int8([-2, 3]),
            {
                "extsi i64": [-2, 3],
                "extui i16": [254, 3],
                "trunci i1": [0, 1],
                "uitofp f16": [254, 3],
                "index_castui index": [254, 3],
            },
        ),
        (
            "f32",
            np.float32([200.9, 1.5]),
            {
                "fptoui i8": [-56, 1],
                "fptosi i32": [200, 1],
                "truncf f16": [200.875, 1.5],
                "bitcast i32": [0x4348E666, 0x3FC00000],
            },
        ),
    ],
)
def test_casts(build, given, values, casts):
    pairs = [each.split() for each in casts]
    lines = [f"arith.{op} %a : T to tensor<?x{to}>" for op, to in pairs]
    results = build(function(lines, given, [to for _, to in pairs]))(values, values)
    assert [each.tolist() for each in results] == list(casts.values())


def test_unsigned_elements(build):
    lines = ["tensor.bitcast %a : T to tensor<?xi8>", "tensor.bitcast %0 : tensor<?xi8> to T"]
    signed, back = build(function(lines, "ui8", ["i8", "ui8"]))(*[np.uint8([200])] * 2)
    assert (signed.tolist(), back.tolist()) == ([-56], [200])


def test_float_comparisons(build):
    orders = {"eq": "=", "gt": ">", "ge": ">=", "lt": "<", "le": "<=", "ne": "<>"}
    holds = {f"o{n}": each for n, each in orders.items()} | {"ord": "<=>", "uno": "?"}
    holds |= {f"u{n}": f"{each}?" for n, each in orders.items()}
    lines = [f"arith.cmpf {name}, %a, %b : T" for name in holds]
    a, b = np.float32([[1, 2], [2, 2], [3, 2], [math.nan, 2], [2, math.nan]]).T
    results = build(function(lines, "f32", ["i1"] * len(lines)))(a, b)
    assert [r.tolist() for r in results] == [[c in h for c in "<=>??"] for h in holds.values()]


@pytest.mark.parametrize("dtype", ["f16", "f32", "f64"])
def test_nan_zero_and_rounding(build, dtype):
    nan = math.nan
    a, b = np.array([[nan, 0.0, -0.0, 2.5, -0.5], [1, -0.0, 0.0, -2, nan]], f"float{dtype[1:]}")
    wanted = {
        "arith.maximumf %a, %b": [nan, 0.0, 0.0, 2.5, nan],
        "arith.minimumf %a, %b": [nan, -0.0, -0.0, -2.0, nan],
        "arith.maxnumf %b, %1": [1.0, -0.0, None, -2.0, nan],
        "arith.minnumf %a, %b": [1.0, None, None, -2.0, -0.5],
        "arith.remf %a, %b": [nan, nan, nan, 0.5, nan],
        "math.round %a": [nan, 0.0, -0.0, 3.0, -1.0],
        "math.roundeven %a": [nan, 0.0, -0.0, 2.0, -0.0],
        "math.rsqrt %b": [1.0, -math.inf, math.inf, nan, nan],
    }
    results = build(function([f"{op} : T" for op in wanted], dtype, [dtype] * len(wanted)))(a, b)
    for (op, want), got in zip(wanted.items(), results, strict=True):
        assert all(
            w is None or repr(w) == repr(g) for w, g in zip(want, got.tolist(), strict=True)
        ), op


def test_a_float_to_an_integer_power(build):
    kernel = build("""func.func @f(%a: tensor<4xf32>, %n: tensor<4xi32>) -> tensor<4xf32> {
      %0 = math.fpowi %a, %n : tensor<4xf32>, tensor<4xi32>
      return %0 : tensor<4xf32>
    }""")
    got = kernel(np.float32([-2, -2, -1, 0]), np.int32([3, -2, 2**24 + 1, 0]))
    assert got.tolist() == [-8, 0.25, -1, 1]


@pytest.mark.parametrize("dtype", ["f16", "f32", "f64"])
def test_a_power_of_one_half_is_that_of_c(build, dtype):
    """However the exponent comes to be one number, for which NumPy would take `sqrt`."""
    tensor = f"tensor<5x{dtype}>"
    kernel = build(f"""func.func @f(%a: {tensor}, %y: {dtype}) -> ({", ".join([tensor] * 4)}) {{
      %half = arith.constant 0.5 : {dtype}
      %dense = arith.constant dense<0.5> : {tensor}
      %given = tensor.splat %y : {tensor}
      %filled = linalg.fill ins(%half : {dtype}) outs(%a : {tensor}) -> {tensor}
      %0 = math.powf %a, %dense : {tensor}
      %1 = math.powf %a, %given : {tensor}
      %2 = linalg.powf ins(%a, %filled : {tensor}, {tensor}) outs(%a : {tensor}) -> {tensor}
      %3 = linalg.map ins(%a : {tensor}) outs(%a : {tensor}) (%x: {dtype}, %old: {dtype}) {{
        %p = math.powf %x, %half : {dtype}
        linalg.yield %p : {dtype}
      }}
      return %0, %1, %2, %3 : {", ".join([tensor] * 4)}
    }}""")
    a = np.array([-math.inf, -0.0, 4, -4, math.inf], f"float{dtype[1:]}")
    args = a, np.array(0.5, a.dtype)
    for got in [*kernel(a, args[1][()]), *interpret(kernel.program, args)]:
        assert repr(got.tolist()) == "[inf, 0.0, 2.0, nan, inf]"
