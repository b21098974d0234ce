"""Which stored programs `history` and `best` are asked about."""

from collections.abc import Sequence

from fusetune.autotune.words import listed
from fusetune.compiler.errors import ArgumentError
from fusetune.db.store import Store, StoredProgram

_SHORTEST_HASH = 6


def select_programs(
    store: Store, text: str | None, args: Sequence[str] | None
) -> list[StoredProgram]:
    """A source with arguments is one program. Anything else may be several, of different shapes."""
    from fusetune.autotune.sources.functions import MLIR_SUFFIXES

    stored = store.programs()
    if text is None:
        if args:
            raise ArgumentError("--arg needs a source before it, such as kernels.py:softmax")
        return stored
    is_source = args or ":" in text or text.endswith(MLIR_SUFFIXES)
    wanted = _name_or_hash(text, args) if is_source else text
    named = [each for each in stored if each.name == wanted]
    hashed = [e for e in stored if len(wanted) >= _SHORTEST_HASH and e.hash.startswith(wanted)]
    if not (named or hashed):
        held = listed([f"{each.name}({each.signature})" for each in stored], 6) or "none"
        asked = f"{text} with these arguments" if args else text
        raise ArgumentError(f"{store} holds no program {asked}; it holds {held}")
    return named or hashed


def _name_or_hash(text: str, args: Sequence[str] | None) -> str:
    from fusetune.autotune.sources.arguments import load_program
    from fusetune.autotune.sources.functions import load_source
    from fusetune.compiler.ir.program import Program

    source = load_program(text, args) if args else load_source(text)
    if isinstance(source, Program):
        return source.hash
    return getattr(source, "__name__", type(source).__name__)
