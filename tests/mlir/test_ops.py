"""Linalg, tensor and memref ops. In these texts, V and M are a vector and a matrix of floats."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fusetune.compiler.errors import ArgumentError, CheckError, FusetuneError
from fusetune.compiler.ir.scalar import MAY_CONTRACT

SHORTHAND = {
    "V": "tensor<?xf32>",
    "M": "tensor<?x?xf32>",
    "ROWS": """{indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>],
        iterator_types = ["parallel", "reduction"]}""",
    "EACH": """{indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>],
        iterator_types = ["parallel"]}""",
}


def function(arguments, returns, body):
    """It returns %r, if anything, and may use the indices %c0 to %c3."""
    constants = "".join(f"%c{n} = arith.constant {n} : index\n" for n in range(4))
    end = f"return %r : {returns}" if returns else "return"
    text = f"func.func @f({arguments}) -> ({returns}) {{\n{constants}{body}\n{end}\n}}"
    return re.sub(r"\b[A-Z]+\b", lambda word: SHORTHAND[word[0]], text)


def numbers(*shape):
    return np.random.default_rng(sum(shape)).integers(-9, 10, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("step", "compute", "is_ordered"),
    [
        ("arith.addf %acc, %x", np.add, False),
        ("arith.maxnumf %x, %acc", np.fmax, False),
        ("arith.subf %x, %acc", lambda acc, x: x - acc, True),
        ("arith.addf %acc, %acc", lambda acc, _: acc + acc, True),
    ],
)
def test_a_reduction_starts_from_its_outs(build, step, compute, is_ordered):
    body = f"""%r = linalg.generic ROWS ins(%a: M) outs(%b: V) {{
      ^bb0(%x: f32, %acc: f32):
        %0 = {step} : f32
        linalg.yield %0 : f32
    }} -> V"""
    kernel = build(function("%a: M, %b: V", "V", body))
    assert kernel.program.ops[0].is_ordered == is_ordered
    for columns in (0, 1, 19):
        a, want = numbers(3, columns), numbers(3)
        for column in a.T:
            want = compute(want, column)
        assert_array_equal(kernel(a, numbers(3)), want)


@pytest.mark.parametrize(
    ("op", "compute"),
    [
        ("linalg.matmul ins(%a, %b : M, M) outs(%a : M) -> M", lambda a, b: a + a @ b),
        (
            "linalg.matmul_transpose_b ins(%a, %b : M, M) outs(%a : M) -> M",
            lambda a, b: a + a @ b.T,
        ),
        ("linalg.max ins(%a, %b : M, M) outs(%a : M) -> M", np.maximum),
        (
            "linalg.elementwise kind=#linalg.elementwise_kind<sub> "
            "ins(%a, %b : M, M) outs(%a : M) -> M",
            np.subtract,
        ),
        ("linalg.map {arith.mulf} ins(%a, %b : M, M) outs(%a : M)", np.multiply),
        ("linalg.transpose ins(%b : M) outs(%a : M) permutation = [1, 0]", lambda _, b: b.T),
        (
            "linalg.softmax dimension(0) ins(%b : M) outs(%a : M) -> M",
            lambda _, b: np.exp(b) / np.exp(b).sum(0),
        ),
        ("tensor.concat dim(1) %a, %b : (M, M) -> M", lambda a, b: np.hstack([a, b])),
    ],
    ids=lambda each: each.split()[0] if isinstance(each, str) else "",
)
def test_named_ops(build, op, compute):
    a, b = numbers(2, 5, 5)
    kernel = build(function("%a: M, %b: M", "M", f"%r = {op}"))
    np.testing.assert_allclose(kernel(a, b), compute(a, b), rtol=1e-5)
    with pytest.raises(ArgumentError, match="along axis 0"):
        kernel(a, b[:4, :4])


def test_a_window_must_fit_its_input(build):
    body = """%r = linalg.conv_1d ins(%a, %w : V, tensor<3xf32>) outs(%b : V) -> V"""
    kernel = build(function("%a: V, %w: tensor<3xf32>, %b: V", "V", body))
    a, w, b = numbers(9), numbers(3), numbers(7)
    assert_array_equal(kernel(a, w, b), b + np.correlate(a, w))
    assert kernel(a[:0], w, b[:0]).shape == (0,)
    with pytest.raises(ArgumentError, match=r"f\.mlir:6: linalg\.conv_1d: an operand is too small"):
        kernel(a[:8], w, b)
    sizes = dict(kernel.program.typical_sizes)
    assert sizes["n0"] >= sizes["n1"] + 2 > 100


def test_a_constant_in_an_output_map_writes_one_slice(build):
    body = """%r = linalg.generic {iterator_types = ["parallel"],
        indexing_maps = [affine_map<(i) -> (i floordiv 2)>, affine_map<(i) -> (1, i)>]}
        ins(%a: V) outs(%b: M) {
      ^bb0(%x: f32, %old: f32):
        %0 = arith.addf %x, %old : f32
        linalg.yield %0 : f32
    } -> M"""
    kernel, a, b = build(function("%a: V, %b: M", "M", body)), numbers(3), numbers(3, 6)
    assert_array_equal(kernel(a, b), b + np.outer([0, 1, 0], a.repeat(2)))
    with pytest.raises(CheckError):
        kernel(a[:2], b)


def test_pack_and_unpack(build):
    tiling = "outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [4, 2]"
    plain, packed = "tensor<5x7xf32>", "tensor<2x3x4x2xf32>"
    pack = f"""%e = tensor.empty() : {packed}
      %r = linalg.pack %a padding_value(%v : f32) {tiling} into %e : {plain} -> {packed}"""
    unpack = f"""%e = tensor.empty() : {plain}
      %r = linalg.unpack %a {tiling} into %e : {packed} -> {plain}"""
    a = numbers(5, 7)
    tiles = np.pad(a, (0, 1), constant_values=8).reshape(3, 2, 2, 4).transpose(2, 0, 3, 1)
    assert_array_equal(
        build(function(f"%a: {plain}, %v: f32", packed, pack))(a, np.float32(8)), tiles
    )
    assert_array_equal(build(function(f"%a: {packed}", plain, unpack))(tiles), a)


def test_a_slice_at_computed_sizes_is_checked(build):
    body = """%n = tensor.dim %b, %c0 : V
      %m = affine.min affine_map<()[s] -> (s ceildiv 2, 300)>()[%n]
      %r = tensor.extract_slice %a[1, %c3] [1, %m] [1, 2] : M to V"""
    kernel, a = build(function("%a: M, %b: V", "V", body)), numbers(2, 8)
    assert_array_equal(kernel(a, numbers(5)), a[1, 3::2])
    assert kernel(a[:0], numbers(0)).shape == (0,)
    for args in [(a, numbers(7)), (a[:1], numbers(1))]:
        with pytest.raises(ArgumentError, match="a slice reaches outside"):
            kernel(*args)


def test_slices_at_offsets_from_data_are_checked(build):
    body = """%n = tensor.dim %b, %c0 : V
      %part = tensor.extract_slice %b[%from] [2] [1] : V to tensor<2xf32>
      %0 = tensor.insert_slice %b into %a[%to] [%n] [2] : V into V
      %r = tensor.insert_slice %part into %0[0] [2] [1] : tensor<2xf32> into V"""
    kernel = build(function("%a: V, %b: V, %from: index, %to: index", "V", body))
    a, b = numbers(9), numbers(3)
    want = a.copy()
    want[4::2], want[:2] = b, b[1:]
    assert_array_equal(kernel(a, b, np.int64(1), np.int64(4)), want)
    for offsets in [(2, 4), (-1, 4), (0, 5), (0, -1), (2**63 - 1, 0)]:
        with pytest.raises(CheckError):
            kernel(a, b, *np.int64(offsets))


def test_a_reshape_must_keep_every_element(build):
    body = """%n = tensor.dim %a, %c0 : V
      %k = arith.constant 7 : index
      %m = arith.divui %n, %k : index
      %0 = tensor.expand_shape %a [[0, 1]] output_shape [%m, 7] : V into tensor<?x7xf32>
      %shape = tensor.from_elements %k, %m : tensor<2xindex>
      %r = tensor.reshape %0(%shape) : (tensor<?x7xf32>, tensor<2xindex>) -> M"""
    kernel = build(function("%a: V", "M", body))
    assert_array_equal(kernel(numbers(21)), numbers(21).reshape(7, 3))
    assert dict(kernel.program.typical_sizes)["n0"] % 7 == 0
    with pytest.raises(ArgumentError, match="expand_shape"):
        kernel(numbers(22))


def test_padding_insertion_and_scalars(build):
    body = """%0 = tensor.pad %a low[%c2] high[1] {
        ^bb0(%i: index):
          %k = arith.index_cast %i : index to i32
          %v = arith.sitofp %k : i32 to f32
          tensor.yield %v : f32
      } : V to V
      %x = tensor.extract %0[%c2] : V
      %y = arith.mulf %x, %s : f32
      %r = tensor.insert %y into %0[%c0] : V"""
    kernel = build(function("%a: V, %s: f32", "V", body))
    assert kernel(np.float32([5, 6]), np.float32(3)).tolist() == [15, 1, 5, 6, 4]
    assert kernel(np.float32([]), np.float32(3)).tolist() == [6, 1, 2]


def test_a_read_under_a_condition_is_checked_only_there(build):
    body = """%r = linalg.generic EACH ins(%at: tensor<?xindex>) outs(%b: V) {
      ^bb0(%i: index, %old: f32):
        %use = arith.cmpi sge, %i, %c0 : index
        %0 = scf.if %use -> f32 {
          %x = tensor.extract %a[%i] : V
          scf.yield %x : f32
        } else {
          scf.yield %old : f32
        }
        linalg.yield %0 : f32
    } -> V"""
    kernel = build(function("%a: V, %at: tensor<?xindex>, %b: V", "V", body))
    a, b = np.float32([1, 2]), np.float32([7, 8])
    assert kernel(a, np.int64([1, -5]), b).tolist() == [2, 8]
    with pytest.raises(CheckError, match="out of"):
        kernel(a, np.int64([1, 2]), b)


def test_assertions_hold_even_where_no_result_needs_them(build):
    body = """%n = tensor.dim %a, %c0 : V
      %short = arith.cmpi slt, %n, %c3 : index
      cf.assert %short, "too long"
      cf.assert %flag, "no flag"
      %unused = linalg.generic EACH ins(%a: V) outs(%a: V) {
        ^bb0(%x: f32, %old: f32):
          %is = arith.cmpf ord, %x, %x : f32
          cf.assert %is, "no number"
          linalg.yield %x : f32
      } -> V
      %r = arith.index_cast %n : index to i32"""
    kernel = build(function("%a: V, %flag: i1", "i32", body))
    assert kernel(numbers(2), np.True_) == 2
    with pytest.raises(ArgumentError, match="too long"):
        kernel(numbers(3), np.True_)
    with pytest.raises(CheckError, match="no flag"):
        kernel(numbers(2), np.False_)
    with pytest.raises(CheckError, match="no number"):
        kernel(np.float32([1, np.nan]), np.True_)


def test_writes_through_views_reach_the_argument(build):
    row, whole = "memref<3xf32, strided<[2], offset: 6>>", "memref<2x6xf32>"
    body = f"""%row = memref.subview %m[1, 0] [1, 3] [1, 2] : {whole} to {row}
      %old = memref.alloc() : memref<3xf32>
      memref.copy %row, %old : {row} to memref<3xf32>
      linalg.add ins(%old, %v : memref<3xf32>, memref<3xf32>) outs(%row : {row})
      %flat = memref.collapse_shape %m [[0, 1]] : {whole} into memref<12xf32>
      %x = memref.load %row[%c1] : {row}
      memref.store %x, %flat[%c3] : memref<12xf32>
      memref.dealloc %old : memref<3xf32>"""
    kernel = build(function(f"%v: memref<3xf32>, %m: {whole}", "", body))
    v, m, want = numbers(3), numbers(2, 6), numbers(2, 6)
    want[1, ::2] += v
    want[0, 3] = want[1, 2]
    assert kernel(v, m) is None
    assert kernel.program.updated == (1,)
    assert_array_equal(m, want)


def test_strided_arguments(build):
    kind = "memref<?x?xf32, strided<[?, ?], offset: ?>>"
    body = f"""%t = memref.transpose %b (i, j) -> (j, i) : {kind} to {kind}
      linalg.matmul ins(%a, %a : {kind}, {kind}) outs(%t : {kind})"""
    kernel = build(function(f"%a: {kind}, %b: {kind}", "", body))
    for a in (numbers(9, 9), numbers(9, 18)[::-1, ::-2], numbers(9, 9).T):
        b = np.ones((18, 9), np.float32)
        kernel(a, b[::2])
        assert_array_equal(b[::2], 1 + (a @ a).T)
        assert (b[1::2] == 1).all()


def test_padding_that_keeps_the_shape_still_shifts(build):
    four = "tensor<4xf32>"
    body = f"""%r = tensor.pad %a low[-1] high[1] {{
      ^bb0(%i: index):
        tensor.yield %v : f32
    }} : {four} to {four}"""
    kernel = build(function(f"%a: {four}, %v: f32", four, body))
    assert kernel(np.float32([1, 2, 3, 4]), np.float32(9)).tolist() == [2, 3, 4, 9]


@pytest.mark.parametrize(
    "body",
    [
        """%t = arith.constant dense<1.0> : tensor<4xf32>
        %r = tensor.extract %t[%i] : tensor<4xf32>""",
        """%t = tensor.insert %v into %a[%i] : V
        %r = tensor.extract %t[%i] : V""",
        """%t = tensor.cast %a : V to tensor<4xf32>
        %n = tensor.dim %t, %c0 : tensor<4xf32>
        %k = arith.index_cast %n : index to i32
        %r = arith.sitofp %k : i32 to f32""",
    ],
    ids=["splat", "inserted", "cast"],
)
def test_no_check_is_folded_away(build, body):
    kernel = build(function("%a: V, %i: index, %v: f32", "f32", body))
    assert kernel(numbers(4), np.int64(3), np.float32(1)) in (1, 4)
    with pytest.raises((ArgumentError, CheckError)):
        kernel(numbers(3), np.int64(4), np.float32(1))


def test_sizes_from_constants_need_no_folder(build):
    body = """%t = tensor.splat %v : tensor<2xf32>
      %x = tensor.extract %t[%c1] : tensor<2xf32>
      %rank = tensor.rank %t : tensor<2xf32>
      %n = arith.shli %rank, %c2 : index
      %r = tensor.splat %x[%n] : V"""
    assert build(function("%v: f32", "V", body))(np.float32(7)).tolist() == [7] * 4


FLAT, TILED = "memref<4xf32>", "memref<2x2xf32>"
TILES = "inner_dims_pos = [0] inner_tiles = [2]"
WRITES = {
    "materialize": f"""%t = bufferization.to_tensor %b : {FLAT} to tensor<4xf32>
      bufferization.materialize_in_destination %t in writable %a : (tensor<4xf32>, {FLAT}) -> ()""",
    "pack": f"linalg.pack %b {TILES} into %ta : {FLAT} -> {TILED}",
    "unpack": f"linalg.unpack %tb {TILES} into %a : {TILED} -> {FLAT}",
    "copy": f"memref.copy %b, %a : {FLAT} to {FLAT}",
    "linalg": f"linalg.copy ins(%b : {FLAT}) outs(%a : {FLAT})",
}


def writing(body):
    tiled = "".join(
        f"%t{n} = memref.expand_shape %{n} [[0, 1]] output_shape [2, 2] : {FLAT} into {TILED}\n"
        for n in "ab"
    )
    return function(f"%a: {FLAT}, %b: {FLAT}, %flag: i1", "i1", f"{tiled}{body}")


@pytest.mark.parametrize("condition", ["%r", "%flag"])
@pytest.mark.parametrize("name", WRITES)
def test_a_write_under_a_condition(build, name, condition):
    kernel = build(writing(f"%r = arith.constant false\nscf.if {condition} {{ {WRITES[name]} }}"))
    for flag in (False, True):
        kernel(a := np.zeros(4, np.float32), b := numbers(4), np.bool_(flag))
        assert_array_equal(a, b * (flag and condition == "%flag"))


@pytest.mark.parametrize("name", ["pack", "copy", "linalg"])
def test_a_write_in_a_body_is_refused(load, name):
    body = f"""%t = tensor.generate {{ ^bb0(%i: index): {WRITES[name]}
        tensor.yield %flag : i1 }} : tensor<2xi1>
      %r = tensor.extract %t[%c0] : tensor<2xi1>"""
    with pytest.raises(FusetuneError, match="no memory can be written there"):
        load(writing(body))


def test_a_store_is_checked_only_where_it_happens(build):
    body = f"""%ok = arith.cmpi ne, %i, %skip : index
      %r = scf.if %ok -> V {{
        memref.store %v, %m[%i] : {FLAT}
        scf.yield %a : V
      }} else {{
        %0 = arith.negf %a : V
        scf.yield %0 : V
      }}"""
    kernel = build(function(f"%m: {FLAT}, %a: V, %v: f32, %i: index, %skip: index", "V", body))
    m, given = np.zeros(4, np.float32), (np.float32([1]), np.float32(5))
    assert [kernel(m, *given, *np.int64(at)) for at in [(9, 9), (0, 0), (2, 9)]] == [-1, -1, 1]
    assert m.tolist() == [0, 0, 5, 0]
    with pytest.raises(CheckError):
        kernel(m, *given, *np.int64([9, 0]))


def wrapped(number):
    return (number + 2**63) % 2**64 - 2**63


@pytest.mark.parametrize("size", ["200000", "?"])
@pytest.mark.parametrize(
    ("steps", "position"),
    [
        ("%k = arith.remui %big, %n : i64", lambda i, big: big % 2**64 % 1000),
        (
            """%0 = arith.muli %i, %i : i64
            %1 = arith.muli %0, %0 : i64
            %k = arith.remui %1, %n : i64""",
            lambda i, _: i**4 % 2**64 % 1000,
        ),
        (
            """%0 = arith.cmpi slt, %big, %zero : i64
            %k = arith.extui %0 : i1 to i64""",
            lambda _, big: wrapped(big) < 0,
        ),
        (
            """%end = arith.constant 1125899906842624 : i64
            %far = arith.constant 1099511627776 : i64
            %0 = arith.muli %i, %far : i64
            %1 = arith.cmpi slt, %0, %end : i64
            %k = arith.extui %1 : i1 to i64""",
            lambda i, _: i < 1024,
        ),
        (
            """%0 = arith.subi %zero, %i : i64
            %k = arith.remui %0, %n : i64""",
            lambda i, _: -i % 2**64 % 1000,
        ),
    ],
    ids=["remui", "fourth_power", "sign", "large_bound", "negative"],
)
def test_an_index_wraps_around(build, size, steps, position):
    result = f"tensor<{size}xf32>"
    body = f"""%factor = arith.constant 140737488355213 : i64
      %n = arith.constant 1000 : i64
      %zero = arith.constant 0 : i64
      %r = linalg.map outs(%a : {result}) (%old: f32) {{
        %loop = linalg.index 0 : index
        %i = arith.index_cast %loop : index to i64
        %big = arith.muli %i, %factor : i64
        {steps}
        %at = arith.index_cast %k : i64 to index
        %x = tensor.extract %table[%at] : tensor<1000xf32>
        linalg.yield %x : f32
      }}"""
    kernel = build(function(f"%table: tensor<1000xf32>, %a: {result}", result, body))
    got = kernel(np.arange(1000, dtype=np.float32), np.zeros(200000, np.float32))
    for i in (0, 1, 1023, 1024, 70000, 199999):
        assert got[i] == position(i, i * 140737488355213)


@pytest.mark.parametrize("flags", ["none", "nnan,reassoc", "contract", "nnan,contract", "fast"])
def test_fastmath_flags_allow_contraction(load, flags):
    body = f"""%r = linalg.reduce ins(%a : M) outs(%b : V) dimensions = [1] (%x: f32, %sum: f32) {{
      %0 = arith.mulf %x, %x fastmath<{flags}> : f32
      %1 = arith.subf %0, %x fastmath<{flags}> : f32
      %2 = arith.addf %1, %x fastmath<{flags}> : f32
      %3 = arith.divf %2, %x fastmath<{flags}> : f32
      %4 = arith.addf %sum, %3 fastmath<{flags}> : f32
      linalg.yield %4 : f32
    }}"""
    text = function("%a: M, %b: V", "V", body)
    allowed = ["multiply", "subtract", "add"] * ("contract" in flags or flags == "fast")
    for dtype, want in [("f32", allowed), ("f64", allowed), ("f16", [])]:
        op = load(text.replace("f32", dtype)).ops[0]
        assert [each.op for each in op.body.instructions if each.attribute == MAY_CONTRACT] == want
        assert op.outputs[0].combiner == "add"


def test_an_indexing_map_wraps_around(build):
    body = """%r = linalg.generic {iterator_types = ["parallel"], indexing_maps = [
        affine_map<(i) -> ((i * 140737488355213) mod 1000)>, affine_map<(i) -> (i)>]}
        ins(%table : V) outs(%a : V) {
      ^bb0(%x: f32, %old: f32):
        linalg.yield %x : f32
    } -> V"""
    kernel = build(function("%table: V, %a: V", "V", body))
    got = kernel(np.arange(1000, dtype=np.float32), np.zeros(200000, np.float32))
    assert_array_equal(got, np.arange(200000) * 140737488355213 % 1000)
