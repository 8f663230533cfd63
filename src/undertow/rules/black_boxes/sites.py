"""A black box as operations of a trace.

A `python` operation makes the call, once, and leaves a `Run` in the log. It yields that run's
index. A `call` operation then turns the index into the results. That one is pure, so the
transforms may move and repeat it, and its derivatives find the same run by the same index.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from undertow.capture.python_calls.call import DerivedCall, Evaluate, PythonCall
from undertow.capture.python_calls.log import current_log
from undertow.capture.python_calls.marshalling import Filler
from undertow.capture.python_calls.signatures import Axis, Constant, Signature, as_result, leaf_of
from undertow.errors import CheckFailed, Location, Retry, RuleError, UnsupportedError
from undertow.ir.calls import Active
from undertow.rules import jets
from undertow.rules.black_boxes import higher, state
from undertow.rules.black_boxes.runs import Alias, Call, Numbers, Run, is_array, zero_like
from undertow.trees.leaves import CONSTANTS

MOST_KEPT_BYTES = 1 << 28  # of calls that no derivative will come back to


def is_logged(call: Call, given: Sequence[Any]) -> bool:
    """Whether an abandoned run of the program has made this call already."""
    run = current_log().boxes.upcoming()
    return run is not None and run.is_of(call, given)


def perform(call: Call, given: Sequence[Any], is_watchful: bool) -> tuple[int, Run]:
    """Make the call, or take it from the log. What the function raises is left in the run."""
    log = current_log()
    if not is_logged(call, given):
        if log.offset is not None:
            log.undo.save_all(
                call.box.bodies, call.subject.build(given), given, through_globals=True
            )
        run = Run(call, given, log.copies)
        try:
            run.start(given, is_watchful)
        except RuleError:
            raise
        except Exception as error:
            run.error = error
        log.boxes.insert(run)
    elif call.varying and not ((run := log.boxes.upcoming()).call.varying or run.state):
        run.note_state(given)  # it was made for its value alone
    return log.boxes.index, log.boxes.take()


@dataclass(frozen=True)
class BoxSignature(Signature):
    """With the `Run`'s account of which outputs are other names for something."""

    origins: dict[int, int]
    views: list[tuple[int, int | None]]
    stored: list[Any] = field(compare=False)  # what its first call left outside its results

    @staticmethod
    def of(run: Run, axes: Sequence[Axis]) -> BoxSignature | None:
        lengths = {run.inputs[k].shape[axis]: (k, axis) for k, axis in axes}
        leaves: list[Any] = [
            leaf_of(x, lengths) or (isinstance(x, (*CONSTANTS, Alias)) and Constant(x))
            for x in _without_objects(run)
        ]
        if not all(leaves):
            return None
        return BoxSignature(run.structure, tuple(leaves), run.origins, run.views, run.stored)

    def fits_run(self, run: Run) -> bool:
        is_alike = (self.origins, self.views) == (run.origins, run.views)
        return is_alike and self.fits(run.structure, _without_objects(run), run.inputs)


def _without_objects(run: Run) -> list[Any]:
    """The outputs, with None for an object that is one of the arguments."""
    if not run.origins:
        return run.outputs
    return [None if j in run.origins and not is_array(x) else x for j, x in enumerate(run.outputs)]


@dataclass(eq=False, repr=False)
class Site(PythonCall):
    """The `python` operation. With no signature it only finds one, and ends the run."""

    call: Call
    key: Hashable
    signature: BoxSignature | None
    fill: Filler  # gives the leaves
    axes: list[Axis]
    returned: Sequence[int]  # the outputs that need no derivative
    may_forget: bool

    def results(self, *operands: Any) -> Sequence[Any]:
        log = current_log()
        # A rehearsal restores its arrays later, when those of compiled code are gone.
        given = self.fill(iter(operands if log.offset is None else [x.copy() for x in operands]))
        try:
            index, run = perform(self.call, given, is_watchful=self.signature is None)
        except RuleError as error:  # Python will make the call again, and know if that matters
            self._learn(error)
        if run.error is not None:
            raise CheckFailed(f"{run.name} raised {run.error!r}")
        if self.signature is None or not self.signature.fits_run(run):
            is_new = self.key not in log.result_types
            self._learn(BoxSignature.of(run, self.axes) if is_new else None)
        if self.may_forget:
            log.kept_bytes += sum(x.nbytes for x in (*run.inputs, *run.outputs) if is_array(x))
            log.boxes.calls[index] = None if log.kept_bytes > MOST_KEPT_BYTES else run
        return [np.int64(index), *(as_result(run.outputs[j]) for j in self.returned)]

    def _learn(self, learned: BoxSignature | RuleError | None) -> NoReturn:
        current_log().result_types[self.key] = learned
        raise CheckFailed(Retry.NEW_RESULT_TYPES)


@dataclass(frozen=True, repr=False)
class Outputs(PythonCall):
    """Gives some outputs of a run. Its operands are the run's index and then `inputs`."""

    name: str
    location: Location | None
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    has_jet_rule: bool
    is_borrowed: bool  # from another tool, which may have higher derivatives

    def __repr__(self) -> str:
        return f"<the results of {self.name}>"

    def results(self, *operands: Any) -> Sequence[Any]:
        outputs = current_log().boxes.calls[operands[0]].outputs
        return [as_result(outputs[j]) for j in self.outputs]

    def jet(self, active: Active, order: int) -> DerivedCall | None:
        return DerivedCall(self, active, order=order) if self.has_jet_rule else None

    def derive(self, derived: DerivedCall) -> Evaluate:
        first = derived.steps[0]
        if derived is not first:
            if first.order:
                cause = f"the jet rule for {self.name} is a black box, which has no derivative"
                raise UnsupportedError(cause, higher.FIX, self.location)
            if not self.is_borrowed:
                raise UnsupportedError(higher.first_only(self.name), higher.FIX, self.location)
            return functools.partial(self._higher, derived)
        inputs = [self.inputs[k - 1] for k in derived.varied]
        if derived.order:
            return functools.partial(self._jet, inputs, derived.order)
        return functools.partial(self._linear, inputs, derived.is_adjoint)

    def _linear(self, inputs: list[int], is_adjoint: bool, index: Any, *operands: Any) -> list[Any]:
        run = current_log().boxes.calls[index]
        sides = (inputs, run.inputs), (self.outputs, run.outputs)
        (sources, _), (targets, primals) = sides[:: -1 if is_adjoint else 1]
        # A zero is left out, so that it beats whatever the rule would multiply it by.
        seeds = {k: x for k, x in zip(sources, operands[len(self.inputs) :]) if x.any()}
        found: Numbers = {}
        if seeds:
            with self._deriving(run):
                box = run.call.box
                found = box.pull(run, seeds, inputs) if is_adjoint else box.push(run, seeds)
        values = [found[k] if k in found else zero_like(primals[k]) for k in targets]
        return [as_result(x if is_array(primals[k]) else x + 0) for k, x in zip(targets, values)]

    def _jet(self, inputs: list[int], order: int, index: Any, *operands: Any) -> list[Any]:
        run, seeds = current_log().boxes.calls[index], operands[len(self.inputs) :]
        with self._deriving(run):
            terms = jets.push(run, [dict(zip(inputs, seeds[k::order])) for k in range(order)])
        return [as_result(x.get(j, zero_like(run.outputs[j]))) for j in self.outputs for x in terms]

    def _higher(self, derived: DerivedCall, *operands: Any) -> list[Any]:
        run = current_log().boxes.calls[operands[0]]
        seeds = [np.array(x) for x in operands[1 + len(self.inputs) :]]
        with self._deriving(run):
            found = higher.derivative(run, derived.steps, self.inputs, self.outputs, seeds)
        primals = [operands[k] for k in derived.resembled] or [run.outputs[j] for j in self.outputs]
        arrays = [np.array(x, np.result_type(like), order="C") for x, like in zip(found, primals)]
        return [x if is_array(like) else x[()] for x, like in zip(arrays, primals)]

    @contextlib.contextmanager
    def _deriving(self, run: Run) -> Iterator[None]:
        """A derivative runs long after the user's line has, so a traceback would not show it."""
        log, undoing = current_log(), list[state.Undo]()
        try:
            state.restore(run.state, (log, log.boxes.index), undoing)
            yield
        except UnsupportedError as error:
            error.location = error.location or self.location
            raise
        except Exception as error:
            error.add_note(f"raised by the rule for {self.name}, at {self.location}")
            raise
        finally:
            for undo in undoing:
                undo()
