"""The parts of a solver's result that a program does not have, or cannot differentiate."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from undertow.errors import CheckFailed
from undertow.ir.nodes import Value
from undertow.operators.internal.refusing import floats_without_derivative
from undertow.tracing.signals import CannotStage
from undertow.tracing.text import Text
from undertow.tracing.trace import current
from undertow.tracing.tracers import require

ABSENT = np.iinfo(np.int64).min  # a counter that this method does not report
COUNTERS = dict.fromkeys(("status", "nit", "nfev", "njev"), int)
_BY_PRODUCTS = """
    jac hess hess_inv grad fjac r qtf cov_x final_simplex direc allvecs optimality multipliers v
    constr lagrangian_grad constr_violation maxcv
""".split()
KEPT = (
    "a value that a callback kept from one of the solver's own calls has no derivative",
    "call the function once more at the solution, or apply undertow.stop_gradient to the value",
)


def _needs_python() -> NoReturn:
    raise CheckFailed("a solver's message is printed")


class Sketch(dict[str, Any]):
    """Stands for a result while staging. Whatever needs more than its numbers is left to Python."""

    kind: type = dict

    def passing_for(self, kind: type) -> Sketch:
        object.__setattr__(self, "kind", kind)
        return self

    def __getitem__(self, name: str) -> Any:
        if name in ("message", "flag"):  # so that a path which raises can mention it
            return Text(_needs_python)
        if not dict.__contains__(self, name):
            raise CannotStage(f"`{name}` of a solver's result is read")
        value = dict.__getitem__(self, name)
        if value.__class__ is int:
            require(value != ABSENT, AttributeError, f"the solver's result has no `{name}`")
        return value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]

    def _unknown(self, *args: Any) -> Any:
        raise CannotStage("a solver's result is used as a whole")

    __setattr__ = dict.__setitem__
    items = keys = values = get = copy = _unknown
    __iter__ = __len__ = __contains__ = __repr__ = __eq__ = _unknown

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.kind


def refuse_by_products(found: Any, sources: list[Value]) -> None:
    """They depend on the path that the solver took. A staged result does not have them."""
    for name in () if current().stages else _BY_PRODUCTS:
        if name in found:
            cause = f"`{name}` in a solver's result has no derivative"
            fix = "compute it from the solution, or apply undertow.stop_gradient to it"
            found[name] = floats_without_derivative(found[name], sources, cause, fix)
