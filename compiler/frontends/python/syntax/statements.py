"""Evaluates statements. One that it does not know, or a long loop, is left to Python."""

import ast
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from types import CellType
from typing import Any

from fusetune.compiler.frontends.python.syntax import primitives
from fusetune.compiler.frontends.python.syntax.excerpts import Excerpt, Flow, loop_excerpts
from fusetune.compiler.frontends.python.syntax.expressions import OPERATORS, Expressions
from fusetune.compiler.frontends.python.syntax.primitives import END
from fusetune.compiler.frontends.python.syntax.world import Frame, Raised, World


def run_function(world: World, frame: Frame) -> Any:
    """`frame` holds the arguments, and the cells of the closure."""
    world.frames.append(frame)
    try:
        for name in sorted(frame.source.own_cells):
            given = [frame.variables.pop(name)] if name in frame.variables else []
            frame.cells[name] = world.call(CellType, *given)
        flow = Statements(world, frame).block(frame.source.body)
        return frame.result if flow is Flow.RETURN else None
    finally:
        world.frames.pop()


class Statements(Expressions):
    def block(self, statements: Sequence[ast.stmt]) -> Flow:
        liveness = self.source.liveness
        for statement in statements:
            self.frame.node = statement
            if statement in liveness.before:
                self.keep_only(liveness.before[statement])
                self.frame.reads_left = Counter(liveness.last_reads[statement])
            if flow := self._statement(statement):
                return flow
        return Flow.NEXT

    def keep_only(self, live: Collection[str]) -> None:
        variables = self.frame.variables
        for name in [name for name in variables if name not in live and "." not in name]:
            if self.world.is_disposable(variables[name]):
                del variables[name]

    def leave_to_python(self, statement: ast.stmt) -> Flow:
        excerpt = self.derived((statement, "excerpt"), Excerpt, self.source, [statement])
        return self._hand_over(statement, excerpt, Excerpt.run, excerpt, self.frame.globals)

    def _statement(self, node: ast.stmt) -> Flow:
        match node:
            case ast.Expr(value):
                self.value(value)
            case ast.Assign(targets, value):
                result = self.value(value)
                for target in targets:
                    self._assign(target, result)
            case ast.AnnAssign(target, _, value):
                if value:
                    self._assign(target, self.value(value))
            case ast.AugAssign():
                self._update(node)
            case ast.Delete(targets) if not any(
                isinstance(t, ast.Tuple | ast.List) for t in targets
            ):
                for target in targets:
                    self._delete(target)
            case ast.Return(value):
                self.frame.result = self.value(value)
                return getattr(node, "flow", Flow.RETURN)
            case ast.Break():
                return Flow.BREAK
            case ast.Continue():
                return Flow.CONTINUE
            case ast.If(test, body, orelse):
                return self.block(body if self.test(test) else orelse)
            case ast.For() | ast.While():
                return self._loop(node)
            case ast.Raise(None):
                self.do(node, primitives.rethrow)
            case ast.Raise(error, cause):
                self.do(node, primitives.throw, *map(self.value, [error, cause][: 1 + bool(cause)]))
            case ast.Assert(test, message):
                if __debug__ and not self.test(test):
                    error = self.do(node, AssertionError, *([self.value(message)] * bool(message)))
                    self.do(node, primitives.throw, error)
            case ast.Try(finalbody=final):
                return self._finally(node) if final else self._try(node)
            case ast.With(items):
                return self._with(node, items)
            case ast.FunctionDef(name) if _is_plain(node) and (made := self.function(node)):
                self.store(node, name, made)
            case ast.Pass() | ast.Global() | ast.Nonlocal():
                pass
            case _:
                return self.leave_to_python(node)
        return Flow.NEXT

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.store(target, name, value)
            case ast.Attribute(owner, name):
                self.do(target, setattr, self.value(owner), name, value)
            case ast.Subscript(owner, key):
                self.do(target, operator.setitem, self.value(owner), self.value(key), value)
            case ast.Starred(inner):
                self._assign(inner, value)
            case ast.Tuple(parts) | ast.List(parts):
                stars = (n for n, each in enumerate(parts) if isinstance(each, ast.Starred))
                values = self.do(target, primitives.unpack, value, len(parts), next(stars, None))
                for number, part in enumerate(parts):
                    self._assign(part, self.do(part, operator.getitem, values, number))

    def _update(self, node: ast.AugAssign) -> None:
        function, target = getattr(operator, f"__i{OPERATORS[type(node.op)]}__"), node.target
        if isinstance(target, ast.Name):
            old = self.load(target, target.id)
            self.store(target, target.id, self.do(node, function, old, self.value(node.value)))
            return
        owner = self.value(target.value)
        is_item = isinstance(target, ast.Subscript)
        key = self.value(target.slice) if isinstance(target, ast.Subscript) else target.attr
        old = self.do(target, operator.getitem if is_item else getattr, owner, key)
        new = self.do(node, function, old, self.value(node.value))
        self.do(target, operator.setitem if is_item else setattr, owner, key, new)

    def _delete(self, target: ast.expr) -> None:
        match target:
            case ast.Name(name) if name in self.frame.cells:
                self.load(target, name)
                self.do(target, delattr, self.frame.cells[name], "cell_contents")
            case ast.Name(name) if self.source.is_variable(name):
                if self.frame.variables.pop(name, END) is END:
                    self.do(target, primitives.unbound, name)
            case ast.Name(name):
                self.do(target, primitives.delete_global, self.frame.globals, name)
            case ast.Attribute(owner, name):
                self.do(target, delattr, self.value(owner), name)
            case ast.Subscript(owner, key):
                self.do(target, operator.delitem, self.value(owner), self.value(key))

    def _loop(self, node: ast.For | ast.While) -> Flow:
        world = self.world
        iterator = self.do(node, iter, self.value(node.iter)) if isinstance(node, ast.For) else None
        start = world.progress()
        for steps in itertools.count():
            self.frame.node = node
            if not world.unrolls(iterator, steps, start):
                flow = self._hand_loop_over(node, iterator) or Flow.EXHAUSTED
            else:
                flow = self._step(node, iterator)
            if flow is Flow.EXHAUSTED:
                break
            if flow in (Flow.BREAK, Flow.RETURN):
                return Flow.NEXT if flow is Flow.BREAK else flow
        return self.block(node.orelse)

    def _step(self, node: ast.For | ast.While, iterator: Any) -> Flow:
        if isinstance(node, ast.While):
            return self.block(node.body) if self.test(node.test) else Flow.EXHAUSTED
        item = self.do(node, next, iterator, END)
        if self.world.truth(self.do(node, operator.is_, item, END)):
            return Flow.EXHAUSTED
        self._assign(node.target, item)
        del item
        return self.block(node.body)

    def _hand_loop_over(self, node: ast.For | ast.While, iterator: Any) -> Flow:
        step, rest = self.derived((node, "excerpts"), loop_excerpts, self.source, node)
        if (kept := self.source.liveness.between_steps.get(node)) is not None:
            self.keep_only(kept)
        return self._hand_over(node, rest, self.world.loop_runner(step, rest, kept), iterator)

    def _hand_over(self, node: ast.stmt, excerpt: Excerpt, runner: Any, *args: Any) -> Flow:
        """`runner` takes `args`, and then the variables."""
        frame, variables = self.frame, self.frame.variables
        given = [name for name in excerpt.variables if name in variables]
        pairs = [(name, variables[name]) for name in given]
        pairs += [(name, frame.cells[name]) for name in excerpt.cells]
        state = self.do(node, dict, tuple(pairs))
        pairs.clear()
        for name in excerpt.assigned:
            variables.pop(name, None)
        try:
            ending = self.do(node, runner, *args, state)
        except Raised:
            self.take_variables(node, excerpt.assigned, state)
            raise
        self.take_variables(node, excerpt.assigned, state)
        code = self.do(node, operator.getitem, ending, 0)
        flow = next(f for f in Flow if self.world.truth(self.do(node, operator.eq, code, int(f))))
        if flow is Flow.RETURN:
            frame.result = self.do(node, operator.getitem, ending, 1)
        return flow

    def take_variables(self, node: ast.AST, names: Sequence[str], state: Any) -> None:
        for name in names:
            if self.world.truth(self.do(node, operator.contains, state, name)):
                self.frame.variables[name] = self.do(node, operator.getitem, state, name)

    def attempt(self, action: Callable[[], Flow], cleans_up: bool = False) -> Flow | Raised:
        self.world.handlers += 1
        try:
            if cleans_up:
                self.world.expect_interrupts()
            return action()
        except Raised as raised:
            return Raised(raised.error)  # with no traceback, which would keep variables alive
        finally:
            self.world.handlers -= 1

    def _handle(self, raised: Raised, action: Callable[[], Any]) -> Any:
        self.world.handling.append(raised.error)
        try:
            return action()
        finally:
            self.world.handling.pop()

    def _try(self, node: ast.Try) -> Flow:
        ending = self.attempt(lambda: self.block(node.body))
        if not isinstance(ending, Raised):
            return ending or self.block(node.orelse)
        return self._handle(ending, lambda: self._catch(node.handlers, ending))  # type: ignore[no-any-return]

    def _catch(self, handlers: Sequence[ast.ExceptHandler], raised: Raised) -> Flow:
        for handler in handlers:
            if handler.type:
                kinds = self.value(handler.type)
                if not self.world.truth(self.do(handler, primitives.matches, raised.error, kinds)):
                    continue
            if not handler.name:
                return self.block(handler.body)
            self.store(handler, handler.name, raised.error)
            try:
                flow = self.block(handler.body)
            except Raised:
                self._unbind(handler, handler.name)
                raise
            self._unbind(handler, handler.name)
            return flow
        raise raised

    def _unbind(self, node: ast.AST, name: str) -> None:
        self.store(node, name, None)
        self._delete(ast.copy_location(ast.Name(name, ast.Del()), node))

    def _finally(self, node: ast.Try) -> Flow:
        ending = self.attempt(lambda: self._try(node), cleans_up=True)
        result = self.frame.result
        if isinstance(ending, Raised):
            if flow := self._handle(ending, lambda: self.block(node.finalbody)):
                return flow  # type: ignore[no-any-return]
            raise ending
        if flow := self.block(node.finalbody):
            return flow
        self.frame.result = result
        return ending

    def _with(self, node: ast.With, items: Sequence[ast.withitem]) -> Flow:
        if not items:
            return self.block(node.body)
        manager = self.value(items[0].context_expr)
        sees_errors = self.world.sees_errors(manager)
        entered = self.do(node, primitives.enter, manager)

        def body() -> Flow:
            if target := items[0].optional_vars:
                self._assign(target, entered)
            return self._with(node, items[1:])

        try:
            ending = self.attempt(body, cleans_up=True) if sees_errors else body()
        except Raised as raised:
            ending = Raised(raised.error)
        if not isinstance(ending, Raised):
            self.do(node, primitives.leave, manager, None)
            return ending
        answer = self._handle(
            ending, lambda: self.do(node, primitives.leave, manager, ending.error)
        )
        if self.world.truth(answer):
            return Flow.NEXT
        raise ending


def _is_plain(node: ast.FunctionDef) -> bool:
    annotations = (each.annotation for each in ast.walk(node.args) if isinstance(each, ast.arg))
    return not (node.decorator_list or node.returns or any(annotations))
