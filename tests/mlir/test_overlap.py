"""Linalg ops whose memref operands overlap, against their loops as Python runs them."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal


def kind(shape, dynamic=False):
    sizes = "".join(f"{'?' if dynamic else n}x" for n in shape)
    return f"memref<{sizes}i64, strided<[{', '.join('?' * len(shape))}], offset: ?>>"


def program(shape, loops, operands, outs, dynamic):
    """Each operand is a slice of %m and a map. Each output gets a mix of all that a point reads."""
    whole, lines, names, types = kind(shape, dynamic), [], [], []
    for number, (cut, _) in enumerate(operands):
        spans = [range(n)[each] for n, each in zip(shape, np.index_exp[cut], strict=True)]
        lists = [each.start for each in spans], [*map(len, spans)], [each.step for each in spans]
        if dynamic:
            for axis, (n, size) in enumerate(zip(shape, lists[1], strict=True)):
                lines += [
                    f"%c{number}_{axis} = arith.constant {axis} : index",
                    f"%n{number}_{axis} = memref.dim %m, %c{number}_{axis} : {whole}",
                    f"%s{number}_{axis} = affine.apply affine_map<(n) -> (n - {n - size})>"
                    f"(%n{number}_{axis})",
                ]
            sizes = ", ".join(f"%s{number}_{axis}" for axis in range(len(shape)))
        names.append(f"%v{number}")
        types.append(kind(lists[1], dynamic))
        steps = ", ".join(f"%step{n}" for n in lists[2])
        lines.append(
            f"{names[-1]} = memref.subview %m{lists[0]} {f'[{sizes}]' if dynamic else lists[1]} "
            f"[{steps}] : {whole} to {types[-1]}"
        )
    steps = "".join(f"%step{n} = arith.constant {n} : index\n" for n in (-1, 1, 2))
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(m)})>" for _, m in operands)
    iterators = ['"parallel"' if each in operands[-1][1] else '"reduction"' for each in loops]
    mixing = "".join(
        f"%t{n} = arith.muli %y{n}, %three : i64\n%y{n + 1} = arith.addi %t{n}, %x{n} : i64\n"
        for n in range(len(operands))
    )
    ins = len(operands) - outs

    def listed(word, part):
        return f"{word}({', '.join(names[part])} : {', '.join(types[part])})" if names[part] else ""

    return f"""func.func @f(%m: {whole}) {{
      %three = arith.constant 3 : i64
      %y0 = arith.constant 1 : i64
      {steps}{chr(10).join(lines)}
      linalg.generic {{indexing_maps = [{maps}], iterator_types = [{", ".join(iterators)}]}}
          {listed("ins", slice(ins))} {listed("outs", slice(ins, None))} {{
        ^bb0({", ".join(f"%x{n}: i64" for n in range(len(operands)))}):
          {mixing}
          linalg.yield {", ".join(f"%y{n + 1}" for n in range(ins, len(operands)))}
            : {", ".join(["i64"] * outs)}
      }}
      return
    }}"""


def run_loops(m, loops, operands, outs):
    views = [(m[cut], at) for cut, at in operands]
    bounds = {i: n for view, at in views for i, n in zip(at, view.shape, strict=True)}
    for point in itertools.product(*(range(bounds[each]) for each in loops)):
        places = [tuple(point[loops.index(i)] if i in loops else 0 for i in at) for _, at in views]
        mixed = [1]
        for (view, _), place in zip(views, places, strict=True):
            mixed.append((mixed[-1] * 3 + int(view[place]) + 2**63) % 2**64 - 2**63)
        for (view, _), place, value in [*zip(views, places, mixed[1:], strict=True)][-outs:]:
            view[place] = value


def check(build, shape, loops, operands, outs=1, dynamic=False):
    kernel = build(program(shape, loops, operands, outs, dynamic))
    got = np.random.default_rng(0).integers(-99, 99, shape)
    want = got.copy()
    run_loops(want, loops, operands, outs)
    kernel(got)
    assert_array_equal(got, want)
    return kernel.program


S = np.s_
ALL = S[:, :]
RECURRENCES = {
    "next": ((9,), "i", [(S[:-1], "i"), (S[1:], "i")]),
    "third": ((20,), "i", [(S[:-3], "i"), (S[3:], "i")]),
    "two_inputs": ((9,), "i", [(S[:-2], "i"), (S[1:-1], "i"), (S[2:], "i")]),
    "rows": ((5, 70), "ij", [(S[:-1, :], "ij"), (S[1:, :], "ij")]),
    "columns": ((70, 5), "ij", [(S[:, :-1], "ij"), (S[:, 1:], "ij")]),
    "first_element": ((99,), "i", [(S[:1], "0"), (S[:], "i")]),
    "transposed": ((12, 12), "ij", [(ALL, "ji"), (ALL, "ij")]),
    "two_outputs": ((9,), "i", [(S[:-1], "i"), (S[1:], "i")], 2),
    "two_outputs_swapped": ((9,), "i", [(S[1:], "i"), (S[:-1], "i")], 2),
}
STATIC_RECURRENCES = {
    "reversed": ((101,), "i", [(S[::-1], "i"), (S[:], "i")]),
    "spread": ((20,), "i", [(S[:10], "i"), (S[::2], "i")]),
    "far": ((350,), "i", [(S[:-100], "i"), (S[100:], "i")]),
    "gauss_seidel": ((6, 7), "ij", [(S[:-1, 1:], "ij"), (S[1:, :-1], "ij"), (S[1:, 1:], "ij")]),
    "sum_into_an_element": ((6,), "i", [(S[:], "i"), (S[2:3], "0")]),
    "product_in_place": ((3, 3), "ijk", [(ALL, "ik"), (ALL, "kj"), (ALL, "ij")]),
}
PARALLEL = {
    "same": ((9,), "i", [(S[:], "i"), (S[:], "i")]),
    "previous": ((9,), "i", [(S[1:], "i"), (S[:-1], "i")]),
    "halves": ((10,), "i", [(S[:5], "i"), (S[5:], "i")]),
    "even_and_odd": ((10,), "i", [(S[::2], "i"), (S[1::2], "i")]),
    "row_above_to_come": ((5, 6), "ij", [(S[1:, :-1], "ij"), (S[:-1, 1:], "ij")]),
}


@pytest.mark.parametrize("name", RECURRENCES | STATIC_RECURRENCES)
@pytest.mark.one_in(2)
def test_a_point_reads_what_earlier_ones_wrote(build, name):
    check(build, *(RECURRENCES | STATIC_RECURRENCES)[name])


@pytest.mark.parametrize("name", RECURRENCES)
@pytest.mark.one_in(2)
def test_at_dynamic_sizes(build, name):
    check(build, *RECURRENCES[name], dynamic=True)


@pytest.mark.parametrize("name", PARALLEL)
def test_an_overlap_that_no_read_can_see_costs_nothing(build, name):
    ops = check(build, *PARALLEL[name]).ops
    assert not any(op.is_ordered or op.body.uses("check", "gather") for op in ops)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(60))
def test_random_overlaps(build, seed):
    random = np.random.default_rng(seed)
    loops = "ijk"[: random.integers(2, 4)]
    bounds = dict(zip(loops, random.integers(1, 4, 3).tolist(), strict=False)) | {"0": 1}

    def cut(size):
        step = int(random.choice([1, 1, 2, -1]))
        low = int(random.integers(5 - (size - 1) * abs(step)))
        high = low + (size - 1) * abs(step)
        return slice(low, high + 1, step) if step > 0 else slice(high, low - 1 if low else None, -1)

    outs = int(random.integers(1, 3))
    maps = ["ij", loops[-1] + "i"] + ["".join(random.permutation([*loops, "0"])[:2])] * outs
    check(build, (5, 5), loops, [(tuple(cut(bounds[i]) for i in m), m) for m in maps], outs)


def test_a_long_chain_becomes_loops(build):
    assert check(build, (4, 99), "ij", [(S[:-1, :-1], "ij"), (S[1:, 1:], "ij")]).has_flow


PART = "memref<4xf32, strided<[1], offset: ?>>"


def test_offsets_from_data(build):
    kernel = build(f"""func.func @f(%m: memref<8xf32>, %i: index, %j: index) {{
      %a = memref.subview %m[%i] [4] [1] : memref<8xf32> to {PART}
      %b = memref.subview %m[%j] [4] [1] : memref<8xf32> to {PART}
      linalg.add ins(%a, %b : {PART}, {PART}) outs(%b : {PART})
      return
    }}""")
    for offsets, want in {
        (0, 1): [1, 2, 3, 4, 5, 1, 1, 1],
        (0, 2): [1, 1, 2, 2, 3, 3, 1, 1],
        (1, 0): [2, 2, 2, 2, 1, 1, 1, 1],
        (0, 4): [1, 1, 1, 1, 2, 2, 2, 2],
    }.items():
        kernel(m := np.ones(8, np.float32), *np.int64(offsets))
        assert m.tolist() == want


def test_through_reshapes_and_transposes(build):
    turned = "memref<3x2xf32, strided<[1, 3]>>"
    kernel = build(f"""func.func @f(%m: memref<6xf32>) {{
      %a = memref.expand_shape %m [[0, 1]] output_shape [2, 3] : memref<6xf32> into memref<2x3xf32>
      %t = memref.transpose %a (i, j) -> (j, i) : memref<2x3xf32> to {turned}
      %b = memref.expand_shape %m [[0, 1]] output_shape [3, 2] : memref<6xf32> into memref<3x2xf32>
      linalg.add ins(%b, %t : memref<3x2xf32>, {turned}) outs(%t : {turned})
      return
    }}""")
    got, want = np.float32([10 ** np.arange(6)] * 2)
    for at in np.ndindex(3, 2):
        want.reshape(2, 3).T[at] += want.reshape(3, 2)[at]
    kernel(got)
    assert_array_equal(got, want)


def test_a_load_in_the_body_sees_earlier_writes(build):
    kernel = build("""func.func @f(%at: memref<5xindex>, %m: memref<5xf32>) {
      linalg.map ins(%at : memref<5xindex>) outs(%m : memref<5xf32>) (%i: index, %old: f32) {
        %x = memref.load %m[%i] : memref<5xf32>
        %y = arith.addf %x, %old : f32
        linalg.yield %y : f32
      }
      return
    }""")
    kernel(np.int64([4, 0, 1, 3, 2]), m := np.ones(5, np.float32))
    assert m.tolist() == [2, 3, 4, 2, 5]
