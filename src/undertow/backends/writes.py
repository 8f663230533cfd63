"""Lends a call's arguments to a tool that has arrays of its own, and brings back what changed."""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np

from undertow import trees
from undertow.backends.leaves import Copier, is_foreign
from undertow.backends.protocol import Backend
from undertow.errors import UnsupportedError


def is_plain_array(x: Any) -> bool:
    return type(x) is np.ndarray and x.dtype.kind in "biufc"


class Loan:
    """`convert(leaf, is_varied)` makes the leaf that the function gets."""

    def __init__(self, backend: Backend, convert: Callable[[Any, bool], Any]) -> None:
        self.backend, self.convert = backend, convert
        self.lent: list[tuple[Any, Any]] = []  # each converted leaf, and what it became
        self.lend = Copier(self._lend, backend)

    def _lend(self, x: Any, is_varied: bool) -> Any:
        copy = self.convert(x, is_varied)
        if copy is not x:
            self.lent.append((x, copy))
        return copy

    def settle(self, result: Any) -> Any:
        """Repeat the function's writes on the real arguments. Returns the result, in NumPy."""
        arrays = [(real, copy) for real, copy in self.lent if isinstance(real, np.ndarray)]
        for real, copy in arrays:
            if "mutation" in self.backend.unsupported and not isinstance(copy, np.ndarray):
                continue
            data = self.backend.to_numpy(copy)
            if not (np.array_equal(data, real) or np.array_equal(data, real, equal_nan=True)):
                if sum(np.shares_memory(real, other) for other, _ in arrays) > 1:
                    _refuse_second_name("an array")
                real[...] = data
        pairs = self.lend.pairs
        restore = _Restorer(self.backend, [*arrays, *pairs])
        numbers = {id(copy): real for real, copy in self.lent if not isinstance(real, np.ndarray)}
        for real, copy in pairs:
            if isinstance(real, tuple):
                continue
            before = trees.children(real) or {}
            after = {
                key: numbers[id(x)] if self._is_same(numbers, x) else restore(x, False)
                for key, x in (trees.children(copy) or {}).items()
            }
            if _are_identical(before, after):
                continue
            if sum(other is real for other, _ in pairs) > 1:
                _refuse_second_name(f"a {type(real).__name__}")
            trees.refill(real, after)
        return restore(result, False)

    def _is_same(self, numbers: dict[int, Any], x: Any) -> bool:
        """A number became an array, which the function may have changed in place."""
        if id(x) not in numbers:
            return False
        return np.array_equal(self.backend.to_numpy(x), numbers[id(x)], equal_nan=True)


class _Restorer(Copier):
    """Copies a tree back into NumPy. What was lent becomes what it was lent for."""

    def __init__(self, backend: Backend, pairs: list[tuple[Any, Any]]) -> None:
        def export(x: Any, is_varied: bool) -> Any:
            if not is_foreign(x, backend):
                return x
            data = backend.to_numpy(x)
            return data if is_foreign(data) else np.array(data) if data.ndim else data[()]

        super().__init__(export, backend)
        self._fixed = {id(copy): (copy, real) for real, copy in pairs}


def _are_identical(before: dict[Any, Any], after: dict[Any, Any]) -> bool:
    return list(before) == list(after) and all(
        after[key] is x or isinstance(x, MethodType) for key, x in before.items()
    )


def _refuse_second_name(what: str) -> None:
    raise UnsupportedError(
        f"the function writes to {what} that it was given twice, but this backend works on "
        "separate copies",
        'pass a copy for one of them, or use backend="auto"',
    )
