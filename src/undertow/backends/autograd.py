"""HIPS autograd as a backend."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow.backends.protocol import Arrays, Flat, Linear
from undertow.backends.tools import Tool, load


@dataclass(frozen=True)
class Autograd(Tool):
    """For functions written in `autograd.numpy`."""

    def pullback(self, function: Flat, primals: Arrays) -> tuple[Arrays, Linear]:
        pack = load("autograd.builtins").tuple  # a tuple that carries derivatives

        # One more number passes through, or autograd would warn of a constant result.
        def packed(arrays: Any) -> Any:
            return pack([*function(*(arrays[k] for k in range(len(primals)))), arrays[-1]])

        def pull(weights: Arrays) -> Arrays:  # autograd transposes without conjugating
            found = transpose(pack([*self._conjugate(weights), 0.0]))
            return self._conjugate([found[k] for k in range(len(primals))])

        transpose, values = load("autograd").make_vjp(packed)(pack([*primals, 0.0]))
        return [values[k] for k in range(len(values) - 1)], pull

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
