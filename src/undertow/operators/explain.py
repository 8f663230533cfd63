"""`explain`: what was compiled, what was not, and why."""

from __future__ import annotations

import html
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from undertow.capture.program import Goal
from undertow.errors import CheckFailed, Location
from undertow.ir import control
from undertow.ir.printer import show
from undertow.runtime.dispatch import Dispatcher, Options
from undertow.runtime.engines import native_obstacle
from undertow.runtime.executable import Executable
from undertow.runtime.outcomes import replay
from undertow.runtime.tracebacks import hide_own_frames
from undertow.runtime.variants import NOT_FOUND
from undertow.tracing.modes import REVERSE
from undertow.tracing.signals import CannotStage
from undertow.transforms import pipeline
from undertow.transforms.autodiff.memory_use import saved_bytes


@dataclass
class Part:
    """One part of the function. `reason` says why it is not machine code, if it is not."""

    what: str
    location: Location | None
    reason: str | None = None
    inner: Location | None = None  # the line at fault, if that is in a library


@dataclass
class Report:
    name: str
    is_native: bool  # whether the function was compiled as a whole
    parts: list[Part]
    compile_seconds: float
    saved_bytes: int
    ir: dict[str, str] = field(default_factory=dict)

    def _rows(self) -> Iterator[tuple[str, str]]:
        yield "Compile time", f"{self.compile_seconds:.2f} s"
        yield "Saved for the reverse pass", f"{self.saved_bytes:,} bytes"
        for part in self.parts:
            where = f" at {part.location}{part.location.excerpt()}" if part.location else ""
            where += f"\nwhich reaches {part.inner}{part.inner.excerpt()}" if part.inner else ""
            why = f"\nCause: {part.reason}" if part.reason else ""
            yield "Not native" if part.reason else "Native", f"{part.what}{where}{why}"
        yield from self.ir.items()

    def __str__(self) -> str:
        rows = (
            f"{label}:{chr(10) if label in self.ir else ' '}{text}" for label, text in self._rows()
        )
        return "\n".join([f"The gradient of {self.name}", *rows])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        cell = 'style="text-align: left; vertical-align: top"'
        rows = "".join(
            f"<tr><th {cell}>{html.escape(label)}</th>"
            f"<td {cell}><pre>{html.escape(text)}</pre></td></tr>"
            for label, text in self._rows()
        )
        return f"<table><caption>The gradient of {html.escape(self.name)}</caption>{rows}</table>"


def _failed(what: str, failure: BaseException) -> Part:
    if isinstance(failure, CannotStage):
        refusal = failure.refusal
        return Part(what, refusal.location, refusal.cause, refusal.inner)
    if isinstance(failure, CheckFailed):
        return Part(
            what, failure.location, f"compiled code handed over to Python: {failure.reason}"
        )
    return Part(what, None, f"staging raised {failure!r}")


def _each_once(parts: list[Part]) -> list[Part]:
    """One line stops every loop and call around it. The outermost stands for them all."""
    found: dict[Any, Part] = {}
    for part in parts:
        at = part.inner or part.location
        place = at and (at.code.co_filename, at.line)
        is_named = not part.reason or parts[0].reason is None
        found.setdefault((place, part.reason, is_named and part.what), part)
    return list(found.values())


def _calls_into_python(executable: Executable) -> Iterator[Part]:
    function, _ = executable.lower(pipeline.gradient)
    contiguous = executable.contiguous
    from undertow.engines.cpu import engine  # LLVM is slow to load

    for op in engine.lower(function, contiguous)[2].callbacks:
        if op.primitive is control.python:
            yield Part(f"the call of {op.attributes['name']}", op.location, "it is made by Python")
        elif op.primitive is control.call:
            yield Part(repr(op.attributes["callee"]).strip("<>"), op.location, "Python gives it")
        else:
            yield Part(f"the operation {op.primitive}", op.location, "it is run by NumPy or SciPy")


def explain(
    f: Callable[..., Any],
    *args: Any,
    argnums: int | Sequence[int] = 0,
    ir: bool = False,
    **kwargs: Any,
) -> Report:
    """Differentiate one call of `f`, with that call's effects, and report how it ran.

    A result that is not one number is summed. With `ir`, the report also holds the captured
    program and its gradient. Other keyword arguments go to `f`.
    """
    positions = tuple(argnums) if isinstance(argnums, Sequence) else argnums
    options = Options(Goal(positions, modes=(REVERSE,)))
    dispatcher, start = Dispatcher(options), time.perf_counter()
    try:
        outcome = dispatcher.call(pipeline.gradient, f, args, kwargs, keep_inputs=True)
    except Exception as error:
        hide_own_frames(error)
        raise
    first, outcome.settle = time.perf_counter(), None
    replay(outcome, pipeline.gradient, ())
    seconds = max((first - start) - (time.perf_counter() - first), 0.0)
    saved = int(replay(outcome, saved_bytes, ())[0])

    # What the first call learned about opaque calls may let the next one compile.
    bailed = dispatcher.bailed
    staged, executable, _, _ = dispatcher.find(dispatcher.request(f, args, kwargs)) or NOT_FOUND
    name = getattr(f, "__qualname__", type(f).__name__)
    if obstacle := native_obstacle():
        executable, parts = outcome.executable, [Part("the whole function", None, obstacle)]
    elif executable is not None and not bailed:
        parts = [Part("the whole function", None), *_calls_into_python(executable)]
    else:
        executable = outcome.executable
        parts = [
            _failed(
                "the function as a whole, stopped",
                bailed or getattr(staged, "failure", RuntimeError()),
            )
        ]
        for attempt in dispatcher.parts.attempts.values():
            where = (
                f"{attempt.what} in line {attempt.location.line}, stopped"
                if attempt.location
                else attempt.what
            )
            parts.append(
                _failed(where, attempt.failure)
                if attempt.failure
                else Part(attempt.what, attempt.location)
            )
    report = Report(name, not parts[0].reason, _each_once(parts), seconds, saved)
    if ir:
        report.ir["Captured IR"] = show(executable.problem.function, lines=True)
        report.ir["Gradient IR"] = show(executable.lower(pipeline.gradient)[0], lines=True)
    return report
