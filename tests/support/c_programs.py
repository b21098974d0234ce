"""C programs that call a built library, with a forbidden page at one side of each array."""

import os
import platform
import shutil
import subprocess

import numpy as np
import pytest

from fusetune.compiler.ir.sizes import bind_sizes
from fusetune.compiler.runtime.standalone.signature import parameters

needs_qemu = pytest.mark.skipif(
    platform.machine() != "x86_64"
    or not (shutil.which("qemu-aarch64") or os.environ.get("FUSETUNE_TEST_UPSTREAM")),
    reason="install Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross",
)
C, CPP, ARM = "gcc -std=c99 -x c", "g++ -std=c++17 -x c++", "aarch64-linux-gnu-gcc -static -x c"

_GUARDED = """
#define _DEFAULT_SOURCE 1
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include "NAME.h"

static char *guarded(size_t size, int at_end) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), inner = (size + page - 1) / page * page;
    char *all = (char *)mmap(0, inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mprotect(all + page, inner, PROT_READ | PROT_WRITE)) abort();
    return all + page + (at_end ? inner - size : 0);
}

static void check(int status) {
    if (status != FUSETUNE_OK) fputs(fusetune_NAME_message(status), stderr), exit(status);
}

int main(int argc, char **argv) {
    (void)argv;
    BODY
    return 0;
}
"""


def compile_c(folder, text, *objects, compiler=C):
    (folder / "main.c").write_text(text)
    flags = "-Wall -Wextra -Werror -pedantic main.c -x none -o main"
    command = [*compiler.split(), *flags.split(), *objects, "-lm", "-lpthread"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder / "main"


def call_from_c(folder, name, program, arrays, like, compiler=C, emulator="", threads=2):
    """The results, which are `like` these. Raises CalledProcessError with a failure's status."""
    lines, words, data, written = [], [], b"", []
    if has_weights := bool(program.weights):
        lines.append(f"fusetune_{name}_weights *weights;")
        lines.append(f'check(fusetune_{name}_open(&weights, "{name}.weights", {threads}));')
        words.append("weights")
    for each in parameters(program):
        array = (like if each.role == "out" else arrays)[each.number]
        size, kind = array.nbytes, {"f4": "float", "f8": "double", "b1": "bool", "f2": "uint16_t"}
        kind = kind.get(array.dtype.str[1:], f"{array.dtype.name}_t")
        lines.append(f"{kind} *{each.name} = ({kind} *)guarded({size}, argc > 1);")
        words.append("*" * each.is_number + each.name)
        if each.role != "out":
            lines.append(f"if (fread({each.name}, 1, {size}, stdin) != {size}) abort();")
            data += array.tobytes()
        if each.role != "in":
            written.append((each.role == "inout", f"fwrite({each.name}, 1, {size}, stdout);"))
    sizes = bind_sizes(program, arrays)
    words += [*(str(sizes[symbol]) for symbol, _ in program.typical_sizes), str(threads)]
    lines.append(f"check(fusetune_{name}_run({', '.join(words)}));")
    lines += [line for _, line in sorted(written, key=lambda pair: pair[0])]
    lines += [f"fusetune_{name}_close(weights);"] * has_weights
    text = _GUARDED.replace("NAME", name).replace("BODY", "\n    ".join(lines))
    command = [*emulator.split(), compile_c(folder, text, f"{name}.o", compiler=compiler)]
    first, second = (
        subprocess.run(
            command + side, cwd=folder, input=data, capture_output=True, check=True
        ).stdout
        for side in ([], ["at the end"])
    )
    assert first == second
    starts = np.cumsum([0, *(each.nbytes for each in like)])
    return [np.ndarray(n.shape, n.dtype, first, at) for n, at in zip(like, starts, strict=False)]
