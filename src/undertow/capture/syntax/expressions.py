"""Rewrites expressions so that each read, call and operator goes through a hook."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from undertow.capture.syntax.depth import Piece, Pieces, copied
from undertow.capture.syntax.names import COMPREHENSIONS, bound_names, in_scope, parameters
from undertow.capture.syntax.templates import HOOKS, cells, hook, load, thunk

OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.MatMult: "matmul", ast.Div: "truediv",
    ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift",
    ast.RShift: "rshift", ast.BitOr: "or", ast.BitXor: "xor", ast.BitAnd: "and",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
    ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert",
}  # fmt: skip
_PIECES = f"{HOOKS}_pieces"
_NEED_THEIR_FRAME = ("globals", "eval", "exec")
# Builtins that use up a generator expression at once, so that it is no lasting closure.
_CONSUMERS = ("sum", "min", "max", "list", "tuple", "sorted", "any", "all", "fsum", "prod")


def _cannot_be_deferred(node: ast.AST) -> bool:
    return any(isinstance(n, ast.Yield | ast.YieldFrom | ast.Await) for n in in_scope([node]))


def _call_piece(number: int) -> ast.expr:
    piece = ast.Subscript(load(_PIECES), ast.Constant(number), ast.Load())
    return ast.Call(piece, [load(_PIECES)], [])


def unpacking_pattern(target: ast.expr) -> Any:
    """Nested tuples with None at each name, or "*" where the length is open."""
    if not isinstance(target, ast.Tuple | ast.List):
        return None
    if any(isinstance(element, ast.Starred) for element in target.elts):
        return "*"
    return tuple(map(unpacking_pattern, target.elts))


class Expressions(ast.NodeTransformer):
    def __init__(self, enclosing: Iterable[str]) -> None:
        self.variables = set(enclosing)  # every other name is a global
        self.first_parameter: str | None = None
        self.is_lowered = True  # whether control flow may move into closures
        self.numbers = itertools.count()

    def visit(self, node: ast.AST) -> Any:
        new = super().visit(node)
        for replacement in new if isinstance(new, list) else [new]:
            if replacement is not node:
                ast.copy_location(replacement, node)
        return new

    def each(self, nodes: Iterable[Any]) -> list[Any]:
        return [node and self.visit(node) for node in nodes]

    def fresh(self, stem: str) -> str:
        return f"{HOOKS}_{stem}{next(self.numbers)}"

    @contextmanager
    def scope(self, local: Iterable[str], not_local: Iterable[str] = ()) -> Iterator[None]:
        saved = self.variables, self.first_parameter, self.is_lowered
        self.variables = (self.variables | set(local)) - set(not_local)
        yield
        self.variables, self.first_parameter, self.is_lowered = saved

    def unpacked(self, value: ast.expr, target: ast.expr) -> ast.expr:
        pattern = unpacking_pattern(target)
        return value if pattern is None else hook("unpack", value, pattern)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if isinstance(node.ctx, ast.Load):
            return hook("read", node) if node.id in self.variables else hook("read_global", node.id)
        return (
            node
            if node.id in self.variables
            else ast.Subscript(hook("Globals"), ast.Constant(node.id), node.ctx)
        )

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        owner = self.visit(node.value)
        if isinstance(node.ctx, ast.Load):
            return hook("attribute", owner, node.attr)
        return ast.Subscript(hook("Attributes", owner), ast.Constant(node.attr), node.ctx)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        owner, key = self.each([node.value, node.slice])
        if isinstance(node.ctx, ast.Load):
            return hook("item", owner, key)
        return ast.Subscript(hook("Items", owner), key, node.ctx)

    def visit_Starred(self, node: ast.Starred) -> ast.expr:
        value = self.visit(node.value)
        return ast.Starred(
            hook("iterate", value) if isinstance(node.ctx, ast.Load) else value, node.ctx
        )

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = (
            getattr(node.func, "id", None)
            if getattr(node.func, "id", None) not in self.variables
            else None
        )
        if name == "super" and not node.args and self.first_parameter:
            node.args = [
                ast.copy_location(load(n), node) for n in ("__class__", self.first_parameter)
            ]
        keywords = self.each(node.keywords)
        if name in ("locals", "vars", "dir") and not node.args:
            return hook("own_variables", node)
        if name in _NEED_THEIR_FRAME:
            args: list[ast.expr] = [
                x if type(x) is ast.Starred else hook("as_code", x) for x in self.each(node.args)
            ]
            return ast.Call(hook("in_own_frame", node.func), args, keywords)
        if isinstance(node.func, ast.Attribute) and getattr(node.func.value, "id", None) == HOOKS:
            return ast.Call(node.func, self.each(node.args), keywords)
        if name == "zip" and len(node.args) == 1 and isinstance(node.args[0], ast.Starred):
            given = self.each([node.func, node.args[0].value])
            return hook("call_on_rows", *given, keywords=keywords)
        return hook("call", self.visit(node.func), *self.each(node.args), keywords=keywords)

    def visit_Pieces(self, node: Pieces) -> ast.expr:
        """Each piece becomes a function, which is given them all."""
        pieces = [ast.copy_location(thunk(x, _PIECES), x) for x in self.each(node.pieces)]
        return ast.Call(thunk(_call_piece(0), _PIECES), [ast.Tuple([*pieces], ast.Load())], [])

    def visit_Piece(self, node: Piece) -> ast.expr:
        return _call_piece(node.number)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return hook("binary", OPERATORS[type(node.op)], *self.each([node.left, node.right]))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.operand, ast.Constant):
            return node
        if isinstance(node.op, ast.Not):
            return hook("negate", self.test(node.operand))
        return hook("unary", OPERATORS[type(node.op)], self.visit(node.operand))

    def _compare(self, op: ast.cmpop, left: ast.expr, right: ast.expr) -> ast.expr:
        if type(op) in OPERATORS:
            return hook("binary", OPERATORS[type(op)], left, right)
        test = hook("identical" if isinstance(op, ast.Is | ast.IsNot) else "is_in", left, right)
        return hook("negate", test) if isinstance(op, ast.IsNot | ast.NotIn) else test

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        (op, *ops), (right, *rest) = node.ops, node.comparators
        if not ops:
            # `x is None` may be asked of a variable that is None on some paths only.
            raw = (
                isinstance(op, ast.Is | ast.IsNot)
                and getattr(node.left, "id", None) in self.variables
            )
            return self._compare(op, node.left if raw else self.visit(node.left), self.visit(right))
        if _cannot_be_deferred(node):
            return self.generic_visit(node)  # type: ignore[return-value]
        left, middle = self.fresh("left"), self.fresh("middle")
        first = ast.Compare(load(left), [op], [load(middle)])
        both = ast.BoolOp(ast.And(), [first, ast.Compare(load(middle), ops, rest)])
        ast.fix_missing_locations(ast.copy_location(both, node))
        with self.scope([left, middle]):
            chain = thunk(self.visit(both), left, middle)
        return ast.Call(chain, self.each([node.left, right]), [])

    def test(self, node: ast.expr) -> Any:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp):
            node.values = [ast.copy_location(_Truth(value), value) for value in node.values]
        return ast.copy_location(hook("truth", self.visit(node)), node)

    def visit__Truth(self, node: _Truth) -> ast.expr:
        return self.test(node.value)  # type: ignore[no-any-return]

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        if not self.is_lowered or _cannot_be_deferred(node):
            return self.generic_visit(node)  # type: ignore[return-value]
        assigned = bound_names([node]) & self.variables
        *firsts, result = self.each(node.values)
        for first in reversed(firsts):
            result = hook(
                "short_circuit", isinstance(node.op, ast.And), first, thunk(result), cells(assigned)
            )
        return result  # type: ignore[no-any-return]

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        assigned = bound_names([node]) & self.variables
        can_defer = self.is_lowered and not _cannot_be_deferred(node)
        test, body, orelse = self.test(node.test), *self.each([node.body, node.orelse])
        if not can_defer:
            return ast.IfExp(test, body, orelse)
        return hook(
            "branch", test, thunk(body), thunk(orelse), cells(assigned), tuple(sorted(assigned))
        )

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        # The expression may now stand in a lambda, where `:=` would bind a new variable.
        name, value = node.target.id, self.visit(node.value)
        if name in self.variables:
            return hook("assign", cells([name]), value)
        return hook("assign_global", name, value)

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        self.visit_defaults(node.args)
        assigned = sorted(bound_names([node.body]) - set(parameters(node.args)))
        with self.scope([*parameters(node.args), *assigned]):
            body = self.visit(node.body)
        declarations = [
            ast.NamedExpr(ast.Name(n, ast.Store()), ast.Constant(None)) for n in assigned
        ]
        marked = ast.Tuple([load(HOOKS), *declarations, body], ast.Load())
        return ast.Lambda(node.args, ast.Subscript(marked, ast.Constant(-1), ast.Load()))

    def visit_defaults(self, arguments: ast.arguments) -> None:
        arguments.defaults = self.each(arguments.defaults)
        arguments.kw_defaults = self.each(arguments.kw_defaults)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        parts: list[ast.expr] = []

        def name_the_parts(text: Any) -> None:
            for field in text.values:
                if isinstance(field, ast.FormattedValue):
                    parts.append(self.visit(field.value))
                    field.value = load(f"{HOOKS}_part{len(parts)}")
                    if field.format_spec:
                        name_the_parts(field.format_spec)

        name_the_parts(node)
        names = (f"{HOOKS}_part{k + 1}" for k in range(len(parts)))
        return hook("formatted", thunk(node, *names), *parts)

    def _display(self, node: Any) -> ast.expr:
        self.generic_visit(node)
        return (
            hook("created", node)
            if isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
            else node
        )

    visit_List = visit_Dict = visit_Set = _display

    def _can_be_a_loop(self, node: ast.ListComp | ast.GeneratorExp) -> bool:
        # Closures made in a comprehension share its variable, which a loop body would not.
        parts = list(ast.walk(node))[1:]
        inner = [n for n in parts if isinstance(n, ast.Lambda | ast.GeneratorExp)]
        consumed = [
            n.args[0]
            for n in parts
            if isinstance(n, ast.Call) and n.args and getattr(n.func, "id", None) in _CONSUMERS
        ]
        return (
            self.is_lowered and all(n in consumed for n in inner) and not _cannot_be_deferred(node)
        )

    def _as_loops(self, node: ast.ListComp | ast.GeneratorExp, *leading: str) -> ast.Lambda:
        """A function of `leading`, of what takes each item, and of the test whether to go on."""
        assigned = bound_names([node]) & self.variables
        state = cells(assigned), tuple(sorted(assigned))
        emit, proceed, nothing = self.fresh("emit"), self.fresh("go"), thunk(ast.Constant(None))

        def nest(clauses: list[ast.comprehension]) -> ast.expr:
            if not clauses:
                return ast.Call(load(emit), [self.visit(node.elt)], [])
            clause, item = clauses[0], self.fresh("item")
            source = self.visit(clause.iter)
            with self.scope(bound_names([clause.target])):
                tests = [self.test(test) for test in clause.ifs]
                body = nest(clauses[1:])
                for test in reversed(tests):
                    body = hook("branch", test, thunk(body), nothing, *state)
                one = ast.Tuple([self.unpacked(load(item), clause.target)], ast.Load())
                bind = ast.ListComp(
                    body, [ast.comprehension(self.visit(clause.target), one, [], 0)]
                )
            return hook("for_loop", source, thunk(bind, item), load(proceed), *state)

        return thunk(nest(node.generators), *leading, emit, proceed)

    def visit_ListComp(self, node: ast.ListComp) -> ast.expr:
        if not self._can_be_a_loop(node):
            return self._comprehension(node)
        return hook("build_list", self._as_loops(node))

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.expr:
        if not self._can_be_a_loop(node) or bound_names([node]):
            return self._comprehension(node)
        first, name = node.generators[0], self.fresh("source")
        source, first.iter = self.visit(first.iter), ast.copy_location(load(name), first.iter)
        with self.scope([name]):
            loops = self._as_loops(copied(node), name)
            return hook("generator_over", source, thunk(self._comprehension(node), name), loops)

    def _comprehension(self, node: Any) -> ast.expr:
        assert isinstance(node, COMPREHENSIONS)
        first = self.visit(node.generators[0].iter)
        with self.scope(bound_names(clause.target for clause in node.generators)):
            for index, clause in enumerate(node.generators):
                source = self.visit(clause.iter) if index else first
                clause.iter = hook("iterate", source, unpacking_pattern(clause.target))
                clause.target = self.visit(clause.target)
                clause.ifs = [self.test(test) for test in clause.ifs]
            for field in ("elt", "key", "value"):
                if hasattr(node, field):
                    setattr(node, field, self.visit(getattr(node, field)))
        return hook("created", node)

    visit_SetComp = visit_DictComp = _comprehension

    def visit_YieldFrom(self, node: ast.YieldFrom) -> ast.expr:
        return ast.YieldFrom(hook("iterate", self.visit(node.value)))


class _Truth(ast.expr):
    """Marks an operand of `and` or `or` inside a condition."""

    _fields = ("value",)
    value: ast.expr

    def __init__(self, value: Any = None) -> None:
        super().__init__()
        self.value = value
