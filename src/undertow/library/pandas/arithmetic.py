"""Work element by element: operators, ufuncs, and verbs such as `where` and `clip`."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from undertow.library.arrays import to_array
from undertow.library.pandas.constants import Folded, Uncovered, is_labelled, lifted, made, plain
from undertow.library.pandas.positions import rearranged
from undertow.library.pandas.reading import to_numpy
from undertow.library.pandas.tracers import HAS_PANDAS_3, Labelled, called, run, to_labelled, verb
from undertow.library.python.operators import BINARY, COMPARISONS
from undertow.tracing.stand_ins import see
from undertow.tracing.tracers import dispatch, is_array, is_scalar, require
from undertow.trees.packings import Labels

_OPERATORS = {getattr(operator, f"__{name}__"): ufunc for name, ufunc in BINARY.items()}
_COMPARE = {getattr(operator, f"__{name}__") for name in COMPARISONS} | {*COMPARISONS.values()}
_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_MOST_APART = 16  # columns that each get operations of their own


def as_arrays(x: Any) -> Any:
    if type(x) in (tuple, list) and see(x) is x:
        return type(x)(map(as_arrays, x))
    if type(x) is Folded:
        if not is_array(array := lifted(np.asarray(x.data()))):
            raise Uncovered(f"a {x.__class__.__name__} does not hold plain numbers")
        return array
    return to_numpy(to_labelled(x)) if is_labelled(x) else x


def as_pandas_would(function: Any, *operands: Any) -> Any:
    """Applies a function to arrays and numbers, where pandas' operators differ from NumPy's."""
    ufunc = _OPERATORS.get(function, function)
    if ufunc in _OPERATORS.values():  # a NumPy scalar does not widen the dtype
        operands = tuple(x.item() if isinstance(x, np.number) else x for x in operands)
    is_own = isinstance(function, functools.partial)
    numbers = function(*operands) if is_own else dispatch(function, *operands)
    if ufunc in (np.floor_divide, np.remainder) and numbers.dtype.kind in "iu":
        require(np.all(np.not_equal(operands[1], 0)), ValueError, "pandas makes a float of n // 0")
    if numbers.dtype.kind == "c":
        raise Uncovered("the result is complex")
    return numbers


def _are_aligned(a: Labelled, b: Labelled) -> bool:
    return all(x.equals(y) for x, y in zip(a.axes[::-1], b.axes[::-1]))


def _aligned(function: Any, a: Labelled, b: Labelled) -> Any:
    """pandas' own operators join the labels in one way, and its other ufuncs in another."""
    ufunc = _OPERATORS.get(function, function)
    if function in _COMPARE or ufunc in _BITWISE:
        raise ValueError("the operands have different labels")
    if a.ndim < b.ndim:
        return _aligned(function, b, a)[::-1]
    if ufunc is np.power and a.ndim == 2 and not a.axes[1].equals(b.axes[-1]):
        raise Uncovered("the operands have different labels")
    if ufunc in _OPERATORS.values() or isinstance(function, functools.partial):
        axis = 1 if a.ndim > b.ndim else None
        return rearranged(lambda x, y: x.align(y, "outer", axis), a, b)
    if a.ndim == 2:
        raise Uncovered("the operands have different labels")
    index = a.index.union(b.index)
    return rearranged(lambda *both: [x.reindex(index) for x in both], a, b)


def _column_of(operand: Any, position: int, first: Labelled) -> Any:
    if is_labelled(operand) and operand.ndim == first.ndim:
        return operand.column(position)
    if is_scalar(operand):
        return operand
    operand = operand.matrix() if is_labelled(operand) else to_array(as_arrays(operand))
    require(operand.ndim <= first.ndim, ValueError, "the operands' dimensions do not match")
    if operand.ndim == 1:
        require(operand.shape[0] == first.shape[-1], ValueError, "the operands' lengths differ")
    spread = dispatch(np.broadcast_to, operand, first.shape)
    return spread if first.ndim == 1 else spread[:, position]


def elementwise(function: Any, *operands: Any) -> Any:
    given = [to_labelled(x) if is_labelled(x) else x for x in operands]
    if any(x is None or isinstance(x, str) for x in given):
        raise Uncovered("an operand is no number")
    places = [k for k, x in enumerate(given) if is_labelled(x)]
    if not places:
        raise Uncovered("an operand is an Index")
    if not all(_are_aligned(given[places[0]], given[k]) for k in places):
        if len(places) > 2:
            raise Uncovered("the operands have different labels")
        pair = _aligned(function, *(given[k] for k in places))
        given[places[0]], given[places[1]] = map(to_labelled, pair)
    tables = [given[k] for k in places]
    first = max(tables, key=lambda table: table.ndim)
    dtypes = {x.dtype for table in tables for x in table.columns_of_numbers()}
    if len(first.parts) > _MOST_APART and len(dtypes) == 1:
        numbers = as_pandas_would(function, *as_arrays(given))
        require(numbers.shape == first.shape, ValueError, "the operands' shapes do not match")
        return first.with_columns(list(numbers.T))
    each = ([_column_of(x, k, first) for x in given] for k in range(len(first.parts)))
    columns = [as_pandas_would(function, *row) for row in each]
    if first.ndim == 2:
        return first.with_columns(columns)
    names = {table.labels.name for table in tables}
    return made(Labels(first.index, name=names.pop() if len(names) == 1 else None), columns)


def _spread(table: Labelled, other: Any, axis: Any) -> Any:
    """A Series that runs down a DataFrame, as a DataFrame."""
    if table.ndim == 1 or axis is None or table.is_across(axis) or np.ndim(other) != 1:
        return other
    series = to_labelled(other) if is_labelled(other) else None
    column = series.column(0) if series is not None else to_array(as_arrays(other))
    index = table.index if series is None else series.index
    require(column.shape[0] == len(index), ValueError, "the operands' lengths differ")
    return made(Labels(index, table.labels.columns), [column] * len(table.parts))


def _with_fill(function: Any, fill: Any, a: Any, b: Any) -> Any:
    is_one = np.isnan(a) != np.isnan(b)
    a, b = (np.where(is_one & np.isnan(x), fill, x) for x in (a, b))
    return dispatch(function, a, b)


def _named(
    function: Any, is_reflected: bool, table: Labelled, other: Any, *, axis: Any = None,
    fill_value: Any = None,
) -> Any:  # fmt: skip
    table.is_across(axis)
    operands = (table, _spread(table, other, axis))[:: -1 if is_reflected else 1]
    if fill_value is None:
        return elementwise(function, *operands)
    _require_floats(table)
    return elementwise(functools.partial(_with_fill, function, fill_value), *operands)


_SYNONYMS = {"div": "truediv", "divide": "truediv", "multiply": "mul", "subtract": "sub"}
for _name in (*"add sub mul truediv floordiv mod pow".split(), *COMPARISONS, *_SYNONYMS):
    _operator = getattr(operator, _SYNONYMS.get(_name, _name))
    verb(_name)(functools.partial(_named, _operator, False))
    verb(f"r{_name}")(functools.partial(_named, _operator, True))


def _require_floats(table: Labelled) -> None:
    """What becomes of other dtypes depends on the numbers."""
    if any(x.dtype.kind != "f" for x in table.columns_of_numbers()):
        raise Uncovered("a column does not hold floats")


def _like(table: Labelled, other: Any, axis: Any = None, **options: Any) -> Any:
    """An argument that pandas looks up by the table's labels."""
    other = _spread(table, called(other, table), axis)
    if is_labelled(other) and not _are_aligned(table, other := to_labelled(other)):
        axes = dict(zip(("index", "columns"), table.axes[-other.ndim :]))
        return to_labelled(rearranged(lambda twin: twin.reindex(**axes, **options), other))
    return other


def _keeping_dtype(function: Any, table: Labelled, *others: Any) -> Any:
    _require_floats(table)
    result = to_labelled(elementwise(functools.partial(function), table, *others))
    if [x.dtype for x in result.parts] != [x.dtype for x in table.parts]:
        raise Uncovered("it mixes single and double precision")
    return table.with_columns(result.parts)


def _choose(
    keeps: bool, table: Labelled, cond: Any, other: Any = np.nan, *, axis: Any = None
) -> Any:
    def choose(x: Any, condition: Any, replacement: Any) -> Any:
        require(condition.dtype == bool, ValueError, "the condition does not hold truth values")
        return np.where(condition, *(x, replacement)[:: 1 if keeps else -1])

    cond = called(cond, table)
    if is_labelled(cond) and not _are_aligned(table, to_labelled(_spread(table, cond, 0))):
        raise Uncovered("the condition has different labels")
    if table.ndim == 2 and np.ndim(other) == 1 and axis is None:
        raise Uncovered("it is given a Series and no axis")
    other = np.nan if other is None else _like(table, other, axis)
    return _keeping_dtype(choose, table, _spread(table, cond, 0), other)


verb("where")(functools.partial(_choose, True))
verb("mask")(functools.partial(_choose, False))


@verb("clip")
def clip(table: Labelled, lower: Any = None, upper: Any = None, *, axis: Any = None) -> Any:
    def clipped(x: Any, low: Any, high: Any) -> Any:  # a bound that is NaN is none
        if is_scalar(low) and is_scalar(high):  # pandas puts these in order
            low, high = (np.where(low > high, a, b)[()] for a, b in ((high, low), (low, high)))
            low, high = low.astype(x.dtype), high.astype(x.dtype)
        return np.where(x > high, high, np.where(x < low, low, x))

    bounds = [np.nan if x is None else _spread(table, x, axis) for x in (lower, upper)]
    if any(is_labelled(x) and not _are_aligned(table, to_labelled(x)) for x in bounds):
        raise Uncovered("a bound has different labels")
    return _keeping_dtype(clipped, table, *bounds)


@verb("fillna")
def fillna(table: Labelled, value: Any) -> Any:
    if table.ndim == 2:
        columns = [table.series(k) for k in range(len(table.parts))]
        for k, label in enumerate(table.labels.columns):
            is_each = type(value) is dict or is_labelled(value)
            if not is_each or label in value:
                columns[k] = run("fillna", columns[k], value[label] if is_each else value)
        return from_series(table, columns)
    if table.column(0).dtype.kind != "f":
        return table.with_columns(table.parts)
    if not (is_scalar(value) or is_labelled(value)):
        raise Uncovered("it is given neither a number nor a Series")
    return _keeping_dtype(
        lambda x, fill: np.where(np.isnan(x), fill, x), table, _like(table, value)
    )


@verb("replace")
def replace(table: Labelled, to_replace: Any, value: Any) -> Any:
    old = to_replace if type(to_replace) is list else [to_replace]
    if not all(map(is_scalar, [*old, value])):
        raise Uncovered("it is given more than numbers and their one replacement")

    def replaced(x: Any, new: Any) -> Any:
        matches = (np.isnan(x) if y != y else x == y for y in plain(old))
        return np.where(functools.reduce(operator.or_, matches, False), new, x)

    return _keeping_dtype(replaced, table, value)


def from_series(frame: Labelled, columns: list[Any]) -> Any:
    """A DataFrame with the same labels."""
    found = list(map(to_labelled, columns))
    others = {k: x.labels.others[0] for k, x in enumerate(found) if x.labels.others}
    return made(
        Labels(frame.index, frame.labels.columns, None, others), [x.parts[0] for x in found]
    )


def _test(name: str, test: Any, table: Labelled) -> Any:
    if table.ndim == 2:
        return from_series(table, [run(name, table.series(k)) for k in range(len(table.parts))])
    return table.mapped(test)


for _name in ("isna", "isnull"):
    verb(_name)(functools.partial(_test, _name, np.isnan))
for _name in ("notna", "notnull"):
    verb(_name)(functools.partial(_test, _name, lambda x: ~np.isnan(x)))
verb("abs")(lambda table: table.mapped(np.abs))
verb("round")(lambda table, decimals=0: table.mapped(lambda x: np.round(x, plain(decimals))))


@verb("between")
def between(table: Labelled, left: Any, right: Any) -> Any:
    above, below = elementwise(operator.ge, table, left), elementwise(operator.le, table, right)
    return elementwise(operator.and_, above, below)


@verb("astype")
def astype(table: Labelled, dtype: Any) -> Any:
    if not isinstance(dtype, type | np.dtype) and dtype not in (
        "float",
        "float64",
        "float32",
        "f4",
        "f8",
    ):
        raise Uncovered(f"it converts to {dtype}")
    is_exact = all(x.dtype.kind != "f" for x in table.columns_of_numbers())
    if np.dtype(dtype) not in (np.float64, np.float32) and not (
        is_exact and np.dtype(dtype).kind in "biu"
    ):
        raise Uncovered(f"it converts to {np.dtype(dtype)}")
    return table.mapped(lambda column: column.astype(dtype))


@verb("diff")
def diff(table: Labelled, periods: int = 1, axis: Any = 0) -> Any:
    _require_floats(table)
    return elementwise(operator.sub, table, run("shift", table, periods, axis=axis))


@verb("pct_change")
def pct_change(table: Labelled, periods: int = 1, fill_method: None = None) -> Any:
    if fill_method is not None or not HAS_PANDAS_3:
        raise Uncovered("it fills gaps first")
    ratio = elementwise(operator.truediv, table, run("shift", table, periods))
    return elementwise(operator.sub, ratio, 1)


def matmul(a: Any, b: Any) -> Any:
    left, right = (to_labelled(x) if is_labelled(x) else None for x in (a, b))
    if left is not None and right is not None and not left.axes[-1].equals(right.index):
        inner = left.axes[-1]
        require({*inner} == {*right.index}, ValueError, "matrices are not aligned")
        b = right = to_labelled(rearranged(lambda twin: twin.reindex(inner), right))
    product = dispatch(np.matmul, as_arrays(a), as_arrays(b))
    frames = [x for x in (left, right) if x is not None and x.ndim == 2]
    if not frames or (left is not None and left.ndim == 1 and right is None):
        return product
    if product.ndim == 2:
        if left is None or right is None:
            raise Uncovered("the product of an array and a DataFrame is a DataFrame")
        return made(Labels(left.index, right.labels.columns), list(product.T))
    return made(Labels(frames[0].axes[frames[0] is not left]), [product])


verb("dot")(matmul)
