"""The entry points of a program. Each finds the buffers of its routines, and calls them in turn."""

from collections.abc import Sequence
from contextlib import nullcontext

from fusetune.compiler.backend.clock import switch_clock
from fusetune.compiler.backend.frame import HEADER, MOST_CHECKS, SETTINGS, WORKER, Frame
from fusetune.compiler.backend.writer import LlvmModule, LlvmWriter
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.loops import Buffer
from fusetune.compiler.lowering.routine import Routine


def emit_entry(
    module: LlvmModule, name: str, routines: Sequence[Routine], frame: Frame, in_steps: bool
) -> None:
    """It gives 0, or the number of a routine times MOST_CHECKS plus that of its failed check.

    `in_steps` makes it run just the routine whose number follows the settings.
    """
    out = LlvmWriter(module.declarations)

    def array(position: int) -> str:
        return out.word("%arrays", position, "ptr")

    def moved(pointer: str, offset: ix.Index) -> str:
        return out.value(f"getelementptr i8, ptr {pointer}, i64 {out.index(offset)}")

    def start_of(buffer: Buffer, routine: int) -> str:
        if buffer.name in frame.arrays:
            return array(frame.arrays.index(buffer.name))
        if buffer.name in frame.kept:
            return moved(array(len(frame.arrays)), frame.kept[buffer.name])
        return moved(scratch, ix.substitute(frame.offsets[routine, buffer.name], {WORKER: 0}))

    words = len(HEADER) + max((len(each.buffers) for each in routines), default=0)
    table, status = out.value(f"alloca i64, i32 {words}"), out.value("alloca i32")
    out.line(f"store i32 0, ptr {status}")
    settings, scratch = (array(len(frame.arrays) + bool(frame.kept) + n) for n in range(2))
    out.bind_words(settings, (*SETTINGS, *(routines[0].symbols if routines else ())))
    is_clocked = len(routines) > 1 and not in_steps
    for number, routine in enumerate(routines):
        if is_clocked:
            switch_clock(module, out, number, number + 1)
        private = (frame.offsets[number, b.name] for b in routine.buffers if b.kind == "private")
        header = {
            "settings": f"ptr {settings}",
            "status": f"ptr {status}",
            "failure": f"i64 {number * MOST_CHECKS}",
            "spacing": f"i64 {out.index(ix.coefficient(next(private, 0), WORKER) or 0)}",
        }
        pointers = (f"ptr {start_of(buffer, number)}" for buffer in routine.buffers)
        for position, word in enumerate([*map(header.get, HEADER), *pointers]):
            out.line(f"store {word}, ptr {moved(table, 8 * position)}")
        step = in_steps and out.value(f"icmp eq i64 {out.word(settings, len(SETTINGS))}, {number}")
        with out.branch(step) if step else nullcontext():
            out.call("void", routine.name, [f"ptr {table}"])
    if is_clocked:
        switch_clock(module, out, len(routines), 0)
    result = out.value(f"load i32, ptr {status}")
    module.define(f"i32 @{name}(ptr %arrays)", out, f"i32 {result}")
