"""Everything that rewritten code calls. Outside a capture each hook is the plain operation."""

from __future__ import annotations

import ast
import functools
import importlib.util
import itertools
import operator
import sys
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from undertow.capture.guards.outside import outside_of
from undertow.capture.interpreter import attributes, calls, compiled, operations
from undertow.capture.interpreter.float_errors import StagedSettings
from undertow.capture.staging import generators
from undertow.capture.staging.control import (
    PathRaises,
    Variables,
    stage_branch,
    stage_loop,
    stage_rest,
)
from undertow.capture.syntax.templates import HOOKS
from undertow.errors import is_ours
from undertow.ir.arithmetic import logical_not
from undertow.tracing.ir_lists import IRList, Rows
from undertow.tracing.joins import Partial
from undertow.tracing.journal import UNBOUND, Place
from undertow.tracing.sequences import as_indexed
from undertow.tracing.signals import CannotStage, Signal
from undertow.tracing.stand_ins import items_of, see
from undertow.tracing.trace import NOT_COMPILED, Moment, current, is_staging, state
from undertow.tracing.tracers import ArrayTracer, ScalarTracer, Tracer, is_traced, require, wrap
from undertow.trees.reach import Walk

Thunk = Callable[[], Any]
_BOOL_KIND = frozenset([bool])
_AS_THEY_ARE = frozenset([ScalarTracer, ArrayTracer, FunctionType])


call = calls.interpret
unary, binary, in_place = operations.unary, operations.binary, operations.in_place


def _taken(x: Any) -> Any:
    trace = state.trace
    return trace.python.taken(x) if trace and trace.python.left_by_boxes else x


def read(x: Any) -> Any:
    if type(x) in _AS_THEY_ARE:
        return x
    return _taken(see(x))


def moved(x: Any) -> Any:
    """For `a = b`, which needs no value: `b` may be None on some paths."""
    return x if type(x) is Partial and x.otherwise is None else read(x)


def attribute(x: Any, name: str) -> Any:
    return _taken(attributes.attribute(x, name))


def item(x: Any, key: Any) -> Any:
    return _taken(operations.item(x, key))


def cannot_stage(cause: str) -> None:
    if state.trace:
        state.trace.cannot_stage(cause)


def in_own_frame(function: Any) -> Any:
    if function is exec and is_staging():
        return _define_functions
    cannot_stage(f"it calls {function.__name__}()")
    return function


def own_variables(found: Any) -> Any:
    """What `locals()`, `vars()` or `dir()` has given, without the names of the rewrite."""
    for name in [name for name in found if name.startswith(HOOKS)]:
        found.remove(name) if type(found) is list else found.pop(name)
    if is_staging() and type(found) is dict:
        found = {name: see(x) for name, x in found.items()}
    return created(found)


def _define_functions(source: Any, *namespaces: Any) -> None:
    """`exec` has no other effect if it only defines functions, in a dict of this call."""
    is_plain = type(source) is str and namespaces and all(type(x) is dict for x in namespaces)
    for node in ast.parse(source).body if is_plain else [None]:
        if type(node) is not ast.FunctionDef or any(
            isinstance(x, ast.Name | ast.Call)
            for part in (node.args, *node.decorator_list)
            for x in ast.walk(part)
        ):
            cannot_stage("it calls exec()")
    for namespace in namespaces:
        if current().is_outside(namespace):
            cannot_stage("it calls exec()")
        current().journal.touch(namespace)
    exec(source, *namespaces)


def as_code(source: Any) -> Any:
    if trace := state.trace:
        trace.python.will_evaluate(source, sys._getframe(1))
    return source


def hooked(decorator: Any) -> Any:
    return compiled.Hooked(decorator)


def created(x: Any) -> Any:
    if state.trace:
        state.trace.journal.born(x)
    return x


def enter(lent: Any, shared: Any) -> None:
    """Starts a function whose variables are assigned by inner functions, or the reverse."""
    if trace := state.trace:
        trace.journal.born(*lent.__closure__ or ())
        for cell in shared.__closure__ or ():
            trace.journal.touch(cell)
            trace.holds_tracers(cell)


def assign(holder: Any, value: Any) -> Any:
    Place(holder.__closure__[0]).set(value)
    return value


def read_global(name: str) -> Any:
    return _taken(attributes.read_global(sys._getframe(1).f_globals, name))


def assign_global(name: str, value: Any) -> Any:
    attributes.write_global(sys._getframe(1).f_globals, name, value)
    return value


def imported(module: str, name: str) -> Any:
    package = sys._getframe(1).f_globals.get("__package__")
    has_imported(importlib.util.resolve_name(module, package))
    return attributes.attribute(importlib.import_module(module, package), name)


def has_imported(*modules: str) -> None:
    if outside := outside_of(state.trace):
        for name in modules:
            outside.slots.pin(sys.modules, sys.modules, name)


class _Target:
    """Stands where the source assigns or deletes: `a.b = c` becomes `Attributes(a)["b"] = c`."""

    write: Callable[[Any, Any, Any], None]

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __setitem__(self, key: Any, value: Any) -> None:
        type(self).write(self.owner, key, value)

    def __delitem__(self, key: Any) -> None:
        self[key] = UNBOUND


class Items(_Target):
    @staticmethod
    def write(x: Any, key: Any, value: Any) -> None:
        if (trace := state.trace) and trace.python.left_by_boxes:
            x = trace.python.untaken(x)
        operations.set_item(x, key, value)


class Attributes(_Target):
    write = staticmethod(attributes.set_attribute)


class Globals(_Target):
    write = staticmethod(attributes.write_global)

    def __init__(self) -> None:
        super().__init__(sys._getframe(1).f_globals)


class Context:
    def __init__(self, manager: Any) -> None:
        self.manager = manager

    def __enter__(self) -> Any:
        return self._call("__enter__")

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> Any:
        if isinstance(error, Signal) and is_staging():
            if isinstance(self.manager, StagedSettings):
                self.manager.__exit__(kind, error, traceback)
            return False  # staging is being undone, and left nothing else to release
        return self._call("__exit__", kind, error, traceback) and not isinstance(error, CannotStage)

    def _call(self, name: str, *args: Any) -> Any:
        method = attributes.special_method(self.manager, name)
        return call(getattr(self.manager, name) if method is UNBOUND else method, *args)


def inspected(x: Any, looks_inside: bool) -> Any:
    """A value that CPython is about to match."""
    if outside := outside_of(state.trace):
        for part in filter(outside.owns, Walk(x, parts=None if looks_inside else items_of)):
            if looks_inside or isinstance(part, Sequence):
                raise CannotStage(f"a {type(part).__name__} is matched against a pattern")
    return x


def formatted(make: Callable[..., str], *parts: Any) -> Any:
    """A string, or while staging a promise of one if it depends on run-time values."""
    return state.trace.python.format(make, parts) if state.trace else make(*parts)


def about_to_raise() -> None:
    if is_staging() and current().journal.regions:
        raise PathRaises


def handling() -> None:
    """Starts an `except` clause, which must not swallow what capture raises."""
    if isinstance(sys.exception(), Signal):
        raise


def affirm(condition: Any, message: Thunk) -> None:
    if is_traced(condition):
        require(condition, AssertionError, "an assertion fails")
    elif not condition:
        about_to_raise()
        raise AssertionError(*message())


def truth(x: Any) -> Any:
    """A Python bool, or a traced one."""
    if x is True or x is False:
        return x
    for name in ("__bool__", "__len__"):
        if (method := attributes.special_method(x, name)) is not UNBOUND:
            return truth(call(method))
    return state.trace.python.truth(x) if state.trace else bool(x)


def negate(condition: Any) -> Any:
    if is_traced(condition):
        return wrap(condition.trace_of.apply(logical_not, condition.value), _BOOL_KIND)
    return not condition


def identical(a: Any, b: Any) -> Any:
    if isinstance(a, Partial) and a.otherwise is None and b is None:
        return negate(a.is_set)
    return operations.identical(see(a), b)


def is_in(x: Any, container: Any) -> Any:
    if (method := attributes.special_method(container, "__contains__")) is not UNBOUND:
        return truth(call(method, x))
    if state.trace and (found := state.trace.python.contains(container, x)) is not NotImplemented:
        return found
    return call(
        operator.contains,
        container if hasattr(type(container), "__contains__") else operations.iterate(container),
        x,
    )


def branch(
    condition: Any, then: Thunk, otherwise: Thunk, assigned: Any, live: tuple[str, ...]
) -> Any:
    if condition is True or condition is False:
        if (trace := state.trace) and trace.outcomes is not None:
            trace.outcomes.add(((then.__code__, otherwise.__code__), condition))
        return then() if condition else otherwise()
    return stage_branch(condition, then, otherwise, Variables.of(assigned, live))


def short_circuit(is_and: bool, first: Any, second: Thunk, assigned: Any) -> Any:
    arms = (second, lambda: first) if is_and else (lambda: first, second)
    return branch(truth(first), *arms, assigned, assigned.__code__.co_freevars)


def _ran_compiled(what: str, hook: Any, body: Any, *args: Any) -> bool:
    """Offers a loop of a concrete capture to be compiled by itself."""
    trace = state.trace
    if not (trace and trace.compiler) or is_ours(body.__code__.co_filename):
        return False
    key = body.__code__, what
    return trace.run_compiled(key, what, _stage_alone, (hook, *args), {}) is not NOT_COMPILED


def _stage_alone(hook: Any, *args: Any) -> None:
    trace = current()
    hook(*(calls.hooked(trace, x, always=True) if type(x) is FunctionType else x for x in args))
    for cell in calls.hooked(trace, args[-2], always=True).__closure__ or ():  # type: ignore[union-attr]
        if isinstance(content := Place(cell).get(), Partial):
            cell.cell_contents = content.resolve()


def for_statement(
    source: Thunk,
    body: Callable[[Any], Any],
    proceed: Thunk | None,
    assigned: Any,
    live: tuple[str, ...],
) -> None:
    if _ran_compiled("the loop", for_statement, body, source, body, proceed, assigned, live):
        return

    def trip(item: Any) -> None:  # as under a progress bar, the body may compile by itself
        if not _ran_compiled("the body of the loop", _one_trip, body, body, [item], assigned, live):
            body(item)

    for_loop(source(), body if is_staging() else trip, proceed, assigned, live)


def _one_trip(body: Callable[[Any], Any], item: list[Any], *variables: Any) -> None:
    body(*item)


def for_loop(
    source: Any,
    body: Callable[[Any], Any],
    proceed: Thunk | None,
    assigned: Any,
    live: tuple[str, ...],
) -> None:
    source = operations.iterate(source)
    if state.trace and state.trace.python.stage_for(source, body, proceed, assigned, live):
        return
    iterator, bounds = iter(source), [_now()]
    for x in iterator:
        body(x)
        if proceed is None:
            continue
        going = proceed()
        bounds.append(_now())
        if is_traced(going):
            stage_rest(iterator, body, proceed, Variables.of(assigned, live), going)
        if going is not True:
            _note_ending(bounds)
            return


def _now() -> Moment:
    return state.trace.now() if state.trace else (0, 0)


def _note_ending(bounds: list[Moment]) -> None:
    if state.trace:
        state.trace.note_ending(bounds)


def while_loop(
    test: Thunk, body: Thunk, proceed: Thunk | None, assigned: Any, live: tuple[str, ...]
) -> None:
    if _ran_compiled("the loop", while_loop, body, test, body, proceed, assigned, live):
        return

    def step(index: Any) -> Any:
        body()
        return branch(proceed is None or proceed(), test, lambda: False, assigned, live)

    bounds, going = [_now()], test()
    if is_staging():
        stage_loop(None, going, step, Variables.of(assigned, live))
        return
    while going:
        bounds.append(_now())
        going = step(None)
    _note_ending([*bounds, _now()])


def unpack(x: Any, pattern: Any) -> Any:
    """The items of `x`, for a target with the shape of `pattern`."""
    if pattern is None or state.trace is None:
        return x
    x = operations.iterate(see(x))
    if pattern == "*":
        return x
    if isinstance(x, Tracer | IRList) and (items := as_indexed(x)) and is_traced(items.length):
        require(items.length == len(pattern), ValueError, "the wrong number of values is unpacked")
        x = map(items.get, range(len(pattern)))
    if not any(pattern):
        return x
    found = list(itertools.islice(x, len(pattern) + 1))
    return [*map(unpack, found, pattern), *found[len(pattern) :]]


def iterate(x: Any, pattern: Any = None) -> Any:
    x = operations.iterate(x)
    return (
        x if pattern is None or state.trace is None else map(unpack, x, itertools.repeat(pattern))
    )


def build_list(loops: Callable[..., None]) -> Any:
    items = created([])
    loops(functools.partial(call, list.append, items) if is_staging() else items.append, None)
    return see(items)


def generator(pulled: Callable[..., Any], pushed: Callable[..., None], *args: Any) -> Any:
    result = created(pulled(*args))
    if is_staging():
        generators.offer(result, functools.partial(pushed, *args))
    return result


def generator_over(source: Any, pulled: Callable[[Any], Any], loops: Callable[..., None]) -> Any:
    source = operations.iterate(source)
    if not is_staging():
        return pulled(source)
    result = pulled(created(generators.lazily(source)))
    generators.offer(result, functools.partial(generators.push_from_loops, loops, source))
    return result


def call_on_rows(function: Any, rows: Any, /, **kwargs: Any) -> Any:
    """`zip(*rows)`, where only the number of columns may be known."""
    if function is zip and type(rows) is IRList:
        return call(zip, Rows(rows))
    return call(function, *operations.iterate(rows), **kwargs)
