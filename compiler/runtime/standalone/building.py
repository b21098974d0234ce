"""Writes a library's files: the object, the header, the weights, and a shared library."""

import hashlib
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from string import Template
from typing import IO

from fusetune.compiler.backend.host import MOST_THREADS, host_target
from fusetune.compiler.backend.jit import linked, to_object_code
from fusetune.compiler.errors import ArgumentError, FusetuneError
from fusetune.compiler.files import OutputKind, WriteError, full_path, replacing
from fusetune.compiler.float_mode import default_float_mode
from fusetune.compiler.ir.flow import Invoke
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.structured import all_nodes
from fusetune.compiler.runtime.standalone.cpus import baseline
from fusetune.compiler.runtime.standalone.functions import Functions
from fusetune.compiler.runtime.standalone.header import HEADER_START, c_header
from fusetune.compiler.runtime.standalone.manifest import SUFFIX, Manifest
from fusetune.compiler.runtime.standalone.signature import Status, c_name, symbol
from fusetune.compiler.runtime.standalone.versions import compile_version
from fusetune.compiler.runtime.standalone.weights_file import WeightsFile
from fusetune.compiler.runtime.threads import POOL
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target

_MARK = b"a fusetune library"
_KINDS = {
    "{}.o": OutputKind("an object file", b"\x7fELF.*" + _MARK, is_long=True),
    "{}.h": OutputKind("a header", re.escape(HEADER_START.encode())),
    "{}.weights": OutputKind("a file of weights", rb"fusetune weights \d+\n"),
    "lib{}.so": OutputKind("a shared library", b"\x7fELF.*" + _MARK, is_long=True),
    "{}" + SUFFIX: OutputKind("a manifest", rb'\{"fusetune_library": '),
}


def check_library(program: Program, folder: str | os.PathLike[str], name: str | None) -> str:
    """Raises if it cannot be built there. Gives its name."""
    if calls := [each.function for each in all_nodes(program.nodes) if isinstance(each, Invoke)]:
        raise ArgumentError(
            f"{program.name} calls {calls[0]}, which a library cannot: that needs Python"
        )
    if any(each.known is None for each in program.weights):
        raise ArgumentError(f"{program.name} has no numbers for its weights: build from its source")
    if name is not None and (not name or name != c_name(name)):
        raise ArgumentError(
            f"{name!r} is no name for a library: write up to 48 letters and digits, "
            "with single underscores between them"
        )
    name = name or c_name(program.name) or "program"
    for pattern, kind in _KINDS.items():
        kind.check(full_path(folder) / pattern.format(name))
    return name


@default_float_mode()
def build_library(
    program: Program,
    schedules: Mapping[Target, Schedule],
    folder: str | os.PathLike[str],
    name: str | None = None,
    shared: bool = False,
) -> list[Path]:
    """A call runs the first version that its CPU can. Gives the files."""
    name = check_library(program, folder, name)
    if any(program.arguments[number].strides for number in program.updated):
        program = program.in_row_major()
    used: set[int] = set()
    versions = []
    for target, schedule in schedules.items():
        versions.append(version := compile_version(name, program, schedule, target))
        used.update(version.weights)
    read = [each for each in program.weights if each.id in used]
    weights = WeightsFile(program.hash, read) if program.weights else None

    base = baseline(versions[0].target)
    threads = POOL.source(base)
    pool = f"fusetune_threads_{_digest(threads)[:8]}"
    functions = Functions(name, program, versions, weights, pool)
    texts = [
        str(functions),
        _support(base, pool),
        threads,
        *(t for v in versions for t in v.modules),
    ]
    manifest = Manifest(name, "", bool(weights), replace(program, nodes=()))
    build, mark = _digest(*texts, manifest.to_json()), symbol(name, "build")
    label = f"{build} {_MARK.decode()}"
    texts.append(f'@{mark} = constant [{len(label) + 1} x i8] c"{label}\\00"')
    code = to_object_code(linked(texts, {*functions.exported, pool, mark}), base)

    names = [each.prefix.partition(".")[2].replace("_", "-") for each in versions]
    contents: dict[str, bytes | Callable[[IO[bytes]], None]] = {
        "{}.o": code,
        "{}.h": c_header(name, program, names, bool(weights)).encode(),
    }
    if weights:
        contents["{}.weights"] = weights.write
    if shared:
        contents["lib{}.so"] = _shared_library(code, base)
        contents["{}" + SUFFIX] = manifest._replace(build=build).to_json().encode()
    return _write(full_path(folder), name, contents)


def _write(
    folder: Path, name: str, contents: Mapping[str, bytes | Callable[[IO[bytes]], None]]
) -> list[Path]:
    """No file is replaced until all are written. What an earlier build had besides goes."""
    files = {pattern: folder / pattern.format(name) for pattern in _KINDS}
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WriteError(f"cannot write to {folder}: {error.strerror}") from None
    with ExitStack() as stack:
        for pattern, content in contents.items():
            _KINDS[pattern].check(files[pattern])
            with stack.enter_context(replacing(files[pattern])).open("wb") as file:
                file.write(content) if isinstance(content, bytes) else content(file)
    for pattern in files.keys() - contents.keys():
        if _KINDS[pattern].is_at(files[pattern]):
            files[pattern].unlink()
    return [files[pattern] for pattern in contents]


def _support(target: Target, pool: str) -> str:
    folder = Path(__file__).parent
    return Template((folder / "support.ll").read_text()).substitute(
        architecture=(folder / f"cpu_{'x86' if target.is_x86 else 'aarch64'}.ll").read_text(),
        pool=pool,
        most_threads=MOST_THREADS,
        **{each.name.lower(): each.value for each in Status},
    )


def _shared_library(code: bytes, target: Target) -> bytes:
    """Worker threads never end, so it must never be unloaded."""
    is_cross = target.is_x86 != host_target().is_x86
    usual = f"{target.triple.partition('-')[0]}-linux-gnu-gcc" if is_cross else "cc"
    linker = shlex.split(os.environ.get("CC") or usual)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "library.o").write_bytes(code)
        flags = "-shared -o library.so library.o -Wl,-z,nodelete -Wl,-Bsymbolic -lm -lpthread"
        try:
            done = subprocess.run([*linker, *flags.split()], cwd=folder, capture_output=True)
        except OSError as error:
            raise FusetuneError(
                f"a shared library needs the system's linker, and {linker[0]} cannot be run "
                f"({error.strerror}): install it, or name another in CC"
            ) from None
        if done.returncode:
            raise FusetuneError(f"{linker[0]} failed to link: {os.fsdecode(done.stderr)}")
        return Path(folder, "library.so").read_bytes()


def _digest(*texts: str) -> str:
    return hashlib.sha256("".join(texts).encode()).hexdigest()[:32]
