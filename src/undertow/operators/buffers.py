"""Writes a derivative into arrays that the caller already has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from undertow import trees
from undertow.capture.interpreter.attributes import attribute
from undertow.tracing.trace import call, state
from undertow.trees.nodes import step

Write = tuple[Any, Any]


def fill(buffer: Any, result: Any) -> Any:
    """`result`, moved into the buffer's arrays. Nothing is written unless all of it fits."""
    if state.trace is not None and trees.children(buffer) is not None:
        state.trace.cannot_stage("`into` is given a container or an object")
    writes: list[Write] = []
    finish = _plan(buffer, result, "buffer", writes)
    for target, source in writes:
        call(np.copyto, target, source)
    return finish()


def _plan(buffer: Any, result: Any, path: str, writes: list[Write]) -> Callable[[], Any]:
    if result is None:
        return lambda: buffer
    if hasattr(result, "indptr"):
        has_pattern = getattr(buffer, "format", None) == result.format and all(
            np.array_equal(getattr(buffer, name), getattr(result, name))
            for name in ("shape", "indptr", "indices")
        )
        if not has_pattern:
            raise TypeError(f"{path} must be a sparse array with the result's format and pattern")
        _plan(buffer.data, result.data, f"{path}.data", writes)
        return lambda: buffer
    parts = trees.children(result)
    if parts is None:
        if not isinstance(buffer, np.ndarray) and not isinstance(result, np.ndarray):
            if path != "buffer":
                return lambda: result  # a number takes the place of the one in its container
        shape, dtype = np.shape(result), np.result_type(result)
        if not isinstance(buffer, np.ndarray) or (buffer.shape, buffer.dtype) != (shape, dtype):
            raise TypeError(f"{path} must be an array of {dtype} and shape {shape}")
        if not attribute(buffer, "flags").writeable:
            raise ValueError(f"{path} is read-only")
        writes.append((buffer, result))
        return lambda: buffer
    given = trees.children(buffer) or {}
    if missing := [key for key, part in parts.items() if part is not None and key not in given]:
        raise TypeError(
            f"{path}{step(result, missing[0])} is missing: the buffer must be laid out like the "
            "result, as undertow.zero_tangent makes it for a gradient"
        )
    plans = {
        key: _plan(given[key], part, path + step(result, key), writes)
        for key, part in parts.items()
        if key in given
    }
    put = trees.rebuild if isinstance(buffer, tuple) else trees.refill
    return lambda: put(buffer, {**given, **{key: plan() for key, plan in plans.items()}})
