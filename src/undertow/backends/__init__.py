"""Other ways to differentiate. Any operator takes one as `backend=`."""

from undertow.backends.autograd import Autograd
from undertow.backends.jax import Jax
from undertow.backends.numerical import ComplexStep, FiniteDifferences
from undertow.backends.protocol import Backend
from undertow.backends.selection import SecondOrder
from undertow.backends.torch import Torch

__all__ = [
    "Autograd",
    "Backend",
    "ComplexStep",
    "FiniteDifferences",
    "Jax",
    "SecondOrder",
    "Torch",
]
