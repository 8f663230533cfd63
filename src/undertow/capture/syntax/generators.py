"""Gives a generator function a second form, which hands each item to a function.

That form is an ordinary function, so its loops can be staged around the body that consumes it.
"""

from __future__ import annotations

import ast
from typing import Any

from undertow.capture.syntax.depth import copied
from undertow.capture.syntax.names import SCOPES, in_scope, parameters
from undertow.capture.syntax.templates import HOOKS, function, hook, load, located, signature

PULLED, _PUSHED = f"{HOOKS}_pulled", f"{HOOKS}_pushed"
_SINK, _ITEM = f"{HOOKS}_sink", f"{HOOKS}_yielded"
_YIELDS = (ast.Yield, ast.YieldFrom)


def can_push(body: list[ast.stmt]) -> bool:
    """Nothing may be sent in, and no handler may stand between the consumer and its caller."""
    nodes = list(in_scope(body))
    statements = [node.value for node in nodes if isinstance(node, ast.Expr)]
    guarded = [node for node in nodes if isinstance(node, ast.Try | ast.TryStar | ast.With)]
    yields = [node for node in nodes if isinstance(node, _YIELDS)]
    is_guarded = any(isinstance(node, _YIELDS) for node in in_scope(guarded))
    return bool(yields) and not is_guarded and all(node in statements for node in yields)


def both_forms(node: ast.FunctionDef) -> list[ast.stmt]:
    """A body that returns the generator, once the hooks know its second form."""
    names = parameters(node.args)
    pushing = _Pushing().generic_visit(copied(ast.Module(node.body, [])))
    forms = [
        function(PULLED, signature(*names), node.body),
        function(_PUSHED, signature(*names, _SINK), pushing.body),  # type: ignore[attr-defined]
    ]
    result = ast.Return(hook("generator", load(PULLED), load(_PUSHED), *map(load, names)))
    return [located(statement, node) for statement in (*forms, result)]


def _hand_over(item: ast.expr | None) -> ast.stmt:
    wants_more = ast.Call(load(_SINK), [item or ast.Constant(None)], [])
    return ast.If(ast.UnaryOp(ast.Not(), wants_more), [ast.Return(None)], [])


class _Pushing(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        return node if isinstance(node, (*SCOPES, ast.expr)) else super().visit(node)

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        if isinstance(node.value, ast.Yield):
            return located(_hand_over(node.value.value), node)
        if isinstance(node.value, ast.YieldFrom):
            target = ast.Name(_ITEM, ast.Store())
            return located(ast.For(target, node.value.value, [_hand_over(load(_ITEM))], []), node)
        return node
