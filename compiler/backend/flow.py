"""The entry point of a program with loops or branches: its commands as LLVM functions.

Each variable is a slot on the stack, and each small kernel a function to be inlined. LLVM's own
passes then make of this what they make of C.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fusetune.compiler.backend.clock import switch_clock
from fusetune.compiler.backend.emit import emit_routine
from fusetune.compiler.backend.frame import HEADER, HOOKS, MOST_CHECKS, SETTINGS
from fusetune.compiler.backend.instructions import llvm_type
from fusetune.compiler.backend.workspace import Workspace
from fusetune.compiler.backend.writer import LlvmModule, LlvmWriter
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.flow import Require
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.loops import Buffer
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
from fusetune.compiler.lowering.routine import Routine

_FUEL = 1 << 21  # points, between two looks at the clock for signals


@dataclass(frozen=True)
class FlowEntry:
    name: str
    commands: Commands
    workspace: Workspace  # whose outer buffers are the arrays of a call, in order
    symbols: tuple[str, ...]  # that a call gives
    adoptions: tuple[tuple[Buffer, Buffer], ...]  # arguments, and results that may be the same

    @property
    def routines(self) -> tuple[Routine, ...]:
        """Those that are functions of their own."""
        runs = (each for each in all_commands(self.commands) if isinstance(each, Run))
        return tuple(each.routine for each in runs if not each.is_inline)

    @property
    def scratch_bytes(self) -> Index:
        return self.workspace.size

    @property
    def uses_threads(self) -> bool:
        return bool(self.workspace.loops) or any(each.uses_threads for each in self.routines)


@dataclass
class _Shared:
    module: LlvmModule
    checks: Mapping[str, list[str]]  # the messages of the routines that are compiled apart
    messages: list[list[str]] = field(default_factory=list)
    numbers: dict[object, int] = field(default_factory=dict)

    def failure(self, key: object, messages: list[str]) -> int:
        """What is added to the number of a failed check among these."""
        if key not in self.numbers:
            self.numbers[key] = len(self.messages) * MOST_CHECKS
            self.messages.append(messages)
        return self.numbers[key]


def emit_flow_entry(
    module: LlvmModule, entry: FlowEntry, checks: Mapping[str, list[str]]
) -> list[list[str]]:
    """It gives what `emit_entry`'s does, or RAISED. This gives the messages for those numbers."""
    shared, out, space = _Shared(module, checks), LlvmWriter(module.declarations), entry.workspace
    *pointers, settings, scratch = (
        out.word("%arrays", n, "ptr") for n in range(len(space.outer) + 2)
    )
    out.bind_words(settings, (*SETTINGS, *entry.symbols, *HOOKS))
    out.bind("worker", "0")
    out.line(f"store i64 0, ptr {(looked := out.value('alloca i64'))}")  # for signals, last
    out.bind("looked", out.value(f"ptrtoint ptr {looked} to i64"))
    out.line(f"store i32 0, ptr {(status := out.value('alloca i32'))}")
    for source, target in entry.adoptions:
        one, other = (pointers[space.outer.index(each)] for each in (source, target))
        with out.branch(out.value(f"icmp ne ptr {one}, {other}")):
            _copy(out, one, other, source)
    function = _Function(shared, space, list(out.variables), entry.commands)
    function.block(entry.commands)
    function.settle()
    result = function.called_from(out, status, scratch, pointers)
    module.define(f"i32 @{entry.name}(ptr %arrays)", out, f"i32 {result}")
    return shared.messages


class _Function:
    """Gives 0, or a status. It gets each block of memory as a pointer that aliases no other."""

    def __init__(
        self, shared: _Shared, space: Workspace, variables: Sequence[str], commands: Commands
    ) -> None:
        self.shared, self.space, self.variables = shared, space, variables
        self.out = out = LlvmWriter(shared.module.declarations)
        for name in variables:
            out.bind(name, f"%given.{name}")
        self.starts = list(dict.fromkeys(space.offsets.values()))
        self.homes = {each: f"%outer{number}" for number, each in enumerate(space.outer)}
        self.homes |= {each: f"%slot{self.starts.index(at)}" for each, at in space.offsets.items()}
        for each in all_buffers(commands):
            if each not in self.homes and is_small(each):
                self.homes[each] = self._stack(f"[{_bytes(each)} x i8]")
        swaps = (each for each in all_commands(commands) if isinstance(each, Swap))
        moving = dict.fromkeys(each for swap in swaps for each in swap if not is_small(each))
        self.moving = {n: self._stack("ptr", self.homes[n]) for n in moving if n in self.homes}
        self.fuel = self._stack("i64", str(_FUEL))

    def called_from(self, out: LlvmWriter, status: str, scratch: str, outer: Sequence[str]) -> str:
        words = {f"i64 %given.{n}": f"i64 {out.index(ix.variable(n))}" for n in self.variables}
        words |= {f"ptr noalias %outer{n}": f"ptr {each}" for n, each in enumerate(outer)}
        for number, start in enumerate(self.starts):
            words[f"ptr noalias %slot{number}"] = f"ptr {_moved(out, scratch, start)}"
        words["ptr %status"] = f"ptr {status}"
        name = f"@flow{len(self.shared.module.functions)}"
        self.shared.module.define(f"internal i32 {name}({', '.join(words)})", self.out, "i32 0")
        return out.value(f"call i32 {name}({', '.join(words.values())})")

    def block(self, commands: Commands) -> None:
        for command in commands:
            self._command(command)

    def settle(self) -> None:
        """Brings each result that swaps have moved back to its own memory."""
        out = self.out
        for buffer in (each for each in self.space.outer if each in self.moving):
            home, now = self.homes[buffer], self._pointer(buffer)
            with out.branch(out.value(f"icmp ne ptr {home}, {now}")):
                size = out.index(_bytes(buffer))
                out.call("void", "exchange", [f"ptr {home}", f"ptr {now}", f"i64 {size}"])
                for other, slot in self.moving.items():
                    held = self._pointer(other)
                    is_home = out.value(f"icmp eq ptr {held}, {home}")
                    new = out.value(f"select i1 {is_home}, ptr {now}, ptr {held}")
                    out.line(f"store ptr {new}, ptr {slot}")
            self.shared.module.functions["void @exchange("] = _EXCHANGE

    def _command(self, command: Command) -> None:
        out = self.out
        match command:
            case Run():
                self._run(command)
            case Copy(source, target, start):
                place = _moved(out, self._pointer(target), (start or 0) * target.dtype.itemsize)
                _copy(out, self._pointer(source), place, source)
            case Fill(target, bits):
                out.line(f"store i{target.dtype.bits} {bits}, ptr {self._pointer(target)}")
            case Swap(one, other) if is_small(one):
                places = (
                    self._pointer(one),
                    self._pointer(other),
                    self._stack(f"[{_bytes(one)} x i8]"),
                )
                for old, new in zip(places, places[-1:] + places, strict=False):
                    _copy(out, old, new, one)
            case Swap(one, other):
                for pointer, buffer in ((self._pointer(one), other), (self._pointer(other), one)):
                    out.line(f"store ptr {pointer}, ptr {self.moving[buffer]}")
            case Load(symbol, source, most, message):
                value = out.value(f"load i64, ptr {self._pointer(source)}")
                count = out.index(ix.maximum(most + 1, 0))
                self._fail_if(out.value(f"icmp uge i64 {value}, {count}"), message)
                out.bind(symbol, value)
            case Require(condition, message):
                self._fail_if(out.value(f"icmp slt i64 {out.index(condition)}, 0"), message)
            case CallOut():
                self._call_out(command)
            case IfElse(condition, then, otherwise):
                self._branch(self._truth(condition), then, otherwise)
            case ForEach(is_parallel=True):
                self._dispatch(command)
            case ForEach():
                self._loop(command, 0, command.count)

    def _run(self, run: Run) -> None:
        routine, shared, out = run.routine, self.shared, self.out
        name = f"inline_{routine.name}" if run.is_inline else routine.name
        if name not in shared.numbers:
            inlined = run.is_inline and emit_routine(shared.module, routine, name)
            shared.failure(name, inlined or shared.checks.get(name, []))
        spacing = next((self.space.spacings[b] for b in routine.buffers if b.kind == "private"), 0)
        status = self._stack("i32")
        out.line(f"store i32 0, ptr {status}")
        known = (*SETTINGS, *routine.symbols)
        header = {
            "settings": f"ptr {self._table([f'i64 {self._word(each)}' for each in known])}",
            "status": f"ptr {status}",
            "failure": f"i64 {shared.numbers[name]}",
            "spacing": f"i64 {out.index(spacing)}",
        }
        pointers = [f"ptr {self._pointer(each)}" for each in routine.buffers]
        table = self._table([*(header[n] for n in HEADER), *pointers])
        if is_clocked := routine.number and not run.is_inline:
            switch_clock(shared.module, out, 0, routine.number)
        out.call("void", name, [f"ptr {table}"])
        if is_clocked:
            switch_clock(shared.module, out, routine.number, 0)
        self._leave_unless_zero(out.value(f"load i32, ptr {status}"))

    def _call_out(self, call: CallOut) -> None:
        out, known = self.out, self._stack("[2 x ptr]", "zeroinitializer")
        function = out.value(f"load ptr, ptr {known}")
        with out.branch(out.value(f"icmp eq ptr {function}, null")):
            words = [f"i64 {call.number}", *(f"ptr {self._pointer(n)}" for n in call.buffers)]
            words += [*(f"i64 {self._word(name)}" for name in call.symbols), f"ptr {known}"]
            given = f"i64 {self._word('library')}, ptr {self._table(words)}, i64 {8 * len(words)}"
            self._leave_unless_zero(out.value(f"call i32 {self._hook('python')}({given})"))
        if not call.is_direct:
            return
        with out.branch(out.value(f"icmp ne ptr {function}, null")):
            _, *parameters, result = ((llvm_type(n.dtype), self._pointer(n)) for n in call.buffers)
            words = [f"ptr {out.value(f'load ptr, ptr {_moved(out, known, 8)}')}"]
            words += [f"{kind} {out.value(f'load {kind}, ptr {at}')}" for kind, at in parameters]
            drawn = out.value(f"call {result[0]} {function}({', '.join(words)})")
            out.line(f"store {result[0]} {drawn}, ptr {result[1]}")

    def _branch(self, condition: str, *arms: Commands) -> None:
        out, written = self.out, []
        labels, after, before = [out.name("arm") for _ in arms], out.name("after"), out.block
        for label, arm in zip(labels, arms, strict=True):
            with out.scope() as scope:
                out.label(label)
                self.block(arm)
                out.line(f"br label %{after}")
            written += scope.lines
        out.block = before
        out.line(f"br i1 {condition}, label %{labels[0]}, label %{labels[1]}")
        out.scopes[-1].lines += written
        out.label(after)

    def _loop(self, loop: ForEach, first: Index, end: Index) -> None:
        """It runs in rounds, so that the steps of one need no look at the fuel."""
        out, points, counter = self.out, _points(loop), self._stack("i64")
        is_brief = isinstance(end, int) and end * points < _FUEL and not first
        start, stop = out.index(first), out.index(end)
        rounds, test, step, spent, after = map(
            out.name, ("round", "test", "step", "spent", "after")
        )
        with out.scope() as body:
            out.label(step)
            out.bind(loop.step, number := out.value(f"load i64, ptr {counter}"))
            self.block(loop.body)
            out.line(f"store i64 {out.value(f'add nuw nsw i64 {number}, 1')}, ptr {counter}")
            stops = self._truth(loop.stop) if loop.stop else "false"
            out.line(f"br i1 {stops}, label %{spent}, label %{test}")
            last = out.block
        out.line(f"store i64 {start}, ptr {counter}")
        out.line(f"br label %{rounds}")
        out.label(rounds)
        begun = out.value(f"load i64, ptr {counter}")
        limit = out.value(f"add nuw nsw i64 {begun}, {max(_FUEL // points, 1)}")
        limit = (
            stop if is_brief else out.call("i64", "llvm.smin.i64", [f"i64 {limit}", f"i64 {stop}"])
        )
        out.line(f"br label %{test}")
        out.label(test)
        reached = out.value(f"load i64, ptr {counter}")
        more = out.value(f"icmp slt i64 {reached}, {limit}")
        out.line(f"br i1 {more}, label %{step}, label %{spent}")
        out.scopes[-1].lines += body.lines
        out.label(spent)
        has_stopped = out.value(f"phi i1 [false, %{test}], [true, %{last}]")
        if not is_brief:
            steps = out.value(f"sub i64 {out.value(f'load i64, ptr {counter}')}, {begun}")
            self._burn(out.value(f"mul i64 {steps}, {points}"))
        is_over = out.value(f"or i1 {has_stopped}, {out.value(f'icmp sge i64 {limit}, {stop}')}")
        out.line(f"br i1 {is_over}, label %{after}, label %{rounds}")
        out.label(after)

    def _burn(self, points: str) -> None:
        """Once the fuel is gone: the caller's thread looks for signals, and all for a failure."""
        out = self.out
        left = out.value(f"sub i64 {out.value(f'load i64, ptr {self.fuel}')}, {points}")
        out.line(f"store i64 {left}, ptr {self.fuel}")
        with out.branch(out.value(f"icmp slt i64 {left}, 0"), rarely=True):
            out.line(f"store i64 {_FUEL}, ptr {self.fuel}")
            self._leave_unless_zero(out.value("load atomic i32, ptr %status monotonic, align 4"))
            self._look_for_signals()

    def _look_for_signals(self) -> None:
        with self.out.branch(self.out.value(f"icmp eq i64 {self._word('worker')}, 0")):
            signals, looked = self._hook("signals"), self._hook("looked")
            self._leave_unless_zero(self.out.value(f"call i32 {signals}(ptr {looked})"))

    def _dispatch(self, loop: ForEach) -> None:
        out, (block, space) = self.out, self.space.loops[loop]
        passed = [name for name in out.variables if name not in ("threads", "worker")]
        steps = _Function(
            self.shared, space, [*passed, "threads", "worker", "first", "end"], loop.body
        )
        with steps.out.branch(steps.out.value("icmp eq i64 %given.first, %given.end")):
            steps._look_for_signals()
        steps._loop(loop, ix.variable("first"), ix.variable("end"))

        task = LlvmWriter(self.shared.module.declarations)
        task.bind_words("%context", passed)
        for name, value in (("threads", "1"), *((n, f"%{n}") for n in ("worker", "first", "end"))):
            task.bind(name, value)
        pointers = ["%status", *map(self._pointer, (block, *space.outer))]
        status, scratch, *outer = (
            task.word("%context", len(passed) + n, "ptr") for n in range(len(pointers))
        )
        earlier = task.value(f"load atomic i32, ptr {status} monotonic, align 4")
        with task.branch(task.value(f"icmp eq i32 {earlier}, 0")):
            own = _moved(task, scratch, ix.variable("worker") * space.size)
            result = steps.called_from(task, status, own, outer)
            with task.branch(task.value(f"icmp ne i32 {result}, 0"), rarely=True):
                task.value(f"atomicrmw umax ptr {status}, i32 {result} monotonic")  # RAISED wins
        name = f"@steps{len(self.shared.module.functions)}"
        parameters = "ptr %context, i64 %first, i64 %end, i64 %worker"
        self.shared.module.define(f"internal void {name}({parameters})", task)

        words = [*(f"i64 {self._word(each)}" for each in passed), *(f"ptr {n}" for n in pointers)]
        count = out.index(ix.maximum(loop.count, 0))
        given = f"ptr {name}, ptr {self._table(words)}, i64 {count}, i64 {self._word('threads')}"
        out.line(f"call void {self._hook('pool')}({given})")
        self._leave_unless_zero(out.value("load i32, ptr %status"))
        self._burn(out.value(f"mul i64 {count}, {_points(loop)}"))

    def _fail_if(self, condition: str, message: str) -> None:
        self.out.return_if(condition, f"i32 {self.shared.failure((message,), [message]) + 1}")

    def _leave_unless_zero(self, status: str) -> None:
        self.out.return_if(self.out.value(f"icmp ne i32 {status}, 0"), f"i32 {status}")

    def _stack(self, kind: str, first: str | None = None) -> str:
        lines, name = self.out.scopes[0].lines, self.out.name()
        lines[:0] = [f"  {name} = alloca {kind}, align 16"]
        lines[1:1] = [f"  store {kind} {first}, ptr {name}"] if first else []
        return name

    def _table(self, words: Sequence[str]) -> str:
        table = self._stack(f"[{len(words)} x i64]")
        for position, word in enumerate(words):
            self.out.line(f"store {word}, ptr {_moved(self.out, table, 8 * position)}")
        return table

    def _pointer(self, buffer: Buffer) -> str:
        slot = self.moving.get(buffer)
        return self.out.value(f"load ptr, ptr {slot}") if slot else self.homes[buffer]

    def _word(self, name: str) -> str:
        """A symbol of another scope is not read."""
        return self.out.variables.get(name, ("0",))[0]

    def _hook(self, name: str) -> str:
        return self.out.value(f"inttoptr i64 {self._word(name)} to ptr")

    def _truth(self, buffer: Buffer) -> str:
        return self.out.value(
            f"icmp ne i8 {self.out.value(f'load i8, ptr {self._pointer(buffer)}')}, 0"
        )


def _points(loop: ForEach) -> int:
    """Of a step, with those of the inner loops that are too brief to count their own."""

    def within(commands: Commands) -> int:
        arms = (each.then + each.otherwise for each in commands if isinstance(each, IfElse))
        loops = (each for each in commands if isinstance(each, ForEach))
        brief = (n.count * _points(n) for n in loops if isinstance(n.count, int))
        calls = sum(isinstance(n, CallOut) and not n.is_direct for n in commands) * _FUEL // 64
        return calls + sum(map(within, arms)) + sum(each for each in brief if 0 < each < _FUEL)

    return 1 + loop.points + within(loop.body)


def _copy(out: LlvmWriter, source: str, target: str, like: Buffer) -> None:
    words = [f"ptr {target}", f"ptr {source}", f"i64 {out.index(_bytes(like))}", "i1 false"]
    out.call("void", "llvm.memcpy.p0.p0.i64", words)


def _bytes(buffer: Buffer) -> Index:
    return buffer.size * buffer.dtype.itemsize


def _moved(out: LlvmWriter, pointer: str, offset: Index) -> str:
    return out.value(f"getelementptr i8, ptr {pointer}, i64 {out.index(offset)}")


_EXCHANGE = """
define internal void @exchange(ptr noalias %one, ptr noalias %other, i64 %size) nounwind noinline {
entry:
  br label %test
test:
  %done = phi i64 [0, %entry], [%next, %step]
  %more = icmp slt i64 %done, %size
  br i1 %more, label %step, label %after
step:
  %first = getelementptr i8, ptr %one, i64 %done
  %second = getelementptr i8, ptr %other, i64 %done
  %a = load i8, ptr %first
  %b = load i8, ptr %second
  store i8 %b, ptr %first
  store i8 %a, ptr %second
  %next = add nuw i64 %done, 1
  br label %test
after:
  ret void
}
"""
