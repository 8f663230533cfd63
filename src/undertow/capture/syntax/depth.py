"""Makes syntax trees shallow. A sum of n terms is n deep, which only Python's parser can bear."""

from __future__ import annotations

import ast
import functools
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from undertow.capture.syntax.names import COMPREHENSIONS, in_scope

MOST_DEEP = 32
_CAN_BE_CUT = (ast.BinOp, ast.UnaryOp, ast.Call, ast.IfExp, ast.Attribute, ast.Subscript)
_NEW_SCOPES = (ast.Lambda, *COMPREHENSIONS)
_Node = TypeVar("_Node", bound=ast.AST)
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Pieces(ast.expr):
    """An expression that was cut up. Its value is that of the first piece."""

    _fields = ("pieces",)
    pieces: list[ast.expr]


class Piece(ast.expr):
    """Evaluates one of the enclosing `Pieces`, at the place from which it was cut."""

    _fields = ("number",)
    number: int


def copied(tree: _Node) -> _Node:
    """A deep copy that takes no stack."""
    pending: list[dict[str, Any]] = []

    def begin(x: Any) -> Any:
        if not isinstance(x, ast.AST):
            return [*map(begin, x)] if type(x) is list else x
        new = type(x).__new__(type(x))
        vars(new).update(vars(x))
        pending.append(vars(new))
        return new

    result: _Node = begin(tree)
    while pending:
        fields = pending.pop()
        fields.update({name: begin(x) for name, x in fields.items()})
    return result


def cut_deep_expressions(tree: ast.AST) -> None:
    """In place. The order of evaluation stays, as each piece is called where it stood."""
    cuts: dict[_Place, list[_Place]] = {}  # by the outermost expression in the same scope
    pending: list[tuple[Any, _Place | None, int]] = [(tree, None, 0)]
    while pending:
        node, outermost, depth = pending.pop()
        if isinstance(node, _NEW_SCOPES):
            outermost = None
        elif isinstance(node, ast.BoolOp):
            _group_operands(node)
        for place, child in _children(node):
            if isinstance(child, ast.ClassDef | ast.AsyncFunctionDef):
                continue  # these are not rewritten
            is_read = isinstance(getattr(child, "ctx", None) or ast.Load(), ast.Load)
            if not (is_read and isinstance(child, _CAN_BE_CUT)):
                pending.append((child, outermost, depth + 1))
            elif outermost is None or depth >= MOST_DEEP:
                if outermost is not None:
                    cuts.setdefault(outermost, []).append(place)
                pending.append((child, outermost or place, 0))
            else:
                pending.append((child, outermost, depth + 1))
    for outermost, places in cuts.items():
        if not any(map(_needs_its_frame, in_scope([_at(outermost)]))):
            whole = Pieces()
            whole.pieces = [_swap(outermost, whole)]
            for place in places:
                piece = Piece()
                piece.number = len(whole.pieces)
                whole.pieces.append(_swap(place, piece))


_Place = tuple[ast.AST, str, int | None]  # a node, one of its fields, and a position if a list


def _children(node: ast.AST) -> list[tuple[_Place, ast.AST]]:
    found: list[tuple[_Place, Any]] = []
    for name, field in ast.iter_fields(node):
        items = enumerate(field) if type(field) is list else [(None, field)]
        found += [((node, name, k), x) for k, x in items if isinstance(x, ast.AST) and x._fields]
    return found


def _at(place: _Place) -> Any:
    node, name, position = place
    return getattr(node, name) if position is None else getattr(node, name)[position]


def _swap(place: _Place, new: ast.expr) -> Any:
    node, name, position = place
    ast.copy_location(new, old := _at(place))
    if position is None:
        setattr(node, name, new)
    else:
        getattr(node, name)[position] = new
    return old


def _needs_its_frame(node: ast.AST) -> bool:
    is_suspended = isinstance(node, ast.Yield | ast.YieldFrom | ast.Await)
    return is_suspended or getattr(node, "id", None) in ("locals", "eval", "exec")


def _group_operands(node: ast.BoolOp, size: int = 8) -> None:
    """The rewrite nests each operand of `and` or `or` inside the one before it."""
    while len(node.values) > MOST_DEEP:
        groups = (node.values[k : k + size] for k in range(0, len(node.values), size))
        node.values = [
            ast.copy_location(ast.BoolOp(node.op, group), node) if group[1:] else group[0]
            for group in groups
        ]


def with_a_whole_stack(
    function: Callable[_Arguments, _Result | None],
) -> Callable[_Arguments, _Result | None]:
    """Tries again in a new thread, where all of the stack is free. None if that is too little.

    The recursion limit is shared by all threads, so it is not ours to raise.
    """

    @functools.wraps(function)
    def patient(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result | None:
        outcome: list[Any] = []

        def attempt() -> None:
            try:
                outcome.append(function(*args, **kwargs))
            except RecursionError:
                pass
            except Exception as error:
                outcome.append(error)

        attempt()
        if not outcome:
            thread = threading.Thread(target=attempt, daemon=True)
            thread.start()
            thread.join()
        if outcome and isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0] if outcome else None

    return patient
