"""Operators and NumPy's functions on pandas objects, and pandas' own functions and constructors."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
import pandas

from undertow.capture.interpreter.callables import name_of
from undertow.library.containers import reflected, unsupported
from undertow.library.pandas import groups, moving, windows  # noqa: F401
from undertow.library.pandas.arithmetic import as_arrays, elementwise, matmul
from undertow.library.pandas.constants import Folded, Uncovered, attempt, is_labelled, plain
from undertow.library.pandas.filtered import FILTERED
from undertow.library.pandas.positions import rearranged
from undertow.library.pandas.reductions import REDUCTIONS
from undertow.library.pandas.tracers import (
    CLASSES,
    is_pandas,
    overlay_for_tracers,
    run,
    to_labelled,
)
from undertow.library.pandas.writing import set_item
from undertow.library.python.operators import BINARY, COMPARISONS, UNARY
from undertow.tracing.registry import REGISTRY, Family, overlay
from undertow.tracing.tracers import dispatch, require

# Besides those with a method of the same name, these leave the work to pandas or keep its labels.
_KEEP_LABELS = frozenset(
    "accumulate amax amin around fix flip isneginf isposinf matmul moveaxis outer ptp reduce "
    "reduceat softplus trim_zeros zeta".split()
)
# Their results depend on their arguments alone.
_FOLDED = (
    "Categorical CategoricalDtype Grouper Index RangeIndex Timedelta Timestamp crosstab cut "
    "date_range factorize get_dummies period_range pivot_table qcut to_datetime to_numeric "
    "to_timedelta unique"
).split()


def _on_arrays(target: Any, *args: Any, **kwargs: Any) -> Any:
    return dispatch(target, *as_arrays(args), **{k: as_arrays(x) for k, x in kwargs.items()})


def _any_function(target: Any, *args: Any, **kwargs: Any) -> Any:
    """NumPy converts a pandas object to an array, unless it has a method of the same name."""
    name = getattr(target, "__name__", "")
    if isinstance(target, np.ufunc) and target.nout == 1 and not target.signature and not kwargs:
        if len(args) == target.nin:
            return elementwise(target, *args)
    is_delegated = hasattr(pandas.Series, name) or name in _KEEP_LABELS
    if getattr(target, "__objclass__", None) is np.ndarray:
        return _on_arrays(target, *args, **kwargs)
    if is_delegated or isinstance(target, np.ufunc) or name_of(target).startswith("operator."):
        raise Uncovered("pandas has a form of its own")
    return _on_arrays(target, *args, **kwargs)


def _attempted(target: Any, *args: Any, **kwargs: Any) -> Any:
    return attempt(target, functools.partial(_any_function, target), *args, **kwargs)


LABELLED = Family(is_pandas, _attempted)
REGISTRY.families[:0] = FILTERED, LABELLED


def _cover(target: Any, function: Any) -> Any:
    return LABELLED.overlay(target)(functools.partial(attempt, target, function))


_target: Any
for _target in (
    np.array, np.copy, np.dot, np.outer, np.cov, np.where, np.diff, np.median, np.quantile,
    np.ravel,
):  # fmt: skip
    _cover(_target, functools.partial(_on_arrays, _target))
for _target in (np.shape, np.ndim, np.size):
    _cover(
        _target,
        functools.partial(
            lambda f, x: getattr(x, f.__name__) if is_pandas(x) else _on_arrays(f, x), _target
        ),
    )
_cover(np.matmul, matmul)
LABELLED.overlay(np.isscalar)(lambda x: False)


def _delegated(name: str, a: Any, *args: Any, **options: Any) -> Any:
    if not is_labelled(a):  # a list of them
        return _on_arrays(getattr(np, name), a, *args, **options)
    if name in REDUCTIONS:
        axis, *rest = args or [options.pop("axis", None)]
        if a.ndim == 2 and axis is None and name not in ("mean", "max", "min"):
            raise Uncovered("pandas' versions disagree on a DataFrame with no axis")
        if rest:
            raise Uncovered("its options are given by position")
        args, options = (
            (),
            {"axis": axis, **({"ddof": 0} if name in ("var", "std") else {}), **options},
        )
    return run(name, a, *args, **options)


for _name in "sum prod mean var std max min any all cumsum cumprod clip round".split():
    _cover(getattr(np, _name), functools.partial(_delegated, _name))


def _into_array(function: Any, array: Any, other: Any) -> Any:
    """After `array += series`, the name is bound to a Series."""
    if not is_labelled(other):
        unsupported(f"{name_of(function)} of a pandas object")
    numbers = _on_arrays(function, array, other)
    require(numbers.shape == other.shape, ValueError, "the operands' shapes do not match")
    return to_labelled(other).with_columns([numbers] if numbers.ndim == 1 else list(numbers.T))


for _name in (*BINARY, *COMPARISONS, *UNARY, "matmul"):
    _operator = getattr(operator, f"__{_name}__")
    _function = _cover(
        _operator, matmul if _name == "matmul" else functools.partial(elementwise, _operator)
    )
    if _name in BINARY:
        _target = getattr(operator, f"__i{_name}__")
        LABELLED.overlay(_target)(functools.partial(_into_array, _target))
    _methods: dict[str, Any] = {f"__{_name}__": _function, f"__r{_name}__": reflected(_function)}
    for _cls in CLASSES:
        for _method, _overlay in _methods.items():
            if _target := getattr(_cls, _method, None):
                overlay(_target)(LABELLED.overlay(_target)(_overlay))


@LABELLED.overlay(operator.getitem)
def _getitem(x: Any, key: Any) -> Any:
    if is_pandas(x):
        return (to_labelled(x) if is_labelled(x) else x)[key]
    return attempt(operator.getitem, functools.partial(_on_arrays, operator.getitem), x, key)


@LABELLED.overlay(operator.setitem)
def _setitem(x: Any, key: Any, value: Any) -> Any:
    if type(x) is Folded:
        unsupported(f"assigning to this {x.__class__.__name__}")
    return (
        set_item(x, key, value) if is_labelled(x) else _on_arrays(operator.setitem, x, key, value)
    )


def _construct(cls: Any, data: Any = None, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = plain((args, kwargs))
    if kwargs.get("copy") is False or len(args) > 2:
        raise Uncovered("it may share memory")
    dtype = kwargs.pop("dtype", None)
    if (dtype is not None and data is None) or (cls is pandas.Series and len(args) > 1):
        raise Uncovered("of these options")
    table = rearranged(lambda twin: cls(twin, *args, **kwargs), data)
    return table if dtype is None else run("astype", table, dtype)


def _tested(name: str, x: Any) -> Any:
    if is_labelled(x):
        return run(name, x)
    return attempt(
        getattr(pandas, name), lambda x: dispatch(np.isnan, as_arrays(x)) == (name == "isna"), x
    )


for _cls in CLASSES:
    overlay_for_tracers(_cls, functools.partial(attempt, _cls, functools.partial(_construct, _cls)))
for _name in _FOLDED:
    overlay_for_tracers(
        getattr(pandas, _name), functools.partial(attempt, getattr(pandas, _name), None)
    )
for _name in ("isna", "notna"):
    overlay_for_tracers(getattr(pandas, _name), functools.partial(_tested, _name))
