"""Comparison and arithmetic on structured values and tangents."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from undertow import trees
from undertow.backends import leaves
from undertow.backends.leaves import Layout, is_inexact
from undertow.backends.numerical import FiniteDifferences
from undertow.trees.leaves import NUMBERS
from undertow.trees.packings import is_packed_type

_ON_NUMPY = FiniteDifferences()


def copy_of(tree: Any) -> Any:
    return leaves.copy_of(tree, _ON_NUMPY)


def random_tangent(primal: Any, rng: np.random.Generator) -> Any:
    """Entries of either sign and about unit size."""

    def draw(shape: tuple[int, ...]) -> Any:
        return rng.uniform(0.5, 1.5, shape) * rng.choice([-1.0, 1.0], shape)

    layout = Layout(primal, _ON_NUMPY)
    return layout.tangent(
        [draw(t.shape) + (1j * draw(t.shape) if t.dtype.kind == "c" else 0) for t in layout.types]
    )


def differentiable(tree: Any) -> list[Any]:
    """The numbers and arrays that have tangents."""
    return Layout(tree, _ON_NUMPY).leaves


def paths(tangent: Any) -> list[str]:
    """How to reach each of those."""
    return [path for path, _ in Layout(tangent, _ON_NUMPY).structure.read(tangent, "")]


def scaled(tangent: Any, factors: Iterable[float]) -> Any:
    """Each leaf times the next factor. The factors repeat."""
    layout = Layout(tangent, _ON_NUMPY)
    return layout.tangent([x * k for x, k in zip(layout.leaves, itertools.cycle(factors))])


def numbers_of(tree: Any) -> Any:
    """All the differentiable numbers, as one vector of float64."""
    return np.concatenate([np.zeros(0), *map(np.ravel, trees.floats_of(tree))])


def epsilon_of(*values: Any) -> float:
    """The rounding error of the narrowest float among these."""
    dtypes = [kind.dtype for x in values for kind in Layout(x, _ON_NUMPY).types]
    return float(max(np.finfo(dtype).eps for dtype in [np.dtype(float), *dtypes]))


def _leaf_pairs(got: Any, wanted: Any, path: str, seen: set[Any]) -> Iterator[tuple[str, Any, Any]]:
    if got is wanted:
        return
    parts, others = trees.children(wanted), trees.children(got)
    if is_packed_type(type(wanted)) and type(got) is type(wanted):
        (packing, ours), (other, theirs) = (trees.unpack(x) or (None, ()) for x in (got, wanted))
        if packing != other:
            raise AssertionError(f"{path} is {packing}, but should be {other}")
        yield from ((path, a, b) for a, b in zip(ours, theirs))
    elif parts is None:
        yield path, got, wanted
    elif type(got) is not type(wanted) or others is None or others.keys() != parts.keys():
        raise AssertionError(f"{path} is {_described(got)}, but should be {_described(wanted)}")
    elif (id(got), id(wanted)) not in seen:
        seen.add((id(got), id(wanted)))
        for key, part in parts.items():
            step = trees.step(wanted, key)
            yield from _leaf_pairs(others[key], part, path + step, seen)


def _described(x: Any) -> str:
    if isinstance(x, np.ndarray):
        return f"an array of {x.dtype} and shape {x.shape}"
    parts = trees.children(x)
    if parts is None:
        return "None" if x is None else f"a {type(x).__name__}"
    size = f"of {len(parts)}" if isinstance(x, tuple | list) else f"with {list(parts)}"
    return f"a {type(x).__name__} {size}"


def assert_same_types(got: Any, wanted: Any, what: str) -> None:
    for path, a, b in _leaf_pairs(got, wanted, what, set()):
        if _described(a) != _described(b):
            raise AssertionError(f"{path} is {_described(a)}, but should be {_described(b)}")


def assert_close(got: Any, wanted: Any, what: str, rtol: float, atol: float = 0.0) -> None:
    """Equal structures, and floats within `atol` plus `rtol` of the largest in their array."""
    for path, a, b in _leaf_pairs(got, wanted, what, set()):
        if isinstance(b, np.random.Generator) and isinstance(a, np.random.Generator):
            if str(a.bit_generator.state) != str(b.bit_generator.state):
                raise AssertionError(f"{path} is a generator in the wrong state")
        elif not isinstance(b, (np.ndarray, *NUMBERS)):
            if type(a) is not type(b) or (isinstance(b, str | bytes | set) and a != b):
                raise AssertionError(f"{path} is {a!r}, but should be {b!r}")
        elif not isinstance(a, (np.ndarray, *NUMBERS)) or np.shape(a) != np.shape(b):
            raise AssertionError(f"{path} is {_described(a)}, but should be {_described(b)}")
        else:
            _assert_numbers_close(np.asarray(a), np.asarray(b), path, rtol, atol)


def _assert_numbers_close(got: Any, wanted: Any, path: str, rtol: float, atol: float) -> None:
    if is_inexact(wanted):
        slack = atol + rtol * np.max(np.abs(wanted), initial=0.0, where=np.isfinite(wanted))
        is_wrong = ~np.isclose(got, wanted, rtol=0, atol=slack, equal_nan=True)
    else:
        slack, is_wrong = 0.0, got != wanted
    if np.any(is_wrong):
        index = tuple(map(int, np.argwhere(is_wrong)[0])) if wanted.ndim else ()
        raise AssertionError(
            f"{path}{list(index) if index else ''} is {got[index]}, but should be {wanted[index]} "
            f"to within {slack:.1e} ({np.sum(is_wrong)} of {wanted.size} entries differ)"
        )
