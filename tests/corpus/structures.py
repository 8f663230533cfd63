"""Walks, rebuilds and compares trees of arguments and tangents, without undertow's help."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tests.corpus.programs import Program

Args = tuple[Any, ...]


class Wrong(AssertionError):
    """undertow answered, and the answer is wrong."""


def require(condition: Any, cause: str) -> None:
    if not condition:
        raise Wrong(cause)


def is_real(x: Any) -> bool:
    return isinstance(x, (float, np.floating)) or (type(x) is np.ndarray and x.dtype.kind == "f")


def children(x: Any) -> dict[Any, Any] | None:
    """The items or attributes of a container or object; None for a leaf."""
    if isinstance(x, (tuple, list, dict)):
        return dict(x) if isinstance(x, dict) else dict(enumerate(x))
    if callable(x) or not type(x).__module__.startswith(("corpus_", "types")):
        return None
    return {name: getattr(x, name) for name in getattr(x, "__slots__", None) or vars(x)}


def walk(x: Any, path: str) -> Iterator[tuple[str, Any]]:
    yield path, x
    for key, child in (children(x) or {}).items():
        yield from walk(child, f"{path}[{key!r}]")


def reals(x: Any) -> list[Any]:
    return [node for _, node in walk(x, "") if is_real(node)]


def rebuild(x: Any, change: Callable[[Any], Any]) -> Any:
    """The same structure, with `change` applied to each leaf."""
    parts = children(x)
    if parts is None:
        return change(x)
    new = {key: rebuild(child, change) for key, child in parts.items()}
    if isinstance(x, dict):
        return new
    if isinstance(x, (tuple, list)):
        return getattr(x, "_make", type(x))(new.values())
    clone = copy.copy(x)
    for name, child in new.items():
        object.__setattr__(clone, name, child)
    return clone


def positions(prog: Program) -> tuple[int, ...]:
    return (prog.argnums,) if isinstance(prog.argnums, int) else prog.argnums


def substitute(prog: Program, args: Args, values: Iterable[Any]) -> Args:
    """`args` with `values` in place of the differentiated floats and arrays."""
    out, supply = list(args), iter(values)
    for i in positions(prog):
        out[i] = rebuild(args[i], lambda x: next(supply) if is_real(x) else x)
    return tuple(out)


def like(x: Any, value: Any) -> Any:
    return np.full(x.shape, value, x.dtype) if isinstance(x, np.ndarray) else type(x)(value)


def unpack(primal: Any, tangent: Any, path: str) -> list[Any]:
    """The floats and arrays in `tangent`, which must have the tangent type of `primal`."""
    parts, found = children(primal), f"tangent of {path} is {type(tangent).__name__}"
    if parts is None:
        if not is_real(primal):
            require(tangent is None, f"{found}, expected None")
            return []
        if isinstance(primal, np.ndarray):
            require(type(tangent) is np.ndarray, f"{found}, expected ndarray")
            got, want = (f"{a.dtype}{a.shape}" for a in (tangent, primal))
            require(got == want, f"{found} {got}, expected {want}")
        else:
            require(isinstance(tangent, (float, np.floating)), f"{found}, expected float")
        return [tangent]
    if isinstance(primal, (tuple, list, dict)):
        require(type(tangent) is type(primal), f"{found}, expected {type(primal).__name__}")
        given = children(tangent) or {}
    else:
        given = {name: getattr(tangent, name) for name in parts if hasattr(tangent, name)}
    require(given.keys() == parts.keys(), f"{found} with {list(given)}, expected {list(parts)}")
    return [a for key in parts for a in unpack(parts[key], given[key], f"{path}[{key!r}]")]


def snapshot(**trees: Any) -> dict[str, tuple[str, Any]]:
    """The type and a copy of the contents of everything in `trees`."""
    state: dict[str, tuple[str, Any]] = {}
    for path, x in (node for name, tree in trees.items() for node in walk(tree, name)):
        kind = "float" if type(x) is np.float64 else type(x).__name__
        if isinstance(x, np.ndarray):
            state[path] = f"{kind} {x.dtype}{x.shape} writeable={x.flags.writeable}", x.copy()
        elif isinstance(x, np.random.Generator):
            state[path] = kind, str(x.bit_generator.state)
        else:
            state[path] = kind, x if isinstance(x, (int, float, str, np.generic)) else None
    return state


def compare(got: dict[str, Any], want: dict[str, Any], tol: float, cause: str) -> None:
    for path in {**want, **got}:
        (kind, a), (wanted_kind, b) = (s.get(path, ("absent", None)) for s in (got, want))
        require(kind == wanted_kind, f"{cause}: {path} is {kind}, expected {wanted_kind}")
        same = np.allclose(a, b, tol, tol, equal_nan=True) if is_real(b) else np.array_equal(a, b)
        require(same, f"{cause}: {path} is {a}, expected {b}")
