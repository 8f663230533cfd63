"""The operators of sparse matrices, and their constructors."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from undertow.capture.interpreter.callables import name_of
from undertow.capture.interpreter.compiled import call_compiled
from undertow.ir.nodes import INT
from undertow.library.arrays import require_same_shape
from undertow.library.complex.tracers import to_any_array
from undertow.library.containers import fixed, in_place_of, reflected, unsupported
from undertow.library.samples import INDICES, SHORT, VECTOR, Expression
from undertow.library.scipy.sparse.keys import plain_or_traced
from undertow.library.scipy.sparse.storage import format_of, lengths_of
from undertow.library.scipy.sparse.tracers import (
    Sparse,
    as_matrix,
    has_traced_entries,
    is_number,
    is_sparse,
    matmul,
    to_sparse,
)
from undertow.tracing.registry import REGISTRY, Applies, Family, overlay
from undertow.tracing.stand_ins import holds_tracer, see
from undertow.tracing.trace import current, tracing
from undertow.tracing.tracers import dispatch, is_array, is_traced, require
from undertow.trees.packings import LISTED_FORMATS, has_as_indices
from undertow.trees.subclasses import plain_array

SPARSE = Family(
    is_sparse,
    lambda target, *args, **kwargs: unsupported(f"{name_of(target)} of a sparse matrix"),
)
REGISTRY.families.insert(0, SPARSE)


def _is_any_traced(values: Any) -> bool:
    return any(
        _is_any_traced(x) if type(x) in (list, tuple) else holds_tracer(x) or has_traced_entries(x)
        for x in values
    )


def takes_over(target: Any, function: Callable[..., Any], cases: Sequence[Any] = ()) -> None:
    """Overlays SciPy's own code, which sees a matrix with traced entries as an ordinary one."""

    def overlaid(*args: Any, **kwargs: Any) -> Any:
        trace, values = current(), (*args, *kwargs.values())
        if not (trace.stages or _is_any_traced(values)):
            return call_compiled(trace, target, args, kwargs)
        return in_place_of(target, function, *args, **kwargs)

    overlay(target, applies=Applies.ALWAYS, cases=cases)(overlaid)


def joined(arrays: list[Any]) -> Any:
    return dispatch(np.concatenate, arrays) if holds_tracer(arrays) else np.concatenate(arrays)


def _add(a: Any, b: Any) -> Any:
    if not (is_sparse(a) and is_sparse(b)):
        matrix, other = (to_sparse(a), b) if is_sparse(a) else (to_sparse(b), a)
        if is_number(other):
            require(other == 0, NotImplementedError, "a nonzero number is added to a sparse matrix")
            return matrix.copy()
        total = matrix.toarray() + np.broadcast_to(to_any_array(other), matrix.shape)
        return as_matrix(total) if issubclass(matrix.cls, scipy.sparse.spmatrix) else total
    a, b = to_sparse(a), to_sparse(b)
    require_same_shape(a.shape, b.shape, "the shapes of two sparse matrices")
    lists = zip(*((x.rows_of, x.columns_of, x.entries) for x in (a, b)))
    cls = type(a.example() + b.example())
    return Sparse.assembled(cls, a.shape, *(joined(list(pair)) for pair in lists))


def _negative(a: Any) -> Any:
    matrix = to_sparse(a)
    return matrix.with_entries(-matrix.entries)


def _subtract(a: Any, b: Any) -> Any:
    a, b = (to_sparse(x) if is_sparse(x) else to_any_array(x) for x in (a, b))
    b = b.astype(np.result_type(a.dtype, b.dtype), copy=False)  # unsigned numbers would wrap
    return _add(a, _negative(b) if is_sparse(b) else -b)


def _multiply(a: Any, b: Any) -> Any:
    matrix, other = (to_sparse(a), b) if is_sparse(a) else (to_sparse(b), a)
    if issubclass(matrix.cls, scipy.sparse.spmatrix) and not is_number(other):
        return matmul(a, b)
    return matrix.multiply(other)


def _divide(a: Any, b: Any) -> Any:
    if not is_number(b):
        unsupported("dividing by a sparse matrix, or dividing one by an array,")
    matrix = to_sparse(a)
    dtype = (matrix.example() / 2).dtype
    return matrix.with_entries(matrix.entries.astype(dtype, copy=False) / b)


def _power(a: Any, n: Any) -> Any:
    matrix = to_sparse(a)
    if not issubclass(matrix.cls, scipy.sparse.spmatrix):
        return matrix.power(n)
    if fixed(n, "a power of a sparse matrix") < 1:
        unsupported("this power of a sparse matrix")
    return functools.reduce(matmul, [matrix] * (operator.index(n) - 1), matrix.copy())


def _absolute(a: Any) -> Any:
    matrix = to_sparse(a)
    matrix.expect_tidying()
    matrix = matrix.without_repeats()
    return matrix.with_entries(abs(matrix.entries))


def _with_subclasses(name: str, function: Callable[..., Any], *operands: Any) -> Any:
    """SciPy takes the plain numbers of an array, and gives some results as an `np.matrix`."""
    result = function(*map(plain_array, operands))
    if result.__class__ is not np.ndarray or not any(isinstance(x, np.matrix) for x in operands):
        return result
    examples = [
        x.__class__(np.eye(2)) if is_sparse(x) else np.eye(2).view(np.matrix) for x in operands
    ]
    with tracing(None):
        is_matrix = type(getattr(operator, name)(*examples)) is np.matrix
    return as_matrix(result) if is_matrix else result


def _as_method(name: str, matrix: Any, *args: Any, **kwargs: Any) -> Any:
    return getattr(to_sparse(matrix), name)(*args, **kwargs)


_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": _add,
    "sub": _subtract,
    "mul": _multiply,
    "truediv": _divide,
    "matmul": matmul,
    "pow": _power,
    "neg": _negative,
    "abs": _absolute,
}
_METHODS: dict[str, Callable[..., Any]] = {
    name: functools.partial(_as_method, name)
    for name in "dot multiply toarray todense sum diagonal transpose tocsr tocsc tocoo copy".split()
    + ["tolil", "todok"]
}
for _name, _function in _OPERATORS.items():
    _METHODS[f"__{_name}__"] = functools.partial(_with_subclasses, _name, _function)
    _METHODS[f"__r{_name}__"] = reflected(_METHODS[f"__{_name}__"])
    SPARSE.overlay(getattr(operator, f"__{_name}__"))(_METHODS[f"__{_name}__"])
for _format in ("csr", "csc", "coo", "dia", "bsr", "lil", "dok"):
    for _kind in ("array", "matrix"):
        for _name, _function in _METHODS.items():
            if _target := getattr(getattr(scipy.sparse, f"{_format}_{_kind}"), _name, None):
                takes_over(_target, _function)


SPARSE.overlay(np.sum)(lambda a, axis=None: a.sum(axis))
SPARSE.overlay(np.shape)(lambda a: a.attribute("shape") if is_traced(a) else a.shape)
SPARSE.overlay(np.ndim)(lambda a: 2)
SPARSE.overlay(np.isscalar)(lambda a: False)


def _indices(x: Any) -> Any:
    """A plain array, if the program always has these very indices."""
    return plain_or_traced(x).astype(INT)


def construct(
    cls: Any, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False
) -> Sparse:
    shape = None if shape is None else lengths_of(shape)
    if is_sparse(arg1):
        source = to_sparse(arg1)
        require(shape in (None, source.shape), ValueError, "the shapes do not match")
        matrix = source.asformat(format_of(cls), copy).sharing_entries(cls)
    elif type(arg1) is not tuple:
        # Every element is kept, as a zero may have a derivative.
        dense = to_any_array(arg1)
        if dense.ndim < 2 and not issubclass(cls, scipy.sparse.spmatrix):
            unsupported("a sparse array of one dimension")
        dense = dispatch(np.atleast_2d, dense)
        known = dense.data() if current().stages else None
        if known is not None:
            return to_sparse(cls(known, shape=shape, dtype=dtype))
        own = fixed(dense.shape, "the shape of a sparse matrix")
        require(shape in (None, own), ValueError, "the shapes do not match")
        rows, columns = np.indices(own).reshape(2, -1)
        matrix = Sparse.assembled(cls, own, rows, columns, dense.ravel())
    elif all(not isinstance(n, tuple | list) and not np.ndim(n) for n in arg1):
        return _zeros(cls, lengths_of(arg1), dtype)
    elif format_of(cls) in ("lil", "dok"):
        raise TypeError(f"a {cls.__name__} is not made from lists of entries")
    else:
        entries = to_any_array(arg1[0])
        entries = entries.astype(entries.dtype if dtype is None else dtype, copy=bool(copy))
        matrix = _from_lists(cls, entries, arg1[1:], shape)
        matrix.borrowed = [] if copy else _borrowed(cls, arg1[1:], matrix.shape, shape)
    return matrix if dtype is None else matrix.astype(dtype, copy=False)


def _zeros(cls: Any, shape: tuple[Any, ...], dtype: Any) -> Sparse:
    if len(shape) != 2:
        unsupported("a sparse array of one dimension")
    require((shape[0] >= 0) & (shape[1] >= 0), ValueError, "'shape' elements cannot be negative")
    entries, nowhere = to_any_array(cls((2, 2), dtype=dtype).tocoo().data), np.zeros(0, INT)
    is_as_stored = format_of(cls) in LISTED_FORMATS
    return Sparse(cls, shape, nowhere, nowhere, entries, is_as_stored).unshared()


def _borrowed(cls: Any, positions: Any, shape: Any, given_shape: Any) -> list[tuple[Any, Any]]:
    """The index arrays that SciPy would not copy, which it shows on one entry, and their copies."""
    is_compressed = len(positions) == 2
    arrays = [see(x) for x in (positions if is_compressed else see(positions[0]))]
    if not (is_compressed or format_of(cls) == "coo"):
        return []
    samples: Any = ([0], [0, 1] if is_compressed else [0])
    samples = tuple(np.array(y, x.dtype) if is_array(x) else y for x, y in zip(arrays, samples))
    with tracing(None):
        small = given_shape and (1, 1)
        model = cls((np.ones(1), *(samples if is_compressed else [samples])), shape=small)
    is_huge = any(
        not is_traced(n) and n >= 2**31 for n in shape
    )  # which may call for other indices
    kept = (x for x, y in zip(arrays, samples) if is_huge or has_as_indices(model, y))
    return [(x, x.copy()) for x in kept if is_array(x)]


def _from_lists(cls: Any, entries: Any, positions: Any, shape: Any) -> Sparse:
    is_compressed, format = len(positions) == 2, format_of(cls)
    if is_compressed:
        require(format != "coo", TypeError, "invalid input format")
        minor, starts = map(_indices, positions)
        require(starts[0] == 0, ValueError, "index pointer should start with 0")
        counts = np.diff(starts)
        major = np.repeat(np.cumsum(np.ones_like(counts)) - 1, counts)
        if shape is None:
            shape = (counts.shape[0], minor.max() + 1)[:: 1 if format == "csr" else -1]
        require(counts.shape[0] == shape[format == "csc"], ValueError, "indptr has the wrong size")
        rows, columns = (major, minor) if format == "csr" else (minor, major)
    else:
        rows, columns = map(_indices, positions[0])
    shape = lengths_of(shape or (rows.max() + 1, columns.max() + 1))
    for index, n in zip((rows, columns), shape, strict=True):
        require(index.ndim == entries.ndim == 1, ValueError, "indices and data must be 1-D")
        require(index.shape[0] == entries.shape[0], ValueError, "indices and data differ in length")
        require(np.all((index >= 0) & (index < n)), ValueError, "an index is out of bounds")
    if is_compressed or format == "coo":
        return Sparse(cls, shape, rows, columns, entries, True)
    return Sparse.assembled(cls, shape, rows, columns, entries, True)


for _format in ("csr", "csc", "coo"):
    for _kind in ("array", "matrix"):
        _target = getattr(scipy.sparse, f"{_format}_{_kind}")
        _source = "target((v[:4], (i, [1, 0, 1, 2])), shape=(4, 3)) @ x"
        _cases = [Expression(_source, v=VECTOR, i=INDICES, x=SHORT)]
        takes_over(_target, functools.partial(construct, _target), _cases)
for _target in (
    getattr(scipy.sparse, f"{x}_{y}") for x in ("lil", "dok") for y in ("array", "matrix")
):
    _cases = [Expression("target(np.outer(v, x)) @ x", v=VECTOR, x=SHORT)]
    takes_over(_target, functools.partial(construct, _target), _cases)
