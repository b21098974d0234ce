"""Which names a piece of syntax uses."""

import ast
from collections.abc import Iterable, Iterator

SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef
COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp
# These use a generator up before they return.
_CONSUMERS = {"sum", "all", "any", "tuple", "list", "set", "dict", "sorted", "min", "max", "join"}


def walk_all(nodes: Iterable[ast.AST | None]) -> Iterator[ast.AST]:
    return (each for node in nodes if node for each in ast.walk(node))


def read_names(*nodes: ast.AST | None) -> set[str]:
    """Those whose values are needed. `del x` and `x += 1` need one."""
    found = set()
    for each in walk_all(nodes):
        match each:
            case ast.Name(name, ast.Load() | ast.Del()) | ast.AugAssign(ast.Name(name)):
                found.add(name)
    return found


def bound_names(*nodes: ast.AST | None) -> set[str]:
    """Those that may be assigned or deleted, here or in a scope inside."""
    found = set()
    for each in walk_all(nodes):
        match each:
            case ast.Name(name, ast.Store() | ast.Del()) | ast.MatchMapping(rest=str(name)):
                found.add(name)
            case ast.alias(name, alias):
                found.add(alias or name.partition(".")[0])
            case _ if isinstance(own := getattr(each, "name", None), str):
                found.add(own)
    return found


def captured_names(nodes: Iterable[ast.AST]) -> set[str]:
    """Those in a function or a generator that may run after the statement that makes it."""
    found, consumed = set(), set()
    for each in walk_all(nodes):
        match each:
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), [first, *_]):
                consumed |= {first} if name in _CONSUMERS else set()
            case ast.GeneratorExp() if each not in consumed:
                found |= read_names(each) | bound_names(each)
            case _ if isinstance(each, SCOPES):
                inner = each.body if isinstance(each.body, list) else [each.body]
                own = ast.walk(each.args) if hasattr(each, "args") else ()
                parameters = {arg.arg for arg in own if isinstance(arg, ast.arg)}
                declared = (n.names for n in walk_all(inner) if isinstance(n, ast.Nonlocal))
                found |= (read_names(*inner) - parameters).union(*declared)
    return found
