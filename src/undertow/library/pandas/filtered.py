"""The rows that a run-time mask chooses, as in `r[r > 0]`.

Their labels are not known in a staging. What needs no labels is compiled, and Python runs the rest.
"""

from __future__ import annotations

import functools
import operator
from typing import Any, NoReturn

import numpy as np

from undertow.library.arrays import to_array
from undertow.library.pandas.arithmetic import as_pandas_would
from undertow.library.pandas.constants import PandasTracer, Uncovered, is_labelled, plain
from undertow.library.pandas.reading import getitem, locate
from undertow.library.pandas.reductions import REDUCTIONS
from undertow.library.pandas.tracers import CLASSES, VERBS, Labelled
from undertow.library.python.operators import BINARY, COMPARISONS, UNARY
from undertow.tracing.registry import Family
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import current
from undertow.tracing.tracers import ArrayTracer, is_scalar, is_traced

_OPERATORS = {getattr(operator, f"__{name}__") for name in (*BINARY, *COMPARISONS, *UNARY)}


def _needs_labels(*args: Any, **kwargs: Any) -> NoReturn:
    raise CannotStage(
        "this needs the labels of rows that differentiated numbers have chosen",
        "keep all the rows, as in r.where(r > 0)",
    )


class Filtered(PandasTracer):
    """A Series has its numbers. A DataFrame has all the rows, until a column is taken."""

    __slots__ = ("frame", "rows_kept")

    def __init__(self, rows_kept: Any, numbers: Any = None, frame: Labelled | None = None) -> None:
        super().__init__(numbers)
        self.rows_kept, self.frame = rows_kept, frame

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return CLASSES[self.frame is not None]  # type: ignore[no-any-return]

    packing = dtype = ndim = shape = size = property(_needs_labels)
    data = set_attribute = __len__ = __iter__ = __setitem__ = __contains__ = _needs_labels

    def example(self) -> Any:
        return self.__class__(dtype=float) if self.frame is None else self.frame.example()

    def attribute(self, name: str) -> Any:
        if self.frame is not None:
            return _needs_labels() if hasattr(self.__class__, name) else self[name]
        if name in REDUCTIONS:
            return functools.partial(_reduced, name, self)
        if name in ("values", "to_numpy"):
            array = ArrayTracer(self.parts[0].ir, self.parts[0].layout, writeable=False)
            return array if name == "values" else functools.partial(_only, array)
        if name in ("abs", "pow"):
            return functools.partial(_apply, getattr(operator, name), self)
        _needs_labels()

    def __getitem__(self, key: Any) -> Any:
        if self.frame is None or type(key) is not str or key not in self.frame:
            _needs_labels()
        return _filtered(self.frame[key], self.rows_kept)


def _only(result: Any, *args: Any, **kwargs: Any) -> Any:
    return _needs_labels() if args or kwargs else result


def _filtered(table: Labelled, rows_kept: Any) -> Filtered:
    if table.ndim == 2:
        return Filtered(rows_kept, frame=table.narrowed(range(len(table.parts))))
    if table.parts[0] is None:
        _needs_labels()
    return Filtered(rows_kept, table.column(0)[rows_kept])


def _reduced(name: str, series: Filtered, *args: Any, **options: Any) -> Any:
    if args or options.keys() - {"ddof"}:
        _needs_labels()
    numbers = to_array(series.parts[0])
    return REDUCTIONS[name](numbers, ~np.isnan(numbers), **options)


def _apply(target: Any, *args: Any, **kwargs: Any) -> Any:
    series = [x for x in args if type(x) is Filtered]
    if kwargs or not series or any(x.frame is not None for x in series):
        _needs_labels()
    if target in (np.sum, np.prod, np.mean, np.max, np.min) and len(args) == 1:
        return _reduced(target.__name__, series[0])
    is_ufunc = isinstance(target, np.ufunc) and target.nout == 1 and not target.signature
    if not (len(args) == target.nin if is_ufunc else target in _OPERATORS):
        _needs_labels()
    if not all(type(x) is Filtered or is_scalar(x) for x in args):
        _needs_labels()
    if any(x.rows_kept is not series[0].rows_kept for x in series):
        _needs_labels()
    operands = (x.parts[0] if type(x) is Filtered else x for x in args)
    return Filtered(series[0].rows_kept, as_pandas_would(target, *operands))


FILTERED = Family(lambda x: type(x) is Filtered, _apply)


def _by_mask(table: Labelled, key: Any) -> Filtered | None:
    """None unless the key is a Series of truth values that only a run can tell."""
    if not (current().stages and is_traced(key) and is_labelled(key) and key.ndim == 1):
        return None
    if key.parts[0] is None or key.dtype != bool or not key.index.equals(table.index):
        return None
    try:
        plain(key)
    except Uncovered:
        return _filtered(table, key.parts[0])
    return None


def _getitem(table: Labelled, key: Any) -> Any:
    found = _by_mask(table, key)
    return getitem(table, key) if found is None else found


def _locate(name: str, table: Labelled, key: Any) -> Any:
    has_column = table.ndim == 2 and type(key) is tuple and len(key) == 2
    found = _by_mask(table, key[0] if has_column else key) if name == "loc" else None
    if found is None:
        return locate(name, table, key)
    return found[key[1]] if has_column else found


VERBS.update(__getitem__=_getitem, _locate=_locate)
