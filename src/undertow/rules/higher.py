"""Second and higher derivatives of a black box, where its tool can differentiate its own work."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow.backends import flattening
from undertow.backends.selection import first_order
from undertow.capture.python_calls.opaque import running
from undertow.errors import UnsupportedError
from undertow.ir.calls import Callee
from undertow.ir.nodes import Type
from undertow.operators import products
from undertow.operators.foreign import evaluate
from undertow.rules.boxes import Borrowed
from undertow.rules.runs import Run
from undertow.rules.tangents import require_places, require_same_value
from undertow.trees.structure import Structure

FIX = "give it an overlay, or a rule in NumPy code that undertow can compile"
# Of a call's leaves and then each derivative's seeds, in the tool's arrays.
Flat = Callable[[list[Any]], Sequence[Any]]


@dataclass(frozen=True)
class Higher(Callee):
    """The callee for a derivative of `lower`, which is a derivative itself."""

    lower: Any
    active: tuple[int, ...]  # among its operands after the ticket
    is_adjoint: bool

    @property
    def results(self) -> Any:
        return self.lower.results

    @property
    def types(self) -> Sequence[Type]:
        if self.is_adjoint:
            return [_operand_types(self.lower)[k] for k in self.active]
        return self.lower.types  # type: ignore[no-any-return]

    @property
    def adjoint(self) -> Higher:
        return Higher(self.lower, self.active, not self.is_adjoint)

    def tangent(self, active: Sequence[bool]) -> Higher:
        return derivative_of(self, active)

    def __repr__(self) -> str:
        return f"<a higher derivative of {self.results.name}>"

    def __call__(self, ticket: Any, *operands: Any) -> Any:
        assert running.log is not None
        run, results = running.log.runs[ticket], self.results
        seeds = [np.array(x) for x in operands[len(results.inputs) :]]

        def use(subject: Any, args: Any, kwargs: Any) -> Any:
            outputs, _ = run.call.box.problem(run, [], subject, args, kwargs)
            require_same_value(run, evaluate(outputs, (), {}, subject[2]))
            flat = _derived(self, run, _flat(run, subject, results.outputs), subject[2])
            return evaluate(flat, ([*_arguments(run), *seeds],), {}, subject[2])

        with results.deriving(run), flattening.running(None):
            if not _can_nest(run):
                raise UnsupportedError(first_only(run.name), FIX)
            found = run.again(use)[0]
        arrays = [np.array(x, type.dtype, order="C") for x, type in zip(found, self.types)]
        values = [x if type.is_array else x[()] for x, type in zip(arrays, self.types)]
        return values[0] if len(values) == 1 else values


def first_only(name: str) -> str:
    return f"{name} is a black box, which has only a first derivative"


def derivative_of(callee: Any, active: Sequence[bool]) -> Higher:
    return Higher(callee, tuple(k for k, is_active in enumerate(active[1:]) if is_active), False)


def _lower(callee: Any) -> Any:
    return callee.lower if type(callee) is Higher else callee.results


def _operand_types(callee: Any) -> list[Type]:
    if not hasattr(callee, "active"):
        return list(callee.input_types)
    return [*_operand_types(_lower(callee)), *callee.adjoint.types]


def _is_real(structure: Structure) -> bool:
    return not any(part.packing for part, _ in structure.walk())


def _can_nest(run: Run) -> bool:
    call = run.call
    if type(call.box) is not Borrowed or not all(map(_is_real, (call.args, call.kwargs, run.form))):
        return False
    return bool(getattr(first_order(call.subject.build(run.inputs)[2]), "nests", False))


def _arguments(run: Run) -> list[Any]:
    """The leaves, without those of the function itself."""
    return [x if k in run.call.slots else None for k, x in enumerate(run.inputs)]


def _flat(run: Run, subject: Any, wanted: Sequence[int]) -> Flat:
    call: Any = run.call

    def flat(leaves: list[Any]) -> list[Any]:
        given = call.args.build(leaves), call.kwargs.build(leaves)
        outputs = call.box.problem(run, [], subject, *given)[0]()
        found = {j: x for j, _, x in run.form.align(outputs, "the result")}
        return [found[j] for j in wanted]

    return flat


def _derived(callee: Any, run: Run, function: Flat, backend: Any) -> Flat:
    """What a callee computes, given the function at the bottom of its chain."""
    if not hasattr(callee, "active"):
        return function
    inputs, lower = callee.results.inputs, _derived(_lower(callee), run, function, backend)
    offset = len(run.inputs) - len(inputs)
    places = [inputs[k] if k < len(inputs) else k + offset for k in callee.active]
    require_places(run, [k for k in places if k < len(run.inputs)], by_keyword=True)
    count = len(_operand_types(_lower(callee))) + offset

    def restricted(values: list[Any], *chosen: Any) -> Any:
        moved = dict(zip(places, chosen))
        return tuple(lower([moved.get(k, x) for k, x in enumerate(values)]))

    def derived(values: list[Any]) -> Any:
        fixed = [None if k in places else x for k, x in enumerate(values[:count])]
        part, chosen = functools.partial(restricted, fixed), [values[k] for k in places]
        if callee.is_adjoint:
            return products.vjp(part, *chosen, backend=backend)[1](tuple(values[count:]))
        return products.jvp(part, chosen, values[count:], backend=backend)[1]

    return derived
