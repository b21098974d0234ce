"""Writes the text of one LLVM function. Text is several times quicker than llvmlite's builder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.index import Call, Index


class LlvmScope:
    """The lines of a loop's or a branch's body, and the integers and pointers that they define."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.known: dict[object, str] = {}


class LlvmWriter:
    def __init__(self, declarations: set[str]) -> None:
        self.declarations = declarations
        self.scopes = [LlvmScope()]
        self.block = "entry"
        self.variables: dict[str, tuple[str, int]] = {}  # the LLVM value, and its scope's number
        self._names = 0

    def name(self, prefix: str = "%v") -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def line(self, text: str) -> None:
        self.scopes[-1].lines.append(f"  {text}")

    def value(self, text: str, depth: int = -1) -> str:
        name = self.name()
        self.scopes[depth].lines.append(f"  {name} = {text}")
        return name

    def call(self, result: str, function: str, args: Sequence[object]) -> str:
        typed = list(map(str, args))
        types = (a[: a.index(">") + 1] if a.startswith("<") else a.split()[0] for a in typed)
        self.declarations.add(f"declare {result} @{function}({', '.join(types)})")
        text = f"call {result} @{function}({', '.join(typed)})"
        if result == "void":
            self.line(text)
            return ""
        return self.value(text)

    def label(self, name: str) -> None:
        self.scopes[-1].lines.append(f"{name}:")
        self.block = name

    def bind(self, variable: str, value: str) -> None:
        self.variables[variable] = value, len(self.scopes) - 1

    def word(self, pointer: str, position: int, kind: str = "i64") -> str:
        """An entry of a table that stays the same while the function runs."""
        place = self.once(f"getelementptr i64, ptr {pointer}, i64 {position}", 0)
        return self.once(f"load {kind}, ptr {place}", 0)

    def bind_words(self, pointer: str, variables: Sequence[str]) -> None:
        for position, name in enumerate(variables):
            self.bind(name, self.word(pointer, position))

    @contextmanager
    def scope(self) -> Iterator[LlvmScope]:
        """Collect lines apart. Until they are placed, invariants can still go before them."""
        outer = dict(self.variables)
        self.scopes.append(LlvmScope())
        yield self.scopes[-1]
        self.scopes.pop()
        self.variables = outer

    @contextmanager
    def branch(self, condition: str, rarely: bool = False) -> Iterator[str]:
        """Run what is written inside only if `condition` holds. Gives the block before it."""
        before, then, after = self.block, self.name("then"), self.name("after")
        with self.scope() as inner:
            self.label(then)
            yield before
            self.line(f"br label %{after}")
        weights = ', !prof !{!"branch_weights", i32 1, i32 100000}' if rarely else ""
        self.line(f"br i1 {condition}, label %{then}, label %{after}{weights}")
        self.scopes[-1].lines += inner.lines
        self.label(after)

    def return_if(self, condition: str, result: str) -> None:
        with self.branch(condition, rarely=True):
            self.line(f"ret {result}")
            self.label(self.name("gone"))

    def depth_of(self, index: Index) -> int:
        return max((self.variables[name][1] for name in ix.variables(index)), default=0)

    def once(self, text: str, depth: int) -> str:
        known = self.scopes[depth].known
        if text not in known:
            known[text] = self.value(text, depth)
        return known[text]

    def index(self, index: Index) -> str:
        """An i64. Each part of it is computed once, outside the loops that do not change it."""
        if isinstance(index, int):
            return str(index)
        result = None
        for depth, part in self.parts(index):
            text = self._part(part, depth)
            result = self.once(f"add i64 {result}, {text}", depth) if result else text
        assert result
        return result

    def parts(self, index: Index) -> list[tuple[int, Index]]:
        """The terms of `index` with the depth of each, outermost first."""
        parts = (ix.from_terms([term]) for term in ix.terms(index))
        return sorted(((self.depth_of(part), part) for part in parts), key=lambda pair: pair[0])

    def _part(self, part: Index, depth: int) -> str:
        ((monomial, factor),) = ix.terms(part)
        factors = [self._atom(atom) for atom in monomial] + [str(factor)] * (factor != 1)
        result, *others = factors or ["1"]
        for other in others:
            result = self.once(f"mul i64 {result}, {other}", depth)
        return result

    def _atom(self, atom: str) -> str:
        if not isinstance(atom, Call):
            return self.variables[atom][0]
        depth = self.depth_of(ix.from_atom(atom))
        left, right = self.index(atom.left), self.index(atom.right)

        def extreme(function: str, one: str, other: str) -> str:
            self.declarations.add(f"declare i64 @llvm.s{function}.i64(i64, i64)")
            return self.once(f"call i64 @llvm.s{function}.i64(i64 {one}, i64 {other})", depth)

        if atom.function in ("min", "max"):
            return extreme(atom.function, left, right)
        if isinstance(atom.right, int) and atom.right.bit_count() == 1 and atom.right > 0:
            shift = f"ashr i64 {left}, {atom.right.bit_length() - 1}"
            return self.once(
                shift if atom.function == "//" else f"and i64 {left}, {atom.right - 1}", depth
            )
        if not isinstance(atom.right, int):
            right = extreme("max", right, "1")  # it may be hoisted out of a loop that never runs
        sign = self.once(f"ashr i64 {left}, 63", depth)  # floor(a / b) = ~(~a / b) for a < 0
        magnitude = self.once(
            f"udiv i64 {self.once(f'xor i64 {left}, {sign}', depth)}, {right}", depth
        )
        quotient = self.once(f"xor i64 {magnitude}, {sign}", depth)
        if atom.function == "//":
            return quotient
        return self.once(
            f"sub i64 {left}, {self.once(f'mul i64 {quotient}, {right}', depth)}", depth
        )


class LlvmModule:
    def __init__(self) -> None:
        self.functions: dict[str, str] = {}  # by signature
        self.declarations: set[str] = set()

    def define(
        self, signature: str, body: LlvmWriter, result: str = "void", is_inline: bool = False
    ) -> None:
        inlining = "alwaysinline" if is_inline else "noinline"
        lines = [f"define {signature} nounwind {inlining} {{", "entry:", *body.scopes[0].lines]
        self.functions[signature] = "\n".join([*lines, f"  ret {result}", "}", ""])

    def __str__(self) -> str:
        heads = (each.removeprefix("internal ").partition("(")[0] for each in self.functions)
        defined = {f"declare {each}" for each in heads}
        outside = (each for each in self.declarations if each.partition("(")[0] not in defined)
        return "\n".join([*self.functions.values(), *sorted(outside), ""])
