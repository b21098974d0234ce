"""One kernel of a program as a program of its own, which can be checked and timed alone."""

from dataclasses import replace

from fusetune.compiler.fusion.grouping import Group
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Argument, Interface, Shape, Value
from fusetune.compiler.ir.builder import ProgramBuilder
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.flow import rebuilt
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.structured import DEFINED, STEP, Constant, Generic, Node, Weight
from fusetune.compiler.ir.trees import flat_tuple
from fusetune.compiler.schedule import Schedule

# Under this, such a program is that one kernel again.
ISOLATED = Schedule(edges={"*": "tile"}, merge_siblings=False, channels_last=False)


def isolate(program: Program, group: Group) -> Program:
    """`program` is the fused one. Equal kernels give equal programs, whose weights are unknown."""
    made = {value for op in group.ops for value in op.results}
    strides, sizes = dict(program.arguments), dict(program.typical_sizes)
    if is_local := any(name.startswith((STEP, DEFINED)) for name in sizes):
        read = [v.shape + (strides.get(v) or ()) for op in group.ops for v in op.reads]
        used = {name for indices in read for each in indices for name in ix.variables(each)}
        used = used.union(*(op.variables for op in group.ops))
        sizes = {name: size for name, size in sizes.items() if name in used}
    # A symbol gets its value from an argument's dimension, so an empty one carries each.
    arguments = [
        Argument(Value(program.next_id + number, DType.U8, (ix.variable(name), 0)))
        for number, name in enumerate(sizes)
    ]
    nodes: list[Node] = []
    for value in dict.fromkeys(v for op in group.ops for v in op.reads if v not in made):
        if value in group.fixed:
            nodes.append(Weight(value, None))
        elif isinstance(constant := program.producers.get(value), Constant):
            nodes.append(constant)
        else:
            arguments.append(Argument(value, strides.get(value)))
    results = group.root.results
    names = tuple(f"argument {number}" for number in range(len(arguments)))
    trees = flat_tuple(len(arguments)), flat_tuple(len(results))
    alone = replace(
        program,
        arguments=tuple(arguments),
        nodes=(*nodes, *group.ops),
        results=results,
        interface=Interface(f"kernel {group.key}", names, *trees),
        updated=(),
        typical_sizes=tuple(sizes.items()),
    )
    return ProgramBuilder().normalised(_with_symbols_of_a_call(alone) if is_local else alone)


def _with_symbols_of_a_call(program: Program) -> Program:
    """Local symbols become sizes. All get one prefix, as a key depends on the order of names."""
    names = {name: ix.variable(f"n{name}") for name, _ in program.typical_sizes}

    def renamed(indices: Shape) -> Shape:
        return tuple(ix.substitute(index, names) for index in indices)

    def value(old: Value) -> Value:
        return old._replace(shape=renamed(old.shape))

    def node(old: Node) -> Node:
        if isinstance(old, Generic):
            old = old.with_indices(lambda index: ix.substitute(index, names))
            old = replace(old, bounds=renamed(old.bounds))
        return rebuilt(old, value)

    return replace(
        program,
        arguments=tuple(
            Argument(value(v), steps and renamed(steps)) for v, steps in program.arguments
        ),
        nodes=tuple(map(node, program.nodes)),
        results=tuple(map(value, program.results)),
        typical_sizes=tuple((f"n{name}", size) for name, size in program.typical_sizes),
    )
