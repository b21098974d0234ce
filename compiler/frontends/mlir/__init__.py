"""Reads a function of MLIR Linalg as a Program. `docs/mlir.md` says what it may hold."""

import os
from collections.abc import Mapping
from pathlib import Path

from fusetune.compiler.float_mode import default_float_mode
from fusetune.compiler.frontends.mlir import control, generic, linalg, memref, scalars, tensor
from fusetune.compiler.frontends.mlir.errors import MlirError
from fusetune.compiler.frontends.mlir.function import Reader, Rule
from fusetune.compiler.frontends.mlir.syntax import Op
from fusetune.compiler.frontends.mlir.typical import with_default_sizes
from fusetune.compiler.ir.program import Program

RULES: dict[str, Rule] = (
    scalars.RULES | control.RULES | generic.RULES | linalg.RULES | tensor.RULES | memref.RULES
)


@default_float_mode()
def load_mlir(path: str | os.PathLike[str], function: str | None = None) -> Program:
    """Read a function from MLIR text or bytecode. Name it if the file has several."""
    try:
        from fusetune.compiler.frontends.mlir.parsing import parse
    except ModuleNotFoundError as error:
        if not (error.name or "").startswith("iree"):
            raise
        raise MlirError("reading MLIR needs the mlir extra: pip install 'fusetune[mlir]'") from None
    file = Path(os.path.expanduser(path))
    try:
        symbols = parse(file)
        chosen = _choose(file, symbols, function)
        return with_default_sizes(Reader(RULES, symbols).program(chosen))
    except RecursionError:
        raise MlirError(f"{file}: its regions, calls or expressions are nested too deep") from None


def _choose(path: Path, symbols: Mapping[str, Op], name: str | None) -> Op:
    defined = {n: op for n, op in symbols.items() if op.name == "func.func" and op.regions[0]}
    public = [n for n, op in defined.items() if op.attributes.get("sym_visibility") != "private"]
    offered = public or list(defined)
    if not offered:
        raise MlirError(f"{path} defines no function")
    if not name and len(offered) > 1:
        raise MlirError(
            f"{path} has several functions: write {path}:NAME, with one of {', '.join(offered)}"
        )
    chosen = name.removeprefix("@") if name else offered[0]
    if chosen not in defined:
        raise MlirError(f"{path} has no function {name!r}; it defines {', '.join(offered)}")
    return defined[chosen]
