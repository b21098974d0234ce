"""Check the ATen rules against PyTorch's own OpInfo samples.

    python benchmarks/opinfo.py [--dtypes float32,int64] [--only NAME,...] [--part 1/4] [--compile]

Each sample is traced to ATen and cut as the backend cuts it. Its Programs run in the oracle's
interpreter, or with --compile as kernels. The results must have the shapes, dtypes and values that
PyTorch gives: within `assert_close`'s tolerance, or else at most 4 times as far from a run in
float64 as PyTorch's own result is.
"""

import argparse
import copy
import itertools
import logging
import warnings
from collections import Counter
from functools import partial
from types import SimpleNamespace

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from fusetune.autotune.dynamo.linking import linked
from fusetune.autotune.dynamo.options import Options
from fusetune.compiler.frontends.torch.cutting import cut
from fusetune.compiler.frontends.torch.decompositions import decompositions
from fusetune.compiler.ir.verifier import verify
from fusetune.compiler.oracle.interpreter import interpret
from fusetune.compiler.runtime.origin import GIVEN

# What their results hold is not defined.
UNINITIALISED = "empty", "new_empty"
KINDS = "fails", "falls back", "passes", "untraceable"  # an op counts as the first that it has


class Interpreted(Options):
    """Runs each Program in the oracle's interpreter, which takes far less time than compiling."""

    def kernel(self, program, schedule=None):
        verify(program)
        return SimpleNamespace(run=partial(interpret, program), schedule=None, origin=GIVEN)


def agree(got, want):
    try:
        torch.testing.assert_close(got, want, equal_nan=True)
    except AssertionError:
        return False
    return True


def judged_in_float64(function, tensors, got, want):
    """A sum in another order rounds otherwise, so the error may be as large as PyTorch's own."""
    exact = function(*(x.double() if x.is_floating_point() else x for x in tensors))
    for ours, theirs, right in zip(got, want, exact, strict=True):
        if not agree(ours, theirs):
            errors = [(x.double() - right).nan_to_num(0).abs().max() for x in (ours, theirs)]
            is_like = ours.dtype == theirs.dtype and torch.equal(ours.isnan(), theirs.isnan())
            if not (is_like and ours.is_floating_point() and errors[0] <= 4 * errors[1]):
                torch.testing.assert_close(ours, theirs, equal_nan=True)
    return "passes", ""


def outcome(op, sample, options, dynamic):
    leaves, spec = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = [each.detach() for each in leaves if torch.is_tensor(each)]

    def function(*given):
        given = iter(given)
        filled = [next(given) if torch.is_tensor(each) else each for each in leaves]
        first, args, kwargs = pytree.tree_unflatten(filled, spec)
        return [x for x in pytree.tree_leaves(op(first, *args, **kwargs)) if torch.is_tensor(x)]

    try:
        mode = "symbolic" if dynamic else "fake"
        functional = dispatch_functionalize(function, FunctionalTensorMode())
        with enable_python_dispatcher():
            trace = make_fx(functional, decompositions(), mode, _allow_non_fake_inputs=True)
            module = trace(*tensors)
        module.graph.eliminate_dead_code()
        want = function(*copy.deepcopy(tensors))
    except Exception:
        return "untraceable", ""
    try:
        pieces = cut(module.graph, (), "sample")
        if pieces.reasons:
            return "falls back", ", ".join(sorted({str(node.target) for node in pieces.reasons}))
        got = linked(module, pieces, options)(list(tensors))
        if not agree(got, want):
            return judged_in_float64(function, tensors, got, want)
    except Exception as error:
        return "fails", f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    return "passes", ""


def outcomes(op, dtypes, most, options, dynamic):
    for dtype in dtypes:
        if op.supports_dtype(dtype, "cpu"):
            torch.manual_seed(0)
            for sample in itertools.islice(op.sample_inputs("cpu", dtype), most):
                yield outcome(op, sample, options, dynamic)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dtypes", default="float32,int64,bool", type=lambda s: s.split(","))
    parser.add_argument("--only", type=lambda s: s.split(","))
    parser.add_argument("--part", default="1/1", help="K/N takes each Nth op, from the Kth")
    parser.add_argument("--samples", type=int, help="the most for each op and dtype")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--dynamic", action="store_true", help="trace with symbolic sizes")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()  # PyTorch logs each sample that it cannot trace
    torch.set_num_threads(1)
    part, parts = map(int, options.part.split("/"))
    dtypes = [getattr(torch, name) for name in options.dtypes]
    how = Options(cache=False) if options.compile else Interpreted()
    samples, ops = Counter(), Counter()
    for op in op_db[part - 1 :: parts]:
        if op.name.startswith(UNINITIALISED) or op.name not in (options.only or [op.name]):
            continue
        found = Counter(outcomes(op, dtypes, options.samples, how, options.dynamic))
        for (kind, detail), count in found.items():
            samples[kind] += count
            if kind in ("fails", "falls back"):
                print(f"{op.full_name}: {count} × {kind}: {detail}", flush=True)
        kinds = {kind for kind, _ in found}
        ops[next((kind for kind in KINDS if kind in kinds), "untraceable")] += bool(kinds)
    for name, counts in (("samples", samples), ("ops", ops)):
        print(f"{name}:", ", ".join(f"{kind} {counts[kind]}" for kind in KINDS))
    raise SystemExit(bool(samples["fails"]))


if __name__ == "__main__":
    main()
