"""How the arguments of a call meet those of a program. Nothing here needs LLVM."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusetune.compiler.errors import ArgumentError
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir import trees
from fusetune.compiler.ir.borders import Argument, Borders, row_major
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.sizes import bind_sizes
from fusetune.compiler.ir.trees import Branch, Static, Tree


def is_variable(item: Any) -> bool:
    """Whether an argument is among the leaves that a launcher gets."""
    return type(item) is int or trees.is_leaf(item)


def match_leaves(
    program: Borders, args: tuple[Any, ...], kwargs: dict[str, Any], leaves: Sequence[Any]
) -> tuple[list[int], list[int]]:
    """Which leaves are the program's arguments, and which are numbers that it has built in."""
    name, wanted = program.name, program.interface.parameters
    if kwargs:
        raise ArgumentError(f"a kernel takes no keywords: pass {', '.join(kwargs)} by position")
    _, given = trees.flatten(args, is_variable)
    passed: list[int] = []
    pinned: list[int] = []

    def fits(want: Tree, got: Tree) -> bool:
        if isinstance(want, Branch) and isinstance(got, Branch):
            same = want[::2] == got[::2] and want.cls in (None, got.cls)
            same = same and len(want.children) == len(got.children)
            return same and all(map(fits, want.children, got.children))
        if isinstance(got, int) and isinstance(want, Static):
            pinned.append(got)
            return type(leaves[got]) in (int, float) and repr(leaves[got]) == repr(want.value)
        if isinstance(got, int) and isinstance(want, int):
            passed.append(got)
            return True
        return want == got

    if all(type(each) is np.ndarray for each in args) and wanted == trees.flat_tuple(
        len(program.arguments)
    ):
        passed += range(len(args))  # the check of sizes says how many are missing
    elif not fits(wanted, given):
        shown = [each if type(each) is int else "an array" for each in leaves]
        raise ArgumentError(
            f"{name} was compiled for {_shown(wanted, program.interface.argument_names)}, "
            f"but got {_shown(given, shown)}"
        )
    return passed, pinned


def misfits(program: Borders, arrays: Sequence[Array]) -> list[int]:
    """The arguments that lie in memory in another way than the program's code expects."""
    sizes = bind_sizes(program, arrays)

    def fits(argument: Argument, array: Array) -> bool:
        strides = argument.strides or row_major(argument.value.shape)
        steps = zip(array.shape, array.strides, strides, strict=True)
        return array.dtype.isnative and all(
            n < 2 or not array.size or got == ix.evaluate(want, sizes) * array.itemsize
            for n, got, want in steps
        )

    return [n for n, fit in enumerate(map(fits, program.arguments, arrays)) if not fit]


def _shown(tree: Tree, leaves: Sequence[Any]) -> str:
    if not isinstance(tree, Branch):
        return str(leaves[tree]) if isinstance(tree, int) else repr(tree.value)
    items = [_shown(child, leaves) for child in tree.children]
    if tree.keys:
        items = [f"{key}={item}" for key, item in zip(tree.keys, items, strict=True)]
    name = tree.cls.__name__ if tree.cls else tree.kind.removeprefix("tuple")
    return f"{name}({', '.join(items)})"
