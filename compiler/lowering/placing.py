"""Gives the values of an outline their buffers, and so decides what happens in place.

Whatever replaces a value gets its buffer if nothing reads that value later, and else a copy. A
loop keeps each carried value in one buffer, which it swaps with that of the next step's value.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fusetune.compiler.flow.stretches import Outline, Stretch
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value, row_major
from fusetune.compiler.ir.flow import Choice, Define, Invoke, Repeat, Require, Update
from fusetune.compiler.ir.library import symbols_of
from fusetune.compiler.ir.loops import Block, Buffer, Compute, View, map_computes
from fusetune.compiler.ir.ranges import Span
from fusetune.compiler.ir.structured import (
    Constant,
    Node,
    Scope,
    flat_index,
    loop_name,
    may_fail,
    typical_count,
)
from fusetune.compiler.lowering.commands import (
    CallOut,
    Command,
    Commands,
    Copy,
    Fill,
    ForEach,
    IfElse,
    Load,
    Run,
    Swap,
    all_buffers,
    all_commands,
    is_small,
)
from fusetune.compiler.lowering.in_place import written_over
from fusetune.compiler.lowering.routine import Routine
from fusetune.compiler.lowering.tile_ops import copy
from fusetune.compiler.planning.nests import with_default_nests
from fusetune.compiler.target import Target

_INLINE_POINTS = 1 << 10
_WORTH_THREADS = 20_000  # points of a whole loop
_STEPS_FOR_EACH_THREAD = 4
_MOST_FOR_A_THREAD = 1 << 20  # elements of a buffer that each needs a copy of


class Kernels(NamedTuple):
    """Of the flat program."""

    routines: dict[Stretch, list[tuple[Routine, int]]]  # with their points
    buffers: dict[Value, Buffer]  # of its arguments and results, as they were before fusion


class Placed(NamedTuple):
    commands: Commands
    arguments: tuple[Buffer, ...]
    weights: tuple[Buffer, ...]
    results: tuple[Buffer, ...]  # where each must lie in the end
    adoptions: tuple[tuple[Buffer, Buffer], ...]  # each argument that is first copied to its result
    in_place: tuple[int, ...]  # the updated arguments that may serve as their own results


def place_values(outline: Outline, kernels: Kernels, target: Target) -> Placed:
    return _Placer(outline, kernels, target).program()


class _Placer:
    def __init__(self, outline: Outline, kernels: Kernels, target: Target) -> None:
        self.outline, self.kernels, self.target = outline, kernels, target
        self.source = outline.program
        self.buffers: dict[Value, Buffer] = {}
        self.out: list[Command] = []
        self._written: set[Update] = set()  # by the kernels that compute their parts
        self._numbers, self._calls = itertools.count(), itertools.count()
        self._is_parallel = False

    def program(self) -> Placed:
        program, scope = self.source, self.outline.scope
        for number, (value, _) in enumerate(program.arguments):
            self.buffers[value] = Buffer(f"arg{number}", value.dtype, value.size, "argument")
        for number, weight in enumerate(program.weights):
            value = weight.result
            self.buffers[value] = Buffer(f"weight{number}", value.dtype, value.size, "weight")
        given, count = tuple(self.buffers.values()), len(program.arguments)
        arguments, weights = given[:count], given[count:]
        # An updated argument moves to its result at once, which costs nothing if they are one.
        updated = enumerate(program.updated, len(program.results) - len(program.updated))
        dense = {place: n for place, n in updated if program.arguments[n].strides is None}
        adopted = {place: program.arguments[number].value for place, number in dense.items()}
        adoptions = []
        for value in adopted.values():
            source, self.buffers[value] = self.buffers[value], self._new(value)
            if is_small(self.buffers[value]):
                self.out.append(Copy(source, self.buffers[value]))
            else:
                adoptions.append((source, self.buffers[value]))
        homes = {place: self.buffers[value] for place, value in adopted.items()}
        sources = self._scope(scope, set(adopted.values()))
        results = [
            homes.get(place) or (self._new(value) if source in homes.values() else source)
            for place, (value, source) in enumerate(zip(scope.yields, sources, strict=True))
        ]
        self._move(sources, results)
        for place, buffer in enumerate(results):
            if is_small(buffer):
                results[place] = buffer._replace(name=f"result{place}", kind="result")
                self.out.append(Copy(buffer, results[place]))
        # A call that fails must leave the arguments as they were.
        in_place = () if any(map(may_fail, program.nodes)) else tuple(dense.values())
        return Placed(
            tuple(self.out), arguments, weights, tuple(results), tuple(adoptions), in_place
        )

    def _scope(self, scope: Scope, owned: set[Value]) -> list[Buffer]:
        """Gives a buffer of its own for each yield. What is `owned` may be overwritten."""
        nodes, owner = scope.nodes, self._owner
        last = {owner(value): number for number, node in enumerate(nodes) for value in node.reads}
        last |= dict.fromkeys(map(owner, scope.yields), len(nodes))
        owned = owned.union(*(node.results for node in nodes))
        dying = [
            {v for v in map(owner, n.reads) if v in owned and last[v] == k}
            for k, n in enumerate(nodes)
        ]
        for number, node in enumerate(nodes):
            if not isinstance(node, Stretch):
                self._barrier(node, dying[number])
                continue
            after = nodes[number + 1] if number + 1 < len(nodes) else None
            is_next = isinstance(after, Update) and len(dying[number + 1]) == 2
            self._stretch(node, dying[number], after if is_next else None)  # type: ignore[arg-type]
        return [self._taken(value, owned) for value in scope.yields]

    def _barrier(self, node: Node, dying: set[Value]) -> None:
        match node:
            case Repeat():
                self._loop(node, dying)
            case Choice():
                self._branch(node, dying)
            case Update(target, part, _, (result,)):
                self.buffers[result] = self._taken(target, dying - {self._owner(part)})
                if node not in self._written:
                    self._write(self._buffer(part), part, self._window(node, self.buffers[result]))
            case Define(symbol, value, most, message):
                self.out.append(Load(symbol, self._buffer(value), most, message))
            case Require():
                self.out.append(node)
            case Invoke(inputs=inputs, results=results):
                self.buffers |= {value: self._new(value) for value in results}
                buffers = tuple(map(self._buffer, inputs + results))
                self.out.append(
                    CallOut(
                        next(self._calls), buffers, symbols_of(inputs + results), node.is_direct
                    )
                )

    def _loop(self, loop: Repeat, dying: set[Value]) -> None:
        body, was_parallel = loop.body, self._is_parallel
        dying = dying - set(map(self._owner, body.free))
        homes = [self._taken(value, dying) for value in loop.initial]
        self.buffers |= zip(body.parameters + loop.results, homes * 2, strict=True)
        self._is_parallel |= self._may_gain_by_threads(loop)
        stop: list[Buffer] = []

        def step() -> None:
            sources = self._scope(body, set(body.parameters))
            stop.extend(self._new(each) for each in body.yields[len(homes) :])
            self._move(sources, homes + stop)

        commands = self._collected(step)
        is_parallel = self._is_parallel and not was_parallel and self._is_shareable(commands, homes)
        self._is_parallel = was_parallel
        points = sum(each.points for each in _stretches(body.nodes))
        self.out.append(
            ForEach(loop.step, loop.count, commands, next(iter(stop), None), points, is_parallel)
        )

    def _branch(self, choice: Choice, dying: set[Value]) -> None:
        condition, outer = self._buffer(choice.condition), set(self.buffers.values())
        sources: list[list[Buffer]] = []
        arms = [
            self._collected(lambda: sources.append(self._scope(arm, dying)))  # noqa: B023
            for arm in choice.arms
        ]
        homes: list[Buffer] = []
        # An arm that only passes values on should have to move none.
        shortest_first = sources[:: 1 if len(arms[0]) <= len(arms[1]) else -1]
        for value, *pair in zip(choice.results, *shortest_first, strict=True):
            unclaimed = (
                each for each in sorted(pair, key=lambda b: b not in outer) if each not in homes
            )
            homes.append(next(unclaimed, None) or self._new(value))
        self.buffers |= zip(choice.results, homes, strict=True)
        then, otherwise = (
            arm + self._collected(lambda: self._move(own, homes))  # noqa: B023
            for arm, own in zip(arms, sources, strict=True)
        )
        self.out.append(IfElse(condition, then, otherwise))

    def _stretch(self, stretch: Stretch, dying: set[Value], update: Update | None) -> None:
        flat, routines = self.kernels.buffers, self.kernels.routines.get(stretch, ())
        names = {flat[own]: self._buffer(value) for own, value in stretch.inputs.items()}
        blocks = [_renamed(routine.tiles, names) for routine, _ in routines]
        ranges, results = self.source.local_symbols, dict[Buffer, Buffer]()
        for value in stretch.results:
            own = flat[value]
            is_part = update and update.part == value and value.shape
            if is_part and update and self._owner(update.target) not in stretch.results:
                window = self._window(update, self._buffer(update.target))
                if found := written_over(blocks, own, window, update, ranges):
                    blocks = found
                    self._written.add(update)
                    continue
            fresh = self._new(value)
            spent = (self.buffers[each] for each in sorted(dying) if each[1:] == value[1:])
            for buffer in () if is_small(fresh) else spent:
                is_free = buffer not in results.values()
                whole = View.dense(buffer, value.shape)
                if is_free and (found := written_over(blocks, own, whole, None, ranges)):
                    blocks, fresh = found, buffer
                    break
            self.buffers[value] = results[own] = fresh
        for (routine, points), block in zip(routines, blocks, strict=True):
            self._run(replace(routine, tiles=_renamed(block, results)), points)

    def _write(self, source: Buffer, part: Value, window: View) -> None:
        if not part.shape:
            self.out.append(Copy(source, window.buffer, window.offset))
            return
        flat, box = self.outline.flat, tuple(Span(0, size) for size in part.shape)
        block = (copy(View.dense(source, part.shape), window, part, box),)
        routine = Routine(with_default_nests(block, flat, self.target), (*flat.typical_values,))
        self._run(routine, flat.estimate(part.size))

    def _run(self, routine: Routine, points: int) -> None:
        self.out.append(Run(routine, points <= _INLINE_POINTS and not routine.uses_threads))

    def _move(self, sources: list[Buffer], homes: Sequence[Buffer]) -> None:
        for number, home in enumerate(homes):
            if (source := sources[number]) != home:
                self.out.append(Swap(home, source))
                sources = [source if each == home else each for each in sources]

    def _taken(self, value: Value, spare: set[Value]) -> Buffer:
        """A buffer with this value that may be overwritten. Its own, if it is among the spare."""
        owner, buffer = self._owner(value), self._buffer(value)
        if owner in spare or owner not in self.buffers:
            spare.discard(owner)
            return buffer
        self.out.append(Copy(buffer, fresh := self._new(value)))
        return fresh

    def _buffer(self, value: Value) -> Buffer:
        if isinstance(constant := self.source.producers.get(value), Constant):
            self.out.append(
                Fill(fresh := self._new(value), int.from_bytes(constant.data, "little"))
            )
            return fresh
        return self.buffers[self._owner(value)]

    def _new(self, value: Value) -> Buffer:
        return Buffer(f"value{next(self._numbers)}", value.dtype, value.size, "shared")

    def _owner(self, value: Value) -> Value:
        return self.outline.owners.get(value, value)

    def _collected(self, write: Callable[[], None]) -> Commands:
        outer, self.out = self.out, []
        write()
        commands, self.out = self.out, outer
        return tuple(commands)

    def _window(self, update: Update, buffer: Buffer) -> View:
        address = flat_index(update.window, row_major(update.target.shape))
        loops = list(map(loop_name, range(len(update.part.shape))))
        strides = tuple(ix.coefficient(address, name) or 0 for name in loops)
        return View(buffer, ix.substitute(address, dict.fromkeys(loops, 0)), strides)

    def _may_gain_by_threads(self, loop: Repeat) -> bool:
        count = typical_count(loop.count, self.source.typical_values)
        are_many = count >= _STEPS_FOR_EACH_THREAD * self.target.threads > _STEPS_FOR_EACH_THREAD
        return are_many and self.outline.independent.get(loop.step, 0) >= _WORTH_THREADS

    def _is_shareable(self, commands: Commands, homes: Sequence[Buffer]) -> bool:
        """Whether threads can work on the same homes, with little memory of their own."""
        for each in all_commands(commands):
            is_whole = isinstance(each, Swap) or (isinstance(each, Copy) and each.start is None)
            if is_whole and any(buffer in homes for buffer in each[:2]):  # type: ignore[index]
                return False
        outer = set(all_buffers(tuple(self.out))).union(homes)
        own = (
            b for b in all_buffers(commands) if b.kind in ("shared", "private") and b not in outer
        )
        return all(self.outline.flat.estimate(each.size) <= _MOST_FOR_A_THREAD for each in own)


def _stretches(nodes: Sequence[Node]) -> Iterator[Stretch]:
    """Without those in loops."""
    for node in nodes:
        if isinstance(node, Stretch):
            yield node
        for arm in node.arms if isinstance(node, Choice) else ():
            yield from _stretches(arm.nodes)


def _renamed(block: Block, names: Mapping[Buffer, Buffer]) -> Block:
    def moved(compute: Compute, _: object) -> Block:
        inputs, outputs, ahead = (
            tuple(each._replace(buffer=names.get(each.buffer, each.buffer)) for each in places)
            for places in (compute.inputs, compute.outputs, compute.ahead)
        )
        return (replace(compute, inputs=inputs, outputs=outputs, ahead=ahead),)  # type: ignore[arg-type]

    return map_computes(block, moved)
