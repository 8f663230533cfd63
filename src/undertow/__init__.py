"""Automatic differentiation of the NumPy code you already have, compiled through LLVM."""

import importlib
from typing import TYPE_CHECKING, Any

from undertow import rules, solvers  # noqa: F401  (`solvers` registers its overlays)
from undertow.errors import SlowTracingWarning, UnsupportedError
from undertow.operators.differentiate import checkpoint, grad, jit, value_and_grad
from undertow.operators.products import hvp, jvp, vjp
from undertow.operators.stopping import stop_gradient
from undertow.operators.tangents import ravel, zero_tangent
from undertow.tracing.registry import REGISTRY as _REGISTRY
from undertow.tracing.trace import tracing as _tracing
from undertow.trees import Tangent, constant_field

_REGISTRY.defer("scipy.integrate", "undertow.ode.overlays")

# Most programs use none of these, so each is imported when it is first asked for.
_LATER = {
    "explain": "undertow.operators.explain",
    "bilaplacian": "undertow.operators.laplacians",
    "laplacian": "undertow.operators.laplacians",
    "vmap": "undertow.operators.mapping",
    "hessian": "undertow.operators.matrices",
    "jacobian": "undertow.operators.matrices",
    "value_and_jacobian": "undertow.operators.matrices",
    "value_grad_and_hessian": "undertow.operators.matrices",
    "jet": "undertow.operators.taylor",
    "differentiate_with": "undertow.rules.switch",
}
if TYPE_CHECKING:
    from undertow.operators.explain import explain
    from undertow.operators.laplacians import bilaplacian, laplacian
    from undertow.operators.mapping import vmap
    from undertow.operators.matrices import (
        hessian,
        jacobian,
        value_and_jacobian,
        value_grad_and_hessian,
    )
    from undertow.operators.taylor import jet
    from undertow.rules.switch import differentiate_with

__all__ = [
    "SlowTracingWarning",
    "Tangent",
    "UnsupportedError",
    "bilaplacian",
    "checkpoint",
    "constant_field",
    "differentiate_with",
    "explain",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jet",
    "jit",
    "jvp",
    "laplacian",
    "ravel",
    "rules",
    "stop_gradient",
    "value_and_grad",
    "value_and_jacobian",
    "value_grad_and_hessian",
    "vjp",
    "vmap",
    "zero_tangent",
]


def __getattr__(name: str) -> Any:
    if name not in _LATER:
        raise AttributeError(f"module 'undertow' has no attribute '{name}'")
    with _tracing(None):
        globals()[name] = getattr(importlib.import_module(_LATER[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_LATER})
