"""Puts plain values in place of a finished trace's tracers, wherever they were stored."""

from __future__ import annotations

import collections
import threading
from types import CellType
from typing import Any

from undertow import trees
from undertow.tracing.journal import UNBOUND, Place
from undertow.tracing.trace import Trace
from undertow.tracing.tracers import is_traced
from undertow.trees.packings import is_sparse_type


class Untracer:
    """Changes what is mutable in place. `originals` are what to use for some objects, by id."""

    def __init__(self, trace: Trace, originals: dict[int, Any]) -> None:
        self.trace, self.seen = trace, dict(originals)

    def __call__(self, x: Any) -> Any:
        if is_traced(x):
            return self.trace.peek(x) if x.trace_of is self.trace else x
        if id(x) in self.seen:
            return self.seen[id(x)]
        if type(x) is Place or type(x) is CellType:
            place = x if type(x) is Place else Place(x)
            if (content := place.get()) is not UNBOUND and (plain := self(content)) is not content:
                place.set(plain)
        elif type(x) is collections.deque:
            for i, item in enumerate(list(x)):
                x[i] = self(item)
        elif isinstance(x, BaseException):
            self._exception(x)
        elif isinstance(x, threading.local):
            self(vars(x))
        else:
            if is_sparse_type(type(x)) and is_traced(getattr(x, "data", None)):
                x.data = self(x.data)
            return self._tree(x)
        return x

    def _exception(self, error: BaseException) -> None:
        self.seen[id(error)] = error
        error.args = self(error.args)
        if isinstance(error, StopIteration):
            error.value = self(error.value)
        self(vars(error))

    def _tree(self, x: Any) -> Any:
        parts = trees.children(x)
        if not parts:
            return x
        self.seen[id(x)] = x
        plain = {key: self(part) for key, part in parts.items()}
        if any(plain[key] is not parts[key] for key in parts):
            change = trees.rebuild if isinstance(x, tuple) else trees.refill
            self.seen[id(x)] = change(x, plain)
        return self.seen[id(x)]
