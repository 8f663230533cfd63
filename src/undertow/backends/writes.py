"""Brings back what a tool with arrays of its own has changed in its copies of the arguments."""

from __future__ import annotations

from types import MethodType
from typing import Any

import numpy as np

from undertow import trees
from undertow.backends.leaves import Leaves, is_foreign
from undertow.backends.protocol import Backend
from undertow.errors import UnsupportedError

Pairs = list[tuple[Any, Any]]  # originals with their copies


def write_back(backend: Backend, leaves: Pairs, nodes: Pairs, result: Any) -> Any:
    """Repeats the function's writes on the real arguments. Returns the result, in NumPy."""
    arrays = [(real, copy) for real, copy in leaves if isinstance(real, np.ndarray)]
    for real, copy in arrays:
        if "mutation" in backend.unsupported and not isinstance(copy, np.ndarray):
            continue
        data = backend.to_numpy(copy)
        if not (np.array_equal(data, real) or np.array_equal(data, real, equal_nan=True)):
            if sum(np.shares_memory(real, other) for other, _ in arrays) > 1:
                _refuse_second_name("an array")
            real[...] = data
    numbers = {id(copy): real for real, copy in leaves if not isinstance(real, np.ndarray)}

    def unless_changed(x: Any) -> Any:
        """A number became an array, which the function may have changed in place."""
        real = numbers.get(id(x), x)
        return real if real is x or np.array_equal(backend.to_numpy(x), real, True) else x

    def in_numpy(x: Any, is_varied: bool) -> Any:
        if not is_foreign(x, backend):
            return x
        data = backend.to_numpy(x)
        return data if is_foreign(data) else np.array(data) if data.ndim else data[()]

    flat = Leaves(backend)
    for real, copy in (*arrays, *nodes):  # a copy becomes its original, wherever it has gone
        flat.known[id(copy)] = copy, flat.leaf(real, False)
    mutable = [(real, trees.children(x) or {}) for real, x in nodes if not isinstance(real, tuple)]
    contents = [{key: unless_changed(x) for key, x in parts.items()} for _, parts in mutable]
    result, *contents = flat.copy(in_numpy, (result, *contents))
    for (real, _), after in zip(mutable, contents):
        if not _are_identical(trees.children(real) or {}, after):
            if sum(other is real for other, _ in nodes) > 1:
                _refuse_second_name(f"a {type(real).__name__}")
            trees.refill(real, after)
    return result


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
