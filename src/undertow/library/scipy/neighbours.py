"""Trees of points. SciPy finds the neighbours, and their distances are computed anew."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import spatial

from undertow.library.arrays import to_array, to_operand
from undertow.tracing.registry import overlay
from undertow.tracing.stand_ins import untraced
from undertow.tracing.trace import call, current, state, tracing

_GIVE_INDICES = ("query_pairs", "query_ball_point", "query_ball_tree", "count_neighbors")
_WITHOUT_FLOATS = ("n", "m", "leafsize", "size", "indices", "boxsize")


class TracedTree:
    """Passes for a tree that was built on differentiated points."""

    def __init__(self, tree: Any, data: Any) -> None:
        self._tree, self.data = tree, data

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._tree)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if state.trace is None or name in _WITHOUT_FLOATS or not hasattr(self._tree, name):
            return getattr(self._tree, name)
        if name in _GIVE_INDICES:
            return functools.partial(_indices, getattr(type(self._tree), name), self)
        if name in ("mins", "maxes"):
            return (np.min if name == "mins" else np.max)(self.data, 0)
        if name != "query":
            current().refuse(
                f"`{name}` of a tree on differentiated points has no derivative",
                "find the neighbours with its queries, and compute with their indices",
            )
        return functools.partial(_query, type(self._tree).query, self)


def _plain(x: Any) -> Any:
    return x._tree if type(x) is TracedTree else x


def _search(method: Any, *args: Any, **options: Any) -> Any:
    current().cannot_stage("it searches a tree of points")
    args, options = tuple(map(_plain, args)), {name: _plain(x) for name, x in options.items()}
    return current().on_values(method, *args, **options)


def _indices(method: Any, *args: Any, **options: Any) -> Any:
    if options.get("weights") is not None or (method.__name__ == "count_neighbors" and args[4:]):
        current().refuse("weighted counts of neighbours have no rule", "sum over query_ball_tree")
    return _search(method, *args, **options)


def _query(
    method: Any, tree: Any, x: Any, k: Any = 1, eps: Any = 0, p: Any = 2, *args: Any, **options: Any
) -> Any:
    found, indices = _search(method, tree, x, k, eps, p, *args, **options)
    data, x, is_there = to_array(tree.data), to_array(x), np.isfinite(found)
    x = x if np.ndim(indices) < x.ndim else x[..., None, :]
    gaps = x - data[np.where(is_there, indices, 0)]
    if tree.boxsize is not None:
        box = tree.boxsize
        gaps = gaps - box * np.rint(untraced(gaps) / np.where(box > 0, box, np.inf))
    distances = to_operand(np.where(is_there, np.linalg.norm(gaps, p, -1), np.inf))
    return (call(float, distances) if type(found) is float else distances), indices


def _build(cls: Any, data: Any, *args: Any, **options: Any) -> Any:
    trace = current()
    trace.cannot_stage("it builds a tree of points")
    if any(x is not untraced(x) for x in (*args, *options.values())):
        return NotImplemented
    data = to_array(data).astype(float)
    with tracing(None):
        tree = TracedTree(cls(np.array(untraced(data)), *args, **options), data)
    trace.holds_tracers(vars(tree))
    return tree


for _class in (spatial.cKDTree, spatial.KDTree):
    overlay(_class)(functools.partial(_build, _class))
    overlay(_class.query)(functools.partial(_query, _class.query))
    overlay(_class.query_ball_point)(functools.partial(_indices, _class.query_ball_point))
