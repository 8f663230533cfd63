"""Refusals, and the source locations that they point to."""

from __future__ import annotations

import ast
import enum
import functools
import itertools
import linecache
import os
import sysconfig
import textwrap
import time
from types import CodeType
from typing import NamedTuple

IMPORTED_AT = time.time()  # this is the first of undertow's modules to run
_PACKAGE = os.path.dirname(__file__) + os.sep
_INSTALLED = (*(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")), "<frozen")

STAGING_FIX = (
    "use backend='auto', which runs such code with NumPy, or move this out of the function"
)


@functools.cache
def is_ours(filename: str) -> bool:
    return filename.startswith(_PACKAGE)


@functools.cache
def is_installed(filename: str) -> bool:
    return filename.startswith(_INSTALLED)


class Location(NamedTuple):
    """One instruction of the user's code. Lines and columns are looked up only when shown."""

    code: CodeType
    offset: int

    def position(self) -> tuple[int | None, int | None, int | None, int | None]:
        return next(itertools.islice(self.code.co_positions(), max(self.offset, 0) // 2, None))

    @property
    def line(self) -> int:
        return self.position()[0] or self.code.co_firstlineno

    def __str__(self) -> str:
        function = self.code.co_qualname.split(".<locals>.")
        name = next((part for part in reversed(function) if not part.startswith("_ut")), "?")
        return f"{self.code.co_filename}:{self.line}, in {name}"

    def callee(self) -> str | None:
        """If this is a call: what it calls, as the source writes it."""
        first, last, start, end = self.position()
        if first is None or last is None or start is None:
            return None
        lines = [
            linecache.getline(self.code.co_filename, n).encode() for n in range(first, last + 1)
        ]
        lines[-1] = lines[-1][:end]
        try:
            node = ast.parse(b"(" + b"".join(lines)[start:] + b")", mode="eval").body
        except SyntaxError:
            return None
        return ast.unparse(node.func) if isinstance(node, ast.Call) else None

    def excerpt(self) -> str:
        """The source line, with carets under the expression."""
        text = linecache.getline(self.code.co_filename, self.line).rstrip()
        if not text:
            return ""
        first, last, start, end = self.position()
        indent = len(text) - len(text.lstrip())
        shown = f"\n    {text[indent:]}"
        if start is None or end is None:
            return shown
        encoded = text.encode()  # columns count bytes
        stop = end if first == last else len(encoded)
        start, end = (len(encoded[:column].decode(errors="ignore")) for column in (start, stop))
        return f"{shown}\n    {' ' * (start - indent)}{'^' * max(end - start, 1)}"


class UnsupportedError(Exception):
    """undertow cannot give a right answer for this code, so it gives none."""

    def __init__(
        self, cause: str, fix: str, location: Location | None = None, inner: Location | None = None
    ) -> None:
        """`inner` is the line at fault, if that is in a library which `location` calls."""
        super().__init__(cause, fix)
        self.cause, self.fix, self.location, self.inner = cause, fix, location, inner

    def __str__(self) -> str:
        where = f"{self.location}{self.location.excerpt()}" if self.location else "(no source line)"
        cause, fix = self.cause, self.fix
        if self.location and self.inner:
            callee = self.location.callee()
            cause = f"inside {callee or 'this operation'}, {cause}"
            where += f"\nwhich reaches {self.inner}{self.inner.excerpt()}"
            if fix is not STAGING_FIX:  # the rest are for code that the user can change
                name = callee or "function"
                fix = f'estimate this one call, with undertow.differentiate_with({name}, "finite")'
                fix += "" if callee else " around a function that holds it"
                fix += ", or give it a rule (see undertow.rules)"
        paragraphs = (("Cause: ", cause), ("Fix:   ", fix))
        wrapped = (
            textwrap.fill(text, 96, initial_indent=label, subsequent_indent=" " * len(label))
            for label, text in paragraphs
        )
        return "\n".join([where, *wrapped])

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        # Code objects do not pickle, and process pools send exceptions back that way.
        cause = f"{self.cause} ({self.location})" if self.location else self.cause
        return type(self), (cause, self.fix)


class MissingRuleError(UnsupportedError):
    """A differentiated value reached a function whose derivative is unknown."""


class RuleError(UnsupportedError):
    """A function, or the rule for it, does something that the rule does not declare."""


class SolveError(UnsupportedError, RuntimeError):
    """A derivative needs a solver's solution, and the solver did not find one that has any."""


class SlowTracingWarning(UserWarning):
    """A function does not compile, and tracing it takes most of each call."""


class Retry(enum.StrEnum):
    """The reasons to abandon a run for another compiled program, and not for Python."""

    MET_A_NAN = "a derivative is NaN"
    NEVER_WRITTEN = "the memory that arguments share is not written in this call"
    NEW_RESULT_TYPES = "a black box returned types that the program was not staged for"


class SideExit(str):
    """The reason to abandon a run at a path that gives a result too, but was not compiled."""


class CheckFailed(Exception):
    """A compiled program met a case that it leaves to Python, such as an index out of range."""

    def __init__(self, reason: str, location: Location | None = None) -> None:
        super().__init__(reason)
        self.reason, self.location = reason, location
