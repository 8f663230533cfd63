"""What staging can tell about a call without making it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from undertow.backends.leaves import Leaves
from undertow.capture.guards.variability import Variability
from undertow.capture.program import Goal, Request
from undertow.capture.staging.staged import StagingTrace, stage
from undertow.operators.derived import Args, Keywords
from undertow.runtime.dispatch import Options, dispatcher
from undertow.runtime.nesting import visible
from undertow.runtime.variants import NOT_FOUND
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import call
from undertow.tracing.tracers import is_traced
from undertow.trees.packings import is_packed_type


def sample(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """Numbers that most functions accept: positive, distinct, and positive definite if square."""
    if dtype.kind not in "fc":
        return np.ones(shape, dtype)
    x = np.random.default_rng(0).uniform(0.1, 0.4, shape)
    if len(shape) > 1 and shape[-1] == shape[-2]:
        x = x + x.mT + shape[-1] * np.eye(shape[-1])
    return np.asarray(x, dtype)


class _Watcher:
    """In the place of an operator, it notes the types of the function's result."""

    found: tuple[Any] | None = None

    def outermost(self, f: Any, args: Args, kwargs: Keywords) -> None:
        self.found = (Leaves().copy(_blank, visible(call(f, *args, **kwargs))),)


def _blank(x: Any, is_varied: bool) -> Any:
    if is_traced(x):
        if not all(type(n) is int for n in x.shape) or is_packed_type(x.__class__):
            raise CannotStage("the shape of a result is known only at run time")
        return np.zeros(x.shape, x.dtype)
    return x


def staged_result(f: Any, args: Sequence[Any]) -> tuple[Any] | None:
    """The result with zeros for its numbers, in a tuple, if the function stages."""
    watcher = _Watcher()
    stage(Request(f, tuple(args), {}, Goal(operator=watcher)), lambda: StagingTrace(Variability()))
    return watcher.found


def writes_to(f: Any, args: Sequence[Any], engine: str) -> bool:
    """Whether the call might write to one of these arguments."""
    request = Request(f, tuple(args), {})
    found = dispatcher(f, Options(Goal(), engine)).find(request)
    _, executable, inputs, _ = found or NOT_FOUND
    return executable is None or any(
        np.may_share_memory(inputs[k], x) for k in executable.written for x in args
    )
