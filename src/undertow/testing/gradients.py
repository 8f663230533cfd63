"""`check_grads`: a function's derivatives against finite differences of plain calls."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import undertow as ut
from undertow.backends.numerical import FiniteDifferences
from undertow.backends.selection import levels
from undertow.operators.differentiate import positions_of
from undertow.operators.foreign import evaluate
from undertow.testing.comparing import (
    assert_close,
    assert_same_types,
    copy_of,
    differentiable,
    epsilon_of,
    numbers_of,
    random_tangent,
)

Function = Callable[..., Any]
Compare = Callable[[Any, Any], Any]
MODES = ("forward", "reverse")
_REFERENCE = FiniteDifferences(order=4)


def check_grads(
    f: Function,
    *args: Any,
    argnums: int | Sequence[int] | None = None,
    modes: Sequence[str] = MODES,
    order: int = 1,
    backend: Any = "auto",
    rtol: float | None = None,
    seed: int = 0,
    **kwargs: Any,
) -> None:
    """Raise `AssertionError` unless the derivatives of `f` at `args` match finite differences.

    Each mode is checked along random directions, with its value, its tangents' types and its
    effects on the arguments. `order=2` checks second derivatives too. Every positional argument
    is differentiated, unless `argnums` picks some. Other keywords go to `f`. The arguments are
    left as they are.
    """
    if isinstance(modes, str) or not modes or not set(modes) <= set(MODES):
        raise ValueError(f"modes must be a tuple of 'forward', 'reverse' or both, not {modes!r}")
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, not {order!r}")
    check = Check(f, args, kwargs, argnums, backend, rtol, seed=seed)
    for mode in modes:
        getattr(check, mode)()
    if order == 2:
        check.second_order(modes)


def _placing(f: Function, positions: Any, fixed: Any, kwargs: Any, *varied: Any) -> Any:
    args = [varied[positions.index(i)] if i in positions else fixed[i] for i in range(len(fixed))]
    return f(*args, **kwargs)


def _plainly(backend: Any, f: Function, *args: Any) -> Any:
    return evaluate(f, args, {}, backend)


def _pulled(backend: Any, f: Function, cotangent: Any, *args: Any) -> Any:
    return ut.vjp(f, *args, backend=backend)[1](cotangent)


def _pushed(backend: Any, f: Function, tangents: Any, *args: Any) -> Any:
    return ut.jvp(f, args, tangents, backend=backend)[1]


@dataclass
class _Copy:
    """One call's own copy of everything."""

    function: Function  # of the differentiated arguments alone
    varied: tuple[Any, ...]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Check:
    """One call, what a plain run of it gives, and its slopes along a few random directions."""

    def __init__(
        self,
        f: Function,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        argnums: int | Sequence[int] | None,
        backend: Any,
        rtol: float | None,
        compare: Compare | None = None,
        seed: int = 0,
    ) -> None:
        self.f, self.args, self.kwargs = f, args, kwargs
        self.backend, self.compare, self.rng = backend, compare, np.random.default_rng(seed)
        chosen = range(len(args)) if argnums is None else np.ravel(positions_of(argnums))
        if not all(-len(args) <= i < len(args) for i in chosen):
            raise TypeError(f"argnums={argnums} names an argument that was not passed by position")
        self.positions = tuple(int(i) % len(args) for i in chosen)
        self.after = self.copy()
        self.value = _plainly(backend, self.after.function, *self.after.varied)
        primals = self.copy().varied
        self.epsilon = epsilon_of(primals, self.value)
        self.rtol = self.epsilon ** (1 / 3) if rtol is None else rtol
        self.directions = [random_tangent(primals, self.rng) for _ in range(2)]
        self.cotangent = random_tangent(self.value, self.rng)
        self.slopes = [self._difference(_plainly, (), along) for along in self.directions]
        # What rounding leaves of a slope that should be zero.
        self.noise = self.epsilon**0.6 * _size(self.value)

    def copy(self) -> _Copy:
        f, args, kwargs = copy_of((self.f, self.args, self.kwargs))
        varied = tuple(args[i] for i in self.positions)
        if self.positions == tuple(range(len(args))):
            return _Copy(functools.partial(f, **kwargs) if kwargs else f, varied, args, kwargs)
        fixed = tuple(None if i in self.positions else x for i, x in enumerate(args))
        function = functools.partial(_placing, f, self.positions, fixed, kwargs)
        return _Copy(function, varied, args, kwargs)

    def _difference(self, operator: Function, leading: tuple[Any, ...], along: Any) -> Any:
        call = self.copy()
        function = functools.partial(operator, self.backend, call.function, *leading)
        return ut.jvp(function, call.varied, along, backend=_REFERENCE)[1]

    def close(self, got: Any, wanted: Any, what: str, rtol: float, atol: float = 0.0) -> None:
        if self.compare is None:
            assert_close(got, wanted, what, rtol, atol)
        elif (verdict := self.compare(got, wanted)) is not None and not verdict:
            raise AssertionError(f"{what} is {got!r}, which is not accepted for {wanted!r}")

    def like_a_plain_call(self, value: Any, call: _Copy, what: str) -> None:
        rtol = self.epsilon ** (2 / 3)
        floor = 100 * self.epsilon * min(_size(self.copy().varied), 1.0)
        self.close(value, self.value, f"in {what}, the value", rtol, floor)
        assert_close(call.args, self.after.args, f"after {what}, args", rtol, floor)
        assert_close(call.kwargs, self.after.kwargs, f"after {what}, kwargs", rtol, floor)

    def forward(self) -> None:
        for along, slope in zip(self.directions, self.slopes):
            call = self.copy()
            value, tangent = ut.jvp(call.function, call.varied, along, backend=self.backend)
            self.like_a_plain_call(value, call, "forward mode")
            assert_same_types(tangent, ut.zero_tangent(value), "in forward mode, the tangent")
            what = "against finite differences, forward mode's tangent"
            self.close(tangent, slope, what, self.rtol, self.noise)

    def reverse(self) -> None:
        call = self.copy()
        value, pullback = ut.vjp(call.function, *call.varied, backend=self.backend)
        self.like_a_plain_call(value, call, "reverse mode")
        found = pullback(self.cotangent)
        self.is_gradient(found, self.cotangent, "reverse mode")
        what = "the second time, the pullback"
        assert_close(pullback(self.cotangent), found, what, self.epsilon ** (2 / 3))
        if isinstance(self.value, float | np.floating):  # `grad` is a program of its own
            call = self.copy()
            operator = ut.value_and_grad(self.f, self.positions, backend=self.backend)
            value, found = operator(*call.args, **call.kwargs)
            self.like_a_plain_call(value, call, "grad")
            self.is_gradient(found, 1.0, "grad")

    def is_gradient(self, found: Any, cotangent: Any, what: str) -> None:
        zero = ut.zero_tangent(self.copy().varied)
        assert_same_types(found, zero, f"in {what}, the cotangents")
        for along, slope in zip(self.directions, self.slopes):
            self._is_adjoint(found, along, cotangent, slope, what, self.rtol, self.noise)

    def _is_adjoint(
        self, pulled: Any, along: Any, weight: Any, slope: Any, what: str, rtol: float, noise: float
    ) -> None:
        left = numbers_of(pulled) * numbers_of(along)
        right = numbers_of(weight) * numbers_of(slope)
        # The terms have random signs, so errors in them grow as their norm does.
        slack = rtol * np.linalg.norm(right) + noise * np.linalg.norm(numbers_of(weight))
        slack += rtol * np.linalg.norm(left[np.isfinite(left)])
        what = f"against finite differences, the slope that {what} gives along a random direction"
        self.close(left.sum(), right.sum(), what, 0.0, slack)

    def second_order(self, modes: Sequence[str] = MODES) -> None:
        """Each mode over each mode, against differences of the first derivative."""
        outer, inner = levels(self.backend)
        along, other = self.directions
        rtol, noise = 10 * self.rtol, 10 * self.noise + self.rtol * _size(self.slopes[0])
        for first in modes:
            operator, seed = (_pushed, other) if first == "forward" else (_pulled, self.cotangent)
            slope = self._difference(operator, (seed,), along)
            for second in modes:
                call, what = self.copy(), f"{second} mode over {first} mode"
                function = functools.partial(operator, inner, call.function, seed)
                if second == "forward":
                    found = ut.jvp(function, call.varied, along, backend=outer)[1]
                    self.close(found, slope, f"against finite differences, {what}", rtol, noise)
                else:
                    weight = random_tangent(slope, self.rng)
                    found = ut.vjp(function, *call.varied, backend=outer)[1](weight)
                    self._is_adjoint(found, along, weight, slope, what, rtol, noise)

    def jacobian(self) -> None:
        """In each mode, by its product with a direction."""
        along, outputs = differentiable(self.directions[0]), differentiable(self.slopes[0])
        if all(any(map(np.iscomplexobj, side)) for side in (along, outputs)):
            return
        for mode in MODES:
            call, what = self.copy(), f"the Jacobian in {mode} mode"
            operator = ut.value_and_jacobian(
                call.function, range(len(call.varied)), mode=mode, backend=self.backend
            )
            value, found = operator(*call.varied)
            self.like_a_plain_call(value, call, what)
            blocks = iter(differentiable(found))
            product = [sum(_times(next(blocks), v) for v in along) for _ in outputs]
            what = f"against finite differences, {what} times a vector"
            self.close(product, outputs, what, 10 * self.rtol, self.noise)

    def hessian_product(self) -> None:
        call, along = self.copy(), self.directions[0]
        found = ut.hvp(call.function, call.varied, along, backend=self.backend)
        self.like_a_plain_call(self.value, call, "hvp")
        assert_same_types(found, ut.zero_tangent(self.copy().varied), "hvp")
        wanted = self._difference(_pulled, (1.0,), along)
        noise = 10 * self.noise + self.rtol * _size(self.slopes[0])
        self.close(found, wanted, "against finite differences, hvp", 10 * self.rtol, noise)


def _times(block: Any, vector: Any) -> Any:
    if np.iscomplexobj(vector):
        return np.tensordot(np.conj(block), vector, np.ndim(vector)).real
    return np.tensordot(block, vector, np.ndim(vector))


def _size(tree: Any) -> float:
    numbers = np.abs(numbers_of(tree))
    return float(np.max(numbers, initial=0.0, where=np.isfinite(numbers)))
