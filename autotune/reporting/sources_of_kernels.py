"""Where in the source a kernel comes from."""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterable

from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.structured import Reshape, all_nodes
from fusetune.compiler.pipeline import Partition


def original_ops(program: Program, parts: Partition) -> list[list[int]]:
    """For each kernel, the ids of the ops that it was fused from.

    They are those that its values depend on, back to what other kernels leave in memory.
    """
    source = parts.outline.flat if parts.outline else program
    reads = {
        value.id: [each.id for each in node.reads]
        for node in source.nodes
        for value in node.results
    }
    same = defaultdict[int, set[int]](set)  # memory, under other shapes
    for node in (*all_nodes(source.nodes), *parts.program.nodes):
        if isinstance(node, Reshape):
            joined = {node.source.id, node.result.id} | same[node.source.id] | same[node.result.id]
            same.update(dict.fromkeys(joined, joined))

    def ids(values: Iterable[int]) -> set[int]:
        return {each for value in values for each in (value, *same[value])}

    stored = ids(
        value.id for group in (*parts.groups, *parts.setup) for value in group.root.results
    )
    found = []
    for group in parts.groups:
        own = ids(value.id for op in group.ops for value in op.results)
        waiting = list(own)
        while waiting:
            fresh = set(reads.get(waiting.pop(), ())) - own - stored
            own |= fresh
            waiting += fresh
        found.append(sorted(own))
    return found


def condensed(lines: Iterable[str]) -> str:
    """Such as `kernels.py:3-5,9`."""
    files = defaultdict[str, set[int]](set)
    for file, _, number in (each.rpartition(":") for each in lines):
        if number.isdecimal():
            files[os.path.basename(file)].add(int(number))

    def spans(numbers: set[int]) -> Iterable[str]:
        for _, run in itertools.groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
            first, *others = (number for _, number in run)
            yield f"{first}-{others[-1]}" if others else str(first)

    return " ".join(f"{file}:{','.join(spans(numbers))}" for file, numbers in files.items())
