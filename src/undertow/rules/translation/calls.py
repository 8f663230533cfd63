"""Puts a traced function of another tool in the place of a black box.

Only a solver does this. It calls its function very often, and may take that to have no effects.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow.backends import flattening
from undertow.backends.jax import Jax
from undertow.backends.leaves import is_foreign
from undertow.backends.protocol import Arrays, Backend, Flat
from undertow.backends.surroundings import KEYS, Surroundings
from undertow.backends.torch import Torch
from undertow.capture.python_calls.call import DerivedCall, Evaluate, PythonCall
from undertow.capture.python_calls.callouts import Callouts
from undertow.ir.nodes import array_or_scalar
from undertow.rules.black_boxes.arguments import Arguments, is_operand
from undertow.rules.black_boxes.runs import is_array, is_close
from undertow.rules.translation import from_jax, from_torch
from undertow.rules.translation.graphs import Graph, Untranslatable
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import NOT_COMPILED, Extension, SelfTracing, Trace, call, state, tracing
from undertow.tracing.tracers import lift, wrap
from undertow.trees.structure import Structure, flatten

_READERS: dict[type, Any] = {Jax: from_jax.graph_of, Torch: from_torch.graph_of}


class _Translations(Extension):
    def __init__(self, trace: Trace) -> None:
        self.are_allowed = False
        self.known: dict[Hashable, _Translation | None] = {}


class _Translating(SelfTracing):
    def __call__(self, solver: Callable[..., Any], /, *args: Any) -> Any:
        if state.trace is None:
            return solver(*args)
        own = _Translations.of(state.trace)
        before, own.are_allowed = own.are_allowed, True
        try:
            return call(solver, *args)
        finally:
            own.are_allowed = before


translating = _Translating()


@contextlib.contextmanager
def _in_tool(backend: Backend) -> Iterator[None]:
    with tracing(None), backend.scope(True), flattening.running(backend):
        yield


def _derivative(backend: Backend, lower: Flat, step: DerivedCall, *operands: Any) -> Arrays:
    given, seeds = operands[: len(step.active)], list(operands[len(step.active) :])

    def varied(*arrays: Any) -> Arrays:
        chosen = dict(zip(step.varied, arrays))
        return list(lower(*(chosen.get(k, x) for k, x in enumerate(given))))

    primals = [given[k] for k in step.varied]
    if step.is_adjoint:
        return list(backend.pullback(varied, primals)[1](seeds))
    return list(backend.pushforward(varied, primals, seeds)[1])


@dataclass(eq=False, repr=False)
class _ByTool(PythonCall):
    """The tool runs its graph, and the derivatives of that."""

    graph: Graph
    backend: Backend

    def __post_init__(self) -> None:
        self.evaluate = self.on_numpy(self.graph.function)

    def on_numpy(self, function: Flat) -> Evaluate:
        backend, compiled = self.backend, self.graph.compile(function)
        convert = backend.asarray if compiled is function else lambda x: x  # as `jax.jit` does

        def evaluate(*operands: Any) -> list[Any]:
            with backend.scope(True):
                return [
                    np.array(backend.to_numpy(x))[()] for x in compiled(*map(convert, operands))
                ]

        return evaluate

    def results(self, *operands: Any) -> Sequence[Any]:
        return self.evaluate(*operands)

    def derive(self, derived: DerivedCall) -> Evaluate:
        function = self.graph.function
        for step in derived.steps:
            function = functools.partial(_derivative, self.backend, function, step)
        return self.on_numpy(function)


@dataclass
class _Translation:
    graph: Graph
    result: Structure
    types: list[Any]
    by_tool: _ByTool
    is_translated: bool

    def __call__(self, inputs: Sequence[Any]) -> Any:
        if self.is_translated:
            with contextlib.suppress(CannotStage):
                return self.result.build(self.graph(*(call(np.array, x) for x in inputs)))
        return self.result.build([*map(wrap, self.by_tool.emit([*map(lift, inputs)], self.types))])


def _example(x: Any, rng: np.random.Generator) -> Any:
    shape, dtype = [*map(operator.index, np.shape(x))], lift(x).dtype
    if dtype.kind != "f" and not shape:  # the function may need it as a Python number
        raise Untranslatable
    return (rng.uniform(0.2, 0.8, shape) if dtype.kind == "f" else np.zeros(shape)).astype(dtype)


def _translated(arguments: Arguments, backend: Backend, examples: dict[int, Any]) -> _Translation:
    described, structures = arguments.call, list[Structure]()

    def flat(*arrays: Any) -> Arrays:
        given = dict(zip(examples, arrays))
        leaves = [given.get(k, x) for k, x in enumerate(arguments.leaves)]
        function, found = described.subject.build(leaves)[1], list[Any]()
        result = function(*described.args.build(leaves), **described.kwargs.build(leaves))
        structures.append(flatten(result, found, is_foreign))
        return [x if is_foreign(x) else backend.asarray(np.float64(x)) for x in found]

    with _in_tool(backend), np.errstate(all="ignore"):
        graph = _READERS[type(backend)](flat, [*map(backend.asarray, examples.values())])
        by_tool = _ByTool(graph, backend)
        wanted, is_right = by_tool.evaluate(*examples.values()), False
        if any(x.dtype.kind != "f" for x in wanted):
            raise Untranslatable
        if graph.steps is not None:
            with contextlib.suppress(Untranslatable, TypeError):  # a form that the table lacks
                pairs = zip(graph(*examples.values()), wanted)
                is_right = all(a.shape == b.shape and is_close(a, b, 1e-9) for a, b in pairs)
    types = [array_or_scalar(x.dtype, x.shape) for x in wanted]
    return _Translation(graph, structures[-1], types, by_tool, is_right)


def _state(ignored: set[int], places: Any) -> Any:
    return {key: x for key, x in places.items() if key[0] not in ignored or key[1] == KEYS}


def _is_still(seen: Surroundings, ignored: set[int], before: Any) -> bool:
    return bool(_state(ignored, seen.read()) == before)


def _guarded(
    arguments: Arguments, backend: Backend, places: list[int], key: Hashable
) -> _Translation | None:
    """None if it cannot be traced, or if what it reads has changed since an earlier staging."""
    outside, objects = arguments.outside, arguments.objects()
    seen = Surroundings(objects, ())
    ignored = {id(part) for x in objects for part in getattr(x, "replaced_parts", ())}
    before = _state(ignored, seen.places)
    summary = [x for key, x in before.items() if key[0] not in (id(objects), id(seen.roots))]
    owned = [x for x in objects if outside.owns(x)]
    if outside.variability.changes((Graph, key), ([*map(id, owned)], summary)):
        return None
    try:
        rng = np.random.default_rng(0)
        found = _translated(
            arguments, backend, {k: _example(arguments.leaves[k], rng) for k in places}
        )
    except Exception:  # the black box raises what is the function's own fault
        return None
    if not _is_still(seen, ignored, before):
        return None
    for x in owned:
        outside.pin(x)
    outside.guard.require(
        f"{outside.guard.constant(functools.partial(_is_still, seen, ignored, before))}()"
    )
    Callouts.of(arguments.trace).show_to_box(objects)
    return found


def translated_call(arguments: Arguments, backend: Any) -> Any:
    """`NOT_COMPILED` leaves the call to a black box."""
    trace, leaves = arguments.trace, arguments.leaves
    own = _Translations.of(trace)
    if not (own.are_allowed and type(backend) in _READERS and arguments.outside):
        return NOT_COMPILED
    if arguments.call.written:
        return NOT_COMPILED
    arguments.require_stageable()
    places = [k for k, x in enumerate(leaves) if is_operand(x) or is_array(x) or type(x) is float]
    if (key := arguments.form()) not in own.known:
        own.known[key] = _guarded(arguments, backend, places, key)
    found = own.known[key]
    return NOT_COMPILED if found is None else found([leaves[k] for k in places])
