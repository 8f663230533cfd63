"""One mechanism for every verb that only moves numbers about.

pandas runs the verb on *twins*, which hold in place of each number a code for where it came from.
The codes in the result say which numbers to gather. A code is complex, with the row as its real
part and the source as its imaginary part, so a NaN or a constant that pandas fills in stands out.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas
from pandas.api.types import is_hashable

from undertow.library.arrays import to_array
from undertow.library.pandas.constants import (
    Recipe,
    Uncovered,
    data_of,
    is_labelled,
    lifted,
    made,
    mapped,
    plain,
    taken_apart,
)
from undertow.library.pandas.missing import foreseen, joined
from undertow.tracing.ir_lists import IRList
from undertow.tracing.trace import current, tracing
from undertow.tracing.tracers import ArrayTracer, ScalarTracer, is_traced
from undertow.trees.packings import Labels, column_arrays, is_labelled_type

_SCALARS = 1  # the source of all single numbers
_MOST_KEYS = 32  # in an array of labels. A longer one has a key for each row.
_MOST_MERGED = 4  # sources of one column that are chosen between, and not first laid end to end


def taken(x: Any, rows: Any) -> Any:
    """`x[rows]`, for plain rows. It is `x` itself, or a view, where it can be."""
    if len(rows) and rows[-1] - rows[0] == len(rows) - 1 and np.all(np.diff(rows) == 1):
        is_all = len(rows) == len(x)
        return x if is_all else x[int(rows[0]) : int(rows[-1]) + 1]
    return x[rows]


def mentioned(x: Any) -> list[Any]:
    """All in an argument that may be the label of a column."""
    if type(x) in (list, tuple):
        return [
            *([x] if type(x) is tuple and is_hashable(x) else []),
            *(y for item in x for y in mentioned(item)),
        ]
    if isinstance(x, pandas.Grouper):
        return mentioned(x.key)
    if isinstance(x, pandas.Index | np.ndarray) and len(x) <= _MOST_KEYS:
        return list(x)
    return [x] if x is not None and is_hashable(x) else []


def labels_of(labels: Labels) -> list[Any]:
    return [labels.name] if labels.columns is None else list(labels.columns)


class Twins:
    """pandas is shown the real data of the columns `keys`, and with `gaps` where the NaN are."""

    def __init__(self, keys: Collection[Any] = (), gaps: bool = False) -> None:
        self.keys, self.gaps = keys, gaps
        self.scalars: list[Any] = []
        self.sources: dict[int, Any] = {}
        self.are_doubles = True

    def of(self, x: Any, code: Callable[[Any], Any] | None = None) -> Any:
        """Arguments with a twin in place of each table, array and number that is traced."""
        return mapped(x, lambda leaf: self._twin(leaf, self.keys, code or self.code))

    def _twin(self, x: Any, keys: Collection[Any], code: Callable[[Any], Any]) -> Any:
        if isinstance(x, Recipe):
            return x.on(self._twin(x.table, [*keys, *x.keys], code))
        if type(x) is IRList:
            x = to_array(x)
        if type(x) in (ScalarTracer, ArrayTracer):  # its owner may go on to write to it
            return code(x.copy() if type(x) is ArrayTracer else x)
        if not (is_traced(x) and is_labelled(x)):
            return plain(x)
        parts = [
            data_of(part) if self._is_shown(part, label in keys) else code(part)
            for label, part in zip(labels_of(x.labels), x.parts)
        ]
        with tracing(None):
            return x.labels.restore(parts)

    def _is_shown(self, part: Any, is_key: bool) -> bool:
        """pandas keeps truth values apart from numbers, so it does best to see them."""
        if is_key or part is None:
            return True
        return part.dtype == bool and (
            not is_traced(part) or current().preview(part.value) is not None
        )

    def code(self, x: Any) -> Any:
        if x.dtype.kind == "c":
            raise Uncovered("it is given complex numbers")
        self.are_doubles &= x.dtype == np.float64
        if not x.ndim:
            self.scalars.append(x[()] if type(x) is ArrayTracer else x)
            return complex(len(self.scalars) - 1, _SCALARS)
        number = _SCALARS + 1 + len(self.sources)
        self.sources[number] = x if x.ndim == 1 else x.ravel()
        shape = [n.__index__() for n in x.shape]
        codes = np.arange(np.prod(shape, dtype=int)).reshape(shape) + number * 1j
        if self.gaps and x.dtype.kind == "f":
            codes[gaps_of(x)] = np.nan
        return codes

    def example(self, x: Any) -> Any:
        """Of the same type, with numbers that no narrower type holds."""
        number = 0.1 if x.dtype.kind == "f" else 1
        if type(x) is ScalarTracer:
            return x.__class__(number)
        example = np.full([n.__index__() for n in x.shape], number, x.dtype)
        if self.gaps and x.ndim and x.dtype.kind == "f":
            example[gaps_of(x)] = np.nan
        return example

    def _source(self, number: int) -> Any:
        return to_array(self.scalars) if number == _SCALARS else self.sources[number]

    def gathered(self, codes: Any, dtype: Any) -> Any:
        """The numbers for a vector of codes."""
        numbers, is_coded = codes.imag, codes.imag > 0
        if dtype.kind not in "biuf":
            raise Uncovered("it mixes numbers with other values in one column")
        constants = np.where(is_coded, 0, codes.real)
        if dtype.kind != "f" and not np.all(abs(constants) < 2**53):
            raise Uncovered("it mixes columns of very large integers")
        constants = constants.astype(dtype)
        rows = np.where(is_coded, codes.real, 0).astype(np.int64)
        used = [int(number) for number in np.unique(numbers[is_coded])]
        sources = [self._source(number).astype(dtype, copy=False) for number in used]
        masks = [numbers == number for number in used]
        if len(used) > _MOST_MERGED:
            starts = np.cumsum([0, *map(len, sources)])
            rows += starts[np.searchsorted(used, np.where(is_coded, numbers, 0))]
            sources, masks = [joined(sources)], [is_coded]
        result = None if is_coded.all() and len(codes) else constants
        if (
            result is not None
            and len(np.unique(constants[~is_coded].view(f"u{dtype.itemsize}"))) == 1
        ):
            result = constants[~is_coded][0] if used else result
        for source, mask in zip(sources, masks):
            own = rows if mask.all() else np.where(mask, rows, 0)
            if len(source) == len(rows) and np.array_equal(rows[mask], np.flatnonzero(mask)):
                own = np.arange(len(rows))
            result = (
                taken(source, own) if result is None else np.where(mask, taken(source, own), result)
            )
        return result

    def read(self, result: Any, typed: Any = None) -> Any:
        """What a result of pandas stands for. `typed` is the same from twins of the real dtypes."""
        cls = type(result)
        if cls in (tuple, list):
            return cls(map(self.read, result, typed or [None] * len(result)))
        if cls in (complex, np.complex128):
            number, row = int(result.imag), int(result.real) if result.imag else 0
            if not number:
                return np.float64(result.real) if typed is None else typed
            x = self.scalars[row] if number == _SCALARS else self.sources[number][row]
            return (
                x if typed is None or x.dtype == np.asarray(typed).dtype else x.astype(type(typed))
            )
        if not is_labelled_type(cls):
            _require_no_codes(result)
            return lifted(result)
        for axis in result.axes:
            for level in getattr(axis, "levels", [axis]):
                _require_no_codes(level)
        labels, parts = taken_apart(result)
        others, columns = dict(labels.others), list(parts)
        dtypes = [a.dtype for a in column_arrays(typed)] if typed is not None else None
        for k, other in labels.others.items():
            if other.read().dtype == complex:
                dtype = dtypes[k] if dtypes else self._dtype_of(other.read())
                columns[k] = self.gathered(others.pop(k).read(), dtype)
            else:
                _require_no_codes(other.read())
        return made(dataclasses.replace(labels, others=others), columns)

    def _dtype_of(self, codes: Any) -> Any:
        """Of a part of the twins, in which pandas has filled nothing in."""
        if self.are_doubles or not len(codes):
            return np.dtype(float)
        return np.result_type(*(self._source(int(n)).dtype for n in np.unique(codes.imag) if n))


def _require_no_codes(x: Any) -> None:
    kind = x.dtype.char if isinstance(getattr(x, "dtype", None), np.dtype) else ""
    if kind == "D" or (kind == "O" and {complex, np.complex128} & {*map(type, np.ravel(x))}):
        raise Uncovered("it puts numbers among labels or other values")


def gaps_of(x: Any) -> Any:
    """Which numbers of a float array are NaN, as plain data."""
    gaps = np.isnan(x)
    expected = foreseen(gaps) if is_traced(gaps) and current().stages else None
    return data_of(gaps) if expected is None else expected


def _by_floats(verb: Any, twins: Twins, args: Any) -> Any:
    """Some of pandas takes no complex numbers. It is run on rows, and on rows plus sources."""
    again = Twins(twins.keys, twins.gaps)
    first = twins.of(args, lambda x: twins.code(x).real)
    second = again.of(args, lambda x: (codes := again.code(x)).real + codes.imag)
    with tracing(None):
        rows, sums = verb(*first), verb(*second)
        labels = Labels.of(rows)
        parts = [
            a + 1j * np.nan_to_num(b - a) if a is not None and a.dtype == float else a
            for a, b in zip(labels.parts(rows), labels.parts(sums))
        ]
        if any(not other.matches(column_arrays(sums)[k]) for k, other in labels.others.items()):
            raise Uncovered("it puts numbers among other values")
        return labels.restore(parts)


def rearranged(
    verb: Any, *args: Any, keys: Collection[Any] = (), gaps: bool = False, as_floats: bool = False
) -> Any:
    """`verb(*args)`, for a verb that reads no numbers but those of the columns `keys`.

    With `gaps` it may also look for NaN.
    """
    twins = Twins(keys, gaps)
    if as_floats:
        result = _by_floats(verb, twins, args)
    else:
        coded = twins.of(args)
        with tracing(None):
            result = verb(*coded)
    examples = None if twins.are_doubles else twins.of(args, twins.example)
    with tracing(None):
        typed = None if examples is None else verb(*examples)
    return twins.read(result, typed)
