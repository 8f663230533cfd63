"""Finds the syntax tree from which a loaded code object was compiled."""

from __future__ import annotations
import __future__

import ast
import contextlib
import functools
import linecache
import re
import sys
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from undertow.capture.syntax.depth import with_a_whole_stack

FunctionNode = ast.FunctionDef | ast.Lambda
FUTURE_FLAGS = __future__.annotations.compiler_flag
AGAIN = "<undertow source>"  # the file name under which source is parsed a second time


class Definition(NamedTuple):
    node: FunctionNode
    class_name: str | None  # of the innermost enclosing class, for private names


@with_a_whole_stack
def find_definition(code: CodeType, module_globals: dict[str, Any]) -> Definition | None:
    """None if there is no source, or if the source no longer compiles to this code."""
    for attempt in range(2):
        if attempt:
            linecache.checkcache(code.co_filename)  # the module may have been reloaded
        module = _parse(text := _source_text(code, module_globals))
        for statement in module.body if module else ():
            if _first_line(statement) <= code.co_firstlineno <= (statement.end_lineno or 0):
                assert module is not None
                is_current = _compiles_to(code, statement, module, text) or any(
                    _same_code(code, other)
                    for other in _with_rewritten_asserts(text, module_globals.get("@pytest_ar"))
                )
                if is_current and (found := _match(code, statement)):
                    return found
    return None


def _source_text(code: CodeType, module_globals: dict[str, Any]) -> str:
    if code.co_filename == "<string>" and sys.argv[:1] == ["-c"]:
        return sys.orig_argv[-len(sys.argv)] + "\n"
    if code.co_filename == "<dynamic-code>":  # sent by cloudpickle, to a worker of this script
        return "".join(linecache.getlines(sys.argv[0]))
    if code.co_filename.startswith("<frozen "):
        return "".join(linecache.getlines(module_globals.get("__file__") or ""))
    return "".join(linecache.getlines(code.co_filename, module_globals))


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Python has warned about this source before. `catch_warnings` would silence all threads."""
    filters: Any = warnings.filters
    kinds = SyntaxWarning, DeprecationWarning
    filters[:0] = ours = [("ignore", None, kind, re.compile(AGAIN), 0) for kind in kinds]
    try:
        yield
    finally:
        for entry in ours:
            with contextlib.suppress(ValueError):  # another thread may have reset them
                filters.remove(entry)


@functools.lru_cache(maxsize=64)
def _parse(text: str) -> ast.Module | None:
    try:
        with _quietly():
            return ast.parse(text, AGAIN)
    except (SyntaxError, ValueError):
        return None


def _first_line(node: Any) -> int:
    return int(min([node.lineno, *(d.lineno for d in getattr(node, "decorator_list", ()))]))


def _definitions(tree: ast.AST) -> list[Definition]:
    """Innermost first."""
    found = []
    pending: list[tuple[ast.AST, str | None]] = [(tree, None)]
    while pending:
        node, class_name = pending.pop()
        if isinstance(node, FunctionNode):
            found.append(Definition(node, class_name))
        elif isinstance(node, ast.ClassDef):
            class_name = node.name
        pending += [(child, class_name) for child in ast.iter_child_nodes(node)]
    return found[::-1]


def _match(code: CodeType, statement: ast.stmt) -> Definition | None:
    # A line may hold several lambdas. The right one is the innermost that spans the code.
    spans = [
        ((line, start), (end_line, end))
        for line, end_line, start, end in code.co_positions()
        if line and end_line and start is not None and end
    ]
    matches = []
    for definition in _definitions(statement):
        node = definition.node
        if (_first_line(node), getattr(node, "name", "<lambda>")) != (
            code.co_firstlineno,
            code.co_name,
        ):
            continue
        low, high = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
        if isinstance(node, ast.Lambda):
            low = node.body.lineno, node.body.col_offset
            if not all(low <= start and end <= high for start, end in spans):
                continue
        matches.append(definition)
    return matches[0] if matches and (spans or len(matches) == 1) else None


def _compiles_to(code: CodeType, statement: ast.stmt, module: ast.Module, text: str) -> bool:
    # A module's imports change how method calls compile, and a notebook compiles each
    # statement by itself.
    imports: list[ast.stmt] = [
        node
        for node in module.body
        if not isinstance(node, ast.FunctionDef | ast.ClassDef) and node is not statement
    ]
    for body in ([*imports, statement], [statement]):
        try:
            compiled = _compile(tuple(body), code.co_flags & FUTURE_FLAGS)
        except RecursionError:  # Python compiles deeper expressions from text than from a tree
            compiled = _compile(text, code.co_flags & FUTURE_FLAGS)
        if any(_same_code(code, other) for other in compiled):
            return True
    return False


@functools.lru_cache(maxsize=256)
def _compile(body: tuple[ast.stmt, ...] | str, flags: int) -> list[CodeType]:
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    source = body if isinstance(body, str) else ast.Module(list(body), [])
    try:
        with _quietly():
            module = compile(source, AGAIN, "exec", flags, dont_inherit=True)
    except SyntaxError:
        return []
    return list(nested_code(module))


@functools.lru_cache(maxsize=16)
def _with_rewritten_asserts(text: str, rewriter: Any) -> list[CodeType]:
    """A module as pytest compiles it. pytest leaves its rewriter among the module's globals."""
    if rewriter is None:
        return []
    with _quietly():
        rewriter.rewrite_asserts(module := ast.parse(text, AGAIN), text.encode())
    return _compile(tuple(module.body), 0)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _same_code(a: Any, b: Any) -> bool:
    if not (isinstance(a, CodeType) and isinstance(b, CodeType)):
        return type(a) is type(b) and (repr(a) == repr(b) or (isinstance(a, frozenset) and a == b))
    fields = "co_name co_firstlineno co_code co_names co_varnames co_freevars co_argcount".split()
    return (
        all(getattr(a, field) == getattr(b, field) for field in fields)
        and len(a.co_consts) == len(b.co_consts)
        and all(map(_same_code, a.co_consts, b.co_consts))
    )
