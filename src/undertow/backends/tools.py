"""The optional packages, which are imported only when they are used."""

from __future__ import annotations

import importlib
import sys
from typing import Any

TOOLS = {  # each one's array type
    "jax": ("jax", "Array"),
    "torch": ("torch", "Tensor"),
    "autograd": ("autograd.tracer", "Box"),
}


def load(module: str) -> Any:
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name == package:
            error.add_note(f"This backend needs it: pip install 'undertow[{package}]'")
        raise


def tool_of(x: Any) -> str | None:
    """The package that this is an array or a tracer of, if any."""
    for package, (module, name) in TOOLS.items():
        if isinstance(x, getattr(sys.modules.get(module), name, ())):
            return package
    return None
