"""A black box as operations of a trace.

A `python` operation makes the call, once, and leaves a `Run` in the log. It yields that run's
number, its *ticket*. A `call` operation then turns the ticket into the results. That one is pure,
so the transforms may move and repeat it, and its derivatives find the same run by the same ticket.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from undertow.capture.python_calls.opaque import Log, running
from undertow.errors import CheckFailed, Location, Retry, RuleError, UnsupportedError
from undertow.ir.calls import Callee
from undertow.ir.nodes import Type
from undertow.rules import higher, series, state
from undertow.rules.runs import Alias, Call, Numbers, Run, is_array, zero_like
from undertow.tracing.tracers import NUMBER_TYPES
from undertow.trees.leaves import CONSTANTS
from undertow.trees.structure import Structure

MOST_KEPT_BYTES = 1 << 28  # of calls that no derivative will come back to
Axis = tuple[int, int]  # a leaf of the arguments, and one of its axes


def _log() -> Log:
    assert running.log is not None
    return running.log


def is_logged(call: Call, given: Sequence[Any]) -> bool:
    """Whether an abandoned run of the program has made this call already."""
    log = _log()
    run = log.runs[log.next_run] if log.next_run < len(log.runs) else None
    return run is not None and run.is_of(call, given)


def perform(call: Call, given: Sequence[Any], is_watchful: bool) -> tuple[int, Run]:
    """Make the call, or take it from the log. What the function raises is left in the run."""
    log = _log()
    ticket = log.next_run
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
        if ticket < len(log.runs) and log.runs[ticket] is not None:  # the run has gone another way
            log.runs = log.runs[:ticket]  # a new list, as a pullback may hold the old one
        log.runs[ticket : ticket + 1] = [run]
    elif call.varying and not ((run := log.runs[ticket]).call.varying or run.state):
        run.note_state(given)  # it was made for its value alone
    log.next_run += 1
    return ticket, log.runs[ticket]


@dataclass(frozen=True)
class Signature:
    """What a call returns. Each leaf is an array's `Type`, a number's class, or a constant."""

    form: Structure
    leaves: tuple[Any, ...]  # a length that follows a run-time length is that `Axis`
    origins: dict[int, int]
    views: list[tuple[int, int | None]]
    stored: list[Any] = field(compare=False)  # what its first call left outside its results

    @staticmethod
    def of(run: Run, axes: Sequence[Axis]) -> Signature | None:
        lengths = {run.inputs[k].shape[axis]: (k, axis) for k, axis in axes}
        leaves: list[Any] = []
        for j, x in enumerate(run.outputs):
            if is_array(x):
                leaves.append(Type(x.dtype, tuple(lengths.get(n, n) for n in x.shape), True))
            elif type(x) in NUMBER_TYPES:
                leaves.append(type(x))
            elif j in run.origins or isinstance(x, (*CONSTANTS, Alias)):
                leaves.append((None if j in run.origins else x,))
            else:
                return None
        return Signature(run.form, tuple(leaves), run.origins, run.views, run.stored)

    def fits(self, run: Run) -> bool:
        if (self.form, self.origins, self.views) != (run.form, run.origins, run.views):
            return False
        for j, (leaf, x) in enumerate(zip(self.leaves, run.outputs)):
            if type(leaf) is Type:
                shape = [n if type(n) is int else run.inputs[n[0]].shape[n[1]] for n in leaf.shape]
                if not (is_array(x) and x.dtype == leaf.dtype and list(x.shape) == shape):
                    return False
            elif type(leaf) is not tuple:
                if type(x) is not leaf:
                    return False
            elif j not in self.origins and (type(x) is not type(leaf[0]) or x != leaf[0]):
                return False
        return True


def _as_results(values: Sequence[Any]) -> Any:
    """As a primitive returns them. The engines may write to an array that they are given."""
    results = [x.copy() if type(x) is np.ndarray else np.asarray(x)[()] for x in values]
    return results[0] if len(results) == 1 else results


@dataclass(eq=False)
class Site:
    """The `python` operation. With no signature it only finds one, and ends the run."""

    call: Call
    key: Hashable
    signature: Signature | None
    leaves: list[Any]  # with None where one of the following goes
    operands: list[tuple[int, Callable[[Any], Any] | None]]  # each with the class of a number
    objects: list[tuple[int, int]]  # each with its position among those that the guard kept
    axes: list[Axis]
    returned: Sequence[int] = ()  # the outputs that need no derivative
    may_forget: bool = False

    def __call__(self, *operands: Any) -> Any:
        log, given = _log(), list(self.leaves)
        for (k, kind), x in zip(self.operands, operands):
            given[k] = x if kind is None else kind(x)
        for k, position in self.objects:
            given[k] = log.objects[position]
        try:
            ticket, run = perform(self.call, given, is_watchful=self.signature is None)
        except RuleError as error:  # Python will make the call again, and know if that matters
            self._learn(error)
        if run.error is not None:
            raise CheckFailed(f"{run.name} raised {run.error!r}")
        if self.signature is None or not self.signature.fits(run):
            is_new = self.key not in log.result_types
            self._learn(Signature.of(run, self.axes) if is_new else None)
        if self.may_forget:
            log.kept_bytes += sum(x.nbytes for x in (*run.inputs, *run.outputs) if is_array(x))
            log.runs[ticket] = None if log.kept_bytes > MOST_KEPT_BYTES else run
        return _as_results([ticket, *(run.outputs[j] for j in self.returned)])

    def _learn(self, learned: Signature | RuleError | None) -> NoReturn:
        _log().result_types[self.key] = learned
        raise CheckFailed(Retry.NEW_RESULT_TYPES)


@dataclass(frozen=True)
class Results(Callee):
    """The callee that gives a run's floats. Its operands are the ticket and then `inputs`."""

    name: str
    location: Location | None
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    input_types: tuple[Type, ...]
    types: tuple[Type, ...]
    has_jet_rule: bool
    is_borrowed: bool  # from another tool, which may have higher derivatives

    def __call__(self, ticket: Any, *inputs: Any) -> Any:
        outputs = _log().runs[ticket].outputs
        return _as_results([outputs[j] for j in self.outputs])

    def __repr__(self) -> str:
        return f"<the results of {self.name}>"

    @contextlib.contextmanager
    def deriving(self, run: Run) -> Iterator[None]:
        """A derivative runs long after the user's line has, so a traceback would not show it."""
        log, undoing = _log(), list[state.Undo]()
        try:
            state.restore(run.state, (log, log.next_run), undoing)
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

    def tangent(self, active: Sequence[bool]) -> Linear:
        return Linear(self, tuple(k for k, is_active in enumerate(active[1:]) if is_active), False)

    def jet(self, active: Sequence[bool], order: int) -> Jet | None:
        return Jet(self.tangent(active), order) if self.has_jet_rule else None


@dataclass(frozen=True)
class Linear(Callee):
    """Takes tangents, or if `is_adjoint` cotangents, after the operands of `results`."""

    results: Results
    active: tuple[int, ...]
    is_adjoint: bool

    @property
    def types(self) -> Sequence[Type]:
        results = self.results
        return [results.input_types[k] for k in self.active] if self.is_adjoint else results.types

    @property
    def adjoint(self) -> Linear:
        return Linear(self.results, self.active, not self.is_adjoint)

    def __repr__(self) -> str:
        return f"<the {'pullback' if self.is_adjoint else 'pushforward'} of {self.results.name}>"

    def __call__(self, ticket: Any, *operands: Any) -> Any:
        results, run = self.results, _log().runs[ticket]
        inputs = [results.inputs[k] for k in self.active]
        sides = (inputs, run.inputs), (results.outputs, run.outputs)
        (sources, _), (targets, primals) = sides[:: -1 if self.is_adjoint else 1]
        # A zero is left out, so that it beats whatever the rule would multiply it by.
        seeds = {k: x for k, x in zip(sources, operands[len(results.inputs) :]) if x.any()}
        found: Numbers = {}
        if seeds:
            with results.deriving(run):
                box = run.call.box
                found = box.pull(run, seeds, inputs) if self.is_adjoint else box.push(run, seeds)
        values = [found[k] if k in found else zero_like(primals[k]) for k in targets]
        return _as_results([x if is_array(primals[k]) else x + 0 for k, x in zip(targets, values)])

    def tangent(self, active: Sequence[bool]) -> Any:
        if not self.results.is_borrowed:
            cause = higher.first_only(self.results.name)
            raise UnsupportedError(cause, higher.FIX, self.results.location)
        return higher.derivative_of(self, active)


@dataclass(frozen=True)
class Jet(Callee):
    """As `linear`, with `order` derivatives in place of each tangent."""

    linear: Linear
    order: int

    def __repr__(self) -> str:
        return f"<the jet of {self.linear.results.name}>"

    def __call__(self, ticket: Any, *operands: Any) -> Any:
        results, run, order = self.linear.results, _log().runs[ticket], self.order
        inputs = [results.inputs[k] for k in self.linear.active]
        seeds = operands[len(results.inputs) :]
        with results.deriving(run):
            terms = series.push(run, [dict(zip(inputs, seeds[k::order])) for k in range(order)])
        return _as_results(
            [x.get(j, zero_like(run.outputs[j])) for j in results.outputs for x in terms]
        )

    def tangent(self, active: Sequence[bool]) -> NoReturn:
        raise UnsupportedError(
            f"the jet rule for {self.linear.results.name} is a black box, which has no derivative",
            higher.FIX,
            self.linear.results.location,
        )
