"""Turns a routine's loops of vector instructions into an LLVM function."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import TypeGuard

from fusetune.compiler.backend.dots import write_dot
from fusetune.compiler.backend.frame import HEADER, SETTINGS, WORKER
from fusetune.compiler.backend.instructions import (
    Register,
    any_lane,
    call_libm,
    cast,
    llvm_type,
    numbers,
    splat,
    type_suffix,
    write_instruction,
)
from fusetune.compiler.backend.math import expand
from fusetune.compiler.backend.writer import LlvmModule, LlvmWriter
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.loops import (
    Assign,
    Block,
    Buffer,
    Fail,
    Let,
    Loop,
    Prefetch,
    Statement,
    When,
    Write,
    walk,
)
from fusetune.compiler.ir.words import DOTS
from fusetune.compiler.lowering.routine import Routine
from fusetune.compiler.target import CACHE_LINE

_READ_INTO_L2 = "i32 0", "i32 2", "i32 1"


def emit_routine(module: LlvmModule, routine: Routine, inline_as: str = "") -> list[str]:
    """Gives the messages of its checks, of which the first has the number 1."""
    block = routine.vectorised(expand)
    messages = [*dict.fromkeys(each.message for each in walk(block) if isinstance(each, Fail))]
    function = _FunctionEmitter(module, routine, messages)
    function.block(block)
    head = f"internal void @{inline_as}" if inline_as else f"void @{routine.name}"
    module.define(f"{head}(ptr %table)", function.finish(), is_inline=bool(inline_as))
    return messages


class _FunctionEmitter:
    def __init__(
        self, module: LlvmModule, routine: Routine, messages: list[str], in_task: bool = False
    ) -> None:
        self.module, self.routine, self.messages, self.in_task = module, routine, messages, in_task
        self.out = LlvmWriter(module.declarations)
        self.values: dict[str, Register] = {}
        self.accumulators: dict[str, Register] = {}
        self.has_streamed = False
        if in_task:
            self.out.line("%table = load ptr, ptr %context")
        self.out.bind_words(self._header("settings", "ptr"), (*SETTINGS, *routine.symbols))

    def block(self, block: Block) -> None:
        for position, statement in enumerate(block):
            match statement:
                case Let(op="libm"):
                    self._libm(statement, block[position:])
                case Let(name, _, dtype, lanes):
                    self.values[name] = Register(self._let(statement), dtype, lanes)
                case Assign(variable, value):
                    self.accumulators[variable] = self.values[value]
                case Write():
                    self._store(statement)
                case Prefetch(buffer, address):
                    args = [f"ptr {self._pointer(buffer, address)}", *_READ_INTO_L2]
                    self.out.call("void", "llvm.prefetch.p0", args)
                case Loop(parallel=True) if not self.in_task:
                    self._dispatch(statement)
                case Loop():
                    self._loop(statement)
                case When():
                    self._when(statement)
                case Fail(condition, message):
                    self._fail(self.values[condition], self.messages.index(message) + 1)
                case _:
                    raise AssertionError("an op on a tile was not vectorised")

    def _loop(self, loop: Loop, body: Callable[[], None] | None = None) -> None:
        out, before = self.out, self.out.block
        start, stop = out.index(loop.start), out.index(loop.stop)
        carried = self._carried(loop.body)
        head, after, counter, following = (out.name(n) for n in ("loop", "after", "%i", "%next"))
        inside = {name: value._replace(text=out.name()) for name, value in carried.items()}
        with out.scope() as scope:
            out.block = head
            self.accumulators |= inside
            self._enter(loop, counter)
            body() if body else self.block(loop.body)
            # LLVM's strength reduction is half of its time, and only pays in a tight reduction.
            # Elsewhere `freeze` hides the counter from it.
            step = f"add nsw i64 {counter}, {loop.step}"
            is_tight = carried and not any(isinstance(each, Loop) for each in loop.body)
            out.line(f"{following} = {step if is_tight else f'freeze i64 {out.value(step)}'}")
            more = out.value(f"icmp slt i64 {following}, {stop}")
            out.line(f"br i1 {more}, label %{head}, label %{after}")
        last = out.block
        extent = loop.stop - loop.start
        may_skip = not isinstance(extent, int) or extent <= 0
        runs = out.value(f"icmp slt i64 {start}, {stop}") if may_skip else None
        out.line(f"br i1 {runs}, label %{head}, label %{after}" if runs else f"br label %{head}")
        out.label(head)
        out.line(f"{counter} = phi i64 [{start}, %{before}], [{following}, %{last}]")
        for name, value in carried.items():
            out.line(f"{inside[name].text} = {self._phi(name, value, before, last)}")
        out.scopes[-1].lines += scope.lines
        out.label(after)
        self._join(carried, before if runs else None, last)

    def _enter(self, loop: Loop, value: str) -> None:
        self.out.bind(loop.variable, value)
        if loop.size:
            left = loop.stop - ix.variable(loop.variable)
            self.out.bind(loop.size, self.out.index(ix.minimum(loop.step, left)))

    def _when(self, when: When) -> None:
        out, holds = self.out, "true"
        for condition in when.conditions:
            holds = out.value(
                f"and i1 {holds}, {out.value(f'icmp sge i64 {out.index(condition)}, 0')}"
            )
        carried = self._carried(when.body)
        with out.branch(holds) as before:
            if when.variable:
                out.bind(when.variable, out.index(when.value))
            self.block(when.body)
            last = out.block
        self._join(carried, before, last)

    def _carried(self, body: Block) -> dict[str, Register]:
        if not self.accumulators:
            return {}
        assigned = {each.variable for each in walk(body) if isinstance(each, Assign)}
        return {name: value for name, value in self.accumulators.items() if name in assigned}

    def _phi(self, name: str, old: Register, before: str, last: str) -> str:
        new = self.accumulators[name].text
        return f"phi {llvm_type(old.dtype, old.lanes)} [{old.text}, %{before}], [{new}, %{last}]"

    def _join(self, carried: dict[str, Register], skipped_from: str | None, last: str) -> None:
        for name, old in carried.items() if skipped_from else ():
            joined = self.out.value(self._phi(name, old, str(skipped_from), last))
            self.accumulators[name] = old._replace(text=joined)

    def _dispatch(self, outermost: Loop) -> None:
        """Number the tiles of nested parallel loops, and hand ranges of them to the thread pool."""
        loops = [outermost]
        while len(body := loops[-1].body) == 1 and isinstance(body[0], Loop) and body[0].parallel:
            loops.append(body[0])
        counts = [ix.ceil_divide(each.stop - each.start, each.step) for each in loops]
        out = self.out
        known = (*SETTINGS, *self.routine.symbols)
        passed = [name for name in out.variables if name not in known]
        context = out.name()
        out.scopes[0].lines.insert(0, f"  {context} = alloca i64, i32 {len(passed) + 1}")
        out.line(f"store ptr %table, ptr {context}")

        task = _FunctionEmitter(self.module, self.routine, self.messages, in_task=True)
        for position, name in enumerate(passed, 1):
            place = out.value(f"getelementptr i64, ptr {context}, i64 {position}")
            out.line(f"store i64 {out.variables[name][0]}, ptr {place}")
            task.out.bind(name, task.out.word("%context", position))
        for name in ("first", "end"):
            task.out.bind(name, f"%{name}")

        def run_tile() -> None:
            number: Index = ix.variable("tile")
            for each, count in reversed(list(zip(loops, counts, strict=True))):
                position = number if each is outermost else number % count
                task._enter(each, task.out.index(each.start + position * each.step))
                number //= count
            task.block(loops[-1].body)

        task._loop(Loop("tile", ix.variable("first"), ix.variable("end"), 1, ()), run_tile)
        name = f"@{self.routine.name}.task{len(self.module.functions)}"
        parameters = f"ptr %context, i64 %first, i64 %end, i64 %{WORKER}"
        self.module.define(f"internal void {name}({parameters})", task.finish())
        pool = out.value(f"inttoptr i64 {out.index(ix.variable('pool'))} to ptr")
        sizes = (out.index(size) for size in (ix.product(counts), ix.variable("threads")))
        out.line(f"call void {pool}(ptr {name}, ptr {context}, i64 {', i64 '.join(sizes)})")

    def _libm(self, first: Let, rest: Block) -> None:
        """Takes along the like calls right after it whose arguments are there too."""

        def is_ready(each: Statement) -> TypeGuard[Let]:
            return (
                isinstance(each, Let)
                and (each.op, each.attribute) == (first.op, first.attribute)
                and all(name in self.values for name in each.args)
            )

        if first.name not in self.values:
            lets = list(filter(is_ready, takewhile(is_ready, rest)))
            vectors = [[self.values[name] for name in each.args] for each in lets]
            for each, text in zip(lets, call_libm(self.out, first.attribute, vectors), strict=True):
                self.values[each.name] = Register(text, each.dtype, each.lanes)

    def _let(self, let: Let) -> str:
        out, args = self.out, [self.values[name] for name in let.args]
        match let.op:
            case "read":
                return self.accumulators[let.attribute].text
            case "index":
                return out.index(let.attribute)
            case "lanes_below":
                count = Register(
                    out.value(f"trunc i64 {out.index(let.attribute)} to i32"), DType.I32, 1
                )
                lanes = f"<{let.lanes} x i32> {numbers('i32', range(let.lanes))}"
                return out.value(f"icmp slt {lanes}, {splat(out, count, let.lanes)}")
            case "load" | "gather":
                stored = _stored(let.dtype)
                read = self._load if let.op == "load" else self._gather
                loaded = read(let._replace(dtype=stored), args)
                return cast(out, Register(loaded, stored, let.lanes), let.dtype)
            case name if name in DOTS:
                return write_dot(out, name, self.routine.target, *args).text
        return write_instruction(out, let, args)

    def _load(self, let: Let, mask: Sequence[Register]) -> str:
        result, pointer = llvm_type(let.dtype, let.lanes), self._pointer(*let.attribute)
        if mask:
            return self._masked_load(let, pointer, mask[0])
        return self.out.value(f"load {result}, ptr {pointer}, align {let.dtype.itemsize}")

    def _masked_load(self, let: Let, pointer: str, mask: Register) -> str:
        result, suffix = llvm_type(let.dtype, let.lanes), type_suffix(let.dtype, let.lanes)
        args = [f"ptr align {let.dtype.itemsize} {pointer}", mask, f"{result} zeroinitializer"]
        return self.out.call(result, f"llvm.masked.load.{suffix}.p0", args)

    def _gather(self, let: Let, args: Sequence[Register]) -> str:
        out, (offsets, valid), lanes = self.out, args, let.lanes
        result, base = llvm_type(let.dtype, lanes), self._pointer(let.attribute, 0)
        places = out.value(f"getelementptr {llvm_type(let.dtype)}, ptr {base}, {offsets}")
        if lanes == 1:
            with out.branch(valid.text) as skipped:
                element, taken = out.value(f"load {result}, ptr {places}"), out.block
            return out.value(f"phi {result} [zeroinitializer, %{skipped}], [{element}, %{taken}]")
        if offsets.lanes == 1:  # the lanes lie in a row from there
            return self._masked_load(let, places, valid)
        pointers = f"<{lanes} x ptr> align {let.dtype.itemsize} {places}"
        name = f"llvm.masked.gather.{type_suffix(let.dtype, lanes)}.v{lanes}p0"
        return out.call(result, name, [pointers, valid, f"{result} zeroinitializer"])

    def _store(self, store: Write) -> None:
        value, stored = self.values[store.value], _stored(store.buffer.dtype)
        value = Register(cast(self.out, value, stored), stored, value.lanes)
        pointer = self._pointer(store.buffer, store.address)
        if store.streams:
            self._stream(value, pointer)
        elif store.mask is None:
            self.out.line(f"store {value}, ptr {pointer}, align {stored.itemsize}")
        else:
            args = [value, f"ptr align {stored.itemsize} {pointer}", self.values[store.mask]]
            self.out.call("void", f"llvm.masked.store.{type_suffix(stored, value.lanes)}.p0", args)

    def _stream(self, value: Register, pointer: str) -> None:
        """Such a store must be aligned, and only the call shows where an array starts."""
        out, size = self.out, CACHE_LINE
        beyond = out.value(f"and i64 {out.value(f'ptrtoint ptr {pointer} to i64')}, {size - 1}")
        with out.branch(out.value(f"icmp eq i64 {beyond}, 0")):
            out.line(f"store {value}, ptr {pointer}, align {size}, !nontemporal !{{i32 1}}")
        with out.branch(out.value(f"icmp ne i64 {beyond}, 0"), rarely=True):
            out.line(f"store {value}, ptr {pointer}, align {value.dtype.itemsize}")
        self.has_streamed = True

    def finish(self) -> LlvmWriter:
        """Streamed stores are in no order with others, until a fence."""
        if self.has_streamed:
            self.out.line("fence seq_cst")
        return self.out

    def _pointer(self, buffer: Buffer, address: Index) -> str:
        """Step from the buffer's start term by term, so that each loop adds only its own part."""
        out = self.out
        pointer = out.word("%table", len(HEADER) + self.routine.buffers.index(buffer), "ptr")
        if buffer.kind == "private" and self.in_task:
            own = out.once(f"mul i64 %{WORKER}, {self._header('spacing')}", 0)
            pointer = out.once(f"getelementptr i8, ptr {pointer}, i64 {own}", 0)
        step, constant = (
            f"getelementptr {llvm_type(_stored(buffer.dtype))}, ptr",
            ix.constant_term(address),
        )
        for depth, part in out.parts(address - constant):
            pointer = out.once(f"{step} {pointer}, i64 {out.index(part)}", depth)
        return out.value(f"{step} {pointer}, i64 {constant}") if constant else pointer

    def _fail(self, condition: Register, number: int) -> None:
        out = self.out
        with out.branch(any_lane(out, condition), rarely=True):
            code = out.value(f"add i64 {self._header('failure')}, {number}")
            code, status = out.value(f"trunc i64 {code} to i32"), self._header("status", "ptr")
            out.line(f"store atomic i32 {code}, ptr {status} monotonic, align 4")

    def _header(self, name: str, kind: str = "i64") -> str:
        return self.out.word("%table", HEADER.index(name), kind)


def _stored(dtype: DType) -> DType:
    return DType.U8 if dtype == DType.BOOL else dtype
