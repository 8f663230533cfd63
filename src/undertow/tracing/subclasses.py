"""Differentiated arrays of a subclass are traced as plain ones. This keeps what they add in view.

Which of the arrays computed from one would be of the subclass is not tracked, so any question
that depends on it is refused.
"""

from __future__ import annotations

from types import FunctionType, MethodType
from typing import Any

import numpy as np

from undertow.ir.nodes import Value
from undertow.tracing.trace import Extension, Trace, call, current


class _Arguments(Extension):
    def __init__(self, trace: Trace) -> None:
        self.originals: dict[Value, Any] = {}


def note(tracer: Any, original: Any) -> None:
    _Arguments.of(current()).originals[tracer.ir] = original


def examples(tracer: Any) -> list[Any]:
    """A plain object of each type that a traced array may have."""
    originals = _Arguments.of(tracer.trace_of).originals.values()
    return [np.empty((1,) * tracer.ndim, tracer.dtype), *originals]


def attribute(tracer: Any, name: str, default: Any) -> Any:
    """An attribute that `ndarray` lacks."""
    trace, arguments = tracer.trace_of, _Arguments.of(tracer.trace_of).originals
    owners = [x for x in arguments.values() if name in dir(x)]
    if not owners:
        return default
    trace.cannot_stage(f"`{name}` of a {type(owners[0]).__name__} is read")
    original = arguments.get(tracer.ir)
    if original is None:
        trace.refuse(
            f"`{name}` is read from an array that may or may not be a {type(owners[0]).__name__}",
            "read it from the argument itself",
        )
    member = getattr(type(original), name, None)
    if type(member) is property:
        return call(member.fget, tracer)
    return MethodType(member, tracer) if type(member) is FunctionType else getattr(original, name)
