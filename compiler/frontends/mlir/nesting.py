"""How deep MLIR text is nested. MLIR's parser recurses, and has no limit but the stack's."""

import re
from dataclasses import dataclass

from fusetune.compiler.frontends.mlir.spelling import STRING

DEEPEST = 1000

_TOKENS = re.compile(
    rf"""{STRING} | //.* | -> | <=
    | (?P<alias>[#!][\w$.-]+) (?P<defines>\s*=\s*)?
    | (?P<comma>,(?:\s*-?[\d.]+(?:[eE][-+]?\d+)?,)*+)  # a list of numbers is one step
    | (?P<operator>[-+*]|floordiv|ceildiv|mod\b)
    | (?P<opens>[(\[{{<]) | (?P<closes>[)\]}}>]) | (?P<newline>\n)""",
    re.VERBOSE,
)


@dataclass
class _Bracket:
    opener: str
    operators: int = 0  # since the last comma; each nests an affine expression once more
    height: int = 0  # of the tallest thing in it so far


def line_too_deep(text: str) -> int | None:
    """The line at which brackets, operators and what aliases stand for pass the limit."""
    brackets, aliases, defined = [_Bracket("")], dict[str, int](), None
    for token in _TOKENS.finditer(text):
        inner, height = brackets[-1], 0
        match token.lastgroup:
            case "defines" if not inner.opener:
                defined, inner.height = token["alias"], 0
            case "newline" if defined and not inner.opener:
                defined = None
            case "alias":
                height = aliases.get(token[0], 0)
            case "comma":
                inner.operators = 0
            case "operator" if inner.opener in ("(", "["):
                inner.operators += 1
            case "opens":
                brackets.append(_Bracket(token[0]))
            case "closes" if inner.opener + token[0] in ("()", "[]", "{}", "<>"):
                height = brackets.pop().height + 1
        inner = brackets[-1]
        inner.height = max(inner.height, height + inner.operators)
        if defined:
            aliases[defined] = brackets[0].height
        if len(brackets) - 1 + inner.height > DEEPEST:
            return text.count("\n", 0, token.start()) + 1
    return None
