"""HIPS autograd as a backend."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow.backends.protocol import Arrays, Backend, Flat, Linear
from undertow.backends.tools import load


@dataclass(frozen=True)
class Autograd(Backend):
    """For functions written in `autograd.numpy`."""

    @property
    def nests(self) -> bool:
        return True

    @property
    def unsupported(self) -> frozenset[str]:
        return frozenset(["mutation", "sparse"])

    @property
    def tolerance(self) -> float:
        return 1e-12

    def pullback(self, function: Flat, primals: Arrays) -> tuple[Arrays, Linear]:
        pack = load("autograd.builtins").tuple  # a tuple that carries derivatives

        def packed(arrays: Any) -> Any:
            return pack(function(*(arrays[k] for k in range(len(primals)))))

        def pull(weights: Arrays) -> Arrays:  # autograd transposes without conjugating
            found = transpose(pack(self._conjugate(weights)))
            return self._conjugate([found[k] for k in range(len(primals))])

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Output seems independent of input")
            transpose, values = load("autograd").make_vjp(packed)(pack(primals))
        return [values[k] for k in range(len(values))], pull

    def _conjugate(self, arrays: Arrays) -> Arrays:
        return [self.namespace.conj(x) if self.type_of(x)[1].kind == "c" else x for x in arrays]

    @property
    def array_types(self) -> tuple[type, ...]:
        return (load("autograd.tracer").Box,)

    @property
    def namespace(self) -> Any:
        return load("autograd.numpy")

    def asarray(self, x: Any) -> Any:
        return x if isinstance(x, self.array_types) else np.array(x)

    def to_numpy(self, x: Any) -> Any:
        return np.asarray(load("autograd.tracer").getval(x))
