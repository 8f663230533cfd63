"""The optional packages, which are imported only when they are used."""

from __future__ import annotations

import functools
import importlib
import sys
from typing import Any

TOOLS = ("jax", "torch", "autograd")
_ARRAY_TYPES = (
    ("jax", "jax", "Array"),
    ("jax", "jax.core", "Tracer"),
    ("torch", "torch", "Tensor"),
    ("autograd", "autograd.tracer", "Box"),
)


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
