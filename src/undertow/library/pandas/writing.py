"""Changing a table in place: new columns, assignments to cells, and `inplace=True`."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterator
from types import CellType
from typing import Any

import numpy as np
import pandas

from undertow.capture.guards.outside import Outside, outside_of
from undertow.capture.guards.slots import Imported, Slot
from undertow.library.containers import unsupported
from undertow.library.pandas.constants import Uncovered, is_labelled, made, plain
from undertow.library.pandas.positions import labels_of, rearranged
from undertow.library.pandas.reading import Loans
from undertow.library.pandas.tracers import (
    CLASSES,
    HAS_PANDAS_3,
    LOCATORS,
    VERBS,
    Frame,
    Labelled,
    called,
    overlay_for_tracers,
    require_table,
    run,
    to_labelled,
    verb,
)
from undertow.tracing.journal import UNBOUND, Deferred
from undertow.tracing.signals import CannotStage
from undertow.tracing.stand_ins import see, writable
from undertow.tracing.trace import Trace, call, current, tracing
from undertow.tracing.tracers import ARITHMETIC, ArrayTracer, dispatch, is_scalar, is_traced
from undertow.trees.packings import Labels, column_arrays

_set_class = vars(object)["__class__"].__set__


class _Promoted(Deferred):
    """The class of a plain table while it holds traced numbers, until the call ends.

    Code with hooks sees its stand-in under every name. Other code cannot read its old numbers.
    """

    __hash__ = None  # type: ignore[assignment]

    def resolve(self) -> Any:
        return vars(self)["table"]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.resolve().__class__  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.resolve(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        self.resolve().set_attribute(name, value)


def _forwarded(name: str) -> Any:
    return lambda self, *args, **kwargs: getattr(self.resolve(), name)(*args, **kwargs)


for _name in (
    *"getitem setitem delitem len iter contains bool repr array array_ufunc unpacked".split(),
    *"eq ne lt le gt ge neg abs invert".split(),
    *(prefix + name for name in ARITHMETIC for prefix in ("", "r")),
):
    setattr(_Promoted, f"__{_name}__", _forwarded(f"__{_name}__"))


class _Mirror:
    """The memory of a promoted table. Plain arrays that view it see a write to its cells."""

    def __init__(self, cls: type, state: dict[str, Any], table: Labelled) -> None:
        self.real: Any = object.__new__(cls)
        self.real.__dict__.update(state)
        self.positions = {label: k for k, label in enumerate(labels_of(table.labels))}

    def follow(self, new: Labelled, changed: list[int], in_cells: bool) -> None:
        if not (len(new) and new.index.equals(self.real.index)):
            self.positions.clear()
        for k in changed:
            label, column = labels_of(new.labels)[k], new.parts[k]
            if not in_cells or column is None:
                self.positions.pop(label, None)
            elif (position := self.positions.get(label)) is not None:
                cell = 0 if new.ndim == 1 else (0, position)
                with tracing(None):
                    self.real.iloc[cell] = self.real.iloc[cell]  # pandas copies what it shares
                memory = column_arrays(self.real)[position]
                call(operator.setitem, writable(current(), memory), ..., column)


def _promoted(real: Any) -> Labelled:
    trace, table, cls, state = current(), to_labelled(real), type(real), dict(vars(real))
    trace.will_change(real)
    table.mirror = _Mirror(cls, state, table)
    vars(real).clear()
    vars(real)["table"] = table
    _set_class(real, _Promoted)

    def restore() -> None:
        _set_class(real, cls)
        vars(real).clear()
        vars(real).update(state)
        cls.__init__(real, trace.peek(table))
        real.attrs, table.original = table.mirror.real.attrs, real

    trace.at_release.append(restore)
    return table


def _write_back(labels: Labels, frame: Any, columns: dict[int, Any]) -> None:
    for k, column in columns.items():
        if column is None:
            data = labels.others[k].read()
            column = pandas.Series(data.copy(), labels.index, data.dtype)
        call(operator.setitem, see(frame), labels.columns[k], column)


def _require_one_name(outside: Outside, table: Labelled, problem: Any) -> None:
    """No other stand-in has seen the write."""
    real, source = outside.packed[id(table)], outside.sources[id(table)][1]
    for key, other in outside.packed.items():
        if key != id(table) and other.__class__ is pandas.DataFrame:
            if see(other) is see(real):
                raise CannotStage("a DataFrame is changed, and has a second name")
            outside.guard.require(f"{source} is not {outside.sources[key][1]}")


def _export(
    trace: Trace,
    outside: Outside,
    table: Labelled,
    new: Labelled,
    changed: list[int],
    in_cells: bool,
) -> None:
    """Each run gives a DataFrame from outside the columns that were assigned."""
    real, count = outside.packed[id(table)], len(table.parts)
    slot = outside.slots.known.get(key := (id(real), Labels))
    assigned = dict(slot.content) if slot else {}
    is_extended = table.ndim == 2 and new.labels.columns[:count].identical(table.labels.columns)
    if not (is_extended and new.index.identical(table.index) and new.labels.columns.is_unique):
        raise CannotStage(f"the labels of a {table.__class__.__name__} from outside are changed")
    if trace.journal.regions or (
        in_cells and any(k < count and k not in assigned for k in changed)
    ):
        raise CannotStage(
            "a DataFrame from outside is changed in a loop, a branch, or cell by cell"
        )
    if slot is None:
        trace.hazards.check_at_end(functools.partial(_require_one_name, outside, table))
    assigned.update({k: new.parts[k] for k in changed})
    write = functools.partial(_write_back, new.labels)
    source = outside.sources[id(table)][1]
    outside.slots.known[key] = Slot(
        CellType(assigned), Imported(lambda: UNBOUND), real, source, write
    )


def become(target: Any, result: Any, in_cells: bool = False, same: Labelled | None = None) -> None:
    """Gives a table other contents. `in_cells` means that pandas would write to its memory.

    `same` is the stand-in from which the result was made, if the table is a plain one.
    """
    trace, new, target = current(), to_labelled(result), see(target)
    old = target if same is None else same
    if is_traced(target) and target.original is not None:
        unsupported(f"changing a {target.__class__.__name__} that is being differentiated")
    if in_cells and not HAS_PANDAS_3:
        unsupported("assigning to cells, before pandas 3,")
    changed = [
        k
        for k, part in enumerate(new.parts)
        if k >= len(old.parts)
        or part is not old.parts[k]
        or new.labels.others.get(k) != old.labels.others.get(k)
    ]
    if in_cells and any(
        Loans.of(trace).is_out(old.parts[k]) for k in changed if k < len(old.parts)
    ):
        unsupported("assigning to the cells of a column whose `.values` are still in use")
    table = target if is_traced(target) else _promoted(target)
    if (outside := outside_of(trace)) and id(table) in outside.packed:
        _export(trace, outside, table, new, changed, in_cells)
    trace.journal.touch(table)
    if table.mirror is not None:
        table.mirror.follow(new, changed, in_cells)
    table.labels, table.parts = new.labels, new.parts


@contextlib.contextmanager
def _refusing(what: str) -> Iterator[None]:
    try:
        yield
    except Uncovered as error:
        unsupported(f"{what} ({error})")


def _as_column(index: Any, value: Any) -> Labelled:
    if is_labelled(value) and value.ndim == 1 and value.index.equals(index):
        return to_labelled(value)
    if type(value) is ArrayTracer and value.shape == index.shape:
        return to_labelled(made(Labels(index), [value.copy()]))
    if is_scalar(value):
        return to_labelled(made(Labels(index), [dispatch(np.full, len(index), value)]))
    return to_labelled(rearranged(lambda x: pandas.DataFrame(index=index).assign(x=x)["x"], value))


def with_column(frame: Labelled, label: Any, value: Any) -> Labelled:
    columns = frame.labels.columns
    if not (len(frame) and columns.is_unique and columns.nlevels == 1 and np.isscalar(label)):
        return _assigned(frame, None, label, value)
    column = _as_column(frame.index, see(value))
    if label not in columns:
        columns = columns.insert(len(columns), label)
    k, parts = columns.get_loc(label), list(frame.parts)
    parts[k : k + 1] = column.parts
    others = {j: x for j, x in frame.labels.others.items() if j != k}
    others |= {k: column.labels.others[0]} if column.labels.others else {}
    return Frame(Labels(frame.index, columns, None, others), parts)


def _assigned(table: Labelled, locator: str | None, key: Any, value: Any) -> Labelled:
    def assign(twin: Any, value: Any) -> Any:
        twin = twin.copy()
        (getattr(twin, locator) if locator else twin)[key] = value
        return twin

    new = to_labelled(rearranged(assign, table, value))
    if new.shape[0] == table.shape[0]:  # a column that pandas was shown may be as it was
        new.parts = tuple(
            map(_old_if_equal, new.parts, (*table.parts, *new.parts[len(table.parts) :]))
        )
    return new


def _old_if_equal(new: Any, old: Any) -> Any:
    if new is old or new is None or old is None or not new.dtype == old.dtype == bool:
        return new
    a, b = (current().preview(x.value) if is_traced(x) else x for x in (new, old))
    return old if a is not None and b is not None and a.tobytes() == b.tobytes() else new


def _masked(table: Labelled, locator: str | None, key: Any, value: Any) -> Labelled | None:
    """An assignment through a mask that is known only at run time."""
    has_label = table.ndim == 2 and locator == "loc" and type(key) is tuple and len(key) == 2
    mask, label = key if has_label else (key, None)
    parts = getattr(mask, "parts", [mask]) if is_traced(mask) else ()
    if not any(
        is_traced(x) and x.dtype == bool and current().preview(x.value) is None for x in parts
    ):
        return None
    if not (is_scalar(value) or is_labelled(value)) or locator not in (None, "loc"):
        return None
    if not has_label:
        return to_labelled(run("mask", table, mask, value)) if mask.ndim == table.ndim else None
    if not (np.isscalar(label := plain(label)) and label in table.labels.columns):
        return None
    return with_column(table, label, run("mask", table[label], mask, value))


def set_item(target: Any, key: Any, value: Any, locator: str | None = None) -> None:
    table = to_labelled(target)
    with _refusing(f"this assignment to a {table.__class__.__name__}"):
        key, in_cells = called(key, table), True
        if (new := _masked(table, locator, key, value)) is None:
            key = plain(key)
            names = key if type(key) is list else [key]
            if (
                table.ndim == 2
                and not locator
                and all(isinstance(x, str | tuple) or type(x) is int for x in names)
            ):
                new, in_cells = with_column(table, key, value), False
            else:
                new = _assigned(table, locator, key, value)
        become(target, new, in_cells, table)


@verb("assign")
def assign(frame: Labelled, **columns: Any) -> Any:
    for label, value in columns.items():
        if callable(value):
            value = call(value, made(frame.labels, frame.parts))
        frame = with_column(frame, label, value)
    return made(frame.labels, frame.parts)


def _by_twin(name: str, target: Any, /, *args: Any, **kwargs: Any) -> None:
    """`insert` and `update`."""

    def change(twin: Any, args: Any, kwargs: Any) -> Any:
        getattr(twin, name)(*args, **kwargs)
        return twin

    table = to_labelled(target)
    with _refusing(f"this use of `{name}`"):
        args = (*plain(args[:2]), *args[2:]) if name == "insert" else args
        new = rearranged(change, table, args, kwargs, gaps=name == "update")
        become(target, new, name == "update", table)


@verb("pop")
def pop(target: Any, item: Any) -> Any:
    found = to_labelled(target)[item]
    delete(target, item)
    return found


def delete(target: Any, key: Any) -> None:
    table = to_labelled(target)
    become(target, run("drop", table, key, axis=table.ndim - 1), same=table)


def set_attribute(target: Any, name: str, value: Any) -> None:
    table = to_labelled(target)
    if name in ("index", "columns"):
        become(target, run("set_axis", table, value, axis=name), same=table)
    elif name == "name" and table.ndim == 1:
        become(target, run("rename", table, value), same=table)
    elif not hasattr(table.__class__, name) and name in table.axes[-1]:
        set_item(target, name, value)
    else:
        unsupported(f"assigning to `{name}` of a {table.__class__.__name__}")


def in_place(target: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """A verb with `inplace=True`."""
    table = to_labelled(target)
    in_cells = name in (
        "fillna",
        "ffill",
        "bfill",
        "clip",
        "where",
        "mask",
        "replace",
        "interpolate",
    )
    become(target, run(name, table, *args, **kwargs), in_cells, table)
    returns_self = in_cells and pandas.Series([0.0]).fillna(0.0, inplace=True) is not None
    return see(target) if returns_self else None


def _operate_in_place(function: Any, target: Any, other: Any) -> Any:
    table = to_labelled(require_table(target))
    result = to_labelled(dispatch(function, table, other))
    if not all(a.equals(b) for a, b in zip(result.axes, table.axes)):
        result = to_labelled(run("reindex_like", result, table))
    become(
        target, table.with_columns(result.parts) if not result.labels.others else result, same=table
    )
    return see(target)


def _on_plain(function: Any, target: Any, *args: Any) -> Any:
    return function(require_table(target), *args)


def _through_locator(indexer: Any, key: Any, value: Any) -> None:
    set_item(require_table(indexer.obj), key, value, indexer.name)


for _name in ("insert", "update"):
    verb(_name)(functools.partial(_by_twin, _name))
VERBS.update(
    __setitem__=set_item, __delitem__=delete, __setattr__=set_attribute, _in_place=in_place
)
for _cls in CLASSES:
    overlay_for_tracers(_cls.__setitem__, functools.partial(_on_plain, set_item))
    overlay_for_tracers(_cls.__setattr__, functools.partial(_on_plain, set_attribute))
for _name in LOCATORS:
    overlay_for_tracers(
        type(getattr(pandas.Series(dtype=float), _name)).__setitem__, _through_locator
    )
for _name in "add sub mul truediv floordiv mod pow and or xor".split():
    _function = functools.partial(_operate_in_place, getattr(operator, f"__{_name}__"))
    setattr(Labelled, f"__i{_name}__", functools.partialmethod(lambda x, f, y: f(x, y), _function))
    overlay_for_tracers(getattr(pandas.Series, f"__i{_name}__"), _function)
