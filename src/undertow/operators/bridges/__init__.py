"""Makes a function, with a backend's derivatives, one operation of JAX, PyTorch or autograd."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

from undertow.backends import flattening
from undertow.backends.leaves import is_foreign, leaves_of, unbound
from undertow.backends.selection import first_order
from undertow.backends.tools import TOOLS, tool_of
from undertow.errors import UnsupportedError
from undertow.operators.derived import Args, Keywords


def find(args: Args, kwargs: Keywords) -> Callable[[Any, Any, Args, Keywords], Any] | None:
    """`bridge`, if the arguments hold another tool's arrays."""
    return bridge if any(map(sys.modules.get, TOOLS)) and _arrays(args, kwargs) else None


def _arrays(args: Args, kwargs: Keywords) -> list[Any]:
    return [x for x in leaves_of((args, kwargs)) if is_foreign(x)]


def bridge(f: Any, backend: Any, args: Args, kwargs: Keywords) -> Any:
    inner = first_order(backend)
    if isinstance(inner, str) or not inner.array_types:  # what `f` is bound to may be traced too
        f, args, kwargs = unbound(f, args, kwargs)
        if type(f) is MethodType and _arrays((f.__self__,), {}):
            f, args = f.__func__, (f.__self__, *args)
    arrays = _arrays(args, kwargs)
    own_types = () if isinstance(inner, str) else inner.array_types
    if all(isinstance(x, own_types) for x in arrays):  # the tool can follow `f` itself
        assert not isinstance(inner, str)
        return flattening.call_with_own_arrays(inner, f, args, kwargs)
    tools = sorted({tool_of(x) or "" for x in arrays})
    if len(tools) > 1:
        raise UnsupportedError(
            f"one call of a function from differentiate_with has arrays of {' and '.join(tools)}",
            "pass NumPy arrays in place of those that are constants",
        )
    return importlib.import_module(f"{__name__}.{tools[0]}").call(f, backend, args, kwargs)
