"""Finds the syntax tree of a code object, and makes sure that it is what the code was made from."""

import __future__

import ast
import copy
import dis
import inspect
import warnings
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import CodeType
from typing import Any

from fusetune.compiler.float_mode import default_float_mode
from fusetune.compiler.frontends.python.syntax.definitions import (
    Definition,
    definitions_at,
    syntax_tree,
)
from fusetune.compiler.frontends.python.syntax.liveness import Liveness
from fusetune.compiler.frontends.python.syntax.names import captured_names
from fusetune.compiler.lazy import cached_property

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
# Calls that look at their caller's variables, always or if they have no arguments or some.
_PEEK = {"locals", "globals", "eval", "exec", "breakpoint", "_getframe", "currentframe"}
_PEEK_IF_BARE, _PEEK_IF_GIVEN_TEXT = {"vars", "dir"}, {"eval", "query", "evaluate"}
# What differs when the same function is compiled apart from its module.
_INCIDENTAL = {"PUSH_NULL", "EXTENDED_ARG", "NOP", "NOT_TAKEN"}


class Source:
    def __init__(self, code: CodeType, written: Definition) -> None:
        self.code, self.written = code, written
        self.node = node = _with_explicit_super(copy.deepcopy(written), code)
        self.body: list[ast.stmt] = (
            [ast.copy_location(ast.Return(node.body), node.body)]
            if isinstance(node, ast.Lambda)
            else node.body
        )
        seen = {each.argval for each in dis.get_instructions(code) if "_GLOBAL" in each.opname}
        self.locals = frozenset({*code.co_varnames, *code.co_cellvars} - seen)
        self.own_cells = self.locals & captured_names(self.body)
        self.cells = self.own_cells.union(code.co_freevars)
        self.derived: dict[object, Any] = {}  # what is made of its nodes, once

    @cached_property
    def liveness(self) -> Liveness:
        return Liveness(self.body)

    def is_variable(self, name: str) -> bool:
        """Whether a name is a local that is in no cell. Those with a dot are our own."""
        return "." in name or (name in self.locals and name not in self.cells)

    def code_of(self, inner: Definition) -> CodeType | None:
        """Of a function that is defined in this one, if its source can be followed."""
        for code in _inner_codes(self.code):
            found = code.co_firstlineno == inner.lineno and source_of(code)
            if isinstance(found, Source) and ast.dump(found.node) == ast.dump(_bare(inner)):
                return code
        return None


def source_of(code: CodeType) -> Source | str:
    """A text says why there is none."""
    return _source_of(code, code.co_filename)  # code objects of two files may be equal


def compile_within(node: ast.FunctionDef, free: Iterable[str], like: CodeType) -> CodeType:
    """The code of a function that stands where `like` does, with these names in cells."""
    node = copy.copy(node)
    node.name = like.co_qualname  # as a global, this is its whole qualified name
    scope: Any = syntax_tree("def scope(): pass")
    scope.body[0].args.args = [ast.arg(name) for name in free]
    is_free = node.name in free
    scope.body[0].body = [node] if is_free else [ast.Global([node.name]), node]
    flags = like.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):  # they were given when it was imported
        module = compile(ast.fix_missing_locations(scope), like.co_filename, "exec", flags, True)
    _, function, *_ = _inner_codes(module)
    return function.replace(co_name=like.co_name)


@lru_cache(2048)
@default_float_mode()  # in which its numbers were read the first time
def _source_of(code: CodeType, file: str) -> Source | str:
    if code.co_flags & _SUSPENDS:
        return "it is a generator or a coroutine"
    candidates = definitions_at(file, code.co_firstlineno)
    for original, owner in candidates:
        node = _mangled(copy.deepcopy(_bare(original)), owner)
        if _is_made_from(code, node):
            if any(map(_peeks, ast.walk(node))):
                return "it looks at its own variables by name"
            vars(node)["first_line"] = code.co_firstlineno  # which was a decorator's
            return Source(code, node)
    return "its source has changed since it was loaded" if candidates else "it has no source"


def _bare(node: Definition) -> Definition:
    """Without what the scope around it evaluates."""

    def named(args: list[ast.arg]) -> list[ast.arg]:
        return [ast.arg(each.arg) for each in args]

    old, node = node.args, copy.copy(node)
    node.args = ast.arguments(
        named(old.posonlyargs),
        named(old.args),
        old.vararg and ast.arg(old.vararg.arg),
        named(old.kwonlyargs),
        [None] * len(old.kwonlyargs),
        old.kwarg and ast.arg(old.kwarg.arg),
        [],
    )
    if isinstance(node, ast.FunctionDef):
        node.decorator_list, node.returns = [], None
    return node


def _mangled(node: Definition, owner: str) -> Definition:
    for each in ast.walk(node) if owner.strip("_") else ():
        for field in ("id", "attr", "arg") if not isinstance(each, ast.keyword) else ():
            name = getattr(each, field, "")
            if name.startswith("__") and not name.endswith("__"):
                setattr(each, field, f"_{owner.lstrip('_')}{name}")
    return node


def _with_explicit_super(node: Definition, code: CodeType) -> Definition:
    """`super()` reads its caller's frame."""
    pending: list[ast.AST] = list(ast.iter_child_nodes(node))
    while pending and "__class__" in code.co_freevars and code.co_argcount:
        match each := pending.pop():
            case ast.Call(ast.Name("super"), []):
                names = "__class__", code.co_varnames[0]
                each.args = [ast.copy_location(ast.Name(n, ast.Load()), each) for n in names]
            case ast.FunctionDef() | ast.ClassDef():
                continue
        pending += ast.iter_child_nodes(each)
    return node


def _is_made_from(code: CodeType, node: Definition) -> bool:
    if isinstance(node, ast.Lambda):
        function: Any = syntax_tree("def f(): pass").body[0]
        function.args, function.body = node.args, [ast.Return(node.body)]
    else:
        function = node
    try:
        return _gist(compile_within(function, code.co_freevars, code)) == _gist(code)
    except SyntaxError:  # another function that begins on the same line
        return False


def _gist(code: CodeType) -> list[object]:
    gist: list[object] = [code.co_varnames, code.co_argcount, code.co_kwonlyargcount]
    for each in dis.get_instructions(code):
        value = None if each.opcode in dis.hasjrel else each.argval
        if isinstance(value, CodeType):
            value = _gist(value)
        elif isinstance(value, str) and "<locals>." in value:
            value = value.rpartition(".")[2]
        if each.opname not in _INCIDENTAL:
            text = value if isinstance(value, list | frozenset) else repr(value)
            gist.append((each.opname.replace("LOAD_METHOD", "LOAD_ATTR"), text))
    return gist


def _peeks(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name(name), args):
            return name in _PEEK or (name in _PEEK_IF_BARE and not args)
        case ast.Call(ast.Attribute(_, name), args):
            return name in (_PEEK_IF_GIVEN_TEXT if args else ()) or name in _PEEK - {"eval"}
    return False


def _inner_codes(code: CodeType) -> Iterator[CodeType]:
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield each
            yield from _inner_codes(each)
