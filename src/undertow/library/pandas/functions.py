"""Operators and NumPy's functions on pandas objects, and making those from traced numbers."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
import pandas

from undertow.capture.interpreter.callables import name_of
from undertow.capture.interpreter.compiled import call_compiled
from undertow.library.complex.tracers import to_any_array
from undertow.library.containers import fixed, in_place_of, reflected, unsupported
from undertow.library.pandas.tracers import NAMED_OPERATORS, Labelled, is_labelled, to_labelled
from undertow.library.python.operators import BINARY, COMPARISONS, UNARY
from undertow.tracing.registry import REGISTRY, Applies, Family, overlay
from undertow.tracing.stand_ins import holds_tracer, see
from undertow.tracing.trace import current
from undertow.tracing.tracers import dispatch, require
from undertow.trees.packings import Labels

_OPERATORS = {getattr(operator, f"__{name}__"): ufunc for name, ufunc in BINARY.items()}
# Besides those with a method of the same name, these leave the work to pandas or keep its labels.
_KEEP_LABELS = frozenset(
    "accumulate amax amin around fix flip isneginf isposinf matmul moveaxis outer ptp reduce "
    "reduceat softplus trim_zeros zeta".split()
)


def _as_arrays(x: Any) -> Any:
    if type(x) in (tuple, list) and see(x) is x:
        return type(x)(map(_as_arrays, x))
    return to_labelled(x).to_numpy() if is_labelled(x) else x


def _on_arrays(target: Any, *args: Any, **kwargs: Any) -> Any:
    return dispatch(target, *_as_arrays(args), **{k: _as_arrays(x) for k, x in kwargs.items()})


def _as_pandas_would(function: Any, *operands: Any) -> Any:
    """Applies a function to arrays and numbers, where pandas' operators differ from NumPy's."""
    ufunc = _OPERATORS.get(function, function)
    if ufunc in _OPERATORS.values():  # a NumPy scalar does not widen the dtype
        operands = tuple(x.item() if isinstance(x, np.number) else x for x in operands)
    numbers = dispatch(function, *operands)
    if ufunc in (np.floor_divide, np.remainder) and numbers.dtype.kind in "iu":
        require(np.all(np.not_equal(operands[1], 0)), ValueError, "pandas makes a float of n // 0")
    if numbers.dtype.kind == "c":
        unsupported("a pandas object of complex numbers")
    return numbers


def _column_of(operand: Any, position: int, shape: tuple[int, ...]) -> Any:
    if is_labelled(operand) and operand.ndim == 2:
        return to_labelled(operand).column(position)
    if not np.ndim(operand):
        return operand
    return dispatch(np.broadcast_to, _as_arrays(operand), shape)[:, position]


def _elementwise(function: Any, *operands: Any) -> Any:
    """pandas would align the labels. Here they have to agree."""
    tables = [to_labelled(x) for x in operands if is_labelled(x)]
    first = max(tables, key=lambda table: table.ndim)
    axes = [first.index] if first.ndim == 1 else [first.index, first.labels.columns]
    for table in tables:
        own = [table.index] if table.ndim == 1 else [table.index, table.labels.columns]
        if not all(a.equals(b) for a, b in zip(own[::-1], axes[::-1])):
            unsupported("arithmetic between pandas objects with different labels")
    if any(table.has_several_dtypes for table in tables):
        columns = ([_column_of(x, k, first.shape) for x in operands] for k in range(first.shape[1]))
        return first.labels.build([_as_pandas_would(function, *each) for each in columns])
    numbers = _as_pandas_would(function, *_as_arrays(operands))
    require(numbers.ndim == first.ndim, ValueError, "the operands' dimensions do not match")
    for m, n in zip(numbers.shape, first.shape):
        require(m == n, ValueError, "the operands' lengths do not match")
    if first.ndim == 2:
        return first.labels.build(list(numbers.T))
    names = {table.labels.name for table in tables}
    return Labels(first.index, name=names.pop() if len(names) == 1 else None).build([numbers])


def _matmul(a: Any, b: Any) -> Any:
    left, right = (to_labelled(x) if is_labelled(x) else None for x in (a, b))
    if left is not None and right is not None:
        inner = left.index if left.ndim == 1 else left.labels.columns
        if not inner.equals(right.index):
            unsupported("a product of pandas objects with different labels")
    product = _on_arrays(np.matmul, a, b)
    frames = [x for x in (left, right) if x is not None and x.ndim == 2]
    if not frames:
        return product
    if product.ndim == 2:
        unsupported("a matrix product that is a DataFrame")
    return Labels(frames[0].index if frames[0] is left else frames[0].labels.columns).build(
        [product]
    )


def _any_function(target: Any, *args: Any, **kwargs: Any) -> Any:
    """NumPy converts a pandas object to an array, unless it has a method of the same name."""
    name = getattr(target, "__name__", "")
    if isinstance(target, np.ufunc) and target.nout == 1 and not target.signature and not kwargs:
        if len(args) == target.nin:
            return _elementwise(target, *args)
    is_delegated = hasattr(pandas.Series, name) or name in _KEEP_LABELS
    if is_delegated or isinstance(target, np.ufunc) or name_of(target).startswith("operator."):
        unsupported(f"{name_of(target)} of a pandas object")
    return _on_arrays(target, *args, **kwargs)


LABELLED = Family(is_labelled, _any_function)
REGISTRY.families.insert(0, LABELLED)
_target: Any
for _target in (
    np.array, np.copy, np.dot, np.outer, np.cov, np.where, np.diff, np.median, np.quantile,
    np.shape, np.ndim, np.size, np.ravel,
):  # fmt: skip
    LABELLED.overlay(_target)(functools.partial(_on_arrays, _target))
LABELLED.overlay(np.matmul)(_matmul)
LABELLED.overlay(np.isscalar)(lambda x: False)


def _reduction(name: str, a: Any, axis: Any = None, **options: Any) -> Any:
    if not is_labelled(a):  # a list of them
        return _on_arrays(getattr(np, name), a, axis, **options)
    table = to_labelled(a)
    if table.ndim == 2 and axis is None and name not in ("mean", "max", "min"):
        unsupported(f"np.{name} of a DataFrame with no axis, on which pandas' versions disagree,")
    if name in ("var", "std"):
        options = {"ddof": 0, **options}
    return getattr(table, name)(axis, **options)


for _name in ("sum", "mean", "var", "std", "max", "min"):
    LABELLED.overlay(getattr(np, _name))(functools.partial(_reduction, _name))


def _with_one_other(function: Any, series: Any, other: Any) -> Any:
    return _elementwise(function, series, other)


def _in_place(function: Any) -> Any:
    return lambda self, other: self.replace_with(function(self, other))


def _into_array(function: Any, array: Any, other: Any) -> Any:
    """After `array += series`, the name is bound to a Series."""
    numbers = _on_arrays(function, array, other)
    require(numbers.shape == other.shape, ValueError, "the operands' shapes do not match")
    return to_labelled(other).labels.build([numbers] if numbers.ndim == 1 else list(numbers.T))


for _name in (*BINARY, *COMPARISONS, *UNARY, "matmul"):
    _operator = getattr(operator, f"__{_name}__")
    _function = _matmul if _name == "matmul" else functools.partial(_elementwise, _operator)
    LABELLED.overlay(_operator)(_function)
    if _name in BINARY:
        setattr(Labelled, f"__i{_name}__", _in_place(_function))
        LABELLED.overlay(getattr(operator, f"__i{_name}__"))(
            functools.partial(_into_array, getattr(operator, f"__i{_name}__"))
        )
    _methods: dict[str, Any] = {
        f"__{_name}__": _function,
        f"__r{_name}__": reflected(_function),
    }
    for _cls in (pandas.Series, pandas.DataFrame):
        for _method, _overlay in _methods.items():
            if _target := getattr(_cls, _method, None):
                overlay(_target)(LABELLED.overlay(_target)(_overlay))
for _name, _operator in NAMED_OPERATORS.items():
    _target = getattr(pandas.Series, _name)
    overlay(_target)(LABELLED.overlay(_target)(functools.partial(_with_one_other, _operator)))
for _target in (pandas.Series.dot, pandas.DataFrame.dot):
    overlay(_target)(LABELLED.overlay(_target)(_matmul))


@LABELLED.overlay(operator.getitem)
def _getitem(x: Any, key: Any) -> Any:
    return to_labelled(x)[key] if is_labelled(x) else _on_arrays(operator.getitem, x, key)


@LABELLED.overlay(operator.setitem)
def _setitem(x: Any, key: Any, value: Any) -> Any:
    if is_labelled(x):
        unsupported(f"assigning to a {x.__class__.__name__}")
    return _on_arrays(operator.setitem, x, key, value)


def _column(data: Any) -> Any:
    numbers = to_any_array(data)
    if numbers.ndim != 1 or numbers.dtype.kind == "c":
        unsupported("a pandas column that is not a vector of real numbers")
    return numbers.copy()


def _labels(given: Any, length: Any) -> Any:
    if given is None:
        return pandas.RangeIndex(length)
    labels = pandas.Series(index=fixed(given, "a label"), dtype=float).index
    require(length == len(labels), ValueError, "the values and the labels differ in length")
    return labels


def _series(data: Any, index: Any = None, *, name: Any = None) -> Any:
    if type(data) is dict and index is None:
        data, index = list(data.values()), pandas.Index(list(data))
    if is_labelled(data) or isinstance(data, dict):
        unsupported("aligning data with the index of a new Series")
    numbers = _column(data)
    return Labels(_labels(index, operator.index(numbers.shape[0])), name=name).build([numbers])


def _frame(data: Any, index: Any = None, columns: Any = None) -> Any:
    if type(data) is dict and columns is None:
        given, columns = list(data.values()), pandas.Index(list(data))
    elif isinstance(data, np.ndarray) and data.ndim == 2:
        given = list(data.T)
    else:
        unsupported("making a DataFrame from anything but a matrix or a dict of columns")
    indices = [x.index for x in given if is_labelled(x)]
    parts = [_column(x) for x in _as_arrays(given)]
    index = indices[0] if index is None and indices else index
    index = _labels(index, operator.index(parts[0].shape[0]))
    if not all(map(index.equals, indices)):
        unsupported("aligning the columns of a new DataFrame")
    for part in parts:
        require(part.shape[0] == len(index), ValueError, "all arrays must be of the same length")
    return Labels(index, _labels(columns, len(parts))).build(parts)


def _construct(cls: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
    data = args[0] if args else kwargs.get("data")
    if not holds_tracer(list(data.values()) if type(data) is dict else data):
        return call_compiled(current(), cls, args, kwargs)
    return in_place_of(cls, function, *args, **kwargs)


for _cls, _make in ((pandas.Series, _series), (pandas.DataFrame, _frame)):
    overlay(_cls, applies=Applies.ALWAYS)(functools.partial(_construct, _cls, _make))
