"""Replaces `break`, `continue` and `return` by flags, so that every body runs to its end."""

from __future__ import annotations

import ast
import itertools
from typing import Any

from undertow.capture.syntax.names import in_scope
from undertow.capture.syntax.templates import assign, load, located

RETURNED, RESULT = "_ut_returned", "_ut_result"
_JUMPS = (ast.Break, ast.Continue, ast.Return)


def can_lower(body: list[ast.stmt]) -> bool:
    """Generators, jumps out of `finally` and code that inspects its frame keep their form."""
    for node in in_scope(body):
        if isinstance(node, ast.Yield | ast.YieldFrom):
            return False
        if isinstance(node, ast.Name) and node.id in ("locals", "eval", "exec"):
            return False
        if isinstance(node, ast.Call) and not node.args:
            if getattr(node.func, "id", None) in ("vars", "dir"):
                return False
        if any(isinstance(n, _JUMPS) for n in in_scope(getattr(node, "finalbody", ()))):
            return False
    return True


def lower_jumps(body: list[ast.stmt]) -> list[ast.stmt]:
    """A loop that may stop early gets an attribute `proceed`, the test of its flag."""
    returns = [node for node in in_scope(body) if isinstance(node, ast.Return)]
    lowering = _Lowering(keep=body[-1] if returns == [body[-1]] else None)
    lowered = lowering.block(body)
    if not returns or lowering.keep:
        return lowered
    start = [assign(RETURNED, False), assign(RESULT, None)]
    return [
        *(located(s, body[0]) for s in start),
        *lowered,
        located(ast.Return(load(RESULT)), returns[0]),
    ]


def _may_jump(node: ast.AST, kinds: tuple[type, ...] = _JUMPS) -> bool:
    """Whether control may leave this statement by one of these jumps."""
    if isinstance(node, kinds):
        return True
    if isinstance(node, ast.For | ast.While):
        inside = ast.Return in kinds and any(_may_jump(s, (ast.Return,)) for s in node.body)
        return inside or any(_may_jump(s, kinds) for s in node.orelse)
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr):
        return False
    return any(_may_jump(child, kinds) for child in ast.iter_child_nodes(node))


def _unless(flag: str, body: list[ast.stmt]) -> list[ast.stmt]:
    return [located(ast.If(_is_clear(flag), body, []), body[0])] if body else []


def _is_clear(flag: str) -> ast.expr:
    return ast.UnaryOp(ast.Not(), load(flag))


class _Lowering:
    def __init__(self, keep: Any) -> None:
        self.keep = keep
        self.loops: list[tuple[str, str]] = []  # flags: skip the rest of the trip, stop the loop
        self.numbers = itertools.count()

    @property
    def skip(self) -> str:
        return self.loops[-1][0] if self.loops else RETURNED

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        out: list[ast.stmt] = []
        for position, node in enumerate(body):
            if node is self.keep or not _may_jump(node):
                out += self.statement(node)
                continue
            rest = body[position + 1 :]
            if isinstance(node, _JUMPS):
                rest = []
            elif isinstance(node, ast.If) and isinstance(node.body[-1], _JUMPS):
                node.orelse, rest = node.orelse + rest, []  # needs no flag
            return out + self.statement(node) + _unless(self.skip, self.block(rest))
        return out

    def statement(self, node: Any) -> list[ast.stmt]:
        if node is self.keep or isinstance(
            node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
        ):
            return [node]
        if isinstance(node, _JUMPS):
            return [located(statement, node) for statement in self.jump(node)]
        if isinstance(node, ast.For | ast.While):
            return self.loop(node)
        body_jumps = isinstance(node, ast.Try) and any(map(_may_jump, node.body))
        for holder in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for field in ("body", "orelse", "finalbody"):
                if hasattr(holder, field):
                    setattr(holder, field, self.block(getattr(holder, field)))
        if body_jumps:
            node.orelse = _unless(self.skip, node.orelse)
            for handler in node.handlers:  # an exception cancels a jump that was under way
                handler.body[:0] = [located(assign(flag, False), handler) for flag in self.flags()]
        return [node]

    def flags(self) -> list[str]:
        return [RETURNED, *itertools.chain(*self.loops)]

    def jump(self, node: ast.stmt) -> list[ast.stmt]:
        if isinstance(node, ast.Return):
            return [assign(RESULT, node.value), *(assign(flag, True) for flag in self.flags())]
        return [assign(flag, True) for flag in self.loops[-1][: 1 + isinstance(node, ast.Break)]]

    def loop(self, node: Any) -> list[ast.stmt]:
        number = next(self.numbers)
        skip, stop = f"_ut_skip{number}", f"_ut_stop{number}"
        jumps = any(map(_may_jump, node.body))
        stops = any(_may_jump(statement, (ast.Break, ast.Return)) for statement in node.body)
        self.loops.append((skip, stop))
        node.body = self.block(node.body)
        self.loops.pop()
        otherwise, node.orelse = self.block(node.orelse), []
        if jumps:
            node.body[:0] = [located(assign(flag, False), node) for flag in (skip, stop)]
        if not stops:
            return [node, *otherwise]
        node.proceed = located(_is_clear(stop), node)
        return [located(assign(stop, False), node), node, *_unless(stop, otherwise)]
