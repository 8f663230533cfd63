"""Power series whose coefficients are emitted as IR when they are first asked for."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

from undertow.ir import arithmetic
from undertow.ir.builder import Builder
from undertow.ir.nodes import Value, constant
from undertow.transforms.autodiff.shadows import Tangents

Recurrence = Callable[[int], Value | None]  # from a degree of 1 or more to its coefficient


class Series:
    """`series[k]` is the k-th derivative over k factorial, or None if that is surely zero."""

    def __init__(self, value: Value, recurrence: Recurrence | None = None) -> None:
        self.value, self.recurrence = value, recurrence
        self.given = 0  # how many coefficients wait for no other series
        self._known: list[Value | None] = [None if value.constant == 0 else value]
        self._slope: Series | None = None

    @staticmethod
    def of(value: Value, coefficients: Tangents) -> Series:
        series = Series(value, (lambda k: coefficients[k - 1]) if any(coefficients) else None)
        series.given = len(coefficients)
        return series

    @property
    def varies(self) -> bool:
        return self.recurrence is not None

    def __getitem__(self, degree: int) -> Value | None:
        while len(self._known) <= degree:
            self._known.append(self.recurrence(len(self._known)) if self.recurrence else None)
        return self._known[degree]

    def up_to(self, degree: int) -> Tangents:
        return [self[k] for k in range(1, degree + 1)]

    def slope(self, builder: Builder) -> Series:
        """The derivative along the path."""
        if self._slope is None:
            first = self[1] or builder.zeros(self.value.type)
            self._slope = Series(first, lambda k: multiple(builder, self[k + 1], k + 1))
        return self._slope


def multiple(builder: Builder, x: Value | None, factor: float) -> Value | None:
    if x is None or factor == 1:
        return x
    if not x.is_array and (product := x.made_by(arithmetic.multiply)):
        if product.operands[1] is constant(1 / factor, x.dtype):  # integrated, then differentiated
            return product.operands[0]
    return builder.apply(arithmetic.multiply, x, constant(factor, x.dtype))


def sum_of(builder: Builder, terms: Iterable[Value | None]) -> Value | None:
    present = [term for term in terms if term]
    add = functools.partial(builder.apply, arithmetic.add)
    return functools.reduce(add, present) if present else None
