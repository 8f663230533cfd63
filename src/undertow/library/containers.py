"""What the tracers for other packages' containers share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any, ClassVar, NoReturn

from undertow.capture.interpreter.callables import without_own_name
from undertow.tracing.composites import Composite
from undertow.tracing.trace import UNKNOWN, current
from undertow.tracing.tracers import is_traced


class Container(Composite):
    """It offers a part of its class's interface. The rest is refused."""

    __slots__ = ()
    PUBLIC: ClassVar[frozenset[str]] = frozenset()

    def attribute(self, name: str) -> Any:
        if name in self.PUBLIC:
            found = getattr(self, name)
            if type(found) is not MethodType:
                return found
            original = getattr(self.__class__, name)
            return functools.partial(in_place_of, original, found.__func__, self)
        if not hasattr(self.example(), name):
            raise AttributeError(f"'{self.__class__.__name__}' object has no attribute '{name}'")
        unsupported(f"`{name}` of a {self.__class__.__name__}")

    def set_attribute(self, name: str, value: Any) -> None:
        unsupported(f"assigning to `{name}` of a {self.__class__.__name__}")

    def __delitem__(self, key: Any) -> None:
        unsupported(f"deleting from a {self.__class__.__name__}")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "ir":
            raise AttributeError(name)
        return self.attribute(name)

    def __bool__(self) -> bool:
        unsupported(f"the truth value of a {self.__class__.__name__}")


def unsupported(what: str) -> NoReturn:
    current().refuse(
        f"{what} is not supported where the numbers are traced",
        "work on its numbers as a NumPy array: .to_numpy() of a pandas object, or .data or "
        ".toarray() of a sparse matrix",
    )


def in_place_of(original: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls an overlay. If that fails, either the original raises too or the call is refused."""
    try:
        return function(*args, **kwargs)
    except (TypeError, ValueError, LookupError) as error:
        failure = error
    is_unknown = current().on_values(original, *args, **kwargs) is UNKNOWN
    if is_unknown and not isinstance(failure, TypeError):
        raise failure  # it may be in a branch that is never taken
    unsupported(f"this use of `{original.__name__}` ({without_own_name(failure)})")


def reflected(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: function(b, a)


def fixed(x: Any, purpose: str) -> Any:
    """Labels, keys and patterns as plain data."""
    if type(x) in (tuple, list):
        return type(x)([fixed(item, purpose) for item in x])
    if type(x) is slice:
        return slice(*fixed((x.start, x.stop, x.step), purpose))
    if isinstance(x, Container) and current().stages:
        unsupported(f"{purpose} by a {x.__class__.__name__}")
    if is_traced(x):
        return x.require_data(purpose)
    if callable(x):  # it would be shown positions in place of the numbers
        unsupported(f"{purpose} by a function")
    return x
