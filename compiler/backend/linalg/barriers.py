"""Loops, branches, updates and checks, as ops of `scf`, `tensor` and `cf`."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from fusetune.compiler.backend.linalg.syntax import listed
from fusetune.compiler.backend.linalg.writer import MlirWriter, Tensor
from fusetune.compiler.errors import FusetuneError
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.flow import Choice, Define, Invoke, Repeat, Require, Update
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.ranges import simplify
from fusetune.compiler.ir.structured import FOREVER, Barrier, Node, loop_name

WriteNodes: TypeAlias = Callable[[MlirWriter, Iterable[Node]], None]


def write_barrier(out: MlirWriter, node: Barrier, write_nodes: WriteNodes) -> None:
    match node:
        case Repeat():
            (_while if node.stops else _for)(out, node, write_nodes)
        case Choice():
            _if(out, node, write_nodes)
        case Update():
            _update(out, node)
        case Define(symbol, value, most, message):
            out.lines.append(f"%{symbol} = arith.index_cast {_element(out, value)} : i64 to index")
            out.check(_is_below(out, symbol, most + 1), message)
        case Require(condition, message):
            out.check(out.nonnegative(condition), message)
        case Invoke(function):
            raise FusetuneError(f"the program calls {function}, for which MLIR has no op")


def _for(out: MlirWriter, loop: Repeat, write_nodes: WriteNodes) -> None:
    head, carried = _counting(out, f"%{loop.step}", loop.count), _tensors(loop.results)
    with out.region() as body:
        write_nodes(out, loop.body.nodes)
        out.lines.append(_passing("scf.yield", _tensors(loop.body.yields)))
    given = f" iter_args({_bound(loop.body.parameters, loop.initial)}) -> ({_types(carried)})"
    out.lines.extend([f"{_assigning(carried)}{head}{given if carried else ''} {{", *body, "}"])


def _while(out: MlirWriter, loop: Repeat, write_nodes: WriteNodes) -> None:
    """It also carries the number of the step, and whether to take it."""
    step, goes_on = Tensor(f"%{loop.step}", "index"), Tensor(out.fresh(), "i1")
    passed, is_counted = [step, *_tensors(loop.body.parameters)], loop.count != FOREVER
    *yields, stop = loop.body.yields
    first = [out.nonnegative(loop.count - 1), out.index(0), *loop.initial]
    with out.region() as body:
        if is_counted:  # a reader needs the limit of a number that sizes follow from
            out.check(_is_below(out, loop.step, loop.count), "a loop has passed its end")
        write_nodes(out, loop.body.nodes)
        more = out.value(f"arith.xori {_element(out, stop)}, {out.constant(1, DType.BOOL)} : i1")
        if is_counted:
            is_left = out.nonnegative(loop.count - 2 - ix.variable(loop.step))
            more = out.value(f"arith.andi {more}, {is_left} : i1")
        following = Tensor(out.index(ix.variable(loop.step) + 1), "index")
        out.lines.append(_passing("scf.yield", [Tensor(more, "i1"), following, *_tensors(yields)]))
    results = [Tensor(out.fresh(), "index"), *_tensors(loop.results)]
    names = (each.name for each in (goes_on, *passed))
    out.lines.extend(
        [
            f"{_assigning(results)}scf.while ({_bound(names, first)})",
            f"    : ({_types([goes_on, *passed])}) -> ({_types(passed)}) {{",
            f"  {_passing(f'scf.condition({goes_on.name})', passed)}",
            "} do {",
            f"^bb0({listed(f'{name}: {type_}' for name, type_ in passed)}):",
            *body,
            "}",
        ]
    )


def _if(out: MlirWriter, choice: Choice, write_nodes: WriteNodes) -> None:
    condition, results, arms = _element(out, choice.condition), _tensors(choice.results), []
    for arm in choice.arms:
        with out.region() as lines:
            write_nodes(out, arm.nodes)
            out.lines.append(_passing("scf.yield", _tensors(arm.yields)))
        arms.append(lines)
    head = f"{_assigning(results)}scf.if {condition} -> ({_types(results)}) {{"
    out.lines.extend([head, *arms[0], "} else {", *arms[1], "}"])


def _update(out: MlirWriter, update: Update) -> None:
    target, part, (result,) = Tensor.of(update.target), Tensor.of(update.part), update.results
    if 0 in update.part.shape:  # MLIR would check where it starts
        text = f"tensor.cast {target.name} : {target.type} to {target.type}"
    elif update.part.shape and (box := _as_slice(update)):
        window = " ".join(map(out.mixed, box))
        text = f"tensor.insert_slice {part.name} into {target.name}{window}"
        text += f" : {part.type} into {target.type}"
    else:
        _insert_each(out, update, target, str(result), ())
        return
    out.lines.append(f"{result} = {text}")


def _as_slice(update: Update) -> list[Shape] | None:
    """Offsets, sizes and steps, if each loop moves forward along its own axis, in their order."""
    loops = [*zip(map(loop_name, range(len(update.part.shape))), update.part.shape, strict=True)]
    names, axes = {name for name, _ in loops}, list[Shape]()
    for index in update.window:
        if not (moving := ix.variables(index) & names):
            axes.append((index, 1, 1))
            continue
        if not loops or moving != {loops[0][0]}:
            return None
        name, size = loops.pop(0)
        if not isinstance(step := ix.coefficient(index, name), int) or step < 1:
            return None
        axes.append((ix.substitute(index, {name: 0}), size, step))
    return None if loops else [*zip(*axes, strict=True)]


def _insert_each(out: MlirWriter, update: Update, target: Tensor, result: str, at: Shape) -> None:
    """In a loop for each dimension of the part that `at` does not index yet."""
    if len(at) == len(update.part.shape):
        point = {loop_name(number): index for number, index in enumerate(at)}
        place = listed(out.index(ix.substitute(index, point)) for index in update.window)
        text = f"{_element(out, update.part, at)} into {target.name}[{place}] : {target.type}"
        out.lines.append(f"{result} = tensor.insert {text}")
        return
    step, so_far, last = out.fresh(), out.fresh(), out.fresh()
    head = _counting(out, step, update.part.shape[len(at)])
    out.local_symbols.add(step[1:])
    with out.region() as body:
        _insert_each(out, update, target._replace(name=so_far), last, (*at, ix.variable(step[1:])))
        out.lines.append(f"scf.yield {last} : {target.type}")
    given = f"iter_args({so_far} = {target.name}) -> ({target.type})"
    out.lines.extend([f"{result} = {head} {given} {{", *body, "}"])


def _counting(out: MlirWriter, step: str, count: Index) -> str:
    return f"scf.for {step} = {out.index(0)} to {out.index(count)} step {out.index(1)}"


def _is_below(out: MlirWriter, symbol: str, limit: Index) -> str:
    """Whether it is at least 0, and less than the limit."""
    size = simplify(ix.maximum(limit, 0), {})
    return out.value(f"arith.cmpi ult, %{symbol}, {out.index(size)} : index")


def _element(out: MlirWriter, value: Value, at: Shape = ()) -> str:
    name, type_ = Tensor.of(value)
    return out.value(f"tensor.extract {name}[{listed(map(out.index, at))}] : {type_}")


def _tensors(values: Iterable[Value]) -> list[Tensor]:
    return list(map(Tensor.of, values))


def _types(tensors: Sequence[Tensor]) -> str:
    return listed(each.type for each in tensors)


def _assigning(results: Sequence[Tensor]) -> str:
    return f"{listed(each.name for each in results)} = " if results else ""


def _bound(names: Iterable[object], values: Iterable[object]) -> str:
    return listed(f"{name} = {value}" for name, value in zip(names, values, strict=True))


def _passing(op: str, tensors: Sequence[Tensor]) -> str:
    return f"{op} {listed(each.name for each in tensors)} : {_types(tensors)}" if tensors else op
