"""Which names a piece of code binds and reads, and which are live where."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes that belong to the same function as these."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, SCOPES):
            pending += ast.iter_child_nodes(node)


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in in_scope(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.MatchMapping) and node.rest:
            names.add(node.rest)
        elif isinstance(name := getattr(node, "name", None), str):
            names.add(name)
    return names


def declared(kind: type[ast.Global | ast.Nonlocal], nodes: Iterable[ast.AST]) -> set[str]:
    names, pending = set(), list(nodes)
    while pending:
        if isinstance(node := pending.pop(), kind):
            names.update(node.names)
        elif not isinstance(node, (*SCOPES, ast.expr)):
            pending += ast.iter_child_nodes(node)
    return names


def parameters(arguments: ast.arguments) -> list[str]:
    stars = [arg for arg in (arguments.vararg, arguments.kwarg) if arg]
    return [a.arg for a in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs, *stars)]


def mentioned(*nodes: ast.AST | None) -> set[str]:
    return {n.id for node in nodes if node for n in ast.walk(node) if isinstance(n, ast.Name)}


def _read(node: ast.AST) -> set[str]:
    names = (n for n in ast.walk(node) if isinstance(n, ast.Name))
    return {name.id for name in names if not isinstance(name.ctx, ast.Store)}


def _surely_bound(target: ast.AST) -> set[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return set().union(*map(_surely_bound, target.elts))
    return {target.id} if isinstance(target, ast.Name) else set()


class Liveness:
    """For each `if` and loop of a body without jumps, the names that may be read afterwards."""

    def __init__(self, body: list[ast.stmt]) -> None:
        self.after: dict[ast.AST, set[str]] = {}
        closures = [n for n in in_scope(body) if isinstance(n, (*SCOPES, ast.GeneratorExp))]
        self._block(body, set(), mentioned(*closures) | declared(ast.Nonlocal, body))

    def _block(self, body: list[ast.stmt], live: set[str], always: set[str]) -> set[str]:
        for statement in reversed(body):
            live = self._statement(statement, live | always, always)
        return live

    def _statement(self, node: ast.stmt, live: set[str], always: set[str]) -> set[str]:
        if isinstance(node, ast.Assign):
            return (live - set().union(*map(_surely_bound, node.targets))) | _read(node)
        if isinstance(node, ast.AnnAssign) and node.value:
            return (live - _surely_bound(node.target)) | _read(node)
        if isinstance(node, ast.FunctionDef):
            return (live - {node.name}) | mentioned(node)
        if isinstance(node, ast.If):
            self.after[node] = live
            arms = (self._block(arm, live, always) for arm in (node.body, node.orelse))
            return mentioned(node.test).union(*arms)
        if isinstance(node, ast.For | ast.While):
            # A trip ends with the tests of whether to go on.
            tested = mentioned(getattr(node, "test", None), getattr(node, "proceed", None))
            entry = self._block(node.body, tested, always)
            if isinstance(node, ast.For):
                entry = (entry - _surely_bound(node.target)) | _read(node.target)
            self.after[node] = live | entry
            self._block(node.body, live | entry | tested, always)
            return live | entry | tested | mentioned(getattr(node, "iter", None))
        # Control may leave `try`, `with` and `match` at any point, so nothing in them is dead.
        live = live | mentioned(node)
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.stmt) and not isinstance(node, SCOPES):
                self._statement(child, live, live)
            elif isinstance(child, ast.ExceptHandler | ast.match_case):
                self._block(child.body, live, live)
        return live
