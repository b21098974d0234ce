"""The functions that C calls. Each checks what it is given, picks a version, and enters it."""

import itertools
from collections.abc import Iterator, Sequence
from functools import reduce

from fusetune.compiler.backend.instructions import llvm_type
from fusetune.compiler.backend.writer import LlvmModule, LlvmWriter
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value, row_major
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.program import Program
from fusetune.compiler.runtime.standalone.cpus import checked_features, needed_bits
from fusetune.compiler.runtime.standalone.signature import (
    Parameter,
    Status,
    dimensions,
    parameters,
    symbol,
)
from fusetune.compiler.runtime.standalone.versions import Version
from fusetune.compiler.runtime.standalone.weights_file import WeightsFile
from fusetune.compiler.target import CACHE_LINE

_MESSAGES = {
    Status.OK: "no error",
    Status.OUT_OF_MEMORY: "out of memory",
    Status.BAD_ARGUMENT: "a pointer is null, or a size or the number of threads is negative",
    Status.OVERLAP: "an array that is written shares memory with another",
    Status.UNREADABLE_WEIGHTS: "the file of weights cannot be read",
    Status.WRONG_WEIGHTS: "the file does not hold this library's weights, or is cut short",
}


class Functions:
    """`str` gives their module, and `exported` has their names."""

    def __init__(
        self,
        name: str,
        program: Program,
        versions: Sequence[Version],
        weights: WeightsFile | None,
        pool: str,
    ) -> None:
        self._name, self._program, self._versions = name, program, versions
        self._weights, self._pool = weights, pool
        self._module, self._data = LlvmModule(), dict[bytes, str]()
        self._module.declarations |= {
            f"declare void @{pool}(ptr, ptr, i64, i64)",
            "declare i32 @no_signals(ptr)",
        }
        self._checks: dict[str, int] = {}
        self.exported: list[str] = []
        self._write_run()
        if weights:
            self._write_open(weights)
        self._write_message()

    def __str__(self) -> str:
        data = (
            f'{name} = internal constant [{len(content)} x i8] c"{_escaped(content)}", align 64'
            for content, name in self._data.items()
        )
        return "\n".join([*data, str(self._module)])

    def _write_run(self) -> None:
        program, out = self._program, LlvmWriter(self._module.declarations)
        given, symbols = parameters(program), [name for name, _ in program.typical_sizes]
        for name in symbols:
            out.bind(name, f"%{name}")
        self._check_arguments(out, given)
        out.bind("threads", out.call("i64", "thread_count", ["i32 %threads"]))
        anywhere = self._constant(bytes(8))  # for an argument that is never read
        arguments = [anywhere] * len(program.arguments)
        for each in (each for each in given if each.role != "out"):
            arguments[each.number] = f"%{each.name}"
            if each.is_number:
                arguments[each.number] = place = out.value("alloca i64")
                out.line(f"store {_type(each)} %{each.name}, ptr {place}")
        results = [f"%{each.name}" for each in given if each.role == "out"]
        words = [f"i64 %{name}" for name in symbols]
        words += ["ptr @no_signals", "i64 0", "i64 0"] * program.has_flow
        for version in self._each_version(out):
            self._enter(out, version, arguments, results, words)
        head = ["ptr %weights"] * bool(self._weights) + [f"{_type(n)} %{n.name}" for n in given]
        head += [*(f"i64 %{name}" for name in symbols), "i32 %threads"]
        self._define("i32", "run", head, out, f"i32 {Status.UNSUPPORTED_CPU}")

    def _check_arguments(self, out: LlvmWriter, given: Sequence[Parameter]) -> None:
        def refuse(status: int, *conditions: str) -> None:
            out.return_if(_all(out, *conditions), f"i32 {status}")

        refuse(Status.BAD_ARGUMENT, "icmp slt i32 %threads, 0")
        if self._weights:
            refuse(Status.BAD_ARGUMENT, "icmp eq ptr %weights, null")
        for name in dimensions(self._program):
            refuse(Status.BAD_ARGUMENT, f"icmp slt i64 %{name}, 0")
        for condition, message in self._program.requirements:
            refuse(self._check(message), f"icmp slt i64 {out.index(condition)}, 0")
        spans = {each: _span(out, each) for each in given if not each.is_number}
        filled = {each: f"icmp sgt i64 {out.index(each.value.size)}, 0" for each in spans}
        for each in spans:
            refuse(Status.BAD_ARGUMENT, filled[each], f"icmp eq ptr %{each.name}, null")
        for one, other in itertools.combinations(spans, 2):
            if (one.role, other.role) != ("in", "in"):
                (low, high), (start, end) = spans[one], spans[other]
                meet = f"icmp ult ptr {low}, {end}", f"icmp ult ptr {start}, {high}"
                refuse(Status.OVERLAP, filled[one], filled[other], *meet)

    def _enter(
        self,
        out: LlvmWriter,
        version: Version,
        arguments: list[str],
        results: list[str],
        words: list[str],
    ) -> None:
        """An argument that cannot be written in place gets its new value in the scratch block."""
        program, lowered = self._program, version.lowered
        offsets, end = dict[int, Index](), _rounded(lowered.call.scratch_bytes)
        for number in (each for each in program.updated if each not in lowered.in_place):
            offsets[number], end = end, end + _rounded(_bytes(program.arguments[number].value))
        scratch = out.call("ptr", "take_scratch", [f"i64 {out.index(end)}"]) if end != 0 else "null"
        if end != 0:
            out.return_if(out.value(f"icmp eq ptr {scratch}, null"), f"i32 {Status.OUT_OF_MEMORY}")
        drafts = {number: _moved(out, scratch, offset) for number, offset in offsets.items()}
        updated = [drafts.get(number, arguments[number]) for number in program.updated]
        fixed = self._fixed(out, version, "%weights")
        pointers = [*arguments, *results, *updated, *fixed, self._settings(out, words), scratch]
        status = self._call(out, version, "call", pointers)
        with out.branch(out.value(f"icmp eq i32 {status}, 0")):
            for number, draft in drafts.items():
                size = out.index(_bytes(program.arguments[number].value))
                copied = [f"ptr {arguments[number]}", f"ptr {draft}", f"i64 {size}", "i1 false"]
                out.call("void", "llvm.memcpy.p0.p0.i64", copied)
        if end != 0:
            out.call("void", "return_scratch", [f"ptr {scratch}"])
        out.return_if("true", f"i32 {status}")

    def _write_open(self, file: WeightsFile) -> None:
        out, size = LlvmWriter(self._module.declarations), f"i64 {file.size}"
        mapped = out.value("alloca ptr")
        out.bind("threads", out.call("i64", "thread_count", ["i32 %threads"]))
        out.return_if(out.value("icmp eq ptr %result, null"), f"i32 {Status.BAD_ARGUMENT}")
        out.line("store ptr null, ptr %result")
        for fault in ("icmp eq ptr %path, null", "icmp slt i32 %threads, 0"):
            out.return_if(out.value(fault), f"i32 {Status.BAD_ARGUMENT}")
        for version in self._each_version(out):
            head = [f"ptr {self._constant(file.head)}", f"i64 {len(file.head)}"]
            status = out.call("i32", "map_file", ["ptr %path", size, *head, f"ptr {mapped}"])
            out.return_if(out.value(f"icmp ne i32 {status}, 0"), f"i32 {status}")
            self._set_up(out, version, out.value(f"load ptr, ptr {mapped}"), size)
        head = ["ptr %result", "ptr %path", "i32 %threads"]
        self._define("i32", "open", head, out, f"i32 {Status.UNSUPPORTED_CPU}")
        out = LlvmWriter(self._module.declarations)
        out.call("void", "drop_weights", ["ptr %weights", size])
        self._define("void", "close", ["ptr %weights"], out, "void")

    def _set_up(self, out: LlvmWriter, version: Version, file: str, size: str) -> None:
        lowered = version.lowered
        sizes = 16, lowered.kept_bytes, lowered.setup.scratch_bytes
        blocks = [out.call("ptr", "aligned", [f"i64 {out.index(each)}"]) for each in sizes]
        weights, kept, scratch = blocks

        def give_up_unless(condition: str, status: object) -> None:
            with out.branch(out.value(f"xor i1 {condition}, true"), rarely=True):
                for each in blocks:
                    out.call("void", "free", [f"ptr {each}"])
                out.call("i32", "munmap", [f"ptr {file}", size])
                out.return_if("true", f"i32 {status}")

        give_up_unless(_all(out, *(f"icmp ne ptr {n}, null" for n in blocks)), Status.OUT_OF_MEMORY)
        out.line(f"store ptr {file}, ptr {weights}")
        out.line(f"store ptr {kept}, ptr {_moved(out, weights, 8)}")
        if lowered.kept_bytes:
            settings = self._settings(out, ["i64 0"])
            table = _table(
                out, [f"ptr {n}" for n in (*self._fixed(out, version, weights), settings, scratch)]
            )
            for step in range(len(lowered.setup.routines)):
                out.line(f"store i64 {step}, ptr {_moved(out, settings, 24)}")
                status = self._translated(out, version, "set_up", table)
                give_up_unless(out.value(f"icmp eq i32 {status}, 0"), status)
            out.call("i32", "madvise", [f"ptr {file}", size, "i32 4"])  # most are packed by now
        out.call("void", "free", [f"ptr {scratch}"])
        out.line(f"store ptr {weights}, ptr %result")
        out.return_if("true", "i32 0")

    def _write_message(self) -> None:
        least = self._versions[-1].target
        needs = f"this CPU lacks one of {', '.join(checked_features(least))}"
        texts = {**_MESSAGES, Status.UNSUPPORTED_CPU: f"{needs}: build for an older target too"}
        out = LlvmWriter(self._module.declarations)
        for status, text in [*texts.items(), *((n, text) for text, n in self._checks.items())]:
            data = self._constant(text.encode(errors="backslashreplace") + b"\0")
            out.return_if(out.value(f"icmp eq i32 %status, {status}"), f"ptr {data}")
        unknown = self._constant(b"no such status\0")
        self._define("ptr", "message", ["i32 %status"], out, f"ptr {unknown}")

    def _each_version(self, out: LlvmWriter) -> Iterator[Version]:
        """What is written for each runs if the CPU has its features, and has to return."""
        features = out.call("i256", "features", [])
        for version in self._versions:
            needed = needed_bits(version.target)
            found = out.value(f"and i256 {features}, {needed}")
            with out.branch(out.value(f"icmp eq i256 {found}, {needed}")):
                yield version

    def _fixed(self, out: LlvmWriter, version: Version, weights: str) -> list[str]:
        pointers = [self._constant(each.tobytes()) for each in version.constants]
        if self._weights:
            file, kept = (out.value(f"load ptr, ptr {_moved(out, weights, n)}") for n in (0, 8))
            pointers += [_moved(out, file, self._weights.offsets[n]) for n in version.weights]
            pointers += [kept] * bool(version.lowered.kept_bytes)
        return pointers

    def _settings(self, out: LlvmWriter, words: list[str]) -> str:
        threads = out.index(ix.variable("threads"))
        return _table(out, [f"i64 {threads}", f"ptr @{self._pool}", "i64 0", *words])

    def _call(self, out: LlvmWriter, version: Version, entry: str, pointers: list[str]) -> str:
        return self._translated(out, version, entry, _table(out, [f"ptr {n}" for n in pointers]))

    def _translated(self, out: LlvmWriter, version: Version, entry: str, table: str) -> str:
        """Calls it, and gives the library's status, as each version numbers its own checks."""
        own, status = out.call("i32", f"{version.prefix}.{entry}", [f"ptr {table}"]), "0"
        for number, message in version.messages[entry].items():
            is_this = out.value(f"icmp eq i32 {own}, {number}")
            status = out.value(f"select i1 {is_this}, i32 {self._check(message)}, i32 {status}")
        return status

    def _check(self, message: str) -> int:
        return self._checks.setdefault(message, Status.FIRST_CHECK + len(self._checks))

    def _constant(self, content: bytes) -> str:
        return self._data.setdefault(content, f"@data{len(self._data)}")

    def _define(
        self, kind: str, function: str, head: list[str], out: LlvmWriter, last: str
    ) -> None:
        self.exported.append(name := symbol(self._name, function))
        self._module.define(f"{kind} @{name}({', '.join(head)})", out, last)


def _type(parameter: Parameter) -> str:
    dtype = parameter.value.dtype
    return llvm_type(DType.U8 if dtype == DType.BOOL else dtype) if parameter.is_number else "ptr"


def _bytes(value: Value) -> Index:
    return value.size * value.dtype.itemsize


def _rounded(size: Index) -> Index:
    return ix.ceil_divide(size, CACHE_LINE) * CACHE_LINE


def _span(out: LlvmWriter, array: Parameter) -> tuple[str, str]:
    """The lowest address of an array that has elements, and that after its highest."""
    _, dtype, shape = array.value
    reaches = [
        (n - 1) * step for n, step in zip(shape, array.strides or row_major(shape), strict=True)
    ]
    low, high = (ix.total(end(each, 0) for each in reaches) for end in (ix.minimum, ix.maximum))
    start, end = (_moved(out, f"%{array.name}", n * dtype.itemsize) for n in (low, high + 1))
    return start, end


def _all(out: LlvmWriter, *comparisons: str) -> str:
    return reduce(lambda a, b: out.value(f"and i1 {a}, {b}"), map(out.value, comparisons))


def _moved(out: LlvmWriter, pointer: str, offset: Index) -> str:
    return out.value(f"getelementptr i8, ptr {pointer}, i64 {out.index(offset)}")


def _table(out: LlvmWriter, words: Sequence[str]) -> str:
    table = out.value(f"alloca [{len(words)} x i64]")
    for position, word in enumerate(words):
        out.line(f"store {word}, ptr {_moved(out, table, 8 * position)}")
    return table


def _escaped(content: bytes) -> str:
    return "\\" + content.hex("\\") if content else ""
