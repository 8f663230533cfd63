"""What the backends for other packages have in common. A package is imported on first use."""

from __future__ import annotations

import functools
import importlib
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from undertow.backends.protocol import Backend

TOOLS = ("jax", "torch", "autograd")
_ARRAY_TYPES = (
    ("jax", "jax", "Array"),
    ("jax", "jax.core", "Tracer"),
    ("torch", "torch", "Tensor"),
    ("autograd", "autograd.tracer", "Box"),
)


class Tool(Backend):
    """Exact to rounding, and able to differentiate its own derivatives."""

    @property
    def nests(self) -> bool:
        return True

    @property
    def unsupported(self) -> frozenset[str]:
        return frozenset(["mutation", "sparse"])

    @property
    def tolerance(self) -> float:
        return 1e-12


class Shared:
    """A context that changes the whole process. The first thread in enters, the last out exits."""

    def __init__(self, make: Callable[[], AbstractContextManager[Any]]) -> None:
        self.make, self.lock, self.users = make, threading.Lock(), 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.context = self.make()
                self.context.__enter__()
            self.users += 1

    def __exit__(self, *error: Any) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.context.__exit__(None, None, None)


@functools.cache
def load(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        if error.name == package:
            error.add_note(f"This backend needs it: pip install 'undertow[{package}]'")
        raise


def is_tracer(x: Any) -> bool:
    """Whether this carries a derivative that would be lost on the way to NumPy."""
    tool = tool_of(x)
    return tool == "autograd" or (tool == "jax" and isinstance(x, load("jax").core.Tracer))


def tool_of(x: Any) -> str | None:
    """The package that this is an array or a tracer of, if any."""
    return _tool_of_type(type(x))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=1024)
def _tool_of_type(cls: type) -> str | None:
    for package, module, name in _ARRAY_TYPES:
        if issubclass(cls, getattr(sys.modules.get(module), name, ())):
            return package
    return None
