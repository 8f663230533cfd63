"""Second and higher derivatives of a black box, where its tool can differentiate its own work."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from undertow.backends import flattening
from undertow.backends.flattening import evaluate
from undertow.backends.selection import first_order
from undertow.capture.python_calls.call import DerivedCall
from undertow.errors import UnsupportedError
from undertow.operators import products
from undertow.rules.black_boxes.derivatives import Borrowed
from undertow.rules.black_boxes.runs import Run
from undertow.rules.tangents import require_places, require_same_value

FIX = "give it an overlay, or a rule in NumPy code that undertow can compile"
# Of a call's leaves and then each derivative's seeds, in the tool's arrays.
Flat = Callable[[list[Any]], Sequence[Any]]


@flattening.running(None)
def derivative(
    run: Run,
    steps: Sequence[DerivedCall],
    inputs: Sequence[int],
    outputs: Sequence[int],
    seeds: list[Any],
) -> Sequence[Any]:
    """What these steps make of the function from the leaves `inputs` to the leaves `outputs`."""
    box = run.call.box
    if type(box) is not Borrowed or not _can_nest(run):
        raise UnsupportedError(first_only(run.name), FIX)

    def flat(subject: Any, leaves: list[Any]) -> list[Any]:
        given = run.call.args.build(leaves), run.call.kwargs.build(leaves)
        returned = box.problem(run, [], subject, *given)[0]()
        found = {j: x for j, _, x in run.structure.align(returned, "the result")}
        return [found[j] for j in outputs]

    def use(subject: Any, args: Any, kwargs: Any) -> Any:
        backend, whole = subject[2], box.problem(run, [], subject, args, kwargs)[0]
        require_same_value(run, evaluate(whole, (), {}, backend))
        function: Flat = functools.partial(flat, subject)
        for step in steps:
            function = _derived(function, step, run, inputs, backend)
        # The function's own leaves are no arguments.
        arguments = [x if k in run.call.slots else None for k, x in enumerate(run.inputs)]
        return evaluate(function, ([*arguments, *seeds],), {}, backend)

    return run.again(use)[0]  # type: ignore[no-any-return]


def first_only(name: str) -> str:
    return f"{name} is a black box, which has only a first derivative"


def _can_nest(run: Run) -> bool:
    call = run.call
    if any(part.packing for x in (call.args, call.kwargs, run.structure) for part, _ in x.walk()):
        return False
    return bool(getattr(first_order(call.subject.build(run.inputs)[2]), "nests", False))


def _derived(lower: Flat, step: DerivedCall, run: Run, inputs: Sequence[int], backend: Any) -> Flat:
    offset = len(run.inputs) - len(inputs) - 1  # from a seed's operand to its place in the list
    places = [inputs[k - 1] if k <= len(inputs) else k + offset for k in step.varied]
    require_places(run, [k for k in places if k < len(run.inputs)], by_keyword=True)
    count = len(step.active) + offset

    def restricted(values: list[Any], *chosen: Any) -> Any:
        moved = dict(zip(places, chosen))
        return tuple(lower([moved.get(k, x) for k, x in enumerate(values)]))

    def derived(values: list[Any]) -> Any:
        fixed = [None if k in places else x for k, x in enumerate(values[:count])]
        part, chosen = functools.partial(restricted, fixed), [values[k] for k in places]
        if step.is_adjoint:
            return products.vjp(part, *chosen, backend=backend)[1](tuple(values[count:]))
        return products.jvp(part, chosen, values[count:], backend=backend)[1]

    return derived
