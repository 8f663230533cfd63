"""The axes that `vmap` is given, which are prefixes of trees, and the walks that follow them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any

import numpy as np

from undertow import trees
from undertow.backends.leaves import is_foreign, rebuildable
from undertow.backends.protocol import Backend
from undertow.backends.tools import tool_of
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import call, state
from undertow.tracing.tracers import require
from undertow.trees.leaves import NUMBERS
from undertow.trees.nodes import is_constant_field, step
from undertow.trees.packings import is_packed_type

Axes = int | tuple[tuple[Any, "Axes"], ...] | None  # a tuple has a key with each entry
Visit = Callable[[Any, Any, str], Any]  # of a number, its axis and its path
Copies = list[tuple[Any, dict[Any, Any], str]]  # containers and objects, their parts and paths
_NUMBERS = (np.ndarray, *NUMBERS)


def frozen(axes: Any) -> Axes:
    if axes is None or isinstance(axes, int | np.integer):
        return None if axes is None else int(axes)
    parts = trees.children(axes)
    if parts is None:
        raise TypeError(f"an axis must be an integer or None, not {axes!r}")
    return tuple((key, frozen(part)) for key, part in parts.items())


def _is_other_array(x: Any) -> bool:
    cls = x.__class__
    converts = hasattr(cls, "__array__") and not isinstance(x, np.ndarray | np.generic)
    is_masked = isinstance(x, np.ndarray) and hasattr(cls, "mask")
    return converts or is_masked or is_packed_type(cls) or tool_of(x) is not None


def _is_blank(x: Any) -> bool:
    """Whether it only keeps a place, as the parameters of a layer that has none do."""
    return x is None or (type(x) in (tuple, list, dict) and not x)


def require_mappable(tree: Any, axes: Axes, path: str) -> bool:
    """Refuses a collection that every item would get whole. Says whether `tree` holds a number."""
    if axes is None or isinstance(tree := see(tree), str | bytes):
        return False
    if isinstance(tree, _NUMBERS) or _is_other_array(tree):
        return True
    parts = trees.children(tree)
    each = dict(axes) if type(axes) is tuple else dict.fromkeys(parts or (), axes)
    found = [
        require_mappable(x, each.get(key), path + step(tree, key))
        for key, x in (parts or {}).items()
        if not is_constant_field(tree, key)
    ]
    if parts is None:
        is_whole = isinstance(tree, Iterable) and not isinstance(tree, Enum)
    else:
        is_plain = type(tree) in (list, tuple) and type(axes) is int and path != "args"
        is_whole = is_plain and not any(found) and not all(map(_is_blank, parts.values()))
    if is_whole:
        raise TypeError(
            f"vmap cannot map {path}, a {tree.__class__.__name__} that holds no array. Pass a "
            "NumPy array, or give None in in_axes for an argument that is shared"
        )
    return any(found)


class Numbers:
    """Walks the numbers and arrays of trees, with a backend's own if there is one."""

    def __init__(self, backend: Backend | None) -> None:
        self.backend = backend
        self._enclosing: dict[int, Any] = {}  # each with its copy, if a cycle has needed that

    def _is_number(self, x: Any) -> bool:
        return isinstance(x, _NUMBERS) or (self.backend is not None and is_foreign(x, self.backend))

    def map(
        self, visit: Visit, tree: Any, axes: Axes, path: str, copies: Copies | None = None
    ) -> Any:
        """Anything else is left as it is. With `copies`, so is all that has no axis."""
        if axes is None and copies is not None:
            return tree
        tree = see(tree) if self.backend is None else rebuildable(tree)
        is_number = self._is_number(tree)
        if not (is_number and self.backend) and _is_other_array(tree):
            name = tree.__class__.__name__
            raise TypeError(f"vmap cannot map {path}, a {name}: use a plain NumPy array")
        parts = None if is_number else trees.children(tree)
        if type(axes) is tuple and (parts is None or parts.keys() != dict(axes).keys()):
            raise ValueError(f"the axes that vmap was given for {path} do not match its structure")
        if parts is None:
            return visit(tree, axes, path) if is_number else tree
        if id(tree) in self._enclosing:
            if self._enclosing[id(tree)] is None:
                self._enclosing[id(tree)] = trees.rebuild(tree, {})
            return self._enclosing[id(tree)]
        if not isinstance(tree, tuple):
            self._enclosing[id(tree)] = None
        each = dict(axes) if type(axes) is tuple else dict.fromkeys(parts, axes)
        try:
            mapped = {
                key: x
                if is_constant_field(tree, key)
                else self.map(visit, x, each[key], path + step(tree, key), copies)
                for key, x in parts.items()
            }
        finally:
            early = self._enclosing.pop(id(tree), None)
        if any(mapped[key] is not parts[key] for key in parts):
            tree = trees.rebuild(tree, mapped) if early is None else trees.refill(early, mapped)
            if state.trace is not None:
                state.trace.journal.born(tree)
        if copies is not None:
            copies.append((tree, mapped, path))
        return tree

    def in_order_of(self, first: Any, tree: Any) -> Any:
        """Results are stacked by position, so keys and attributes take the first item's order."""
        if first is tree or self._is_number(tree):
            return tree
        wanted, parts = trees.children(first), trees.children(tree)
        if wanted is None or parts is None or wanted.keys() != parts.keys():
            return tree
        ordered = {
            key: parts[key] if is_constant_field(tree, key) else self.in_order_of(x, parts[key])
            for key, x in wanted.items()
        }
        return trees.rebuild(tree, ordered) if trees.has_changed(tree, ordered) else tree


def require_agreement(first: Any, other: Any, path: str) -> None:
    """What cannot be stacked is taken from the first item, so the others must agree."""
    if first is other:
        return
    reason = f"{path} differs between items, and vmap can stack only numbers and arrays"
    if isinstance(first, _NUMBERS) and isinstance(other, _NUMBERS):
        return require(call(np.array_equal, first, other), ValueError, reason)
    require(first.__class__ is other.__class__, ValueError, reason)
    parts, others = trees.children(first), trees.children(other)
    if parts is None or others is None:
        return require(first == other, ValueError, reason)
    require(list(parts) == list(others), ValueError, reason)
    for key, part in parts.items():
        require_agreement(part, others[key], path + step(first, key))
