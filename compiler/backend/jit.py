"""LLVM text to object code, and object code into this process."""

import itertools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from fusetune.compiler.target import Target

# LLVM's context and target machines serve one thread at a time. A fork waits for this lock, so
# whoever holds it for a whole compile leaves no import or other lock half taken in the child.
compiler_lock = threading.RLock()
os.register_at_fork(
    before=compiler_lock.acquire,
    after_in_parent=compiler_lock.release,
    after_in_child=compiler_lock.release,
)
_library_numbers = itertools.count()


class Library:
    """Loaded code. Its memory is freed with this object."""

    def __init__(self, object_code: bytes, *symbols: str) -> None:
        with compiler_lock:
            builder = _llvm().JITLibraryBuilder().add_object_img(object_code).add_current_process()
            for symbol in symbols:
                builder.export_symbol(symbol)
            self._tracker = builder.link(_engine(), f"library{next(_library_numbers)}")

    def address(self, symbol: str) -> int:
        return int(self._tracker[symbol])


def to_object_code(text: str, target: Target) -> bytes:
    """No IR passes run: the vectors and the hoisting are explicit, and each pass manager leaks."""
    with compiler_lock, _parse(text, target) as module:
        return bytes(_machine(target.triple, target.cpu, target.features).emit_object(module))


def to_assembly(text: str, target: Target) -> str:
    with compiler_lock, _parse(text, target) as module:
        return str(_machine(target.triple, target.cpu, target.features).emit_assembly(module))


@contextmanager
def _parse(text: str, target: Target) -> Iterator[Any]:
    # A context of its own, or every constant and type would stay for good. The module has to go
    # first, also after an error, so neither is left to the garbage collector.
    with _llvm().create_context() as context, _llvm().parse_assembly(text, context) as module:
        module.triple = target.triple
        module.data_layout = str(_machine(target.triple, target.cpu, target.features).target_data)
        module.verify()
        yield module


@cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


@cache
def _machine(triple: str, cpu: str, features: tuple[str, ...]) -> Any:
    # A virtual machine may hide what its CPU's name implies, so the host's lacks are spelled out.
    known = _llvm().get_host_cpu_features() if triple == _llvm().get_process_triple() else ()
    flags = [f"-{name}" for name in known if name not in features] + [f"+{n}" for n in features]
    return (
        _llvm()
        .Target.from_triple(triple)
        .create_target_machine(cpu, ",".join(flags), opt=2, reloc="pic", codemodel="small")
    )


@cache
def _engine() -> Any:
    return _llvm().create_lljit_compiler(use_jit_link=True)
