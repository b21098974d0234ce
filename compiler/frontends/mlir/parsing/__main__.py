"""Fails if the bytecode on standard input is nested too deep, by its exit code or by a crash."""

import sys

from iree.compiler import ir

from fusetune.compiler.frontends.mlir.nesting import line_too_deep
from fusetune.compiler.frontends.mlir.parsing import new_context, parsed


def _is_too_deep(data: bytes) -> bool:
    with new_context():
        try:
            module = parsed(data).operation
        except ir.MLIRError:
            return False  # `parse` says what is wrong
        text = module.get_asm(
            binary=True, large_elements_limit=1, large_resource_limit=1, enable_debug_info=True
        )
    return bool(line_too_deep(text.decode(errors="replace")))


if __name__ == "__main__":
    sys.exit(_is_too_deep(sys.stdin.buffer.read()))
