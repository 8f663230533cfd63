"""PyTorch's autograd as a backend."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow.backends.protocol import Arrays, Flat, Linear, adjoint
from undertow.backends.tools import Shared, Tool, load


class _Depth(threading.local):
    value = 0  # how many calls of `pullback` are running their functions


@contextlib.contextmanager
def _double_by_default() -> Iterator[None]:
    torch = load("torch")
    previous = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(previous)


_depth, _doubles = _Depth(), Shared(_double_by_default)


@functools.cache
def _numpy_dtype(dtype: Any) -> np.dtype[Any]:
    return np.dtype(str(dtype).removeprefix("torch."))


@dataclass(frozen=True)
class Torch(Tool):
    """For functions of tensors. Given float64, they run with that as the default dtype."""

    @property
    def unsupported(self) -> frozenset[str]:
        return frozenset(["sparse"])

    def pullback(self, function: Flat, primals: Arrays) -> tuple[Arrays, Linear]:
        torch = load("torch")
        with torch.enable_grad():
            inputs = [
                x.view_as(x) if x.requires_grad else x.detach().requires_grad_() for x in primals
            ]
            _depth.value += 1
            try:
                values = function(*inputs)
            finally:
                _depth.value -= 1
        live = [k for k, y in enumerate(values) if y.requires_grad]

        def pull(weights: Arrays) -> Arrays:
            if not (live and inputs):
                return [torch.zeros_like(x) for x in inputs]
            return torch.autograd.grad(  # type: ignore[no-any-return]
                [values[k] for k in live],
                inputs,
                [weights[k].to(values[k]) for k in live],
                retain_graph=True,
                create_graph=_depth.value > 0,
                materialize_grads=True,
            )

        return values, pull

    def transpose(self, pull: Linear, values: Arrays) -> Linear:
        """By a second backward pass, which covers more operations than forward mode does.

        A backward pass that has no derivative raises, or passes for a constant. An inner
        product tells which, and then each entry of the result gets a backward pass of its own.
        """
        rng, types = np.random.default_rng(0), map(self.type_of, values)
        probes = [self.asarray(rng.uniform(1, 2, shape).astype(dtype)) for shape, dtype in types]
        pulled, transpose = self.pullback(lambda *weights: pull(weights), probes)

        def push(tangents: Arrays) -> Arrays:
            with contextlib.suppress(RuntimeError):
                slopes = transpose(tangents)
                if self._agree([*zip(probes, slopes)], [*zip(pulled, tangents)]):
                    return slopes
            return adjoint(self, pull, values)(tangents)

        return push

    @np.errstate(all="ignore")
    def _agree(self, left: list[Arrays], right: list[Arrays]) -> bool:
        """Unless the inner products are finite and differ."""
        terms = [
            sign * (self.to_numpy(a).conj() * self.to_numpy(b)).real
            for sign, pairs in ((1, left), (-1, right))
            for a, b in pairs
        ]
        slack = 1000 * max([np.finfo(x.dtype).eps for x in terms], default=0.0)
        return not abs(sum(x.sum() for x in terms)) > slack * sum(abs(x).sum() for x in terms)

    @property
    def array_types(self) -> tuple[type, ...]:
        return (load("torch").Tensor,)

    @property
    def namespace(self) -> Any:
        return load("torch")

    def asarray(self, x: Any) -> Any:
        if isinstance(x, self.array_types):
            return x.clone()  # type: ignore[attr-defined]
        return load("torch").from_numpy(np.array(x, order="C"))

    def to_numpy(self, x: Any) -> Any:
        return x.numpy(force=True)

    def type_of(self, x: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
        return tuple(x.shape), _numpy_dtype(x.dtype)

    @contextlib.contextmanager
    def scope(self, is_double: bool) -> Iterator[None]:
        torch, nothing = load("torch"), contextlib.nullcontext()
        recording = torch.inference_mode(False) if torch.is_inference_mode_enabled() else nothing
        with recording, _doubles if is_double else nothing:
            yield
