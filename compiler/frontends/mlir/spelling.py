"""Rewrites MLIR text before it is parsed. Every line keeps its number."""

import re

_STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
_TOKENS = re.compile(rf"{_STRING}|//.*|(?<![\w.@%#$])loc\(|[()]")

_ELEMENTWISE = (
    "abs|add|ceil|div|div_unsigned|erf|exp|floor|log|max|min|mul|negf|powf|reciprocal|round|"
    "rsqrt|select|sqrt|square|sub|tanh"
)
_PRODUCTS = {
    "matmul_transpose_a": ("m, n, k", "k, m", "k, n", "m, n"),
    "matmul_transpose_b": ("m, n, k", "m, k", "n, k", "m, n"),
    "batch_matmul_transpose_a": ("b, m, n, k", "b, k, m", "b, k, n", "b, m, n"),
    "batch_matmul_transpose_b": ("b, m, n, k", "b, m, k", "b, n, k", "b, m, n"),
}


def without_locations(text: str) -> str:
    """Drop each op's `loc(…)`, which would hide the line that it has in this file."""
    if "loc(" not in text:
        return text
    kept, start, depth = [], 0, 0
    for token in _TOKENS.finditer(text):
        at = token.start()
        if depth:
            depth += token[0] in ("(", "loc(")
            depth -= token[0] == ")"
            if not depth:
                kept.append("\n" * text.count("\n", start, at))
                start = token.end()
        elif token[0] == "loc(" and not text[max(at - 8, 0) : at].rstrip().endswith("="):
            kept.append(text[start:at])
            start, depth = at, 1
    return "".join([*kept, text[start:]])


def modernised(text: str) -> str:
    """What MLIR's releases and torch-mlir write, as the newer MLIR in the bindings wants it."""

    def product(match: re.Match[str]) -> str:
        loops, *operands = _PRODUCTS[match[1]]
        maps = ", ".join(f"affine_map<({loops}) -> ({each})>" for each in operands)
        return f"linalg.contract indexing_maps = [{maps}]"

    def elementwise(match: re.Match[str]) -> str:
        return f"linalg.elementwise <{match[1]}{'_signed' * (match[1] in ('max', 'min'))}>"

    def crop(match: re.Match[str]) -> str:
        """Negative padding must be a value, where it once could be a literal."""
        prefix = f"%pad_{match.start()}_"
        amounts = sorted(set(re.findall(r"(?<=[\[, ])-(\d+)", match[0])))
        constants = "".join(f"{prefix}{n} = arith.constant -{n} : index " for n in amounts)
        return constants + re.sub(r"(?<=[\[, ])-(?=\d)", prefix, match[0])

    text = re.sub(r"%[\w.$-]+ = tensor\.pad [^\n{]*", crop, text)
    text = re.sub(r"(?<!<)\{((alignment = \d+( : i64)?|nontemporal = \w+)(, )?)+\}", "", text)
    text = re.sub(r"(?<=linalg\.elementwise )\s*kind *= *#linalg\.elementwise_kind(?=<)", "", text)
    text = re.sub(rf"\blinalg\.({_ELEMENTWISE})(?=\s+(ins\b|\{{))", elementwise, text)
    return re.sub(rf"\blinalg\.({'|'.join(_PRODUCTS)})(?=\s)", product, text)
