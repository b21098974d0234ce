"""Statements that run apart from the rest of their function, as Python runs them."""

import ast
import copy
from collections.abc import Sequence
from enum import IntEnum
from types import CodeType, FunctionType
from typing import Any

from fusetune.compiler.frontends.python.syntax.definitions import syntax_tree
from fusetune.compiler.frontends.python.syntax.names import (
    SCOPES,
    bound_names,
    read_names,
    walk_all,
)
from fusetune.compiler.frontends.python.syntax.source import Source, compile_within
from fusetune.compiler.lazy import cached_property

ITEM, REST = ".item", ".rest"  # the variables that hold a loop's item, and its iterator


class Flow(IntEnum):
    """How a statement ends."""

    NEXT = 0
    CONTINUE = 1
    BREAK = 2
    RETURN = 3
    EXHAUSTED = 4  # the step of a `while` whose condition is false


class Excerpt:
    """It takes the function's variables and cells in a dict, and leaves them there."""

    def __init__(self, source: Source, statements: Sequence[ast.stmt]) -> None:
        self.source, self.statements = source, statements
        bound = bound_names(*statements)
        declared = (each.names for each in walk_all(statements) if isinstance(each, ast.Nonlocal))
        used = read_names(*statements).union(bound, *declared)
        self.variables = sorted(filter(source.is_variable, used))
        self.assigned = [name for name in self.variables if name in bound]
        self.cells = sorted(used & source.cells)
        self._globals = sorted(used.difference(self.variables, self.cells))

    def run(self, names: dict[str, Any], state: dict[str, Any]) -> tuple[int, Any]:
        """Gives a Flow, and what is returned."""
        cells = tuple([state[name] for name in self._code.co_freevars])
        return FunctionType(self._code, names, None, None, cells)(state)  # type: ignore[no-any-return]

    @cached_property
    def _code(self) -> CodeType:
        def each(template: str) -> list[ast.stmt]:
            made = (parsed(template, self.statements[0], name=name) for name in self.variables)
            return [statement for statements in made for statement in statements]

        (function,) = parsed(
            "def f(state):\n try: pass\n finally: pass\n return 0, None", self.statements[0]
        )
        assert isinstance(function, ast.FunctionDef)
        guarded: Any = function.body[0]
        function.args.args[0].arg = ".state"
        guarded.body = [_Leaving().visit(copy.deepcopy(each)) for each in self.statements]
        guarded.finalbody += each("try: _state['name'] = name\nexcept: pass")
        function.body[:0] = [
            *([ast.Global(self._globals)] if self._globals else []),
            *([ast.Nonlocal(self.cells)] if self.cells else []),
            *each("if 'name' in _state: name = _state.pop('name')"),
        ]
        return compile_within(function, self.cells, self.source.code)


def loop_excerpts(source: Source, loop: ast.For | ast.While) -> tuple[Excerpt, Excerpt]:
    """One step of a loop, and all that is left of it. A `break` leaves either."""
    rest = copy.copy(loop)
    rest.body, rest.orelse = [_Leaving(ast.Continue).visit(copy.deepcopy(s)) for s in loop.body], []
    for each in walk_all(rest.body):
        vars(each)["is_final"] = True
    if isinstance(rest, ast.For):
        rest.iter = ast.copy_location(ast.Name(REST, ast.Load()), loop)
        (first,) = parsed("target = _item", loop, target=rest.target)
    else:
        (first,) = parsed("if not test: return", loop, test=rest.test)
        first.body[0].flow = Flow.EXHAUSTED  # type: ignore[attr-defined]
    return Excerpt(source, [first, *loop.body]), Excerpt(source, [rest])


def parsed(template: str, place: ast.AST, **parts: Any) -> list[ast.stmt]:
    """Statements at this place, with the parts, which are names or nodes, in place of their keys.

    A name that begins with `_` becomes one with a dot, which no user's can be.
    """

    class Filling(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> Any:
            part = parts.get(node.id, f".{node.id[1:]}" if node.id[0] == "_" else node.id)
            return ast.copy_location(ast.Name(part, node.ctx), node) if type(part) is str else part

        def visit_Constant(self, node: ast.Constant) -> Any:
            return ast.copy_location(ast.Constant(parts.get(str(node.value), node.value)), node)

    module = syntax_tree(template)
    for each in ast.walk(module):
        ast.copy_location(each, place)
    return Filling().visit(module).body  # type: ignore[no-any-return]


class _Leaving(ast.NodeTransformer):
    """Turns each jump out of the statements into the return of a Flow."""

    def __init__(self, *kept: type) -> None:
        self._kept = kept

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, (*SCOPES, *self._kept)) or hasattr(node, "is_final"):
            return node
        match node:
            case ast.Global() | ast.Nonlocal():
                return ast.copy_location(ast.Pass(), node)
            case ast.AnnAssign(ast.Name() as target, _, value):  # which a nonlocal cannot have
                return parsed("t = v" if value else "pass", node, t=target, v=value)[0]
            case ast.Return(value):
                return self._leave(node, getattr(node, "flow", Flow.RETURN), value)
            case ast.Break() | ast.Continue():
                return self._leave(node, Flow[type(node).__name__.upper()], None)
            case ast.For() | ast.While():
                node.body = list(map(_Leaving(ast.Break, ast.Continue).visit, node.body))
                node.orelse = list(map(self.visit, node.orelse))
                return node
        return self.generic_visit(node)

    def _leave(self, node: ast.AST, flow: Flow, value: ast.expr | None) -> ast.stmt:
        return parsed(f"return {flow:d}, value", node, value=value or ast.Constant(None))[0]
