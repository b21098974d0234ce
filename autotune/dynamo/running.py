"""Calls a Program with tensors."""

import logging
import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from fusetune.autotune.dynamo.options import Options
from fusetune.autotune.dynamo.watching import Watch
from fusetune.compiler.frontends.torch.cutting import Part
from fusetune.compiler.frontends.torch.reader import Input
from fusetune.compiler.frontends.torch.tensors import borrowed, dense_order, inverse
from fusetune.compiler.ir.borders import row_major
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.program import Program
from fusetune.compiler.runtime.kernel import Kernel
from fusetune.compiler.runtime.origin import TUNED, Origin
from fusetune.compiler.schedule import Schedule

log = logging.getLogger("fusetune.torch")
_address = torch.Tensor.const_data_ptr


class Runner:
    """It compiles in its first call, which brings the weights and real examples.

    One graph serves all modules of a kind, so it has a kernel for each set of weights that lives.
    """

    def __init__(self, part: Part, program: Program, options: Options, share: float | None) -> None:
        """`share` is that of the budget for tuning, if there is one."""
        self._program, self._options, self._share = program, options, share
        self._orders = [each.order for each in part.arguments]
        self._weights = [each and (each.order,) for each in part.weights]
        self._results = list(map(_layout, part.results))
        # A table that is only looked up in is read where it lies.
        tables = {v for op in program.ops for v, indices in op.inputs if indices is None}
        tables -= {v for node in program.nodes for v in _read_otherwise(node)}
        given = [w for w, source in zip(program.weights, part.weights, strict=True) if source]
        self._copied = [n for n, weight in enumerate(given) if weight.result not in tables]
        self._schedule: tuple[Schedule, Origin] | None = None
        self._kernels: dict[tuple[int, ...], tuple[Kernel, Watch]] = {}
        # One for each process, as a fork may copy a lock that is taken.
        self._preparing: dict[int, threading.Lock] = {}

    def run(
        self, tensors: Sequence[Any], sizes: Sequence[int], weights: Sequence[Any]
    ) -> list[Any]:
        arrays = list(map(_array, tensors, self._orders))
        arrays += [np.empty((size, 0), bool) for size in sizes]
        addresses = tuple(map(_address, weights))
        known = self._kernels.get(addresses)
        if known is None or not known[1].is_unchanged(weights):
            del known
            with self._preparing.setdefault(os.getpid(), threading.Lock()):
                known = self._prepare(addresses, weights, arrays)
        results = known[0].run(arrays)
        return [torch.from_numpy(lay(x)) for lay, x in zip(self._results, results, strict=True)]

    def _prepare(
        self, addresses: tuple[int, ...], weights: Sequence[Any], examples: Sequence[Array]
    ) -> tuple[Kernel, Watch]:
        kernels, given = self._kernels, iter(weights)
        watch = Watch(weights, self._copied, lambda: kernels.pop(addresses, None))
        numbers = [
            _array(next(given), *source) if source else weight.array
            for weight, source in zip(self._program.weights, self._weights, strict=True)
        ]
        if others := list(kernels.values()):
            kernel = others[0][0].with_weights(numbers)
        else:
            program = self._program.with_weights(numbers)
            if self._schedule is None and self._share is not None:
                self._schedule = self._options.tuned(program, examples, self._share), TUNED
            kernel = self._options.kernel(program, self._schedule)
            self._schedule = kernel.schedule, kernel.origin
            log.info("%s: %s", program.name, kernel.origin)
        for key, (_, other) in list(kernels.items()):
            if other.is_stale:
                kernels.pop(key, None)
        kernels[addresses] = kernel, watch
        return kernel, watch


def _read_otherwise(node: Any) -> Sequence[Any]:
    operands = getattr(node, "inputs", None)
    return node.reads if operands is None else [v for v, indices in operands if indices is not None]


def _array(tensor: Any, order: Sequence[int] | None) -> Array:
    return borrowed(tensor) if order is None else borrowed(tensor).transpose(order)


def _layout(result: Input) -> Any:
    """Gives a result the strides that PyTorch expects, even along axes of size one."""
    example = result.node.meta["val"]
    shape, strides = tuple(example.shape), example.stride()
    if all(type(n) is int for n in shape + strides) and dense_order(example) is not None:
        if strides == row_major(shape):
            return np.asarray
        steps = [step * example.itemsize for step in strides]
        return lambda array: as_strided(array, shape, steps)
    order = inverse(result.order or range(len(shape)))
    return lambda array: array.transpose(order)
