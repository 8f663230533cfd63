"""Runs SciPy's solver on plain values: from a staged program, or at once."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from scipy.optimize import OptimizeResult
from scipy.sparse.linalg import LinearOperator

from undertow import trees
from undertow.capture import outlining
from undertow.capture.interpreter import compiled
from undertow.capture.python_calls.call import PythonCall
from undertow.capture.python_calls.marshalling import Filler, Marshaller
from undertow.capture.python_calls.signatures import as_tracer, type_of
from undertow.errors import CheckFailed
from undertow.ir import doubts
from undertow.ir.closing import free_values
from undertow.ir.nodes import FLOAT, TRUE, Block, Type, Value
from undertow.operators.internal.refusing import floats_without_derivative, refuse_afterwards
from undertow.solvers.callbacks.closures import (
    Callback,
    Closed,
    OfTwoVectors,
    WithArguments,
    close,
    constants,
    plain_operands,
)
from undertow.solvers.callbacks.effects import Observer, silenced, write_back
from undertow.solvers.results import ABSENT, KEPT, Sketch
from undertow.tracing.locations import user_location
from undertow.tracing.modes import EITHER, Modes
from undertow.tracing.registry import Applies, overlay
from undertow.tracing.signals import CannotStage
from undertow.tracing.stand_ins import see, untraced
from undertow.tracing.trace import NOT_COMPILED, call, current, differentiating, tracing
from undertow.tracing.tracers import is_array, is_traced, lift, wrap
from undertow.transforms.doubts.marking import function_with_doubts
from undertow.trees.reach import Walk

Settings = dict[str, Any]
Solver = Callable[..., Mapping[str, Any]]  # (function, **settings) -> what it found, by name


def solver_overlay(*targets: Any, cases: Any = ()) -> Callable[[Any], Any]:
    """Registers `function(target, settings)`, which gets the call's arguments by name."""

    def decorate(function: Any) -> Any:
        for target in targets:
            entry = functools.partial(_enter, function, target, inspect.signature(target))
            overlay(target, applies=Applies.ALWAYS, cases=cases)(entry)
        return function

    return decorate


def _enter(function: Any, target: Any, signature: Any, /, *args: Any, **kwargs: Any) -> Any:
    trace = current()
    args, kwargs = compiled.unhooked(args), compiled.unhooked(kwargs)
    if trace.compiler:
        key, what = (target, user_location()), f"the call of {target.__name__}"
        result = trace.run_compiled(key, what, target, args, kwargs, at_once=True)
        if result is not NOT_COMPILED:
            return result
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError:
        return target(*args, **kwargs)  # which raises in its own words
    return function(target, bound.arguments)


@dataclass
class Solved:
    """`found` holds constants. `model` is the function as IR, if a derivative may be needed."""

    found: Any
    model: Closed | None


def solve(
    solver: Solver,
    function: WithArguments,
    settings: Settings,
    example: Callable[[], Any],
    fields: Callable[[Any], dict[str, Any]],
    extra_orders: int = 0,
    kind: type = OptimizeResult,
) -> Solved:
    """`example()` is like the unknown, and `fields(example)` is as for `stage_solver`.

    A staged result passes for a `kind`. The model is differentiated once more than the solution
    for each of `extra_orders`.
    """
    trace = current()
    modes = trace.modes and (EITHER,) * (1 + extra_orders) + trace.modes[1:]
    if not trace.stages:
        given = [x for x in settings.values() if not callable(x)]
        is_active = any_is_active(settings.get("bounds"), settings.get("f_scale"))
        is_active |= bool(modes and settings.get("constraints"))  # which may read anything
        evaluations = Evaluations(function, modes, is_active, given)
        derivatives = {k: x for k, x in settings.items() if isinstance(x, WithArguments)}
        settings = settings | {k: evaluations.observing(x) for k, x in derivatives.items()}
        if callable(settings.get("callback")):
            settings["callback"] = evaluations.watching(settings["callback"])
        found = run_now(solver, evaluations, settings)
        return Solved(found, evaluations.model_near(found["x" if "x" in found else "root"]))
    x = example()
    found = stage_solver(solver, function, settings, x, fields(x)).passing_for(kind)
    with differentiating(modes):
        return Solved(found, close(lambda x: function.value(function(x)), x) if modes else None)


def stage_solver(
    solver: Solver, function: Any, settings: Settings, example: Any, fields: dict[str, Any]
) -> Sketch:
    """Emit the solver's run. `fields` has a type, or an array to resemble, for each result."""
    with differentiating(()):
        fill, operands = marshal(function, settings, example=example)
    leaves = [lift(x).type if is_array(x) else x for x in fields.values()]
    types = [*map(type_of, leaves)]
    lengths = [n for type in types for n in type.shape if isinstance(n, Value)]
    call = _SolverCall(solver, fill, dict(zip(fields, types)))
    values = call.emit([*constants(operands), *lengths], types)
    return Sketch(zip(fields, map(as_tracer, values, leaves)))


def marshal(*given: Any, example: Any = None) -> tuple[Filler, list[Value]]:
    """Of a solver's settings. Its functions are staged on `example`."""
    settings = _Settings(example)
    return settings.filler(given), settings.operands


class _Settings(Marshaller):
    def __init__(self, example: Any) -> None:
        super().__init__()
        self.example = example

    def filler(self, x: Any) -> Filler:
        x = see(x)
        if isinstance(x, WithArguments):
            count = 2 if isinstance(x, OfTwoVectors) else 1
            x = close(x, *[self.example] * count, writes_back=True)
        if not isinstance(x, Closed):
            return super().filler(x)
        self.operands += x.operands
        return lambda given: x.bound([next(given) for _ in x.operands])

    def require_constant(self, x: Any) -> None:
        if is_traced(x) or not isinstance(x, str | int | float | np.generic | np.dtype | None):
            cause = f"a solver is given a {x.__class__.__name__}, which needs Python to run"
            raise CannotStage(cause)


@dataclass(eq=False)
class _SolverCall(PythonCall):
    solver: Solver
    fill: Filler
    types: dict[str, Type]

    def __repr__(self) -> str:
        return "<a solver of SciPy's>"

    def results(self, *operands: Any) -> list[Any]:
        given = iter(plain_operands(operands))
        function, settings = self.fill(given)
        found = leaving_errors_to_python(self.solver, function, settings)
        return [_checked(found.get(name), type, given) for name, type in self.types.items()]


def leaving_errors_to_python(solver: Solver, function: Any, settings: Settings) -> Any:
    try:
        return solver(function, **settings)
    except (CheckFailed, MemoryError):
        raise
    except Exception as error:  # Python will make the call again, and let this through
        raise CheckFailed(f"the solver raised {error!r}") from None


def _checked(x: Any, type: Type, lengths: Iterator[Any]) -> Any:
    if not type.is_array and isinstance(x, float) and type.dtype is FLOAT:
        return np.float64(x)
    if x is None and type.dtype.kind == "i":
        return np.int64(ABSENT)
    if type.is_array or type.dtype.kind == "f":
        x, shape = (
            np.asarray(x),
            tuple(n if isinstance(n, int) else next(lengths) for n in type.shape),
        )
        if (x.dtype, x.shape) != (type.dtype, shape):
            raise CheckFailed("the solver's result has an unexpected shape or dtype")
    return x if type.is_array else type.dtype.type(x)


def any_is_active(*values: Any) -> bool:
    """During concrete capture, whether any of these holds a number with a derivative."""
    seen = map(see, Walk(*values))
    return any(is_traced(x) and x.data() is None for x in seen)


def active_inputs(excerpt: outlining.Excerpt) -> list[Value]:
    """The numbers with derivatives that it read, if only to compare them."""
    return [x for x in free_values(Block(ops=excerpt.ops)) if current().known(x) is None]


def doubting(outline: outlining.Closure) -> outlining.Closure:
    """During concrete capture. Its calls tell the trace of the special points that they meet."""
    function, count = outline.function, len(outline.operands)
    varied = [x for x, y in zip(function.params, outline.operands) if current().known(y) is None]
    variables = [x for x in (*varied, *function.params[count:]) if x.is_inexact]
    return replace(outline, function=function_with_doubts(function, function.results, variables))


def run_now(solver: Callable[..., Any], function: Any, settings: Settings) -> Any:
    """During concrete capture. The callbacks run as they would in a plain call."""
    function, settings = _plain(function), _plain(settings)
    # What it finds is a constant of this trace, so a run at a neighbour has to solve again.
    current().emit(doubts.doubt, [TRUE], **doubts.attributes(None, doubts.HANDED_TO_PYTHON))
    with tracing(None):
        return solver(function, **settings)


def outside_capture(function: Callback, *args: Any) -> Any:
    """For a method of what `run_now` returned."""
    with tracing(None):
        return function(*args)


def _plain(x: Any) -> Any:
    trace, x = current(), see(x)
    if is_traced(x):
        return untraced(x)
    if isinstance(x, LinearOperator):
        return LinearOperator(x.shape, _plain(x.matvec), _plain(x.rmatvec), dtype=x.dtype)
    if callable(x) and not isinstance(x, type):

        def hooked(*args: Any, **kwargs: Any) -> Any:
            with tracing(trace):
                return _plain(call(x, *args, **kwargs))

        return _with_parameters_of(x, hooked)
    is_setting = type(x) in (tuple, list, dict) or type(x).__name__.endswith(
        ("Bounds", "Constraint")
    )
    parts = trees.children(x) if is_setting else None
    return trees.rebuild(x, {key: _plain(part) for key, part in parts.items()}) if parts else x


def _with_parameters_of(callback: Callback, wrapper: Any) -> Any:
    """SciPy tells callbacks apart by them."""
    with contextlib.suppress(ValueError):
        wrapper.__signature__ = inspect.signature(callback)
    return wrapper


class Evaluations:
    """Keeps a record of the solver's own calls, so that the derivative needs no further one.

    The argument is traced only once a call has shown that there is a derivative to find.
    """

    def __init__(
        self, function: WithArguments, modes: Modes, is_active: bool, settings: Any = ()
    ) -> None:
        self.function, self.modes, self.is_active = function, modes, is_active
        # Every trial point depends on a start value or a bracket that has a derivative.
        seen = map(see, Walk(settings))
        self.starts, self.first = [x for x in seen if is_traced(x) and any_is_active(x)], Observer()
        self.records: list[tuple[Any, Callable[[], Closed]]] = []
        self.sources: list[Value] = []  # what the function reads that has a derivative

    def __call__(self, x: Any) -> Any:
        if self.is_active and not np.iscomplexobj(x):
            point, (result, outline) = copy.copy(x), self._recorded(x)
            self.records.append((point, outline))
            return result
        excerpt = outlining.Excerpt()
        result = self.first(self.function, self.starts, x) if self.starts else self.function(x)
        self.sources = active_inputs(excerpt)
        self.is_active = self.is_active or any_is_active(result) or bool(self.sources)
        return result

    def all_sources(self) -> list[Value]:
        return [*self.sources, *map(lift, self.starts)]

    def watching(self, callback: Callback) -> Any:
        """The solver's `callback`. What that keeps of its arguments has no derivative either."""

        def watched(*args: Any, **kwargs: Any) -> Any:
            if sources := self.all_sources():
                args, kwargs = floats_without_derivative((args, kwargs), sources, *KEPT)
            return call(callback, *args, **kwargs)

        return _with_parameters_of(callback, watched)

    def observing(self, derivative: WithArguments) -> Any:
        """The same for a `jac` or a `hess`."""
        observer = Observer()
        return lambda *args: observer(derivative, [*map(wrap, self.all_sources())], *args)

    def _recorded(self, x: Any) -> tuple[Any, Callable[[], Closed]]:
        variable = outlining.new_variable(x if trees.is_float(x) else x * 1.0)

        def evaluate() -> tuple[Any, Value]:
            result = self.function(variable)
            return result, lift(self.function.value(result))

        with current().builder.unshared(), differentiating(self.modes):
            (result, value), excerpt = outlining.record(evaluate)
        # The function may keep its argument, or what it makes of it.
        self.sources = self.sources or [y for y in active_inputs(excerpt) if y is not variable.ir]
        refuse_afterwards(variable.ir, self.all_sources(), *KEPT)
        write_back(x, variable)
        return result, lambda: Closed(doubting(excerpt.outline([value], [variable.ir])))

    def model_near(self, x: Any) -> Closed | None:
        """The path that Python took at the nearest point, which is within the tolerance."""
        if not self.is_active:
            return None
        if np.iscomplexobj(x):
            refuse_complex()
        if not self.records:  # the very first guess was right
            with silenced():
                self(x)
        return _Paths(self.records, x)


class _Paths(Closed):
    """The path that Python took at the point nearest to the solution.

    Further off it follows other calls' paths, which may lie across a jump.
    """

    def __init__(self, records: list[tuple[Any, Callable[[], Closed]]], solution: Any) -> None:
        self.points = np.array([np.ravel(point) for point, _ in records])
        self.paths = [functools.cache(path) for _, path in records]
        self.solution, self.trace = np.ravel(solution), current()
        vars(self).update(vars(self._nearest(self.solution)))

    def _nearest(self, x: Any) -> Closed:
        distances = np.max(np.abs(self.points - x), axis=1)
        return self.paths[np.argmin(np.nan_to_num(distances, nan=np.inf))]()

    def __call__(self, *args: Any) -> Any:
        if current() is self.trace:
            x = np.ravel(untraced(args[0]))
            if np.any(np.abs(x - self.solution) > 1e-6 * np.abs(self.solution)):
                return self._nearest(x)(*args)
        return super().__call__(*args)


def refuse_complex() -> NoReturn:
    current().refuse(
        "a solver's unknowns are complex",
        "solve for the real and imaginary parts, as a real problem of twice the size",
    )
