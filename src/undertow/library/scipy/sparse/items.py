"""Subscripts of sparse matrices, and the methods that change one in place."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np
import scipy.sparse

from undertow.ir import memory
from undertow.library.arrays import require_same_shape
from undertow.library.complex.tracers import to_any_array
from undertow.library.containers import fixed, unsupported
from undertow.library.edges import is_heeded, warn_unless
from undertow.library.numpy.creation import without_gradient
from undertow.library.scipy.sparse.functions import SPARSE, takes_over
from undertow.library.scipy.sparse.keys import Key, apply, known, matches, picked
from undertow.library.scipy.sparse.stores import InArrays, Store, store_of
from undertow.library.scipy.sparse.tracers import (
    Sparse,
    as_matrix,
    gathered,
    is_sparse,
    is_tracer,
    to_sparse,
)
from undertow.library.scipy.sparse.vectors import VECTORS, SparseVector
from undertow.tracing.stand_ins import holds_tracer, see
from undertow.tracing.trace import current
from undertow.tracing.tracers import (
    ArrayTracer,
    dispatch,
    is_scalar,
    is_traced,
    lift,
    require,
    wrap,
)
from undertow.trees.packings import LISTED_FORMATS, is_sparse_type

SMALL_BLOCK = 1024  # positions, up to which a block may be given an entry at each
_ONE_VALUE = "Trying to assign a sequence to an item"
_ASSIGNABLE = ("csr", "csc", "lil", "dok")


def _most(length: Any) -> Any:
    return lift(length).bounds[1] if is_traced(length) else length


def _is_small(key: Key) -> bool:
    """A slice whose ends are decided at run time is seldom long, unless it is open."""
    lengths = [*map(_most, key.shape)]
    for axis, x in enumerate(key.given if key.is_block else ()):
        if type(x) is slice and is_traced(x.start) and is_traced(x.stop):
            lengths[axis] = min(lengths[axis], 4)
    return math.prod(lengths) <= SMALL_BLOCK


def _is_looked_up(key: Key, matrix: Any) -> bool:
    """Whether visiting each position beats going through all the entries."""
    is_thin = min(map(_most, key.shape)) <= 4
    return not key.is_block or (
        not isinstance(store_of(matrix), InArrays) and (is_thin or _is_small(key))
    )


def getitem(matrix: Any, subscript: Any) -> Any:
    if not is_sparse(matrix) or matrix.ndim != 2:
        unsupported("this subscript of a sparse matrix, or by one,")
    key = Key.of(subscript, matrix.shape) if matrix.format in _ASSIGNABLE else None
    if key is None:
        subscript = fixed(subscript, "indexing a sparse matrix")
        return to_sparse(matrix).rearranged(lambda numbered: numbered[subscript])
    if key.is_one_item:
        return store_of(matrix).read(key.rows, key.columns)
    model = matrix.__class__((2, 2), dtype=matrix.dtype)[key.model()]
    is_dense, cls = not is_sparse_type(type(model)), type(model)
    if model.ndim != 2 and not is_dense:
        return SparseVector(cls, _as_row(matrix, key))
    shape = (1, *key.shape)[-model.ndim :]
    if not is_dense:
        return _selected(matrix, key, cls, shape)
    entries = to_any_array(store_of(matrix).read(*key.listed())).reshape(shape)
    return as_matrix(entries) if cls is np.matrix else entries


def _selected(matrix: Any, key: Key, cls: Any, shape: tuple[Any, ...]) -> Sparse:
    if not _is_looked_up(key, matrix):
        whole = to_sparse(matrix)
        places, rows, columns = _within(whole, key)
        return Sparse.assembled(cls, shape, rows, columns, gathered(whole.entries, places))
    store, (rows, columns) = store_of(matrix), key.listed()
    if _is_small(key) or isinstance(store, InArrays):
        return Sparse.filled(cls, shape, to_any_array(store.read(rows, columns)))
    stored = store.stored(rows, columns)
    entries = store.read(picked(rows, stored), picked(columns, stored))
    return Sparse(cls, shape, *divmod(stored, np.maximum(shape[1], 1)), entries, False).unshared()


def _as_row(matrix: Any, key: Key) -> Sparse:
    found = _selected(matrix, key, scipy.sparse.coo_array, (1, *key.shape)[-2:])
    is_column = key.is_block and (type(key.given[0]) is slice or np.ndim(key.given[0]))
    return found.T if is_column else found


def _within(matrix: Sparse, key: Key) -> tuple[Any, Any, Any]:
    """The places of the entries in a block, and the row and the column of each there."""
    places, positions = None, [matrix.rows_of, matrix.columns_of]
    for axis, (chosen, given) in enumerate(zip(key[:2], key.given)):
        if type(given) is slice and given.start is given.stop is given.step is None:
            continue
        kept, positions[axis] = matches(positions[axis], chosen.ravel())
        positions[1 - axis] = picked(positions[1 - axis], kept)
        places = kept if places is None else picked(places, kept)
    return apply(np.arange, positions[0].shape[0]) if places is None else places, *positions


def _writable(matrix: Any) -> Store:
    if not is_sparse(matrix) or matrix.ndim != 2:
        unsupported("assigning a sparse matrix to an array")
    if matrix.format not in _ASSIGNABLE:
        unsupported(f"assigning to the entries of a {matrix.__class__.__name__}")
    if not is_tracer(matrix):
        current().cannot_stage("it changes a sparse matrix that was made elsewhere")
    return store_of(matrix)


def setitem(matrix: Any, subscript: Any, value: Any) -> None:
    store, value = _writable(matrix), see(value)
    if (key := Key.of(subscript, matrix.shape)) is None:
        unsupported("assigning to a sparse matrix by this kind of subscript")
    if matrix.format in LISTED_FORMATS and is_heeded(scipy.sparse.SparseEfficiencyWarning):
        warn_unless(False, _assign_to_a_copy, to_sparse(matrix), subscript, value)
    if type(value) is SparseVector:
        value = value.as_row
    if is_sparse(value):
        value = to_sparse(value)
        if not (is_tracer(matrix) and _is_small(key)) and _fits_once(value, key):
            _set_block(matrix, key, value)
            return
        value = value.toarray()
    values = _as_entries(value, matrix.dtype)
    if _is_zero(value) and (is_tracer(matrix) or matrix.format in ("lil", "dok")):
        if np.ndim(values) and not key.is_one_item:
            _spread(values, key.shape)  # for its check
        require(not key.is_one_item or np.size(values) == 1, ValueError, _ONE_VALUE)
        _clear(matrix, key)
    elif key.is_one_item:
        require(np.size(values) == 1, ValueError, _ONE_VALUE)
        store.write(key.rows, key.columns, values.ravel()[0] if np.ndim(values) else values)
    else:
        store.write(*key.listed(), _spread(values, key.shape) if np.ndim(values) else values)


def _assign_to_a_copy(matrix: Any, subscript: Any, value: Any) -> None:
    matrix.copy()[subscript] = value


def _is_zero(value: Any) -> bool:
    """Of a constant. Asking any other for its data would fix the inputs that it came from."""
    if type(value) is ArrayTracer and (op := value.ir.made_by(memory.full)):
        value = known(value) if op.operands[0].constant == 0 else value
    return not holds_tracer(value) and not np.any(value)


def _as_entries(value: Any, dtype: Any) -> Any:
    """A number or an array."""
    if not holds_tracer(value):
        return np.asarray(value, dtype)[()]
    if is_scalar(value) and dtype.kind != "c":
        return wrap(lift(value, dtype))
    values = dispatch(np.array, dispatch(np.asarray, value), dtype)
    return values if values.ndim else values[()]


def _spread(values: Any, shape: tuple[Any, ...]) -> Any:
    """SciPy also takes values that differ from the positions only in axes of length one."""
    own, wanted = ([n for n in x if is_traced(n) or n != 1] for x in (values.shape, shape))
    if len(own) == len(wanted) and (len(own) < 2 or values.ndim > 2):
        require_same_shape(own, wanted, "the shapes of the values and of their positions")
    else:
        values = apply(np.broadcast_to, values, shape)
    return (to_any_array(values) if current().stages else values).flatten()


def _clear(matrix: Any, key: Key) -> None:
    """CSR and CSC would store these zeros, which is of no use to anyone."""
    if key.is_one_item:
        rows, columns = key.rows, key.columns
    elif not _is_looked_up(key, matrix):
        whole = to_sparse(matrix)
        places = _within(whole, key)[0]
        rows, columns = picked(whole.rows_of, places), picked(whole.columns_of, places)
    else:
        rows, columns = key.listed()
    store_of(matrix).write(rows, columns, matrix.dtype.type(0), adds_entries=False)
    if is_tracer(matrix):
        matrix.is_as_stored = False


def _fits_once(value: Sparse, key: Key) -> bool:
    """Whether each entry goes to one position, and no two to the same."""
    pairs = zip(value.shape, key.shape)
    if not key.is_block or any(_most(m) == 1 != _most(n) for m, n in pairs):
        return False
    arrays = (x for x in key.given if type(x) is not slice and np.ndim(x))
    tests = (np.unique(x).shape[0] == x.size for x in arrays)
    return all(current().assume(x, "a row or a column is assigned to twice") for x in tests)


def _set_block(matrix: Any, key: Key, value: Sparse) -> None:
    require_same_shape(value.shape, key.shape, "the shapes of a block and of its place")
    value = value.without_repeats()
    _clear(matrix, key)
    rows, columns = (picked(x.ravel(), y) for x, y in zip(key[:2], value.positions))
    store_of(matrix).write(rows, columns, _as_entries(value.entries, matrix.dtype))


def setdiag(matrix: Any, values: Any, k: Any = 0) -> None:
    store, (m, n) = _writable(matrix), matrix.shape
    k, values = fixed(k, "the offset of a diagonal"), _as_entries(see(values), matrix.dtype)
    require(k < n if k > 0 else (k == 0) | (-k < m), ValueError, "k exceeds array dimensions")
    require(np.ndim(values) < 2, ValueError, "a diagonal is a number or a vector")
    lengths = m + min(k, 0), n - max(k, 0), *np.shape(values)
    steps = apply(np.arange, known(functools.reduce(np.minimum, lengths)))
    values = picked(values, steps) if np.ndim(values) else values
    if np.ndim(values) and current().stages:
        values = to_any_array(values)
    store.write(steps - min(k, 0), steps + max(k, 0), values)


def eliminate_zeros(matrix: Any) -> None:
    """A zero may have a derivative, so it is kept."""
    whole = to_sparse(matrix)
    if is_tracer(matrix) and not whole.is_from_outside:
        whole.become(whole.copy(), keeps_old_entries=whole.format == "coo")
        whole.is_as_stored = False
        return
    parts = (without_gradient(x) != 0 for x in (whole.entries.real, whole.entries.imag))
    if not current().assume(np.all(operator.or_(*parts)), "a sparse matrix stores a zero"):
        unsupported("removing zeros from a sparse matrix that the function did not make")


def sum_duplicates(matrix: Any) -> None:
    whole = to_sparse(matrix)
    if whole.is_tidy:
        return
    if not is_tracer(matrix) or whole.is_from_outside:
        unsupported("sorting the entries of a sparse matrix that the function did not make")
    is_as_stored = whole.is_as_stored and whole.has_fixed_pattern
    tidy = whole.without_repeats() if is_as_stored else whole.copy()
    whole.become(tidy, keeps_old_entries=whole.format == "coo")
    whole.is_as_stored = is_as_stored


def _in_place(operation: Any, matrix: Sparse, other: Any) -> Sparse:
    """LIL's `+=` and `-=`, which keep its dtype."""
    total = dispatch(operation, matrix, other)
    if not (is_tracer(matrix) and matrix.format == "lil"):
        unsupported("adding a sparse matrix to this in place")
    if not is_sparse(total):
        total = Sparse.filled(matrix.cls, matrix.shape, dispatch(np.asarray, total).flatten())
    entries = total.entries.astype(matrix.dtype, copy=False)
    matrix.become(Sparse(matrix.cls, matrix.shape, *total.positions, entries, False))
    return matrix


SPARSE.overlay(operator.getitem)(getitem)
SPARSE.overlay(operator.setitem)(VECTORS.overlay(operator.setitem)(setitem))
SPARSE.overlay(operator.iadd)(functools.partial(_in_place, operator.add))
SPARSE.overlay(operator.isub)(functools.partial(_in_place, operator.sub))
for _format in (*_ASSIGNABLE, "coo"):
    for _kind in ("array", "matrix"):
        _class = getattr(scipy.sparse, f"{_format}_{_kind}")
        for _function in (setdiag, eliminate_zeros, sum_duplicates):
            if _target := getattr(_class, _function.__name__, None):
                takes_over(_target, _function)
        if _format != "coo":
            takes_over(_class.__getitem__, getitem)
            takes_over(_class.__setitem__, setitem)
