"""For an overlay that leaves some calls to the function's own Python source."""

from __future__ import annotations

from typing import Any

from undertow.capture.interpreter import calls, compiled
from undertow.tracing.trace import current


def by_source(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a Python function as if it had no overlay."""
    source: Any = getattr(function, "_implementation", function)  # under NumPy's dispatcher
    trace = current()
    if compiled.needs_no_entering(trace, source, args, kwargs):
        return compiled.call_compiled(trace, function, args, kwargs)
    return calls.enter(trace, source, args, kwargs)
