"""Teach undertow a function: write its derivative, replace its body, or borrow another tool's.

A rule attaches to any callable, and every call of it is then differentiated by that rule.
These options are common to all:

- `when(*args, **kwargs)` limits the rule to the calls for which it returns true.
- `writes` gives the positions or the names of the arguments that the function changes.
- `override=True` replaces the rule that the callable has. Without it, that is an error.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from undertow.dialects import Dialect

__dialect__ = Dialect.DIRECT | Dialect.QUIET


from undertow.capture.guards.scopes import Registry
from undertow.operators.derived import Operator as _Operator
from undertow.rules import entry_points as _entry_points  # noqa: F401

__all__ = [
    "Registry",
    "from_autograd",
    "from_jax",
    "from_torch",
    "jet",
    "jvp",
    "nondifferentiable",
    "overlay",
    "vjp",
]

_Function = Callable[..., Any]
_F = TypeVar("_F", bound=_Function)
_When = _Function | None
_Writes = int | str | Iterable[int | str]


def _register(*settings: Any) -> None:
    from undertow.rules.rule import register  # which is too slow to import with undertow

    register(*settings)


def _black_box(f: _Function, backend: Any) -> Any:
    from undertow.rules.switch import differentiate_with  # which is as slow

    return differentiate_with(f, backend)


_Operator.black_box = _black_box


def _decorator(
    kind: str, targets: tuple[Any, ...], when: _When, writes: _Writes, override: bool
) -> Callable[[_F], _F]:
    def decorate(body: _F) -> _F:
        _register(kind, targets, body, when, writes, override)
        return body

    return decorate


def jvp(
    *targets: _Function, when: _When = None, writes: _Writes = (), override: bool = False
) -> Callable[[_F], _F]:
    """Decorates `rule(primals, tangents, **kwargs)`, which returns `(value, tangent)`.

    Both tuples have one entry for each positional argument. The rule updates a written argument
    and its tangent in place. Reverse mode comes by transposition.
    """
    return _decorator("jvp", targets, when, writes, override)


def vjp(
    *targets: _Function, when: _When = None, writes: _Writes = (), override: bool = False
) -> Callable[[_F], _F]:
    """Decorates `rule(*args, **kwargs)`, which returns `(value, pullback)`.

    `pullback(cotangent)` returns a tuple with one entry for each positional argument. After
    `cotangent` it also gets one for each written argument. Forward mode comes by transposition.
    """
    return _decorator("vjp", targets, when, writes, override)


def jet(*targets: _Function, when: _When = None, override: bool = False) -> Callable[[_F], _F]:
    """Decorates `rule(primals, series, **kwargs)`, which returns what `undertow.jet` would.

    `series` has a list of K derivatives for each positional argument. If the function has no
    other rule, this one with K = 1 also serves forward and reverse mode.
    """
    return _decorator("jet", targets, when, (), override)


def overlay(*targets: _Function, when: _When = None, override: bool = False) -> Callable[[_F], _F]:
    """Decorates a function whose body is differentiated in place of the targets'."""
    return _decorator("overlay", targets, when, (), override)


def nondifferentiable(
    target: _F, *others: _Function, when: _When = None, writes: _Writes = (), override: bool = False
) -> _F:
    """Treat what these functions return as constant. Returns the first, so it can decorate."""
    _register("nondifferentiable", (target, *others), None, when, writes, override)
    return target


def from_jax(
    f: _F, function: _Function, *, when: _When = None, writes: _Writes = (), override: bool = False
) -> _F:
    """Take the derivative of `f` from `function`, which is `f` written in JAX. Returns `f`.

    If `f` writes to arguments, `function` returns their new contents after the result.
    """
    _register("jax", (f,), function, when, writes, override)
    return f


def from_torch(
    f: _F, function: _Function, *, when: _When = None, writes: _Writes = (), override: bool = False
) -> _F:
    """Take the derivative of `f` from `function`, which is `f` written in PyTorch. Returns `f`."""
    _register("torch", (f,), function, when, writes, override)
    return f


def from_autograd(
    f: _F, function: _Function, *, when: _When = None, writes: _Writes = (), override: bool = False
) -> _F:
    """Like `from_jax`, for a function that is written with `autograd.numpy`."""
    _register("autograd", (f,), function, when, writes, override)
    return f
