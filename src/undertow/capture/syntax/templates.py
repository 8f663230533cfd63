"""Short ways to write the syntax trees that the rewrite inserts."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any, TypeVar

HOOKS = "_ut"  # the free variable through which rewritten code reaches the hooks
_Node = TypeVar("_Node", bound=ast.AST)


def located(node: _Node, like: ast.AST) -> _Node:
    return ast.fix_missing_locations(ast.copy_location(node, like))


def expression(value: Any) -> ast.expr:
    return value if isinstance(value, ast.expr) else ast.Constant(value)


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assign(name: str, value: Any) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], expression(value))


def hook(name: str, *args: Any, keywords: Iterable[ast.keyword] = ()) -> ast.Call:
    function = ast.Attribute(load(HOOKS), name, ast.Load())
    return ast.Call(function, [expression(arg) for arg in args], list(keywords))


def signature(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def thunk(body: ast.expr, *names: str) -> ast.Lambda:
    return ast.Lambda(signature(*names), body)


def cells(names: Iterable[str]) -> ast.Lambda:
    """A function that is never called: its closure holds the cells of these variables."""
    return thunk(ast.Tuple([load(name) for name in sorted(names)], ast.Load()))


def function(name: str, arguments: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    node = ast.parse("def f(): pass").body[0]  # has whichever fields this Python requires
    assert isinstance(node, ast.FunctionDef)
    node.name, node.args, node.body = name, arguments, body or [ast.Pass()]
    for field in ("lineno", "col_offset", "end_lineno", "end_col_offset"):
        delattr(node, field)
    return node
