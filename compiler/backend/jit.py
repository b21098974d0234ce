"""LLVM text to object code, and object code into this process."""

import itertools
import os
import struct
import threading
import weakref
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import llvmlite

from fusetune.compiler.target import Target

LLVMLITE_VERSION: str = llvmlite.__version__

# LLVM's context and target machines serve one thread at a time. A fork waits for this lock, so
# whoever holds it for a whole compile leaves no import or other lock half taken in the child.
compiler_lock = threading.RLock()
_awaited_by_a_fork: list[Any] = [compiler_lock]
_library_numbers = itertools.count()
# An engine keeps 8 KiB for each library that it has ever held, so engines are replaced.
_LIBRARIES_IN_AN_ENGINE = 32
_READ, _PUBLIC_FUNCTION = (b".text", b".symtab"), 0x12


def _before_a_fork() -> None:
    for lock in _awaited_by_a_fork:
        lock.acquire()


def _after_a_fork() -> None:
    for lock in reversed(_awaited_by_a_fork):
        lock.release()


os.register_at_fork(
    before=_before_a_fork, after_in_parent=_after_a_fork, after_in_child=_after_a_fork
)


class Library:
    """Loaded code. Its memory is freed with this object."""

    def __init__(self, objects: Iterable[bytes], *symbols: str) -> None:
        with compiler_lock:
            builder = llvm_binding().JITLibraryBuilder().add_current_process()
            for object_code in objects:
                builder.add_object_img(object_code)
            for symbol in symbols:
                builder.export_symbol(symbol)
            number = next(_library_numbers)
            engine = _engine(number // _LIBRARIES_IN_AN_ENGINE)
            self._tracker = builder.link(engine, f"library{number}")
            weakref.finalize(self, _unload, self._tracker, engine).atexit = False

    def address(self, symbol: str) -> int:
        return int(self._tracker[symbol])


def to_object_code(text: str, target: Target) -> bytes:
    """No IR passes run: the vectors and the hoisting are explicit."""
    with compiler_lock, _parse(text, target) as module:
        return bytes(_machine(target.triple, target.cpu, target.features).emit_object(module))


def optimised(text: str, target: Target) -> str:
    """After the passes that a C compiler runs, which scalar code needs."""
    llvm = llvm_binding()
    with compiler_lock, _parse(text, target, is_final=False) as module:
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = options.loop_interleaving = options.loop_unrolling = True
        machine = _machine(target.triple, target.cpu, target.features)
        with options, llvm.create_pass_builder(machine, options) as builder:
            passes = builder.getModulePassManager()
            passes.run(module, builder)
            # Its `close` finds the wrong base class first, and frees nothing.
            llvm.newpassmanagers.NewPassManager._dispose(passes)
            passes.detach()
        return str(module)


def linked(texts: Iterable[str], exported: Container[str]) -> str:
    """One module, in which all that is defined is private but for these symbols."""
    llvm = llvm_binding()
    with compiler_lock, llvm.create_context() as context, llvm.parse_assembly("", context) as whole:
        for text in texts:
            whole.link_in(llvm.parse_assembly(text, context))
        for each in (*whole.functions, *whole.global_variables):
            if not each.is_declaration and each.name not in exported:
                each.linkage = "internal"
        return str(whole)


def text_around(object_code: bytes) -> tuple[int, int]:
    """How many bytes of an ELF object's code stand before its first public function, and in all."""
    with compiler_lock, llvm_binding().ObjectFileRef.from_data(object_code) as file:
        sections = {each.name(): each.data() for each in file.sections() if each.name() in _READ}
    symbols = struct.iter_unpack("<IBBHQQ", sections[b".symtab"])
    starts = (start for _, kind, _, _, start, _ in symbols if kind == _PUBLIC_FUNCTION)
    return min(starts), len(sections[b".text"])


def to_assembly(text: str, target: Target) -> str:
    with compiler_lock, _parse(text, target) as module:
        return str(_machine(target.triple, target.cpu, target.features).emit_assembly(module))


@contextmanager
def _parse(text: str, target: Target, is_final: bool = True) -> Iterator[Any]:
    llvm = llvm_binding()
    if is_final and not target.converts_float16:
        text += Path(__file__).with_name("float16.ll").read_text()
    # A context of its own, or every constant and type would stay for good. The module has to go
    # first, also after an error, so neither is left to the garbage collector.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = target.triple
        module.data_layout = str(_machine(target.triple, target.cpu, target.features).target_data)
        module.verify()
        yield module


@cache
def llvm_binding() -> Any:
    with compiler_lock:
        import llvmlite.binding as llvm

        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        # The garbage collector frees LLVM's objects in any thread, under llvmlite's lock alone.
        _awaited_by_a_fork.append(llvm.ffi.lib._lock._lock)
    return llvm


@cache
def _machine(triple: str, cpu: str, features: tuple[str, ...]) -> Any:
    llvm = llvm_binding()
    # A virtual machine may hide what its CPU's name implies, so the host's lacks are spelled out.
    known = llvm.get_host_cpu_features() if triple == llvm.get_process_triple() else ()
    flags = [f"-{name}" for name in known if name not in features] + [f"+{n}" for n in features]
    # SSE4a has no AVX encoding, and one of its shuffles in an AVX loop makes that 25 times slower.
    flags += ["-sse4a"] * ("sse4a" in features)
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu, ",".join(flags), opt=2, reloc="pic", codemodel="small"
    )


def _unload(tracker: Any, engine: Any) -> None:
    """The engine is an argument so that it outlives the library's code."""
    tracker.close()


@lru_cache(maxsize=1)
def _engine(generation: int) -> Any:
    return llvm_binding().create_lljit_compiler(use_jit_link=True)
