"""From what a user passes as `backend=` to an engine's name or a backend."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from undertow.backends.autograd import Autograd
from undertow.backends.jax import Jax
from undertow.backends.numerical import ComplexStep, FiniteDifferences
from undertow.backends.protocol import Backend
from undertow.backends.torch import Torch
from undertow.errors import UnsupportedError

ENGINES = ("auto", "native", "eager")
NAMED: dict[str, Backend] = {
    "finite": FiniteDifferences(),
    "complex": ComplexStep(),
    "jax": Jax(),
    "torch": Torch(),
    "autograd": Autograd(),
}


@dataclass(frozen=True)
class SecondOrder:
    """`inner` takes first derivatives, and `outer` differentiates those.

    Each is a name or a backend. Two different tools cannot see into each other, so either both
    are one tool or one of them is finite differences.
    """

    outer: str | Backend
    inner: str | Backend

    def __post_init__(self) -> None:
        levels(self)


Choice = str | Backend | SecondOrder


class _Completed(Backend):
    """Gives the defaults to an object that has a backend's methods but not its base class."""

    def __init__(self, partial: Any) -> None:
        self.partial = partial

    def __getattribute__(self, name: str) -> Any:
        partial = object.__getattribute__(self, "partial")
        is_given = not name.startswith("_") and hasattr(partial, name)
        return getattr(partial, name) if is_given else object.__getattribute__(self, name)

    def __repr__(self) -> str:
        return repr(self.partial)


def resolve(backend: Any) -> Choice:
    """An engine's name, or an object."""
    if isinstance(backend, str):
        if backend not in (names := (*ENGINES, *NAMED)):
            raise ValueError(
                f"backend must be one of {', '.join(map(repr, names))} or a Backend, "
                f"not {backend!r}"
            )
        return NAMED.get(backend, backend)
    if isinstance(backend, type):
        raise TypeError(f"backend must be an object, not a class: write {backend.__name__}()")
    if isinstance(backend, SecondOrder):
        return backend
    complete: Backend = backend if Backend in type(backend).__mro__ else _Completed(backend)
    if not complete.modes:
        raise TypeError(
            f"backend must be a name, or an object that defines pushforward or pullback, "
            f"not {backend!r}"
        )
    return complete


def first_order(backend: Any) -> str | Backend:
    """What takes a first derivative."""
    found = resolve(backend)
    return levels(found)[1] if isinstance(found, SecondOrder) else found


def one_backend(backend: Any) -> Backend:
    """For a choice that is known to be no engine."""
    found = first_order(backend)
    assert not isinstance(found, str)
    return found


def levels(backend: Any) -> tuple[str | Backend, str | Backend]:
    """What takes a second derivative, and what takes the first one inside it."""
    found = resolve(backend)
    if not isinstance(found, SecondOrder):
        nests = isinstance(found, str) or found.nests
        # A wide stencil of high order bears the noise of a first derivative that is estimated.
        return (found if nests else FiniteDifferences(order=4)), found
    outer, inner = resolve(found.outer), resolve(found.inner)
    if isinstance(outer, SecondOrder) or isinstance(inner, SecondOrder):
        raise TypeError("SecondOrder takes two first-order backends, not another SecondOrder")
    if isinstance(outer, str) and isinstance(inner, str):
        return inner, inner  # one program has both derivatives
    if _are_one_tool(outer, inner):
        return outer, inner
    if _samples(inner) and not _samples(outer):  # derivatives commute
        outer, inner = inner, outer
    if not _samples(outer):
        raise ValueError(
            f"{found.outer!r} cannot differentiate a derivative that {found.inner!r} takes. Use "
            f'one tool for both, or SecondOrder("finite", {found.inner!r})'
        )
    return (FiniteDifferences(order=4) if outer is NAMED["finite"] else outer), inner


def require_order(backend: Any, order: int) -> None:
    outer, inner = levels(backend)
    if order > 2 and not one_backend(outer).nests:
        raise UnsupportedError(
            f"a derivative of order {order} by {inner!r} needs differences of differences, which "
            "would be mostly rounding error",
            'use backend="auto", "jax", "torch" or "autograd"',
        )


def _are_one_tool(outer: str | Backend, inner: str | Backend) -> bool:
    if isinstance(outer, str) or isinstance(inner, str):
        return False
    return outer.nests and inner.nests and outer.array_types == inner.array_types


def _samples(backend: str | Backend) -> bool:
    """Whether it needs nothing of a function but its values at real points."""
    return not (isinstance(backend, str | ComplexStep) or backend.array_types)
