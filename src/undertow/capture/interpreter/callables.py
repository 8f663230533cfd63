"""What can be told of a callable from outside: its name, its package and whether it is pure."""

from __future__ import annotations

import inspect
import re
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from undertow.capture.syntax.templates import HOOKS
from undertow.tracing.trace import current

# Packages whose functions depend on their arguments alone, and whose names are seldom rebound.
STABLE_PACKAGES = frozenset(
    "builtins math cmath numpy scipy operator _operator itertools functools _functools "
    "collections _collections _heapq _bisect numbers typing types abc _abc".split()
)
# These work on text alone, so a staging may call them once on text that is constant.
TEXT_PACKAGES = frozenset(
    "re _sre string textwrap unicodedata keyword tokenize hashlib _hashlib".split()
)
_IMPURE_MODULES = ("numpy.random", "numpy.testing", "scipy.stats", "scipy.io", "scipy.optimize")
_IMPURE = frozenset(
    "print open input exec eval hash vars dir globals locals breakpoint compile __import__ "
    "load loadtxt genfromtxt fromfile save savez savez_compressed savetxt memmap tofile dump "
    "seterr geterr seterrcall geterrcall set_printoptions printoptions".split()
)
# A function with one of these parameters reads a file or draws random numbers.
_IMPURE_PARAMETERS = frozenset("file fname filename fid path rng seed random_state".split())
_CLOCK_READINGS = ("now", "today")  # to `np.datetime64`


def module_of(function: Any) -> str:
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, ModuleType):
        return str((owner if isinstance(owner, type) else type(owner)).__module__)
    home = function.__globals__.get("__name__") if type(function) is FunctionType else None
    return str(getattr(function, "__module__", None) or home or type(function).__module__)


def name_of(function: Any) -> str:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    if isinstance(function, np.ufunc):  # which does not know its module
        return f"numpy.{name}" if hasattr(np, function.__name__) else f"the ufunc {name}"
    module = module_of(function).lstrip("_")
    return f"{module}.{name or type(function).__name__}".removeprefix("builtins.")


def without_own_name(failure: Exception) -> str:
    """Python names an overlay when the arguments do not fit it, and users know no such name."""
    return re.sub(r"^[\w.<>]+\(\)(?= (got|takes|missing) )", "undertow's version", str(failure))


def package_of(function: Any) -> str:
    return module_of(function).partition(".")[0]


def is_pure(function: Any) -> bool:
    return (
        package_of(function) in STABLE_PACKAGES
        and not module_of(function).startswith(_IMPURE_MODULES)
        and getattr(function, "__name__", None) not in _IMPURE
        and _IMPURE_PARAMETERS.isdisjoint(_parameters(function))
    )


def _parameters(function: Any) -> tuple[str, ...]:
    code = type(function) is FunctionType and getattr(inspect.unwrap(function), "__code__", None)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()


def is_foldable(function: Any, args: Any) -> bool:
    """Whether this call gives the same result every time, with no effect."""
    if package_of(function) in TEXT_PACKAGES:
        return True
    return is_pure(function) and not any(type(x) is str and x in _CLOCK_READINGS for x in args)


def is_new_function(x: Any) -> bool:
    """Whether the running capture has made it."""
    trace = current()
    is_inner = type(x) is FunctionType and HOOKS in x.__code__.co_freevars
    return is_inner and not trace.is_outside(x)
