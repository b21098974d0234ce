"""Tells Linux's perf what lies at the addresses of compiled code."""

import os
from contextlib import suppress

from fusetune.compiler.backend.jit import Library, text_around
from fusetune.compiler.runtime.machine_code import MachineCode

# `perf record` sets the first for the command that it starts.
_VARIABLES = "PERF_BUILDID_DIR", "FUSETUNE_PERF"
_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW


def name_for_perf(program: str, code: MachineCode, library: Library) -> None:
    if all(os.environ.get(name, "") in ("", "0") for name in _VARIABLES):
        return
    labels, lines = {code.entries[0].symbol: "call", **code.labels}, []
    for object_code, (symbol, label) in zip(code.objects, labels.items(), strict=True):
        before, size = text_around(object_code)
        start = library.address(symbol) - before
        lines.append(f"{start:x} {size:x} {'_'.join(program.split())}.{label}\n")
    with (
        suppress(OSError),
        open(os.open(f"/tmp/perf-{os.getpid()}.map", _APPEND, 0o600), "ab") as file,
    ):
        if os.fstat(file.fileno()).st_uid == os.geteuid():
            file.write("".join(lines).encode(errors="backslashreplace"))
