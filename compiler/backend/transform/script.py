"""Collects the lines of a transform script. It finds ops by their tags, as handles do not last."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fusetune.compiler.backend.linalg.syntax import listed, quoted

ANY, FOR = "!transform.any_op", '!transform.op<"scf.for">'
FUNCTION = "%function"


class Script:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._numbers, self._depth = itertools.count(), 0
        self._said: set[str] = set()

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    def heading(self, text: str) -> None:
        self.lines.append("")
        self._said.clear()
        self.comment(text)

    def comment(self, text: str) -> None:
        """Once under each heading."""
        for line in textwrap.wrap(text, 92) if text not in self._said else ():
            self.line(f"// {line}")
        self._said.add(text)

    def cannot_say(self, text: str) -> None:
        self.comment(f"Not expressed: {text}.")

    def op(self, text: str, *names: str, given: Sequence[str] = (ANY,)) -> list[str]:
        """One that gives a handle for each of the names."""
        number = next(self._numbers)
        handles = [f"%{name}{number}" for name in names]
        types = f"({listed(given)}) -> " + (f"({listed([ANY] * len(names))})" if names[1:] else ANY)
        self.line(f"{listed(handles)} = transform.{text} : {types}")
        return handles

    def match(self, tag: str, scope: str = FUNCTION) -> str:
        return self.op(f"structured.match attributes {{tag = {quoted(tag)}}} in {scope}", "op")[0]

    def tile(self, op: str, sizes: Sequence[int], order: Sequence[int] = ()) -> list[str]:
        """Gives the op on one tile, and then the loops, outermost first."""
        interchange = f" interchange = {list(order)}" * (list(order) != sorted(order))
        loops = (f"loop{letter}" for letter in map(chr, range(97, 97 + sum(map(bool, sizes)))))
        text = f"structured.tile_using_for {op} tile_sizes {list(sizes)}{interchange}"
        return self.op(text, "tile", *loops)

    def peel(self, loop: str) -> list[str]:
        """Gives the loop over whole steps, and that over the rest."""
        cast = f"%for{next(self._numbers)}"
        self.line(f"{cast} = transform.cast {loop} : {ANY} to {FOR}")
        return self.op(f"loop.peel {cast}", "whole", "rest", given=(FOR,))

    def patterns(self, *names: str, scope: str = FUNCTION) -> None:
        self.line(f"transform.apply_patterns to {scope} {{")
        for name in names:
            self.line(f"  transform.apply_patterns.{name}")
        self.line(f"}} : {ANY}")

    def apply(self, name: str, scope: str = FUNCTION) -> None:
        self.line(f"transform.{name} {scope} : {ANY}")

    @contextmanager
    def for_each(self, handle: str) -> Iterator[str]:
        with self._region(f"transform.foreach {handle} : {ANY}") as each:
            yield each

    @contextmanager
    def if_possible(self, handle: str) -> Iterator[str]:
        with self._region(f"transform.sequence {handle} : {ANY} failures(suppress)") as same:
            yield same

    @contextmanager
    def _region(self, head: str) -> Iterator[str]:
        self.line(f"{head} {{")
        self.line(f"^bb0({(argument := f'%each{next(self._numbers)}')}: {ANY}):")
        self._depth += 1
        yield argument
        self._depth -= 1
        self.line("}")
