"""Rewrites statements. The bodies of `if`, `for` and `while` become closures."""

from __future__ import annotations

import ast
import copy
import functools
from types import CodeType
from typing import Any

from undertow.capture.syntax import generators, jumps
from undertow.capture.syntax.depth import copied, cut_deep_expressions, with_a_whole_stack
from undertow.capture.syntax.expressions import OPERATORS, Expressions, unpacking_pattern
from undertow.capture.syntax.names import Liveness, bound_names, declared, parameters
from undertow.capture.syntax.source import FUTURE_FLAGS, Definition
from undertow.capture.syntax.templates import (
    HOOKS,
    assign,
    cells,
    function,
    hook,
    load,
    located,
    signature,
    thunk,
)


@with_a_whole_stack
def rewrite(code: CodeType, definition: Definition) -> CodeType:
    """The hooked form of a function's code. Its free variables gain `HOOKS`."""
    node: Any = copied(definition.node)
    cut_deep_expressions(node)
    if definition.class_name:
        _mangle_private_names(node, definition.class_name)
    # These were evaluated when the function was defined.
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    if isinstance(node, ast.Lambda):
        node = located(function("f", node.args, [located(ast.Return(node.body), node.body)]), node)
    node.decorator_list, node.type_params, node.name = [], [], f"{HOOKS}_function"
    rewritten = Statements(code.co_freevars).function(node)
    factory = function(f"{HOOKS}_factory", signature(HOOKS, *code.co_freevars), [rewritten])
    module = ast.fix_missing_locations(ast.Module([ast.copy_location(factory, node)], []))
    result = compile(
        module, code.co_filename, "exec", code.co_flags & FUTURE_FLAGS, dont_inherit=True
    )
    for _ in range(2):
        result = next(c for c in result.co_consts if isinstance(c, CodeType))
    return _renamed(result, result.co_qualname, code.co_qualname).replace(co_name=code.co_name)


def _renamed(code: CodeType, old: str, new: str) -> CodeType:
    constants = tuple(
        _renamed(c, old, new) if isinstance(c, CodeType) else c for c in code.co_consts
    )
    qualified = code.co_qualname.replace(old, new, 1)
    # In a traceback, the body of a loop goes by the name of its function.
    name = next(
        part for part in reversed(qualified.split(".")) if not part.startswith((HOOKS, "<locals>"))
    )
    return code.replace(co_consts=constants, co_qualname=qualified, co_name=name)


def _mangle_private_names(tree: ast.AST, class_name: str) -> None:
    for node in ast.walk(tree):
        for field in ("id", "attr", "arg"):
            name = getattr(node, field, None)
            if name and name.startswith("__") and not name.endswith("__"):
                setattr(node, field, f"_{class_name.lstrip('_')}{name}")


class Statements(Expressions):
    live: dict[ast.AST, set[str]]

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        visited = (self.visit(statement) for statement in body)
        return [s for new in visited for s in (new if isinstance(new, list) else [new])]

    def function(self, node: ast.FunctionDef) -> ast.FunctionDef:
        names = parameters(node.args)
        docstring = node.body[:1] if ast.get_docstring(node) is not None else []
        if node.name != generators.PULLED and generators.can_push(node.body):
            node.body = generators.both_forms(node)
        shared, global_names = (declared(kind, node.body) for kind in (ast.Nonlocal, ast.Global))
        lowered = jumps.can_lower(node.body)
        body = jumps.lower_jumps(node.body) if lowered else node.body
        local = (bound_names(body) | set(names)) - shared - global_names
        prologue: list[ast.stmt] = [ast.Nonlocal(sorted(shared))] if shared else []
        prologue += [ast.Global(sorted(global_names))] if global_names else []
        # An annotation makes a name local without binding it.
        prologue += [
            ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(None), None, 1)
            for name in sorted(local - set(names))
        ]
        lent = {n for s in ast.walk(node) if isinstance(s, ast.Nonlocal) for n in s.names} & local
        prologue.append(
            ast.Expr(hook("enter", cells(lent), cells(shared)) if lent or shared else load(HOOKS))
        )
        if node.args.kwarg:
            prologue.append(ast.Expr(hook("created", load(node.args.kwarg.arg))))
        for argument in ast.walk(node.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        outer_live, self.live = getattr(self, "live", {}), Liveness(body).after if lowered else {}
        with self.scope(local, global_names):
            self.first_parameter, self.is_lowered = next(iter(names), None), lowered
            node.body, node.returns = docstring + prologue + self.block(body), None
        self.live = outer_live
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        self.visit_defaults(node.args)
        node.decorator_list = [hook("hooked", d) for d in self.each(node.decorator_list)]
        return self.function(node)

    def _left_to_python(self, node: ast.stmt) -> Any:
        return [ast.Expr(hook("cannot_stage", "it defines a class or a coroutine")), node]

    visit_ClassDef = visit_AsyncFunctionDef = _left_to_python

    def _declaration(self, node: ast.stmt) -> Any:
        return ast.Pass()

    visit_Global = visit_Nonlocal = _declaration

    def closure(
        self, stem: str, body: list[ast.stmt], assigned: set[str], *names: str
    ) -> ast.FunctionDef:
        declaration = [ast.Nonlocal(sorted(assigned))] if assigned else []
        return function(self.fresh(stem), signature(*names), [*declaration, *body])

    def state(self, node: ast.AST, assigned: set[str]) -> tuple[ast.expr, tuple[str, ...]]:
        """The variables that a region assigns, and those of them that outlive it."""
        return cells(assigned), tuple(sorted(assigned & self.live[node]))

    def visit_If(self, node: ast.If) -> Any:
        assigned = bound_names([*node.body, *node.orelse]) & self.variables
        test, body, orelse = self.test(node.test), self.block(node.body), self.block(node.orelse)
        if not self.is_lowered:
            return ast.If(test, body, orelse)
        arms = [self.closure("then", body, assigned), self.closure("else", orelse, assigned)]
        call = hook("branch", test, *(load(arm.name) for arm in arms), *self.state(node, assigned))
        return [*arms, ast.Expr(ast.copy_location(call, node.test))]

    def _proceed(self, node: Any) -> Any:
        return thunk(self.test(node.proceed)) if hasattr(node, "proceed") else None

    def visit_For(self, node: ast.For) -> Any:
        assigned = bound_names([node.target, *node.body]) & self.variables
        source, item = self.visit(node.iter), self.fresh("item")
        if not self.is_lowered:
            source = hook("iterate", source, unpacking_pattern(node.target))
            return ast.For(
                self.visit(node.target), source, self.block(node.body), self.block(node.orelse)
            )
        value = self.unpacked(load(item), node.target)
        bind = ast.copy_location(ast.Assign([self.visit(node.target)], value), node.target)
        body = self.closure("body", [bind, *self.block(node.body)], assigned, item)
        call = hook(
            "for_statement",
            thunk(source),
            load(body.name),
            self._proceed(node),
            *self.state(node, assigned),
        )
        return [body, ast.Expr(ast.copy_location(call, node.iter))]

    def visit_While(self, node: ast.While) -> Any:
        assigned = bound_names([node.test, *node.body]) & self.variables
        test, statements = self.test(node.test), self.block(node.body)
        if not self.is_lowered:
            return ast.While(test, statements, self.block(node.orelse))
        body = self.closure("body", statements, assigned)
        call = hook(
            "while_loop",
            thunk(test),
            load(body.name),
            self._proceed(node),
            *self.state(node, assigned),
        )
        return [body, ast.Expr(ast.copy_location(call, node.test))]

    def _moved(self, value: ast.expr, target: ast.expr) -> Any:
        """A value that goes from one variable to another is not looked at."""
        if isinstance(value, ast.Name) and isinstance(target, ast.Name):
            if {value.id, target.id} <= self.variables:
                return ast.copy_location(hook("moved", value), value)
        if isinstance(value, ast.Tuple) and isinstance(target, ast.Tuple):
            is_starred = any(isinstance(x, ast.Starred) for x in (*value.elts, *target.elts))
            if len(value.elts) == len(target.elts) and not is_starred:
                items = [*map(self._moved, value.elts, target.elts)]
                return ast.copy_location(ast.Tuple(items, ast.Load()), value)
        return self.visit(value)

    def visit_Assign(self, node: ast.Assign) -> Any:
        is_single = len(node.targets) == 1
        value = self._moved(node.value, node.targets[0]) if is_single else self.visit(node.value)
        if is_single:
            value = self.unpacked(value, node.targets[0])
        return ast.Assign(self.each(node.targets), value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        return (
            self.visit_Assign(ast.Assign([node.target], node.value)) if node.value else ast.Pass()
        )

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        target, steps = node.target, []
        for field in ("value", "slice"):  # evaluate these once
            if hasattr(target, field):
                name = self.fresh(field)
                steps.append(assign(name, self.visit(getattr(target, field))))
                setattr(target, field, ast.copy_location(load(name), node))
                self.variables.add(name)
        reading = copy.copy(target)
        reading.ctx = ast.Load()
        value = hook("in_place", OPERATORS[type(node.op)], *self.each([reading, node.value]))
        return [*steps, ast.Assign([self.visit(target)], value)]

    def visit_Raise(self, node: ast.Raise) -> Any:
        return [ast.Expr(hook("about_to_raise")), self.generic_visit(node)]

    def visit_Assert(self, node: ast.Assert) -> Any:
        message = thunk(ast.Tuple(self.each([node.msg] if node.msg else []), ast.Load()))
        return ast.If(
            load("__debug__"), [ast.Expr(hook("affirm", self.test(node.test), message))], []
        )

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> Any:
        self.generic_visit(node)
        node.body.insert(0, ast.Expr(hook("handling")))
        return node

    def visit_withitem(self, node: ast.withitem) -> Any:
        self.generic_visit(node)
        node.context_expr = hook("Context", node.context_expr)
        return node

    def visit_Match(self, node: ast.Match) -> Any:
        patterns = (x for case in node.cases for x in ast.walk(case.pattern))
        looks_inside = any(map(_looks_inside, patterns))
        node.subject = hook("inspected", self.visit(node.subject), ast.Constant(looks_inside))
        for case in node.cases:
            case.guard, case.body = case.guard and self.test(case.guard), self.block(case.body)
        return node

    def visit_Import(self, node: ast.Import) -> Any:
        names = (name for a in node.names for name in (a.name, a.name.partition(".")[0]))
        return [node, ast.Expr(hook("has_imported", *dict.fromkeys(names)))]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        """What is imported is outside state, so read it again as an attribute."""
        module = functools.partial(hook, "imported", "." * node.level + (node.module or ""))
        return [node, *(assign(a.asname or a.name, module(a.name)) for a in node.names)]


def _looks_inside(pattern: ast.AST) -> bool:
    """Whether it needs more of an object than its class and its identity."""
    if isinstance(pattern, ast.MatchClass):
        return bool(pattern.patterns or pattern.kwd_patterns)
    return isinstance(pattern, ast.MatchValue | ast.MatchMapping)
