"""Ties the parts of the interpreter together, which reach each other through the trace."""

from __future__ import annotations

from types import FunctionType
from typing import Any

from undertow.capture.interpreter import calls, hooks
from undertow.tracing.trace import Trace


class Interpreter(Trace):
    """A trace that runs Python code through the hooks."""

    hooks = hooks
    interpret = staticmethod(calls.interpret)
    dispatch = staticmethod(calls.call_on_tracers)

    def enter(self, function: FunctionType, args: Any, kwargs: Any) -> Any:
        return calls.enter(self, function, args, kwargs)
