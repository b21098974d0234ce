"""Linalg, tensor and memref ops. In these texts, V and M are a vector and a matrix of floats."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fusetune.compiler.errors import ArgumentError, CheckError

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
