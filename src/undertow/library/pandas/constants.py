"""pandas works on data that is not differentiated, once, and the guard fixes that data."""

from __future__ import annotations

import collections.abc
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas

from undertow.capture.guards.outside import outside_of
from undertow.capture.interpreter.callables import is_foldable, name_of, package_of
from undertow.capture.recording.marks import Marks
from undertow.library.arrays import to_array
from undertow.library.containers import Container, unsupported
from undertow.library.pandas.missing import foreseen
from undertow.tracing.composites import Composite
from undertow.tracing.ir_lists import IRList
from undertow.tracing.locations import user_location
from undertow.tracing.registry import MAKERS, compose
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import UNKNOWN, Extension, Trace, current, tracing
from undertow.tracing.tracers import ARITHMETIC, DTYPES, ScalarTracer, dispatch, is_traced
from undertow.trees.packings import Labels, Packing, Parts, Whole, is_labelled_type, is_scalar_type

# These have effects, draw random numbers, or read what no guard covers.
_IMPURE = frozenset("attrs boxplot flags hist info plot sample style set_flags".split())
_CONVERSIONS = frozenset(
    "dict flat_index frame list numpy period pydatetime records series timestamp".split()
)
_SETTINGS = (np.dtype, pandas.api.extensions.ExtensionDtype, pandas.DateOffset, range, type(...))


class Uncovered(TypeError):
    """What the traced form of a verb cannot do. pandas may still do it, on constants."""


class Recipe:
    """Steps that lead from a table to one of pandas' helper objects, such as a `GroupBy`."""

    table: Any
    keys: Sequence[Any]  # the labels of the columns that the steps read

    def on(self, table: Any) -> Any:
        raise NotImplementedError


def is_labelled(x: Any) -> bool:
    return is_labelled_type(x.__class__ if is_traced(x) else type(x))


def mapped(x: Any, leaf: Callable[[Any], Any]) -> Any:
    """Arguments as pandas takes them, with `leaf` applied to all that is no container."""
    cls = type(x := see(x))
    if cls in (list, tuple, set):
        return cls([mapped(item, leaf) for item in x])
    if cls is dict:
        return {key: mapped(item, leaf) for key, item in x.items()}
    if cls is slice:
        return slice(*mapped((x.start, x.stop, x.step), leaf))
    return leaf(x)


def leaves_of(x: Any) -> list[Any]:
    found: list[Any] = []
    mapped(x, found.append)
    return found


def require_unmarked(x: Any) -> None:
    trace = current()
    if trace.has_marks and Marks.of(trace).are_in([x]):
        unsupported("giving pandas text that was made from differentiated numbers")


def taken_apart(x: Any) -> tuple[Labels, Parts]:
    """Of a table, traced or plain. Nothing writes to the parts."""
    if is_traced(x):
        return x.labels, x.parts
    require_unmarked(x)
    current().will_read(x)
    labels = Labels.of(x)
    return labels, tuple(None if part is None else part.copy() for part in labels.parts(x))


def made(labels: Labels, parts: Sequence[Any]) -> Any:
    """A table. If Python runs the function and it has no derivative, it is a real one."""
    trace = current()
    if trace.stages:
        return compose(labels, [None if x is None else to_array(x) for x in parts])
    data = [x.data() if is_traced(x) else x for x in parts]
    if any(x is None and part is not None for x, part in zip(data, parts)):
        return compose(labels, parts)
    with tracing(None):
        return labels.restore([None if x is None else x.copy() for x in data])


def data_of(x: Any) -> Any:
    """Of a number or an array. A program then holds only for these contents."""
    if not is_traced(x):
        return x
    trace = current()
    data = trace.specialise(x.value) if trace.stages else trace.known(x.value)
    if data is None and trace.stages and x.dtype == bool:
        data = foreseen(x)
    if data is None:
        raise Uncovered(f"it needs a value that {trace.why_unknown}")
    if type(x) is ScalarTracer:
        return x.__class__(data)
    data = np.array(data)
    data.flags.writeable = False  # a write would be lost
    return data


def _plain_leaf(x: Any) -> Any:
    trace = current()
    if isinstance(x, Recipe):
        return x.on(_plain_leaf(x.table))
    if type(x) is Folded:
        return x.data()
    if is_traced(x) and is_labelled(x):
        parts = [None if part is None else data_of(part).copy() for part in x.parts]
        return x.labels.restore(parts)
    if type(x) is IRList:
        return data_of(to_array(x)).tolist()
    if is_traced(x) and not isinstance(x, Composite):
        return data_of(x)
    is_value = is_scalar_type(type(x)) or issubclass(type(x), _SETTINGS)
    if (outside := outside_of(trace)) and outside.owns(x):
        if not is_value:
            raise Uncovered(f"a {type(x).__name__} from outside the function may change")
        outside.pin(x)
    elif callable(x):
        if not (is_foldable(x, ()) and package_of(x) in ("builtins", "math", "numpy", "scipy")):
            raise Uncovered("it is given a function")
    elif isinstance(x, collections.abc.KeysView | collections.abc.ValuesView):
        return plain(list(x))
    elif not (is_value or type(x) is np.ndarray or package_of(type(x)) == "pandas"):
        raise Uncovered(f"it is given a {x.__class__.__name__}")
    elif not trace.stages:
        require_unmarked(x)
        trace.will_read(x)
    return x


def plain(x: Any) -> Any:
    """Real objects in place of the stand-ins. Raises `Uncovered` for what has a derivative."""
    return mapped(x, _plain_leaf)


class _Turns(Extension):
    """One line may see many tables in a staging, so each is known by its turn."""

    def __init__(self, trace: Trace) -> None:
        self.counts: collections.Counter[Any] = collections.Counter()


def is_steady(*values: Any) -> bool:
    """Whether these have no derivative, and had the same numbers in any earlier staging."""
    trace, previews = current(), []
    for x in leaves_of(values):
        x = x.table if isinstance(x, Recipe) else x
        for part in filter(is_traced, x.parts if isinstance(x, Composite) else [x]):
            if (data := trace.preview(part.value)) is None:
                return False
            previews.append(data.tobytes())
    outside = outside_of(trace)
    if outside is None or not previews:
        return True
    turns = _Turns.of(trace).counts
    turns[place := user_location()] += 1
    return not outside.variability.changes((place, turns[place]), hash(tuple(previews)))


def lifted(x: Any) -> Any:
    """What the user's code gets for something that pandas has made."""
    trace, cls = current(), type(x)
    if not trace.stages or is_scalar_type(cls) or issubclass(cls, (*_SETTINGS, slice, type)):
        return x
    if is_labelled_type(cls):
        return made(*taken_apart(x))
    if cls is np.ndarray and x.dtype in DTYPES:
        array = to_array(x)
        array.writeable = x.flags.writeable
        return array
    if isinstance(x, dict):
        x = {key: lifted(item) for key, item in x.items()}
    elif isinstance(x, list | tuple):
        x = getattr(x, "_make", list if isinstance(x, list) else tuple)(map(lifted, x))
    elif isinstance(x, Iterator):
        with tracing(None):
            items = list(x)
        x = iter(lifted(items))
    elif cls is np.ndarray or package_of(cls) == "pandas":
        return Folded(Whole(x))
    else:
        raise Uncovered(f"it makes a {cls.__name__}")
    trace.journal.born(x)
    return x


def is_pure_member(name: str) -> bool:
    if name.startswith("to_"):
        return name[3:] in _CONVERSIONS
    return name not in _IMPURE and not name.startswith("_")


def fold(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls the real function on the real data."""
    args, kwargs = plain((args, kwargs))
    texts = [x for x in leaves_of((args, kwargs)) if type(x) is str]
    if {"now", "today"} & {*texts} or any("@" in x for x in texts if _evaluates(function)):
        raise Uncovered("it reads the clock, or its caller's variables")
    with tracing(None):
        result = function(*args, **kwargs)
    if result is None and function is not getattr:
        raise Uncovered("it changes its argument")
    return lifted(result)


def _evaluates(function: Any) -> bool:
    return getattr(function, "__name__", "") in ("query", "eval")


@functools.cache
def method(name: str) -> Any:
    """A function that calls the real method of its first argument."""

    def call_method(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(owner, name)(*args, **kwargs)

    call_method.__name__ = name
    return call_method


def has_callback(*values: Any) -> bool:
    return any(callable(x) and not isinstance(x, type | np.ufunc) for x in leaves_of(values))


def attempt(original: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls the traced form of `original`. Failing that it folds the call, or else refuses it."""
    failure: Exception = Uncovered("")
    try:
        if function is not None:
            return function(*args, **kwargs)
    except (TypeError, ValueError, LookupError) as error:
        failure = error
    is_mistake = not isinstance(failure, Uncovered)
    if is_mistake and has_callback(args, kwargs):
        raise failure  # the user's own function may have raised it
    name = getattr(original, "__name__", "")
    is_ours = package_of(original) in ("pandas", "undertow")
    try:
        if is_ours or (is_foldable(original, args) and "out" not in kwargs):
            return fold(original, *args, **kwargs)
    except Uncovered as error:
        failure = failure if is_mistake or str(failure) else error
    if is_mistake and not isinstance(args[0], Recipe):
        is_unknown = current().on_values(original, *args, **kwargs) is UNKNOWN
        if is_unknown and not isinstance(failure, TypeError):
            raise failure  # it may be in a branch that is never taken
    elif isinstance(failure, LookupError):
        raise failure
    name = args[1] if original is getattr else name
    what = f"`{name}`" if is_ours or original is getattr else name_of(original)
    what = "indexing" if original is operator.getitem else what
    unsupported(f"this use of {what} with pandas ({failure})")


def member(owner: Any, cls: type, name: str) -> Any:
    """An attribute that has no traced form."""
    if not is_pure_member(name):
        unsupported(f"`{name}` of a {cls.__name__}")
    found = getattr(cls, name, None)
    if callable(found) and not isinstance(found, type):
        return functools.partial(attempt, method(name), None, owner)
    return attempt(getattr, None, owner, name)


class PandasTracer(Container):
    """Its operators take any operand, as pandas' own do."""

    __slots__ = ()
    MEETS_ANY_VALUE = True
    __pandas_priority__ = 10_000  # a real table leaves its operators to this


def _operator(name: str, is_reflected: bool = False) -> Any:
    function = getattr(operator, f"__{name}__")
    return lambda a, b: dispatch(function, *(a, b)[:: -1 if is_reflected else 1])


for _name in (*ARITHMETIC, "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(PandasTracer, f"__{_name}__", _operator(_name))
for _name in ARITHMETIC:
    setattr(PandasTracer, f"__r{_name}__", _operator(_name, is_reflected=True))


class Folded(PandasTracer):
    """In a staging, an `Index`, an accessor such as `.str`, or an array of text."""

    __slots__ = ("_whole",)

    def __init__(self, whole: Whole, parts: Any = ()) -> None:
        super().__init__()
        self._whole = whole

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._whole.content)

    @property
    def packing(self) -> Packing:
        return self._whole

    def example(self) -> Any:
        return self._whole.content

    def data(self) -> Any:
        content = self._whole.content
        return content.copy() if hasattr(type(content), "__setitem__") else content

    def attribute(self, name: str) -> Any:
        if not hasattr(self._whole.content, name):
            raise AttributeError(f"'{self.__class__.__name__}' object has no attribute '{name}'")
        return member(self, self.__class__, name)

    dtype = property(lambda self: self.attribute("dtype"))
    ndim = property(lambda self: self.attribute("ndim"))
    shape = property(lambda self: self.attribute("shape"))
    size = property(lambda self: self.attribute("size"))

    def __len__(self) -> int:
        return len(self._whole.content)

    def __iter__(self) -> Iterator[Any]:
        return attempt(iter, None, self)  # type: ignore[no-any-return]

    def __contains__(self, x: Any) -> bool:
        return attempt(operator.contains, None, self, x)  # type: ignore[no-any-return]

    def __getitem__(self, key: Any) -> Any:
        return attempt(operator.getitem, None, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        unsupported(f"assigning to this {self.__class__.__name__}")


MAKERS[Whole] = Folded
