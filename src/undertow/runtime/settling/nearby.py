"""The forms of a program that run beside a special point, each compiled when it is first needed."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from undertow.capture.python_calls.log import Log, logging, running
from undertow.engines import extended
from undertow.ir import control, doubts
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.analysis.cost import work_of
from undertow.ir.arithmetic import add
from undertow.ir.inlining import InlineCallees
from undertow.ir.nodes import Doubt, Function, Problem, Value
from undertow.ir.offsets import Offset
from undertow.ir.subroutines import Subroutine, walk_with_callees
from undertow.ir.transformer import Transformer
from undertow.transforms import pipeline
from undertow.transforms.doubts.outputs import Slopes, slopes_among
from undertow.transforms.doubts.tallying import SLOPE, VALUE, Site, at_a_neighbour, with_checksums
from undertow.transforms.optimise.simplify import simplify
from undertow.transforms.pipeline import Derivative

MOST_TRIPS = {"native": 2**24, "eager": 2**18}  # of a `while` loop
MOST_EXTENDED_WORK = 10**6  # operations, which take NumPy about a second
Runnable = Callable[..., Sequence[Any]]


class Nearby:
    """`problem` has its doubts. Its own variables are moved if `moves_variables` is set."""

    def __init__(
        self,
        problem: Problem,
        derivative: Derivative,
        engine: str,
        compile: Callable[[Function], Runnable],
        ignored: Collection[Doubt],
        moves_variables: bool,
    ) -> None:
        self.derivative, self.most_trips = derivative, MOST_TRIPS[engine]
        self.compile, self.ignored, self.moves_variables = compile, ignored, moves_variables
        self.problem = problem
        self.has_lasting_doubts = False
        ops = list(walk_with_callees(problem.function))
        callees = [op.attributes["callee"] for op in ops if op.primitive is control.call]
        self.has_calls = not all(isinstance(x, Subroutine) for x in callees)
        # A trace holds what a black box or a solver gave at the point.
        self.has_constants_from_python = any(x.is_python for x in callees) or any(
            op.attributes == doubts.attributes(None, doubts.HANDED_TO_PYTHON)
            for op in ops
            if op.primitive is doubts.doubt
        )
        kinds = {op.attributes.get("kind") for op in ops}
        self.may_cancel = self.has_calls or Doubt.POLE in kinds
        objectives = problem.split()[1]
        self.sums_one_number = (
            moves_variables and Doubt.VALUE not in kinds and [x.ndim for x in objectives] == [0]
        )
        moved = [*problem.split()[2], *(op.result for op in ops if op.primitive is doubts.variable)]
        self.epsilon = max(
            float(np.finfo(x.dtype).eps) for x in moved or problem.function.params if x.is_inexact
        )

    @functools.cached_property
    def _summed(self) -> Problem:
        problem, objectives = self.problem, self.problem.split()[1]
        if not self.moves_variables:
            return problem
        function = with_checksums(problem.function, objectives)
        return Problem(function, problem.objective_count, problem.variable_count)

    @functools.cached_property
    def _derived(self) -> tuple[Function, Sequence[Any], int]:
        """The function, its variables, and how many of its last results are derivatives."""
        problem = self.derivative(self._summed)
        others, own, variables = problem.split()
        problem.function.results = others + own
        return problem.function, variables if self.moves_variables else (), len(own)

    @functools.cached_property
    def written(self) -> list[int]:
        """The inputs whose final contents follow the outputs."""
        function = self._derived[0]
        aliasing = Aliasing(function)
        return [k for k, x in enumerate(function.params) if x.is_array and aliasing.is_written(x)]

    @functools.cached_property
    def slopes(self) -> list[Slopes]:
        function, _, count = self._derived
        outputs = [*function.results, *(function.params[k] for k in self.written)]
        own = range(len(function.results) - count, len(function.results))
        is_forward = self.derivative is pipeline.pushforward
        return slopes_among(function, outputs, own, not is_forward)

    @functools.cached_property
    def _inlined(self) -> tuple[Function, list[Value]]:
        """With its variables."""
        (function, variables, _), pass_ = self._derived, InlineCallees(most_size=0)
        return pass_.run(function), pass_.each(variables)

    @functools.cached_property
    def gains_by_extending(self) -> bool:
        """Whether it is worth running in extended precision, which only NumPy does."""
        is_wider = self.may_cancel and self.epsilon > extended.EPSILON
        return is_wider and work_of(self._inlined[0]) <= MOST_EXTENDED_WORK

    @functools.cached_property
    def _extended(self) -> tuple[Runnable, list[Site]]:
        function, sites = at_a_neighbour(*self._inlined, self.ignored, MOST_TRIPS["eager"])
        return extended.compile_extended(simplify(function)), sites

    def _compiled(self, only_counts: bool) -> tuple[Runnable, list[Site]]:
        function, variables, _ = self._derived
        ignored = {*self.ignored, *([Doubt.VALUE] if only_counts else [])}
        function, sites = at_a_neighbour(function, variables, ignored, self.most_trips)
        if only_counts:
            function.results = function.results[len(function.results) - len(sites) :]
        return self.compile(simplify(function)), sites

    @functools.cached_property
    def _whole(self) -> tuple[Runnable, list[Site]]:
        return self._compiled(only_counts=False)

    @functools.cached_property
    def counting(self) -> tuple[Runnable, list[Site]]:
        """A call raises doubts of its own, so a program with one is not cut down."""
        return self._whole if self.has_calls else self._compiled(only_counts=True)

    def run(
        self, inputs: Sequence[Any], offset: Offset, log: Log, only_counts: bool = False
    ) -> tuple[Sequence[Any], Counter[Site]]:
        """`log` may be that of a run which is under way, and of which this is a part."""
        is_part = running.log is log
        if offset.is_extended and not is_part:
            compiled, sites = self._extended
        else:
            compiled, sites = self.counting if only_counts else self._whole
        with contextlib.nullcontext() if is_part else logging(log):
            outputs = compiled(*inputs, np.array(offset, float))
        end = len(outputs) - len(sites)
        counters = zip(sites, outputs[end:])
        log.tallies.update({x: n for x, n in counters if not (is_part and x.kind is Doubt.TERMS)})
        return outputs[:end], log.tallies

    def counts(self, inputs: Sequence[Any], offset: Offset) -> Counter[Site]:
        """For a program that calls nothing, and so needs no log."""
        compiled, sites = self.counting
        return Counter(dict(zip(sites, compiled(*inputs, np.array(offset, float)))))

    @functools.cached_property
    def _slope_of_checksums(self) -> Runnable:
        function = self._summed.function
        variables = self._summed.split()[2] if self.moves_variables else ()
        function, sites = at_a_neighbour(function, variables, (), self.most_trips)
        pass_ = Transformer()
        pass_.add_params(function.params)
        pass_.visit_ops(function)
        counters = dict(zip(sites, pass_.yields(function)[-len(sites) :]))
        sums = [counters[site] for site in (VALUE, SLOPE) if site in counters]
        total = functools.reduce(functools.partial(pass_.builder.apply, add), sums)
        summed = pass_.finish([total, pass_[function.params[-1]]])
        problem = pipeline.pushforward(Problem(summed, 1, 1))
        problem.function.results = problem.split()[1]
        return self.compile(simplify(problem.function))

    def checksum_slope(self, inputs: Sequence[Any], offset: Offset, log: Log) -> float:
        own = inputs[: len(self.problem.function.params)]
        with logging(log):
            offsets = np.array(offset, float), np.array(Offset(1, 1), float)
            return float(self._slope_of_checksums(*own, *offsets)[0])
