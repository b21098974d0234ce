"""Refuses work that cannot fit in memory. Linux would grant it, and kill us minutes later."""

import os
from collections.abc import Iterable, Mapping

from fusetune.compiler.errors import ArgumentError
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.structured import Barrier, Generic, Reshape, Scope


def machine_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def require_memory(task: str, program: Program, sizes: Mapping[str, int], needed: int) -> None:
    """`needed` counts the bytes beside the program's arguments."""
    arguments = [each.value for each in program.arguments]
    if (needed := needed + bytes_of(arguments, sizes)) > machine_bytes():
        sizes = {**program.typical_values, **sizes}
        largest = max(program.values, key=lambda each: bytes_of([each], sizes))
        shape = ",".join(str(ix.evaluate(size, sizes)) for size in largest.shape)
        raise ArgumentError(
            f"{task} needs at least {_gibibytes(needed)} of memory, and this machine has "
            f"{_gibibytes(machine_bytes())}: {program.name} has an array {largest.dtype}[{shape}] "
            f"of {_gibibytes(bytes_of([largest], sizes))}. Give it smaller arguments."
        )


def bytes_of(values: Iterable[Value], sizes: Mapping[str, int]) -> int:
    return sum(ix.evaluate(each.size, sizes) * each.dtype.itemsize for each in values)


def interpreter_bytes(program: Program, sizes: Mapping[str, int]) -> int:
    """The most that `interpret` holds at once. It fuses nothing, and joins a result from pieces."""
    whole = _most_held(
        Scope((), program.nodes, program.results), {**program.typical_values, **sizes}
    )
    return max(whole, 2 * bytes_of(program.results, sizes))


def _most_held(scope: Scope, sizes: Mapping[str, int]) -> int:
    last_reader = {value: node for node in scope.nodes for value in node.reads}
    results, held = set(scope.yields), dict[Value, int]()
    total = most = 0
    for node in scope.nodes:
        if isinstance(node, Generic | Barrier):
            held |= {value: bytes_of([value], sizes) for value in node.results}
            total += (new := bytes_of(node.results, sizes))
            inner = node.scopes if isinstance(node, Barrier) else ()
            most = max(most, total + max([new, *(_most_held(each, sizes) for each in inner)]))
        elif isinstance(node, Reshape) and last_reader[node.source] is node:
            held[node.result] = held.pop(node.source, 0)  # a view keeps the memory
        for value in set(node.reads) - results:
            if last_reader[value] is node:
                total -= held.pop(value, 0)
    return most


def _gibibytes(count: int) -> str:
    return f"{count / 2**30:,.1f} GiB"
