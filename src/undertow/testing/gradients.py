"""`check_grads`: a function's derivatives against finite differences of plain calls."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import undertow as ut
from undertow.backends.flattening import evaluate
from undertow.backends.numerical import FiniteDifferences
from undertow.backends.selection import levels
from undertow.capture.program import Goal, Request
from undertow.operators.differentiate import positions_of
from undertow.testing.comparing import (
    assert_close,
    assert_same_types,
    copy_of,
    differentiable,
    epsilon_of,
    numbers_of,
    paths,
    random_tangent,
    scaled,
)

Function = Callable[..., Any]
Compare = Callable[[Any, Any], Any]
MODES = ("forward", "reverse")
MOST_PARTS = 4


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
    check.require_slopes()
    for mode in modes:
        getattr(check, mode)()
    if order == 2:
        check.second_order(modes)


def chosen_positions(argnums: int | Sequence[int] | None, args: tuple[Any, ...]) -> tuple[int, ...]:
    chosen = None if argnums is None else positions_of(argnums)
    return tuple(Request(_placing, args, {}, Goal(chosen)).positions())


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

    f: Function
    function: Function  # of the differentiated arguments alone
    varied: tuple[Any, ...]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class _OfValues(FiniteDifferences):
    """It differences through `stop_gradient`, so that a check shows what that hides."""

    sees_values_only = True


@dataclass
class _Slope:
    """By finite differences."""

    tangent: Any
    errors: list[float]  # how far each of its leaves may be from the truth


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
        self.positions = chosen_positions(argnums, args)
        self.after = self.copy()
        self.value = _plainly(backend, self.after.function, *self.after.varied)
        primals = self.copy().varied
        self.epsilon = epsilon_of(primals, self.value)
        self.rtol = self.epsilon ** (1 / 3) if rtol is None else rtol
        self.directions = self._spread(primals)
        self.cotangents = self._spread(self.value)
        self.cotangent = self.cotangents[0]
        self.noise = self.epsilon**0.6 * _size(self.value)  # what rounding leaves of a zero slope
        self.slopes = [self._slope(_plainly, (), along, self.rtol) for along in self.directions]

    def require_slopes(self) -> None:
        """Without them every comparison would pass."""
        if not differentiable(self.value):
            raise ValueError("the function returns no float, so there is no derivative to check")
        if np.isnan(numbers_of(self.value)).any():
            raise ValueError("the function returns NaN here. Check it at other arguments")

    def _spread(self, primal: Any) -> list[Any]:
        """A random tangent, then its parts, so that a large part cannot hide a small one."""
        whole = random_tangent(primal, self.rng)
        groups = min(len(differentiable(whole)), MOST_PARTS)
        if groups < 2:
            return [whole, random_tangent(primal, self.rng)]
        return [whole, *(scaled(whole, factors) for factors in np.eye(groups))]

    def copy(self) -> _Copy:
        f, args, kwargs = copy_of((self.f, self.args, self.kwargs))
        varied = tuple(args[i] for i in self.positions)
        if self.positions == tuple(range(len(args))):
            return _Copy(f, functools.partial(f, **kwargs) if kwargs else f, varied, args, kwargs)
        fixed = tuple(None if i in self.positions else x for i, x in enumerate(args))
        function = functools.partial(_placing, f, self.positions, fixed, kwargs)
        return _Copy(f, function, varied, args, kwargs)

    def _slope(self, operator: Function, seeds: tuple[Any, ...], along: Any, rtol: float) -> _Slope:
        # A narrow stencil stays clear of nearby kinks. Only an estimate's noise needs a wide one.
        inner = levels(self.backend)[1]
        is_estimate = bool(seeds) and not isinstance(inner, str) and inner.tolerance > 1e-10
        reference = _OfValues(order=4 if is_estimate else 2)

        def difference(along: Any) -> tuple[Any, ...]:
            call = self.copy()
            function = functools.partial(operator, self.backend, call.function, *seeds)
            return ut.jvp(function, call.varied, along, backend=reference)

        # A second estimate, from other points, shows how far the first can be trusted.
        (value, tangent), other = difference(along), difference(scaled(along, [0.8]))[1]
        primals, errors = numbers_of(self.copy().varied), []
        floor = 100 * self.epsilon * min(_size(primals), 1.0)
        # Large arguments take long steps, which rounding disturbs less.
        short = min(100 * _size(numbers_of(along) / np.fmax(np.abs(primals), 1)), 1.0)
        for y, first, second in zip(*map(differentiable, (value, tangent, other))):
            size, doubt = _size(first), _size(first - second / 0.8)
            is_resolved = doubt < 1e-3 * size  # however small it is, it is not a rounded zero
            rounding = self.epsilon**0.6 * _size(y) * short + (0.0 if is_resolved else floor)
            errors.append(
                rtol * size + rounding + min(10 * doubt, 100 * rtol * size + self.epsilon**0.5)
            )
        return _Slope(tangent, errors)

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

    def _matches(self, leaves: Sequence[Any], slope: _Slope, what: str) -> None:
        for k, (got, wanted) in enumerate(zip(leaves, differentiable(slope.tangent), strict=True)):
            name = f"against finite differences, {what}{paths(slope.tangent)[k]}"
            self.close(got, wanted, name, 0.0, slope.errors[k])

    def _is_adjoint(self, pulled: Any, along: Any, weight: Any, slope: _Slope, what: str) -> None:
        left = numbers_of(pulled) * numbers_of(along)
        right = numbers_of(weight) * numbers_of(slope.tangent)
        # The terms have random signs, so their errors add up as a norm does.
        slack = sum(e * np.linalg.norm(w) for e, w in zip(slope.errors, differentiable(weight)))
        slack += self.rtol * np.linalg.norm(left[np.isfinite(left)])
        what = f"against finite differences, the slope that {what} gives along a random direction"
        self.close(left.sum(), right.sum(), what, 0.0, float(slack))

    def forward(self) -> None:
        for along, slope in zip(self.directions, self.slopes):
            call = self.copy()
            value, tangent = ut.jvp(call.function, call.varied, along, backend=self.backend)
            self.like_a_plain_call(value, call, "forward mode")
            assert_same_types(tangent, ut.zero_tangent(value), "in forward mode, the tangent")
            self._matches(differentiable(tangent), slope, "forward mode's tangent")

    def reverse(self) -> None:
        call = self.copy()
        value, pullback = ut.vjp(call.function, *call.varied, backend=self.backend)
        self.like_a_plain_call(value, call, "reverse mode")
        found = [pullback(weight) for weight in self.cotangents]
        for pulled, weight in zip(found, self.cotangents):
            self._is_gradient(pulled, weight, "reverse mode")
        what = "the second time, the pullback"
        assert_close(pullback(self.cotangent), found[0], what, self.epsilon ** (2 / 3))
        if isinstance(self.value, float | np.floating):  # `grad` is a program of its own
            self.gradient()

    def gradient(self) -> tuple[Any, ...]:
        call = self.copy()
        operator = ut.value_and_grad(call.f, self.positions, backend=self.backend)
        value, gradient = operator(*call.args, **call.kwargs)
        self.like_a_plain_call(value, call, "grad")
        self._is_gradient(gradient, 1.0, "grad")
        return gradient  # type: ignore[no-any-return]

    def _is_gradient(self, found: Any, cotangent: Any, what: str) -> None:
        zero = ut.zero_tangent(self.copy().varied)
        assert_same_types(found, zero, f"in {what}, the cotangents")
        for along, slope in zip(self.directions, self.slopes):
            self._is_adjoint(found, along, cotangent, slope, what)

    def second_order(self, modes: Sequence[str] = MODES) -> None:
        """Each mode over each mode, against differences of the first derivative."""
        outer, inner = levels(self.backend)
        along = random_tangent(self.directions[0], self.rng)
        for first in modes:
            is_forward = first == "forward"
            operator, seed = (
                (_pushed, self.directions[0]) if is_forward else (_pulled, self.cotangent)
            )
            slope = self._slope(operator, (seed,), along, 10 * self.rtol)
            for second in modes:
                call, what = self.copy(), f"{second} mode over {first} mode"
                function = functools.partial(operator, inner, call.function, seed)
                if second == "forward":
                    found = ut.jvp(function, call.varied, along, backend=outer)[1]
                    self._matches(differentiable(found), slope, f"the tangent of {what}")
                else:
                    weight = random_tangent(slope.tangent, self.rng)
                    found = ut.vjp(function, *call.varied, backend=outer)[1](weight)
                    self._is_adjoint(found, along, weight, slope, what)

    def jacobian(self) -> None:
        """In each mode, by its product with a direction."""
        along, outputs = differentiable(self.directions[0]), differentiable(self.value)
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
            self._matches(product, self.slopes[0], f"the product of {what}")

    def hessian_product(self) -> None:
        call, along = self.copy(), self.directions[0]
        found = ut.hvp(call.function, call.varied, along, backend=self.backend)
        self.like_a_plain_call(self.value, call, "hvp")
        assert_same_types(found, ut.zero_tangent(self.copy().varied), "hvp")
        slope = self._slope(_pulled, (1.0,), along, 10 * self.rtol)
        self._matches(differentiable(found), slope, "hvp")


def _times(block: Any, vector: Any) -> Any:
    if np.iscomplexobj(vector):
        return np.tensordot(np.conj(block), vector, np.ndim(vector)).real
    return np.tensordot(block, vector, np.ndim(vector))


def _size(tree: Any) -> float:
    numbers = np.abs(numbers_of(tree))
    return float(np.max(numbers, initial=0.0, where=np.isfinite(numbers)))
