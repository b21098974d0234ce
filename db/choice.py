"""Which stored measurement is a program's best. `jit` asks too, so this is plain SQL."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

Execute = Callable[[str, Mapping[str, object]], Sequence[Sequence[Any]]]

_COMPARABLE = """
program_id = (SELECT id FROM programs WHERE key = :program)
AND target_id = (SELECT id FROM targets WHERE key = :target)
AND codegen_version = :version AND seconds IS NOT NULL
"""
_WINNER = f"""
SELECT id FROM measurements WHERE {_COMPARABLE} AND role = 'winner'
ORDER BY time DESC, id DESC LIMIT 1
"""
_FASTEST = f"SELECT id FROM measurements WHERE {_COMPARABLE} ORDER BY seconds, id LIMIT 1"


def best_id(execute: Execute, program: str, target: str, codegen_version: int) -> int | None:
    """The winner of the latest version that has one, else this version's fastest.

    The trials of a run that did not finish are no match for a winner, however old that is.
    """
    where = {"program": program, "target": target}
    for version in range(codegen_version, -1, -1):
        if found := execute(_WINNER, {**where, "version": version}):
            return int(found[0][0])
    found = execute(_FASTEST, {**where, "version": codegen_version})
    return int(found[0][0]) if found else None
