"""Automatic differentiation of the NumPy code you already have, compiled through LLVM."""

from undertow import implicit, rules  # noqa: F401  (`implicit` registers its overlays)
from undertow.errors import UnsupportedError
from undertow.operators.differentiate import (
    checkpoint,
    grad,
    jit,
    stop_gradient,
    value_and_grad,
)
from undertow.operators.explain import explain
from undertow.operators.laplacians import bilaplacian, laplacian
from undertow.operators.mapping import vmap
from undertow.operators.matrices import hessian, jacobian, value_and_jacobian
from undertow.operators.products import hvp, jvp, vjp
from undertow.operators.tangents import ravel, zero_tangent
from undertow.operators.taylor import jet
from undertow.rules.switch import differentiate_with
from undertow.trees import Tangent, constant_field

__all__ = [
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
    "vjp",
    "vmap",
    "zero_tangent",
]
