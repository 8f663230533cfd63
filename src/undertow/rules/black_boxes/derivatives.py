"""Where a black box gets its derivatives: from rules written by hand, or from another tool."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from undertow.backends import flattening
from undertow.backends.flattening import evaluate
from undertow.backends.selection import first_order
from undertow.capture.guards.scopes import SCOPE, using
from undertow.operators import products
from undertow.operators.internal.ruled import read_pair
from undertow.rules.black_boxes.runs import Alias, Box, Call, Numbers, Run, Slot, zero_like
from undertow.rules.tangents import (
    of_inputs,
    of_outputs,
    read_inputs,
    read_outputs,
    require_places,
    require_same_value,
)
from undertow.tracing.trace import call
from undertow.trees.leaves import describe

MOST_BASIS_VECTORS = 10_000


def _jvp_outputs(rule: Any, written: Any, primals: Any, kwargs: Any, *tangents: Any) -> Any:
    value, tangent = call(rule, primals, tangents, **kwargs)
    return (tangent, *(tangents[k] for k in written)), (value, *(primals[k] for k in written))


class Written(Box):
    """With only one of the two rules, the other mode is its transpose."""

    is_differentiable = True

    def __init__(self, name: str, function: Any, writes: Sequence[Slot], jvp: Any, vjp: Any):
        super().__init__(name, function, writes)
        self.jvp, self.vjp, self.bodies = jvp, vjp, [rule for rule in (jvp, vjp) if rule]
        self.is_traceable = True  # as far as is known
        # Programs are kept by the code of their function, and each rule needs its own.
        code = _jvp_outputs.__code__.replace(co_name=f"{name} {id(self)}")
        self._jvp_outputs = FunctionType(code, globals())

    def runs_again(self, run: Run, given: Sequence[Any] = ()) -> bool:
        return not (self.vjp and (run.call.is_reversed or not self.jvp))

    def forward(self, run: Run, subject: Any, args: Any, kwargs: Any) -> Any:
        if run.call.varying and not self.runs_again(run):
            return self._linearise(run, subject, args, kwargs)
        return subject(*args, **kwargs)

    def _linearise(self, run: Run, subject: Any, args: Any, kwargs: Any) -> Any:
        value, run.pullback = read_pair(self.vjp(*args, **kwargs), "vjp", self.name)
        if not callable(run.pullback):
            run.refuse(
                f"the vjp rule for {self.name} returned {describe(run.pullback)} as its pullback",
                "return a pair (value, pullback), where the pullback is a function",
            )
        if run.call.varying and not self.runs_again(run):
            run.state = run.states.of_pullback(run.pullback, run.inputs)
        return value

    def _pullback(self, run: Run) -> Any:
        if run.pullback is None or self.runs_again(run) or not run.call.varying:
            require_same_value(run, run.again(functools.partial(self._linearise, run)))
        return run.pullback

    def push(self, run: Run, tangents: Numbers) -> Numbers:
        require_places(run, tangents, by_keyword=False)
        if self.jvp:
            return self._by_jvp(run, tangents)
        return self._transposed(
            run,
            functools.partial(self._trace_pullback, run, tangents),
            lambda unit: self._by_vjp(run, unit, list(tangents)),
            {j: run.outputs[j] for j in run.floats()},
            tangents,
        )

    def pull(self, run: Run, cotangents: Numbers, wanted: Sequence[int]) -> Numbers:
        require_places(run, wanted, by_keyword=False)
        if self.vjp:
            return self._by_vjp(run, cotangents, wanted)
        return self._transposed(
            run,
            functools.partial(self._trace_jvp, run, cotangents, wanted),
            functools.partial(self._by_jvp, run),
            {k: run.inputs[k] for k in wanted},
            cotangents,
        )

    def _by_jvp(self, run: Run, numbers: Numbers) -> Numbers:
        tangents = of_inputs(run, numbers)
        written = self._written_positions(run)
        returned, *finals = run.again(lambda _, args, kwargs: self.jvp(args, tangents, **kwargs))
        value, tangent = read_pair(returned, "jvp", self.name)
        require_same_value(run, (value, *finals))
        return read_outputs(run, (tangent, *(tangents[k] for k in written)))

    def _written_positions(self, run: Run) -> list[int]:
        for slot in run.call.written:
            if isinstance(slot, str):
                run.refuse(
                    f"{self.name} writes to its keyword {self.label(slot)}, and a jvp rule gets "
                    "tangents for positional arguments only",
                    "pass it by position",
                )
        return list(map(int, run.call.written))

    def _by_vjp(self, run: Run, numbers: Numbers, wanted: Sequence[int]) -> Numbers:
        given = self._pullback(run)(*of_outputs(run, numbers))
        count = len(run.call.args.parts or ())
        if not isinstance(given, tuple | list) or len(given) != count:
            run.refuse(
                f"the pullback of {self.name} returned {describe(given)}",
                f"return a tuple of {count}, one entry for each positional argument",
            )
        return read_inputs(run, dict(enumerate(given)), wanted)

    def _trace_jvp(self, run: Run, cotangents: Numbers, wanted: Sequence[int]) -> Numbers:
        point = of_inputs(run, _patternless(run.inputs, wanted))

        def use(subject: Any, args: Any, kwargs: Any) -> Any:
            written = self._written_positions(run)
            linear = functools.partial(self._jvp_outputs, self.jvp, written, args, kwargs)
            return products.vjp(linear, *point, has_aux=True)

        (tangents, pullback, values), *_ = run.again(use)
        require_same_value(run, values)
        read_outputs(run, tangents)
        found = pullback(of_outputs(run, cotangents))
        return read_inputs(run, dict(enumerate(found)), wanted)

    def _trace_pullback(self, run: Run, tangents: Numbers) -> Numbers:
        point = of_outputs(run, _patternless(run.outputs, run.floats()))
        cotangents, transposed = products.vjp(self._pullback(run), *point)
        read_inputs(run, dict(enumerate(cotangents)), list(tangents))
        found = transposed(of_inputs(run, tangents))
        return read_outputs(run, found)

    def _transposed(
        self,
        run: Run,
        traced: Callable[[], Numbers],
        linear: Callable[[Numbers], Numbers],
        domain: Numbers,
        given: Numbers,
    ) -> Numbers:
        """The transpose of `linear` at `given`, once it is known not to ignore its argument."""
        found = self._transpose(run, traced, linear, domain, given)
        entries = np.concatenate([np.zeros(0), *map(np.ravel, found.values())])
        # Only then can it be a constant. One row, for a unit, is right even so.
        if sum(map(np.size, domain.values())) > 1 and np.all(entries == entries[:1]):
            point = _patternless(domain, list(domain))
            here, opposite = linear(point), linear({k: -x for k, x in point.items()})
            for j in here.keys() & opposite.keys():
                if np.array_equal(here[j], opposite[j]) and np.any(np.abs(here[j]) > 0):
                    seed = "tangent" if self.jvp else "cotangent"
                    run.refuse(
                        f"the rule for {self.name} gives a {seed} that is not zero and does not "
                        f"depend on the {seed}s that it is given",
                        f"multiply the derivative by the {seed}, as in `2 * x * dx`",
                    )
        return found

    def _transpose(
        self,
        run: Run,
        traced: Callable[[], Numbers],
        linear: Callable[[Numbers], Numbers],
        domain: Numbers,
        given: Numbers,
    ) -> Numbers:
        """By tracing, or else one row at a time."""
        size = sum(map(np.size, domain.values()))
        if size > 1 and self.is_traceable:
            try:
                with using(SCOPE.get().without(self.function)):
                    return traced()
            except Exception:  # if the rule is at fault, a plain call of it will say so
                self.is_traceable = False
        if size > MOST_BASIS_VECTORS:
            linear({k: zero_like(x) for k, x in domain.items()})
            has, lacks = ("jvp", "vjp") if self.jvp else ("vjp", "jvp")
            run.refuse(
                f"{self.name} has only a {has} rule, which cannot be traced, so this mode would "
                f"need {size:,} calls of it (the limit is {MOST_BASIS_VECTORS:,})",
                f"add a rule with undertow.rules.{lacks}",
            )
        results = {k: np.zeros(np.shape(x), np.result_type(x)) for k, x in domain.items()}
        for k, result in results.items():
            for index in np.ndindex(result.shape):
                unit = np.zeros_like(result)
                unit[index] = 1
                row = linear({k: unit})
                result[index] = sum(_dot(row[j], given[j]) for j in row.keys() & given.keys())
        return results


def _patternless(primals: Sequence[Any] | Numbers, leaves: Sequence[int]) -> Numbers:
    """Where to trace a linear rule. At a special point it might skip work, or stop iterating."""
    rng = np.random.default_rng(0)
    return {
        k: rng.uniform(-1, 1, np.shape(primals[k])).astype(np.result_type(primals[k]))
        for k in leaves
    }


def _dot(row: Any, weights: Any) -> Any:
    """A zero weight beats an infinity."""
    return np.sum(row * weights, where=np.asarray(weights) != 0)


class Borrowed(Box):
    """Its subject is the function, the same in another tool's terms or None, and that tool."""

    is_differentiable = True
    allows_views = False

    def __init__(self, name: str, function: Any, writes: Sequence[Slot], is_pure: bool) -> None:
        """A function that `is_pure` returns the new contents of what the original writes."""
        super().__init__(name, function, writes)
        self.is_pure = is_pure

    @flattening.running(None)
    def forward(self, run: Run, subject: Any, args: Any, kwargs: Any) -> Any:
        original, function, backend = subject
        if original is not None:
            return original(*args, **kwargs)
        if run.call.varying and _is_taped(run.call, backend):
            return self._linearise(run, self._slots(run, run.call.varying), subject, args, kwargs)
        return evaluate(function, args, kwargs, backend)

    def runs_again(self, run: Run, given: Sequence[Any]) -> bool:
        original, _, backend = run.call.subject.build(given)
        return original is not None or not _is_taped(run.call, backend)

    def _slots(self, run: Run, leaves: Any) -> list[Slot]:
        """The arguments to differentiate. The others reach the tool as constants."""
        needed = {run.call.slots.get(k) for k in leaves}
        return [slot for slot in run.call.arguments if slot in needed]

    def problem(self, run: Run, slots: list[Slot], subject: Any, args: Any, kwargs: Any) -> Any:
        """A function of the chosen arguments that returns the outputs, and those arguments."""
        function, written = subject[1], run.call.written
        result = run.structure[0].build(run.outputs) if written else ()
        has_result = not (result is None or type(result) is Alias)

        def outputs(fixed: dict[Slot, Any], *chosen: Any) -> tuple[Any, ...]:
            given = {**fixed, **dict(zip(slots, chosen))}
            returned = function(*map(given.get, range(len(args))), **{k: given[k] for k in kwargs})
            if not (written and self.is_pure):
                return returned if has_result else None, *map(given.get, written)
            found = (returned,) if len(written) + has_result == 1 else returned
            if not isinstance(found, tuple | list) or len(found) != len(written) + has_result:
                run.refuse(
                    f"the function imported for {self.name} returned {describe(returned)}",
                    "return the result, if there is one, and then each written argument",
                )
            return tuple(found) if has_result else (None, *found)

        given = {**dict(enumerate(args)), **kwargs}
        chosen = [given.pop(slot) for slot in slots]
        return functools.partial(outputs, given), chosen

    def _linearise(self, run: Run, slots: list[Slot], subject: Any, args: Any, kwargs: Any) -> Any:
        outputs, chosen = self.problem(run, slots, subject, args, kwargs)
        values, pullback = products.vjp(outputs, *chosen, backend=subject[2])
        run.pullback = slots, pullback, values
        return values[0]

    @flattening.running(None)
    def pull(self, run: Run, cotangents: Numbers, wanted: Sequence[int]) -> Numbers:
        require_places(run, wanted, by_keyword=True)
        slots = self._slots(run, wanted)
        is_kept = run.pullback is not None
        if not is_kept or not set(slots) <= set(run.pullback[0]):
            run.again(functools.partial(self._linearise, run, slots))
            require_same_value(run, run.pullback[2])
        slots, pullback, _ = run.pullback
        run.pullback = run.pullback if is_kept else None
        found = pullback(of_outputs(run, cotangents))
        return read_inputs(run, dict(zip(slots, found)), wanted)

    @flattening.running(None)
    def push(self, run: Run, tangents: Numbers) -> Numbers:
        require_places(run, tangents, by_keyword=True)
        slots = self._slots(run, tangents)
        along = [of_inputs(run, tangents, slot) for slot in slots]

        def use(subject: Any, args: Any, kwargs: Any) -> Any:
            outputs, chosen = self.problem(run, slots, subject, args, kwargs)
            return products.jvp(outputs, chosen, along, backend=subject[2])

        (values, found), *_ = run.again(use)
        require_same_value(run, values)
        return read_outputs(run, found)


def _is_taped(call: Call, backend: Any) -> bool:
    """If not, it costs nothing to wait until it is known which derivatives are wanted."""
    found = first_order(backend)
    keeps_a_tape = isinstance(found, str) or "reverse" in found.modes
    return call.is_reversed and not call.written and keeps_a_tape
