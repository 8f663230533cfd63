"""Cuts a failing program down, for as long as it fails in the same way."""

import ast
import copy
import itertools
import re
from dataclasses import replace

from tests.fuzz.checking import Reference
from tests.fuzz.ways import objective
from tests.fuzz.world import Plan


def _simpler_plans(plan):
    for way in plan.ways[::-1] if len(plan.ways) > 1 else ():
        yield replace(plan, ways=tuple(other for other in plan.ways if other != way))
    for name in ("layout", "changes", "is_single", "is_foreseen", "half", "n"):
        if getattr(plan, name) != getattr(Plan, name):
            yield replace(plan, **{name: getattr(Plan, name)})


def _replacements(node):
    """Nothing or a body in place of a statement, and a part in place of an expression."""
    if isinstance(node, ast.stmt):
        yield []
        if not isinstance(node, ast.FunctionDef):
            yield from filter(None, (getattr(node, name, None) for name in ("body", "orelse")))
    elif isinstance(node, ast.BinOp):
        yield from (node.left, node.right)
    elif isinstance(node, ast.IfExp):
        yield from (node.body, node.orelse)
    elif isinstance(node, ast.BoolOp):
        yield from node.values
    elif isinstance(node, ast.Tuple) and isinstance(node.elts[-1], ast.Tuple):
        yield node.elts[0]
    elif isinstance(node, ast.Call):
        yield from node.args[::-1]
        if isinstance(node.func, ast.Attribute):
            yield node.func.value
    elif isinstance(node, ast.UnaryOp):
        yield node.operand


class _Replace(ast.NodeTransformer):
    def __init__(self, old, new):
        self.old, self.new = old, new

    def visit(self, node):
        return self.new if node is self.old else self.generic_visit(node)


def _simpler_sources(source):
    """Statements first, as they take the most with them. What ends a `while` loop stays."""
    tree = ast.parse(source)
    loops = [node for node in ast.walk(tree) if isinstance(node, ast.While)]
    steps = [x for loop in loops for x in loop.body if re.match(r"i\d+ \+=", ast.unparse(x))]
    kept = {node for x in (*steps, *(loop.test for loop in loops)) for node in ast.walk(x)}
    for node in sorted(ast.walk(tree), key=lambda node: not isinstance(node, ast.stmt)):
        for new in () if node in kept else _replacements(node):
            twin, old, new = copy.deepcopy((tree, node, new))
            yield ast.unparse(_Replace(old, new).visit(twin)) + "\n"


def _plain_outcome(program):
    """The type of exception, or `float`. This is far cheaper than a check."""
    try:
        found = Reference.find(program.define(), program.plan, 0)
    except (SyntaxError, KeyError):
        return None
    if found and found.plain.error:
        return type(found.plain.error)
    return float if found and isinstance(objective(found.plain.result), float) else None


def shrink(program, fault_of):
    """`fault_of(program)` says how it fails. It is not asked about cuts that break the program."""
    fault, allowed = fault_of(program), {float, _plain_outcome(program)} - {None}

    def fails(candidate):
        return _plain_outcome(candidate) in allowed and fault_of(candidate) == fault

    def candidates(program):
        yield from (replace(program, plan=plan) for plan in _simpler_plans(program.plan))
        yield from (replace(program, source=text) for text in _simpler_sources(program.source))

    start = 0  # after a success the search goes on from the same place, and then from the top
    while True:
        rest = itertools.islice(enumerate(candidates(program)), start, None)
        if found := next((pair for pair in rest if fails(pair[1])), None):
            start, program = found
        elif start:
            start = 0
        else:
            return program
